//! The scenes of `make demo` that are the same on seL4 and on the simulator.

use std::time::Duration;

use anyhow::{Result, ensure};
use hydra_verifier_core::summary::Summary;
use hydra_verifier_core::{Device, Lock, Query, Verdict, WriteCursor, select};

/// A calibration entry in the workload's `tables`.
pub const VICTIM: u64 = 0x2001_2345;

/// The first and the last page of `tables`, between which the malware hops.
pub const FIRST: u64 = 0x2000_0000;
pub const LAST: u64 = 0x209f_f000;

/// Shows that one changed bit is found. `flip` changes the byte at [`VICTIM`], and `how` tells the
/// audience by what means.
pub fn changed_byte(device: &Device, how: &str, flip: impl FnOnce() -> Result<()>) -> Result<()> {
    println!("\n== Attesting the running device");
    expect(device, Lock::CopyLazy, Verdict::Trusted)?;
    println!("\n== Changing one bit of the workload's memory at {VICTIM:#x}, {how}");
    flip()?;
    println!("\n== Attesting again");
    expect(device, Lock::CopyLazy, Verdict::Compromised)
}

/// Shows that moving malware escapes without a lock, and is caught with one. `arm` puts the malware
/// in the last page, ready to hop to the first during the next measurement.
pub fn moving_malware(device: &Device, arm: impl Fn() -> Result<()>) -> Result<()> {
    println!(
        "\n== The malware hops into a page that is already measured. With --lock none --ignore-writes it ESCAPES"
    );
    arm()?;
    expect(device, Lock::None, Verdict::Trusted)?;
    println!("\n== It does the same again. With the default lock it is CAUGHT");
    arm()?;
    expect(device, Lock::CopyLazy, Verdict::Compromised)
}

/// Does what `hydra-verifier attest --lock` does, and fails on any other verdict.
pub fn expect(device: &Device, lock: Lock, expected: Verdict) -> Result<()> {
    let mut query = Query::new(select::regions(&device.reference, None, None)?);
    query.lock = lock;
    let timeout = Duration::from_secs(60);
    // Write tracking would report the hop, and this scene shows what the measurement alone sees.
    let attestation = match lock {
        Lock::None => device.attest_with(query, None, timeout, Device::LOAD_TIME)?,
        _ => device.attest(query, &mut WriteCursor::default(), timeout)?,
    };
    println!("{}", Summary::new(device, &attestation));
    let verdict = attestation.verdict();
    ensure!(verdict == expected, "expected {expected:?}, got {verdict:?}");
    Ok(())
}
