//! Times the roll-out of a bad release, and then of a good one, to 1,000 simulated devices.

use std::time::Instant;

use anyhow::{Result, ensure};
use hydra_manifest::Profile;
use hydra_rig::Fleet;
use hydra_rig::publisher::Published;
use hydra_sim::{Behaviour, Faults, Link, Server};
use serde_json::Value;

const DEVICES: usize = 1000;
const CANARIES: usize = 10;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let first = Published::example(0, Behaviour::Good);
    let link = Link::new(Faults::default(), 0);
    let card = first.card();
    let sim =
        Server::fleet(folder.path(), DEVICES, &[first.reference.into()], Profile::RESEARCH, link)?;
    (0..DEVICES).for_each(|number| sim.device(number).insert(card.clone()));
    let fleet = Fleet::new(folder.path());
    fleet.run(&["device", "import", "devices.csv"])?;
    let _watcher = fleet.start_watcher(&["--period", "10s", "--stop-after", "30m"])?;
    let all_are_trusted =
        || fleet.until(&["status"], |fleet| fleet["counts"]["trusted"] == DEVICES);
    all_are_trusted()?;

    println!(
        "\n| {DEVICES} simulated devices | State | Cards written | Updated | Failed | Seconds |"
    );
    println!("|---|---|---|---|---|---|");
    for (version, conduct, state, expected) in [
        (1, Behaviour::Crashes, "halted", [CANARIES, 0, CANARIES]),
        (2, Behaviour::Good, "done", [DEVICES, DEVICES, 0]),
    ] {
        Published::example(version, conduct).write(&fleet.path("release"))?;
        let start = Instant::now();
        let line = format!(
            "rollout start --group default --release release --canaries {CANARIES} --wait 0"
        );
        fleet.run_line(&line)?;
        let output = fleet.command(&["rollout", "status", "--wait", "--json"]).output()?;
        let status = &serde_json::from_slice::<Value>(&output.stdout)?[0];
        let seconds = start.elapsed().as_secs();
        let is_written =
            |number: &usize| sim.device(*number).card().is_some_and(|card| card.writes > 0);
        let counts @ [written, updated, failed] = [
            (0..DEVICES).filter(is_written).count(),
            status["updated"].as_u64().unwrap_or_default() as usize,
            status["failed"].as_array().map_or(0, Vec::len),
        ];
        ensure!(status["state"] == state && counts == expected, "{counts:?} {status:#}");
        println!("| {conduct:?} | {state} | {written} | {updated} | {failed} | {seconds} |");
        all_are_trusted()?;
        if state == "halted" {
            fleet.run(&["rollout", "abort"])?;
        }
    }
    Ok(())
}
