//! Measures other projects' cryptography inside a domain of the same system, as a baseline.

use std::path::Path;

use anyhow::Result;
use hydra_builder::Program;
use hydra_rig::{Variant, poll};

use crate::Results;
use crate::arch::limits;
use crate::rig::Rig;

const KIB: u32 = 16 << 10;

/// Boots the domain with this name, and returns its first `count` times. Returns `None`, and says
/// so, if the domain could not be built.
pub fn times(programs: &Path, name: &str, count: usize) -> Result<Option<Vec<u64>>> {
    let program = programs.join(name).with_extension("elf");
    if !program.exists() {
        eprintln!("NOT RUN: {name}, because Debian's package could not be had.");
        return Ok(None);
    }
    // The domain has the top priority and a budget that it never uses up, so nothing interrupts it.
    let domain = format!(
        r#"<memory_region name="input" size="{}"/>
        <protection_domain name="{name}" priority="253" budget="30000000" period="30000000" stack_size="0x2_0000" hydra:trusted="true">
          <program_image path="{name}.elf"/><map mr="input" vaddr="0x2000_0000" hydra:as="input"/>
        </protection_domain>"#,
        KIB * 1024
    );
    let rig = Rig::boot(programs, Variant::small().in_system(&domain))?;
    let program = Program::load(&program)?;
    let symbol = program.symbol(&format!("{name}::TIMES"))?;
    let times = || rig.qemu.variable(name, symbol, |times| times[..count].to_vec());
    poll(|| Ok(!times()?.contains(&0)))?;
    times().map(Some)
}

pub fn openssl(programs: &Path, results: &mut Results) -> Result<()> {
    let routines = limits().openssl_routines.len();
    let rsa_bits = limits().openssl_rsa_bits;
    let Some(times) = times(programs, "openssl", routines + rsa_bits.len())? else { return Ok(()) };
    for (bits, time) in rsa_bits.iter().zip(&times[routines..]) {
        let measure =
            format!("OpenSSL's bare multiplications for an RSA-{bits} signature, instructions");
        results.table.count(measure, *time as f64);
    }
    for (name, time) in limits().openssl_routines.iter().zip(times) {
        let measure = format!("OpenSSL's bare {name}, instructions per KiB");
        results.table.count(measure, time as f64 / f64::from(KIB));
    }
    Ok(())
}
