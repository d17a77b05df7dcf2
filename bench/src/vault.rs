//! Measures how long a client of the vault waits, from its request to the answer.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::scripted_client::ScriptedClient;
use hydra_rig::{COUNTING, MACHINE, Qemu, Setup, Variant, in_checkout, poll, provision, stdout_of};
use hydra_vault_client::{Flags, Kind, Request};

use crate::Results;
use crate::arch::limits;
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

/// The requests that `vault_client.c` times, each with its place among Mbed TLS's and the limits.
const FROM_C: [(&str, Option<usize>); 6] = [
    ("32 random bytes", Some(0)),
    ("AES-256-GCM of 8 KiB", Some(1)),
    ("P-256 signature", Some(2)),
    ("Ed25519 signature", None),
    ("ML-DSA-65 signature", None),
    ("RSA-2048 signature", Some(3)),
];

/// How often `vault_client.c` repeats each request.
const REPEATS: u64 = 20;

pub fn from_c(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("client.elf");
    let mut compile = Command::new("sh");
    compile.current_dir(&folder).arg("-ec").arg(
        r#""$CROSS"gcc -O2 -ffreestanding -fno-pie -mstrict-align -I"$SDK/include" -I"$KIT" -c "$0"
           "$CROSS"ld -L"$SDK/lib" -Tmicrokit.ld -z noexecstack vault_client.o -lmicrokit -o client.elf"#,
    );
    compile.env("SDK", hydra_rig::sdk()?.join("board").join(MACHINE.board).join("release"));
    compile.env("KIT", in_checkout(programs).join("kit/include"));
    stdout_of(compile.arg(in_checkout("bench/src/vault_client.c")))?;

    let client = format!(
        r#"<protection_domain name="client" id="2" priority="20"><program_image path="{}"/>
        <hydra:attestable name="code" elf="code"/><hydra:vault_client clean="false"/>
        </protection_domain><protection_domain name="net""#,
        program.display()
    );
    let variant = Variant::small().replace(r#"<protection_domain name="net""#, &client);
    let files = provision(&variant.with_programs(programs).build()?);
    let qemu = Qemu::boot(files.path(), &Setup::default().with(COUNTING))?;
    let program = Program::load(&program)?;
    let times = || qemu.variable("client", program.symbol("times")?, |times| times.to_vec());
    poll(|| Ok(!times()?.contains(&0)))?;
    let times = times()?;
    drop(qemu);

    let peer = crate::peers::times(programs, "mbedtls", 4)?;
    for ((what, place), counts) in FROM_C.into_iter().zip(times) {
        let instructions = (counts * MACHINE.ns_per_count / REPEATS) as f64;
        let limit = place.and_then(|place| limits().vault[place]);
        table.add(format!("Vault: {what}, instructions"), instructions, Unit::Count, limit);
        if let Some((peer, place)) = peer.as_ref().zip(place) {
            table.count(format!("Mbed TLS's bare {what}"), peer[place] as f64);
        }
    }
    Ok(())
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

    // The first request may wait for the vault to start, and the first signature computes a table.
    generate("P-256", Kind::P256, Flags::NONE)?;
    time(client, Request::sign("P-256", MESSAGE), 1)?;
    generate("clean", Kind::P256, Flags::CLEAN)?;
    let median = |name: &str| {
        let times = (0..21).map(|_| time(client, Request::sign(name, MESSAGE), 1));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        anyhow::Ok(times[times.len() / 2])
    };
    let measure = "Vault: what the check of a clean caller adds, the median, instructions";
    let added = median("clean")? - median("P-256")?;
    table.add(measure, added, Unit::Count, Some(limits().clean_caller));
    let [plain, checked] =
        ["P-256", "clean"].map(|name| time(client, Request::sign(name, MESSAGE), 100));
    let measure = "The mean, with the requests that wait for the inspector to wake";
    table.add(measure, checked? - plain?, Unit::Count, None);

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
        if kind != Kind::Rsa2048 {
            table.count(format!("Vault: {kind} signature, instructions"), signing);
        }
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
