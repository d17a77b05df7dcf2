//! A watcher whose host's calendar is wrong, or is stepped.

use std::process::Command;

use crate::rig::*;

/// Returns the environment in which a program's calendar is off by what the file `offset` says.
pub fn fake_clock(rig: &Rig) -> [(&'static str, String); 4] {
    let library = succeeds(Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]));
    [
        ("LD_PRELOAD", library.trim().into()),
        ("FAKETIME_TIMESTAMP_FILE", rig.path("offset").display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ]
}

pub fn watch_with_offset(rig: &Rig, offset: &str, options: &[&str]) -> Watcher {
    rig.save("offset", offset);
    Watcher::start(rig.watching(options).envs(fake_clock(rig))).unwrap()
}

#[test]
#[ignore = "needs libfaketime"]
fn a_watcher_that_faketime_starts_a_year_ahead_deletes_nothing() {
    let rig = Rig::new(2);
    drop(rig.watch_until_trusted(&[]));
    rig.ok(&format!("device revoke {A}"));
    // Make one event very old. Its disappearance shows that the watcher has trimmed the history.
    rig.sql("UPDATE events SET watched_ms = -8000000000 WHERE kind = 'enrolled' AND device = 2");
    let history = rig.events(A);

    let watcher = watch_with_offset(&rig, "+1y", &[]);
    wait_until(|| rig.events(B) == ["trusted"]);
    drop(watcher);
    assert_eq!(rig.events(A), history);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch(&hook.arguments(&[]));
    hook.wait(A, "revoked");
}

#[test]
#[ignore = "needs libfaketime"]
fn after_faketime_steps_the_clock_by_two_hours_automatic_actions_and_new_commands_work() {
    let rig = Rig::with_cards(1);
    let options = words("--on-finding heal --on-finding-rest 1ms --on-finding-spacing 1ms");
    let _watcher = watch_with_offset(&rig, "+0", &options);
    rig.wait(A, "matches");
    for (number, offset) in ["+2h", "+0", "-2h"].into_iter().enumerate() {
        rig.save("offset", offset);
        rig.write(0, GAIN);
        wait_until(|| rig.ok("history --kind command").matches("heal: done").count() > number);
        rig.assert_results(&format!("reset {A}"), 0, &["done"]);
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn faketime_neither_ends_a_waves_wait_nor_hides_a_compromised_canary() {
    let rig = Rig::with_cards(2);
    let watcher = watch_with_offset(&rig, "+0", &[]);
    rig.wait_for_count("trusted", 2);
    rig.ok("rollout start --group default --release v1 --soak 0 --wait 5m");
    rig.rollout_until(|rollout| rollout["updated"] == 1);
    rig.save("offset", "+10m");
    // Forty attempts take long enough for several steps of the roll-out.
    more_attempts(&watcher, 40);
    rig.save("offset", "-1h");
    rig.write(0, GAIN);
    let reason = &rig.rollout_until(|rollout| rollout["state"] != "running")["reason"];
    assert_eq!(*reason, format!("a canary failed; {A}: since its update, it has a finding"));
    assert_eq!(rig.sim.device(1).card().unwrap().writes, 0);
}
