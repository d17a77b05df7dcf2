//! OpenSSL, inside one domain of the same system.

use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::{Variant, poll};

use crate::Results;
use crate::arch::limits;
use crate::rig::Rig;
use crate::table::Unit;

const KIB: u32 = 16 << 10;

pub fn measure(programs: &Path, results: &mut Results) -> Result<()> {
    let program = programs.join("openssl.elf");
    if !program.exists() {
        eprintln!("NOT RUN: OpenSSL, because Debian's libssl-dev could not be had.");
        return Ok(());
    }
    // At the top priority and with a budget that it never uses up, nothing interrupts it.
    let domain = format!(
        r#"<memory_region name="input" size="{}"/>
        <protection_domain name="openssl" priority="253" budget="10000000" period="10000000" hydra:trusted="true">
          <program_image path="openssl.elf"/><map mr="input" vaddr="0x2000_0000" hydra:as="input"/>
        </protection_domain></system>"#,
        KIB * 1024
    );
    let rig = Rig::boot(programs, Variant::small().replace("</system>", &domain))?;
    let program = Program::load(&program)?;
    let times = || rig.qemu.variable("openssl", program.symbol("openssl::TIMES")?, |t| t.to_vec());
    let peers = limits().peers.len();
    let rsa_bits = limits().peer_rsa_bits;
    poll(|| Ok(!times()?[..peers + rsa_bits.len()].contains(&0)))?;
    for (bits, time) in rsa_bits.iter().zip(&times()?[peers..]) {
        let measure =
            format!("OpenSSL's bare multiplications for an RSA-{bits} signature, instructions");
        results.table.add(measure, *time as f64, Unit::Count, None);
    }
    for (name, time) in limits().peers.iter().zip(times()?) {
        let measure = format!("OpenSSL's bare {name}, instructions per KiB");
        results.table.add(measure, time as f64 / f64::from(KIB), Unit::Count, None);
    }
    Ok(())
}
