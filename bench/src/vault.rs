//! What a client waits for the vault, from its request to its answer.

use std::path::Path;

use anyhow::Result;
use hydra_rig::scripted_client::ScriptedClient;
use hydra_rig::{COUNTING, Qemu, Setup, Variant, provision};
use hydra_vault_client::{Flags, Kind, Request};

use crate::Results;
use crate::table::Unit;

/// The talk's core.
const HERTZ: f64 = 600e6;

/// Each size, how many keys are made of it, and the talk's means in ms: to make one, to sign and to decrypt.
const RSA: [(Kind, u32, [u32; 3]); 3] = [
    (Kind::Rsa2048, 16, [6310, 464 / 5, 671]),
    (Kind::Rsa3072, 8, [15_210, 603, 806]),
    (Kind::Rsa4096, 8, [34_680, 796, 1007]),
];

const MESSAGE: &[u8] = &[1; 32];

/// The mean instructions of so many of a request.
fn time(puppet: &ScriptedClient, request: Request, times: u64) -> Result<f64> {
    puppet.start(&request, times)?;
    // Making a long key may outlast one wait.
    (0..10).find_map(|_| puppet.answer().ok()).map_or_else(|| puppet.answer(), Ok)??;
    Ok(puppet.elapsed_ns()? as f64 / times as f64)
}

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    // With the opt-out, the check of a clean caller can be measured apart from each operation.
    let mut variant = Variant::small().with_vault_clients();
    variant.xml =
        variant.xml.replace("<hydra:vault_client/>", r#"<hydra:vault_client clean="false"/>"#);
    let files = provision(&Variant { programs: Some(programs.into()), ..variant }.build()?);
    let qemu = Qemu::boot(files.path(), &Setup::default().with(COUNTING))?;
    let puppet = &ScriptedClient(&qemu, 0);
    let generate = |name: &str, kind: Kind, flags: Flags| {
        time(puppet, Request::generate(name, kind).with(Flags::VOLATILE | flags), 1)
    };
    let mut count = |what: &str, value: f64| {
        table.add(format!("Vault: {what}, instructions"), value, Unit::Count, None)
    };

    // The first request may wait for the vault to start.
    generate("aes", Kind::Aes256, Flags::NONE)?;
    count("32 random bytes", time(puppet, Request::random(32), 100)?);
    count("AES-256-GCM of 8 KiB", time(puppet, Request::encrypt("aes", &[0; 8192], &[]), 20)?);
    for kind in [Kind::P256, Kind::Ed25519, Kind::MlDsa65] {
        let name = kind.to_string();
        generate(&name, kind, Flags::NONE)?;
        count(&format!("{kind} signature"), time(puppet, Request::sign(&name, MESSAGE), 100)?);
    }
    generate("clean", Kind::P256, Flags::CLEAN)?;
    let [plain, checked] =
        ["P-256", "clean"].map(|name| time(puppet, Request::sign(name, MESSAGE), 100));
    let measure = "Vault: what the check of a clean caller adds to a P-256 signature";
    table.add(measure, 100.0 * (checked? / plain? - 1.0), Unit::Percent, Some(10.0));

    for (kind, keys, limits) in RSA {
        let mut making = 0.0;
        for _ in 0..keys {
            puppet.ask(&Request::delete("rsa"))?.ok();
            making += generate("rsa", kind, Flags::NONE)? / f64::from(keys);
        }
        let ciphertext = puppet.ask(&Request::encrypt("rsa", MESSAGE, &[]))??;
        let [signing, decrypting] =
            [Request::sign("rsa", MESSAGE), Request::decrypt("rsa", &ciphertext, &[])]
                .map(|request| time(puppet, request, 4));
        let signing = signing?;
        table.add(format!("Vault: {kind} signature, instructions"), signing, Unit::Count, None);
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
