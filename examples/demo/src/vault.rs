//! `make vault-demo`: a workload signs with a key in the vault, is infected, and can sign no more.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hydra_rig::scripted_client::{FIXED, ScriptedClient};
use hydra_rig::{Qemu, Setup, Variant, provision, tool};
use hydra_vault_client::{Error, Flags, Kind, Request};

const READING: &[u8] = b"flow=96";

/// Runs the demo. `programs` must contain HYDRA's programs and those of `tests/hostile`.
pub fn run(programs: &Path) -> Result<()> {
    let folder =
        provision(&Variant::shipped().with_vault_clients().with_programs(programs).build()?);
    let qemu = Qemu::boot(folder.path(), &Setup::default())?;
    let alice = ScriptedClient(&qemu, 0);
    let sign = Request::sign("identity", READING);
    let expect = |mut command: Command, shown: &str, line: &str, code: i32| {
        println!("$ {shown} {line}");
        command.current_dir(&folder).args(line.split(' '));
        let status = command.status().with_context(|| format!("cannot run {shown}"))?;
        ensure!(status.code() == Some(code), "expected exit code {code}");
        Ok(())
    };

    println!(
        "\n== On seL4 in QEMU, the workload `alice` has the vault make a key that demands a clean caller, and SIGNS"
    );
    let key = alice.ask(&Request::generate("identity", Kind::P256).with(Flags::CLEAN))??;
    for (name, bytes) in
        [("key.der", &key[..]), ("reading", READING), ("signature", &alice.ask(&sign)??)]
    {
        fs::write(folder.path().join(name), bytes)?;
    }
    println!("\n== OpenSSL VERIFIES the signature");
    let verify = "dgst -sha256 -keyform DER -verify key.der -signature signature reading";
    expect(Command::new("openssl"), "openssl", verify, 0)?;

    println!("\n== An exploit INFECTS alice: it changes one bit at {FIXED:#x}");
    alice.flip(FIXED)?;
    let refusal = alice.ask(&sign)?.err().filter(|error| *error == Error::Changed);
    let refusal = refusal.context("expected a refusal")?;
    println!("\n== No verifier has looked, and the vault REFUSES the next signature: {refusal}");

    println!("\n== The device's signed evidence tells anyone who has its public key");
    let nonce = format!("{:032x}", fastrand::u128(..));
    let line = "--timeout 60 --public-key --out device.pem";
    expect(qemu.verifier_command("evidence"), "hydra-verifier evidence", line, 0)?;
    let mut quiet = qemu.verifier_command("evidence");
    quiet.stdout(std::process::Stdio::null());
    let line = format!("--timeout 60 --nonce {nonce} --out evidence.cbor");
    expect(quiet, "hydra-verifier evidence", &line, 0)?;
    let line = format!(
        "appraise --evidence evidence.cbor --public-key device.pem --reference reference.bin --nonce {nonce}"
    );
    expect(tool("hydra-verifier"), "hydra-verifier", &line, 1)
}
