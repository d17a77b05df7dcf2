//! Measures attestations without locks: by MAC, by size and by number of domains.

use std::path::Path;

use anyhow::Result;
use hydra_rig::{MACHINE, Variant};
use hydra_verifier_core::{Algorithm, Lock, Query, Selection};

use crate::Results;
use crate::arch::limits;
use crate::chart::{Axis, Chart, Scale, Series};
use crate::rig::{LARGE, MIB, Rig, head, paced};
use crate::table::Unit;

pub fn by_mac(programs: &Path, results: &mut Results) -> Result<()> {
    let rig = Rig::boot(programs, Variant::shipped())?;
    let mut points = Vec::new();
    for (index, &(mac, limit)) in (0..).zip(limits().macs) {
        let per_kib = rig.worst_time(head(10 * MIB, mac, Lock::None))? / 10_240.0;
        let measure = format!("`{mac}`, 10 MiB, instructions per KiB");
        results.table.add(measure, per_kib, Unit::Count, Some(limit));
        points.push((f64::from(index), per_kib));
    }
    results.charts.push(Chart {
        name: "macs",
        title: "A 10 MiB attestation, by MAC",
        x: ("MAC", Axis::Names(limits().macs.iter().map(|(mac, _)| mac.name()).collect())),
        y: ("instructions per KiB", Scale::Linear),
        series: vec![("--lock none".into(), points)],
    });
    Ok(())
}

pub fn by_size(programs: &Path, results: &mut Results) -> Result<()> {
    const KIB: [u32; 10] = [10, 32, 100, 320, 1024, 3200, 10 << 10, 32 << 10, 64 << 10, 96 << 10];
    let rig = Rig::boot(programs, paced(96 * MIB, LARGE))?;
    let series = each_mac(&KIB, |kib, mac| rig.time(head(u64::from(kib) << 10, mac, Lock::None)))?;
    for (name, scale) in [("sizes", Scale::Log), ("sizes-linear", Scale::Linear)] {
        results.charts.push(Chart {
            name,
            title: "An attestation of 10 KiB to 96 MiB",
            x: ("KiB", Axis::Numbers(scale)),
            y: ("instructions", scale),
            series: series.clone(),
        });
    }
    Ok(())
}

pub fn by_domains(programs: &Path, results: &mut Results) -> Result<()> {
    let mut variant = Variant::small();
    for id in 2..22 {
        let domain = format!(
            r#"<protection_domain name="target{id}" id="{id}" priority="190" budget="100" period="40000">
              <program_image path="pacer.elf"/><map mr="table{id}" vaddr="0x2000_0000" hydra:as="tables"/>
              <hydra:attestable name="table" mr="table{id}"/>
            </protection_domain><protection_domain name="net""#
        );
        let region = format!(r#"<memory_region name="table{id}" size="102400"/>"#);
        variant = variant.replace(r#"<protection_domain name="net""#, &domain).in_system(&region);
    }
    let rig = Rig::boot(programs, variant)?;
    let series = each_mac(&[2, 4, 6, 8, 10, 12, 14, 16, 18, 20], |domains, mac| {
        let mut query = Query::new(Selection::Regions((3..).take(domains as usize).collect()));
        query.mac = mac;
        query.lock = Lock::None;
        rig.time(query)
    })?;
    results.charts.push(Chart {
        name: "domains",
        title: "One attestation of 2 to 20 domains, 100 KiB each",
        x: ("domains", Axis::Numbers(Scale::Linear)),
        y: ("instructions", Scale::Linear),
        series,
    });
    Ok(())
}

fn each_mac(xs: &[u32], time: impl Fn(u32, Algorithm) -> Result<f64>) -> Result<Vec<Series>> {
    let line = |mac| xs.iter().map(|x| Ok((f64::from(*x), time(*x, mac)?))).collect::<Result<_>>();
    MACHINE.macs().into_iter().map(|mac| Ok((mac.to_string(), line(mac)?))).collect()
}
