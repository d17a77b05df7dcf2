//! Measures how long a client of the vault waits, from its request to the answer.

use std::path::Path;

use anyhow::Result;
use hydra_rig::scripted_client::ScriptedClient;
use hydra_rig::{COUNTING, Qemu, Setup, Variant, provision};
use hydra_vault_client::{Flags, Kind, Request};

use crate::Results;
use crate::table::Unit;

/// The clock rate of the U54 core in de Matos's talk "Exploring an seL4-based Trusted Execution
/// Environment in a RISC-V Platform", whose figures are the limits for RSA.
const HERTZ: f64 = 600e6;

/// For each size of key: how many keys to make, and the limits in ms for making a key, signing and
/// decrypting. The limits are de Matos's means, and a fifth of that for an RSA-2048 signature.
const RSA: [(Kind, u32, [u32; 3]); 3] = [
    (Kind::Rsa2048, 16, [6310, 464 / 5, 671]),
    (Kind::Rsa3072, 8, [15_210, 603, 806]),
    (Kind::Rsa4096, 8, [34_680, 796, 1007]),
];

const MESSAGE: &[u8] = &[1; 32];

/// Repeats a request `times` times, and returns its mean number of instructions.
fn time(client: &ScriptedClient, request: Request, times: u64) -> Result<f64> {
    client.start(&request, times)?;
    // Making a long RSA key may take longer than one timeout, so wait several times.
    (0..10).find_map(|_| client.answer().ok()).map_or_else(|| client.answer(), Ok)??;
    Ok(client.elapsed_ns()? as f64 / times as f64)
}

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    // Turn the default check of a clean caller off, so that its cost can have a row of its own.
    let mut variant = Variant::small().with_vault_clients();
    variant.xml =
        variant.xml.replace("<hydra:vault_client/>", r#"<hydra:vault_client clean="false"/>"#);
    let files = provision(&variant.with_programs(programs).build()?);
    let qemu = Qemu::boot(files.path(), &Setup::default().with(COUNTING))?;
    let client = &ScriptedClient(&qemu, 0);
    let generate = |name: &str, kind: Kind, flags: Flags| {
        time(client, Request::generate(name, kind).with(Flags::VOLATILE | flags), 1)
    };
    let mut count = |what: &str, value| table.count(format!("Vault: {what}, instructions"), value);

    // The first request may wait for the vault to start.
    generate("aes", Kind::Aes256, Flags::NONE)?;
    count("32 random bytes", time(client, Request::random(32), 100)?);
    count("AES-256-GCM of 8 KiB", time(client, Request::encrypt("aes", &[0; 8192], &[]), 20)?);
    for kind in [Kind::P256, Kind::Ed25519, Kind::MlDsa65] {
        let name = kind.to_string();
        generate(&name, kind, Flags::NONE)?;
        count(&format!("{kind} signature"), time(client, Request::sign(&name, MESSAGE), 100)?);
    }
    generate("clean", Kind::P256, Flags::CLEAN)?;
    let median = |name: &str| {
        let times = (0..21).map(|_| time(client, Request::sign(name, MESSAGE), 1));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        anyhow::Ok(times[times.len() / 2])
    };
    let measure = "Vault: what the check of a clean caller adds to a P-256 signature, the median";
    let added = median("clean")? / median("P-256")? - 1.0;
    table.add(measure, 100.0 * added, Unit::Percent, Some(10.0));
    let [plain, checked] =
        ["P-256", "clean"].map(|name| time(client, Request::sign(name, MESSAGE), 100));
    let measure = "The mean, with the requests that wait for the inspector to wake";
    table.add(measure, 100.0 * (checked? / plain? - 1.0), Unit::Percent, None);

    for (kind, keys, limits) in RSA {
        let mut making = 0.0;
        for _ in 0..keys {
            client.ask(&Request::delete("rsa"))?.ok();
            making += generate("rsa", kind, Flags::NONE)? / f64::from(keys);
        }
        let ciphertext = client.ask(&Request::encrypt("rsa", MESSAGE, &[]))??;
        let [signing, decrypting] =
            [Request::sign("rsa", MESSAGE), Request::decrypt("rsa", &ciphertext, &[])]
                .map(|request| time(client, request, 4));
        let signing = signing?;
        table.count(format!("Vault: {kind} signature, instructions"), signing);
        let all = [
            (format!("key, the mean of {keys}"), making),
            ("signature".into(), signing),
            ("decryption".into(), decrypting?),
        ];
        for ((what, instructions), limit) in all.into_iter().zip(limits) {
            let measure = format!("Vault: {kind} {what}, in ms, **modelled** at 600 MHz");
            table.add(measure, 1e3 * instructions / HERTZ, Unit::Count, Some(limit.into()));
        }
    }
    Ok(())
}
