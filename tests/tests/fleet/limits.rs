//! Large requests and large files: the memory that they take, and the limits that messages name.

use std::collections::BTreeMap;
use std::process::Command;

use hydra_files::{Reference, Region};
use hydra_tests::{Watcher, http, short_or_long};
use serde_json::json;

use crate::rig::*;

/// The most memory that a watcher has had so far, in MiB.
fn peak_memory(watcher: &Watcher) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", watcher.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
#[cfg(target_os = "linux")]
fn a_hundred_large_actions_at_once_take_bounded_memory_and_verdicts_go_on() {
    let devices = short_or_long(50, 1000);
    let rig = Rig::new(devices);
    let watcher = rig.watch(&rig.with_operators(&["--period", "1s"]));
    rig.wait_for_count("trusted", devices);
    let before = peak_memory(&watcher);
    let ids = Vec::from_iter((0..250_000).map(|number| hydra_sim::id(number % devices)));
    let large = json!({ "devices": ids, "dry_run": true }).to_string();
    assert!(large.len() > 3_000_000);
    let post = |route: &str, body: &str| {
        let request = http().post(format!("{}/api/v1/{route}", watcher.page));
        let request = request.header("authorization", format!("Bearer {ADA}"));
        let response = request.content_type("application/json").send(body).unwrap();
        (response.status().as_u16(), response.headers().contains_key("retry-after"))
    };
    std::thread::scope(|scope| {
        let requests = Vec::from_iter((0..100).map(|_| scope.spawn(|| post("recheck", &large))));
        hydra_tests::poll(|| Ok(requests.iter().any(|request| request.is_finished()))).unwrap();
        rig.write(0, GAIN);
        rig.wait(A, "changed_memory");
        assert_eq!(post(&format!("devices/{B}/recheck"), "{}"), (200, false));
        let answers = Vec::from_iter(requests.into_iter().map(|request| request.join().unwrap()));
        assert!(answers.contains(&(200, false)));
        assert!(
            answers.iter().all(|answer| [(200, false), (503, true)].contains(answer)),
            "{answers:?}"
        );
    });
    let growth = peak_memory(&watcher) - before;
    println!("the watcher's peak grew from {before} MiB by {growth} MiB");
    assert!(growth < 100, "{growth} MiB");
    rig.wait_for_count("trusted", devices - 1);
}

/// Runs a command with its data limited to so many MiB.
fn capped(rig: &Rig, mebibytes: u64, line: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"ulimit -v {} && exec "$@""#, mebibytes << 10);
    command.args(["-c", &script, "sh"]).arg(rig.command(&[]).get_program()).args(line.split(' '));
    command.env_clear().envs(rig.environment.clone()).current_dir(&rig.folder);
    command
}

#[test]
#[cfg(target_os = "linux")]
fn a_reference_of_100_mib_is_enrolled_under_a_cap_of_512_and_a_lower_cap_is_named() {
    const SIZE: usize = 100 << 20;
    let rig = Rig::new(1);
    let mut bytes = vec![0; SIZE];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let region = Region {
        pd: "workload".into(),
        name: "table".into(),
        end: SIZE as u64,
        page_size: 4096,
        bytes,
        ..Region::default()
    };
    Reference::new(BTreeMap::new(), vec![region]).save(&rig.path("large.bin")).unwrap();
    rig.save("large.key", "5e".repeat(32));
    rig.save(
        "device.toml",
        "version = 1\nid = \"large\"\nplatform = \"sel4\"\nkey = \"large.key\"\nreference = \"large.bin\"\n",
    );
    let message = refused(&mut capped(&rig, 200, "device add device.toml"), "of memory");
    assert!(!message.contains("damaged"), "{message}");
    let works = |line: &str| {
        let output = capped(&rig, 512, line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    works("device add device.toml");
    works("backup backup.db");
    // This compares every stored byte with the file, and would speak of a repair.
    assert!(!works("reference add large.bin --name large --db backup.db").contains("Repaired"));
    // This reads the stored reference back, and checks its digest.
    rig.save("more.csv", format!("id,key,reference\nmore,{},large\n", "6f".repeat(32)));
    works("device import more.csv --db backup.db");
}

#[test]
fn a_file_that_is_too_large_gets_the_real_limit() {
    let rig = Rig::new(1);
    rig.save("secret", [7; 9 << 10]);
    rig.refuses(
        &format!("secret --pd workload --name token --file secret {A}"),
        "it is over 8 KiB",
    );
    for (limit, named) in [(100, "over 100 bytes"), (1500, "over 1500 bytes"), (2048, "over 2 KiB")]
    {
        let error = hydra_files::read(&rig.path("secret"), limit, "").unwrap_err();
        assert!(error.problem.ends_with(named), "{error}");
    }
}
