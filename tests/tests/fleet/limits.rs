//! Large requests and large files: the memory that they take, and the limits that messages name.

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
