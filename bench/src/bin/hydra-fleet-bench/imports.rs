//! Times `device import` on both stores, for many devices, many groups and many releases.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use hydra_rig::Fleet;
use hydra_rig::publisher::noise;

/// The most that ten times as many groups or releases may cost, as a multiple.
const MOST_GROWTH: f64 = 12.0;

/// Prints the table, and returns whether its figures are within their limits.
pub fn run() -> Result<bool> {
    let references = tempfile::tempdir()?;
    for number in 0..20_000 {
        let path = references.path().join(format!("{number}.bin"));
        std::fs::write(path, hydra_sim::example_release(1, number).encode())?;
    }
    let both = |devices: u64, groups: u64, releases: u64| -> Result<[f64; 2]> {
        let time = |store| import(store, references.path(), [devices, groups, releases]);
        Ok([time("sqlite")?, time("postgres")?])
    };
    let row = |name: &str, [sqlite, postgres]: [f64; 2]| {
        println!("| {name} | {sqlite:.2} | {postgres:.2} |");
    };

    println!("| `device import`, in seconds | SQLite | PostgreSQL |\n|---|--:|--:|");
    let mut is_within_limits = true;
    for (what, is_groups) in [("groups", true), ("releases", false)] {
        let [few, many] = [2000, 20_000].map(|count| match is_groups {
            true => both(count, count, 1),
            false => both(count, 1, count),
        });
        let [few, many] = [few?, many?];
        row(&format!("2,000 devices in as many {what}"), few);
        row(&format!("20,000 devices in as many {what}"), many);
        is_within_limits &= many.iter().zip(few).all(|(many, few)| many / few <= MOST_GROWTH);
    }
    row("100,000 devices", both(100_000, 1, 1)?);
    println!();
    Ok(is_within_limits)
}

/// Returns the seconds that an import into a new fleet takes. The fleet is created beforehand.
fn import(store: &str, references: &Path, [devices, groups, releases]: [u64; 3]) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let mut sheet = String::from("id,group,platform,address,key,reference\n");
    for number in 0..devices {
        let key = hex::encode(noise(32, number));
        let reference = references.join(format!("{}.bin", number % releases));
        let group = number % groups;
        writeln!(sheet, "d{number},g{group},simulator,127.0.0.1:9,{key},{}", reference.display())?;
    }
    std::fs::write(folder.path().join("devices.csv"), sheet)?;
    let fleet = Fleet::on(store, folder.path())?;
    fleet.run(&["reference", "add", &references.join("0.bin").to_string_lossy()])?;
    let start = Instant::now();
    fleet.run(&["device", "import", "devices.csv"])?;
    Ok(start.elapsed().as_secs_f64())
}
