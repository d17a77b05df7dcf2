//! Large requests and large files: the memory that they take, and the limits that messages name.

use std::process::Command;

use hydra_files::Region;
use hydra_tests::short_or_long;

use crate::rig::*;

/// Returns the watcher's peak resident memory so far, in MiB.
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
    let watcher = rig.watch_until_trusted(&rig.with_operators(&["--period", "1s"]));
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
        wait_until(|| requests.iter().any(|request| request.is_finished()));
        rig.infect_and_wait(0);
        assert_eq!(post(&format!("devices/{B}/recheck"), "{}"), (200, false));
        let answers = Vec::from_iter(requests.into_iter().map(|request| request.join().unwrap()));
        assert!(answers.contains(&(200, false)));
        let allowed = [(200, false), (503, true)];
        assert!(answers.iter().all(|answer| allowed.contains(answer)), "{answers:?}");
    });
    let growth = peak_memory(&watcher) - before;
    println!("the watcher's peak grew from {before} MiB by {growth} MiB");
    assert!(growth < 100, "{growth} MiB");
    rig.wait_for_count("trusted", devices - 1);
}

/// Prepares `inner`, a command of the rig, to run under a limit such as `-n 256` of `ulimit`.
pub fn with_ulimit(rig: &Rig, limit: &str, inner: &Command) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"ulimit {limit} && exec "$@""#);
    command.args(["-c", &script, "sh"]).arg(inner.get_program()).args(inner.get_args());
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
    Reference::new(Default::default(), vec![region]).save(&rig.path("large.bin")).unwrap();
    rig.save("large.key", "5e".repeat(32));
    let head = "version = 1\nid = 'large'\nplatform = 'sel4'";
    rig.save("device.toml", format!("{head}\nkey = 'large.key'\nreference = 'large.bin'\n"));
    let capped = |mib: u64, line: &str| {
        with_ulimit(&rig, &format!("-v {}", mib << 10), &rig.command_line(line))
    };
    let message = refused(&mut capped(200, "device add device.toml"), "of memory");
    assert!(!message.contains("damaged"), "{message}");
    let works = |line: &str| succeeds(&mut capped(512, line));
    works("device add device.toml");
    works("backup backup.db");
    // `reference add` compares every stored byte with the file, and would report a repair.
    assert!(!works("reference add large.bin --name large --db backup.db").contains("Repaired"));
    // `device import` reads the stored reference back, and checks its digest.
    rig.save("more.csv", format!("id,key,reference\nmore,{},large\n", "6f".repeat(32)));
    works("device import more.csv --db backup.db");
}

#[test]
fn a_file_that_is_too_large_gets_the_real_limit() {
    let rig = Rig::new(1);
    rig.save("secret", [7; 9 << 10]);
    let deliver = format!("secret --pd workload --name token --file secret {A}");
    rig.refuses(&deliver, "it is over 8 KiB");
    for (limit, named) in [(100, "over 100 bytes"), (1500, "over 1500 bytes"), (2048, "over 2 KiB")]
    {
        let error = hydra_files::read(&rig.path("secret"), limit, "").unwrap_err();
        assert!(error.problem.ends_with(named), "{error}");
    }
}
