//! Measures OpenSSL's routines inside a domain of the same system, as a baseline for attest's MACs.

use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::{Variant, poll};

use crate::Results;
use crate::arch::limits;
use crate::rig::Rig;

const KIB: u32 = 16 << 10;

pub fn measure(programs: &Path, results: &mut Results) -> Result<()> {
    let program = programs.join("openssl.elf");
    if !program.exists() {
        eprintln!("NOT RUN: OpenSSL, because Debian's libssl-dev could not be had.");
        return Ok(());
    }
    // The domain has the top priority and a budget that it never uses up, so nothing interrupts it.
    let domain = format!(
        r#"<memory_region name="input" size="{}"/>
        <protection_domain name="openssl" priority="253" budget="10000000" period="10000000" hydra:trusted="true">
          <program_image path="openssl.elf"/><map mr="input" vaddr="0x2000_0000" hydra:as="input"/>
        </protection_domain>"#,
        KIB * 1024
    );
    let rig = Rig::boot(programs, Variant::small().in_system(&domain))?;
    let program = Program::load(&program)?;
    let times = || rig.qemu.variable("openssl", program.symbol("openssl::TIMES")?, |t| t.to_vec());
    let routines = limits().openssl_routines.len();
    let rsa_bits = limits().openssl_rsa_bits;
    poll(|| Ok(!times()?[..routines + rsa_bits.len()].contains(&0)))?;
    for (bits, time) in rsa_bits.iter().zip(&times()?[routines..]) {
        let measure =
            format!("OpenSSL's bare multiplications for an RSA-{bits} signature, instructions");
        results.table.count(measure, *time as f64);
    }
    for (name, time) in limits().openssl_routines.iter().zip(times()?) {
        let measure = format!("OpenSSL's bare {name}, instructions per KiB");
        results.table.count(measure, time as f64 / f64::from(KIB));
    }
    Ok(())
}
