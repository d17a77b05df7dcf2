//! A watcher whose host's calendar is wrong, or is stepped.

use std::process::Command;

use hydra_sim::Conduct;
use hydra_tests::{Watcher, poll};
use serde_json::json;

use crate::hook::Hook;
use crate::rig::*;

/// A watcher whose calendar is off by whatever the file `offset` says.
fn watch_with_offset(rig: &Rig, offset: &str, options: &[&str]) -> Watcher {
    let library = Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output();
    rig.save("offset", offset);
    let mut command = rig.watching(options);
    command
        .env("LD_PRELOAD", str::from_utf8(&library.unwrap().stdout).unwrap().trim())
        .env("FAKETIME_TIMESTAMP_FILE", rig.path("offset"))
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Watcher::start(&mut command).unwrap()
}

#[test]
#[ignore = "needs libfaketime"]
fn a_watcher_that_faketime_starts_a_year_ahead_deletes_nothing() {
    let rig = Rig::new(2);
    let watcher = rig.watch(&[]);
    rig.wait_for_count("trusted", 2);
    drop(watcher);
    rig.ok(&format!("device revoke {A}"));
    // This event shows when the watcher has trimmed the history.
    rig.sql("UPDATE events SET watched_ms = -8000000000 WHERE kind = 'enrolled' AND device = 2");
    let history = rig.events(A);

    let watcher = watch_with_offset(&rig, "+1y", &[]);
    poll(|| Ok(rig.events(B) == ["trusted"])).unwrap();
    drop(watcher);
    assert_eq!(rig.events(A), history);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch(&hook.arguments(&[]));
    hook.wait(A, "revoked");
}

#[test]
#[ignore = "needs libfaketime"]
fn after_faketime_steps_the_clock_by_two_hours_remedies_and_new_commands_work() {
    let rig = Rig::with_cards(1);
    let options =
        ["--on-finding", "heal", "--on-finding-rest", "1ms", "--on-finding-spacing", "1ms"];
    let _watcher = watch_with_offset(&rig, "+0", &options);
    rig.wait(A, "matches");
    for (number, offset) in ["+2h", "+0", "-2h"].into_iter().enumerate() {
        rig.save("offset", offset);
        rig.write(0, GAIN);
        poll(|| Ok(rig.ok("history --kind command").matches("heal: done").count() > number))
            .unwrap();
        let (code, results) = rig.outcome(&format!("reset {A}"));
        assert_eq!((code, column(&results, "result")), (0, json!(["done"])), "{results}");
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn faketime_neither_ends_a_waves_wait_nor_hides_a_compromised_canary() {
    let rig = Rig::with_cards(2);
    rig.publish(1, Conduct::Good);
    let watcher = watch_with_offset(&rig, "+0", &[]);
    rig.wait_for_count("trusted", 2);
    rig.ok("rollout start --group default --release v1 --soak 0 --wait 5m");
    rig.until(&["rollout", "status"], |all| all[0]["updated"] == 1).unwrap();
    rig.save("offset", "+10m");
    // That takes several steps of the roll-out.
    more_attempts(&watcher, 40);
    rig.save("offset", "-1h");
    rig.write(0, GAIN);
    let all = rig.until(&["rollout", "status"], |all| all[0]["state"] != "running").unwrap();
    assert_eq!(
        all[0]["reason"],
        format!("a canary failed; {A}: since its update, it has a finding")
    );
    assert_eq!(rig.sim.device(1).card().unwrap().writes, 0);
}
