//! Measures the fixed cost of a request, by stepping through attest one instruction at a time.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use hydra_builder::Program;
use hydra_protocol::{PAGE, Request};
use hydra_rig::{Probe, Variant};
use hydra_verifier_core::{Algorithm, Lock};

use crate::Results;
use crate::arch::limits;
use crate::rig::{MIB, Rig, head};
use crate::table::Unit;

/// The functions that make attest's private copy of the pages.
const COPY: [&str; 2] = [
    "<attest::machine::Sel4 as hydra_locking::run::Port>::read",
    "hydra_microkit::arch::copy_page",
];

/// Each request is traced this often, and the shortest trace counts, since a tick may fall into one.
const TRACES: usize = 3;

pub fn measure(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let rig = Rig::boot(programs, Variant::shipped())?;
    let attest = Program::load(&programs.join("attest.elf"))?;
    let mut probe = Probe::new(rig.qemu.address(), &rig.device.keys)?;
    let mut csv = String::from("request,function,instructions\n");
    let query = |bytes| head(bytes, Algorithm::HmacSha256, Lock::None);
    let mut trace = |name: &str, bytes, change: fn(&mut Request), forge: u8, replies: usize| {
        let mut traces = Vec::new();
        for _ in 0..TRACES {
            let mut datagram = probe.request(query(bytes), change)?.sealed().to_datagram();
            datagram[100] ^= forge;
            traces.push(rig.qemu.trace(&attest, &probe, &datagram)?);
            ensure!(probe.greet()?.0.len() == replies, "the {name} request was not treated as one");
        }
        traces.sort_by_key(|counts| counts.values().sum::<u64>());
        let counts = traces.swap_remove(0);
        csv.extend(
            counts.iter().map(|(function, count)| format!("{name},\"{function}\",{count}\n")),
        );
        Ok(counts)
    };
    let total = |counts: &BTreeMap<String, u64>| counts.values().sum::<u64>() as f64;

    // Send more requests than the device remembers, to raise its freshness floor above time zero.
    (0..64).try_for_each(|_| rig.attest(query(1)).map(drop))?;
    let stale = trace("stale", 1, |request| request.timestamp_ns.set(0), 0, 0)?;
    let forged = trace("forged", 1, |_| (), 1, 0)?;
    let one_byte = trace("one byte", 1, |_| (), 0, 1)?;
    let two_pages = trace("two pages", 2 * PAGE as u64, |_| (), 0, 1)?;
    fs::write(programs.join("profile.csv"), csv)?;

    let whole = rig.worst_time(query(MIB))?;
    let copying = |counts: &BTreeMap<String, u64>| {
        COPY.iter().filter_map(|name| counts.get(*name)).sum::<u64>()
    };
    let copy = (copying(&two_pages) - copying(&one_byte)) as f64 * (MIB / PAGE as u64) as f64;
    table.count("A request for one byte, instructions", total(&one_byte));
    let share = 100.0 * total(&one_byte) / whole;
    let measure = "That as a share of a 1 MiB `hmac-sha256` attestation";
    table.add(measure, share, Unit::Percent, Some(1.0));
    let measure = "The share of the private copy that the MAC reads";
    table.add(measure, 100.0 * copy / whole, Unit::Percent, None);
    let measure = "Dropping a stale request, instructions";
    table.add(measure, total(&stale), Unit::Count, Some(limits().drops[0]));
    table.add("Dropping a forged one", total(&forged), Unit::Count, Some(limits().drops[1]));

    let buffer = attest.symbols.iter().filter(|symbol| symbol.name.ends_with("::BUFFER"));
    let buffer: u64 = buffer.map(|symbol| symbol.end - symbol.start).sum();
    let size = ((attest.code.len() + attest.data.len()) * PAGE) as u64 - buffer;
    let measure = "Attest's code and data, without trees, stack and page buffer, KiB";
    table.add(measure, size as f64 / 1024.0, Unit::Count, Some(limits().size));
    Ok(())
}
