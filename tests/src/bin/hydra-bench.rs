//! `make bench`: what a full attestation costs with each MAC, on seL4 in QEMU.
//!
//! Under `-icount shift=0` one nanosecond of the device's clock is one instruction.

use anyhow::{Context, Result, ensure};
use hydra_tests::{PATIENCE, Qemu, Setup};
use hydra_verifier::{Algorithm, Lock, Looks, Query, Verdict, select};

/// OpenSSL 3.0's bare SHA-256 on the same emulated core, in instructions per KiB.
const OPENSSL_SHA256: u64 = 1857;

const RUNS: usize = 5;

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: hydra-bench FOLDER")?;
    let setup = Setup { arguments: &["-icount", "shift=0"], ..Setup::default() };
    let qemu = Qemu::boot(folder.as_ref(), &setup)?;
    let device = qemu.device()?;
    let selection = select::regions(&device.reference, None, None)?;

    println!("Instructions per KiB in QEMU, with the workload running; worst of {RUNS} runs");
    for mac in Algorithm::ALL {
        let (mut query, mut worst) = (Query::new(selection), 0);
        (query.mac, query.lock) = (mac, Lock::None);
        for _ in 0..RUNS {
            let attestation = device.attest(query, &mut Looks::default(), PATIENCE)?;
            let trusted = attestation.verdict() == Verdict::Trusted;
            let report = attestation.report.filter(|_| trusted).context("it was not trusted")?;
            worst = worst.max((report.device_time_ns.get() * 1024).div_ceil(report.bytes.get()));
        }
        println!("  {mac:<12} {worst:>6}");
        ensure!(mac != Algorithm::HmacSha256 || worst <= OPENSSL_SHA256, "slower than OpenSSL");
    }
    Ok(())
}
