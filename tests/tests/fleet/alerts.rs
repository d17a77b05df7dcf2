//! The webhook, and what survives a crash or a full disk.

use hydra_tests::{Watcher, poll};
use serde_json::json;

use crate::hook::Hook;
use crate::rig::*;

#[test]
fn each_change_of_verdict_is_posted_with_the_release_the_symbols_and_the_last_trusted_time() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    let watcher = rig.watch(&hook.arguments(&[]));
    rig.wait(A, "matches");
    rig.write(0, GAIN);
    let alert = hook.wait(A, "changed_memory");
    assert_eq!(
        (&alert["previous_verdict"], &alert["changed_symbols"]),
        (&json!("trusted"), &json!(["GAIN_TABLE"]))
    );
    assert_eq!(alert["device"]["release"]["name"], "v0");
    assert!(alert["device"]["last_trusted"].is_string());
    assert_eq!(alert["device"]["last_trusted"], rig.show(A)["last_trusted"]);

    rig.sim.device(0).reboot();
    rig.recheck(A);
    rig.ok(&format!("ack {A} --note reflashed"));
    // What a command changes while no watcher runs is posted by the next.
    drop(watcher);
    rig.ok(&format!("device revoke {A}"));
    let _watcher = rig.watch(&hook.arguments(&[]));
    hook.wait(A, "revoked");
    assert_eq!(hook.causes(A), ["changed_memory", "matches", "revoked"]);
}

#[test]
fn a_short_outage_is_not_posted_and_a_long_one_is_posted_once() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    let watcher = rig.watch(&hook.arguments(&[&IMPATIENT[..], &["--debounce", "100000"]].concat()));
    rig.wait(A, "matches");
    rig.sim.device(0).switch_off();
    rig.wait(A, "no_answer");
    rig.sim.device(0).reboot();
    rig.wait(A, "matches");
    drop(watcher);

    rig.sim.device(0).switch_off();
    let watcher = rig.watch(&hook.arguments(&[&IMPATIENT[..], &["--debounce", "3"]].concat()));
    hook.wait(A, "no_answer");
    assert!(watcher.metric("hydra_attestations_total").unwrap() >= 3.0);
    more_attempts(&watcher, 2);
    rig.sim.device(0).reboot();
    hook.wait(A, "matches");
    assert_eq!(hook.causes(A), ["no_answer", "matches"]);
}

#[test]
fn a_dead_webhook_is_reported_and_gets_everything_later_under_the_same_ids() {
    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    hook.answer(|_| None);
    let watcher = rig.watch(&hook.arguments(&[]));
    rig.write(0, GAIN);
    logged(&watcher, "webhook fails, and is being retried: cannot post to 127.0.0.1");
    hook.answer(|_| Some(302));
    logged(&watcher, "127.0.0.1 answered 302");
    assert!(
        watcher.get("/").unwrap().contains("webhook fails")
            && !watcher.log().contains("private-path")
    );
    assert!(rig.ok("status").contains("1 alert not yet delivered"));
    drop(watcher);

    // An alert that is always refused holds up no other device's.
    hook.answer(|alert| Some(if alert["device"]["id"] == A { 400 } else { 200 }));
    let watcher = rig.watch(&hook.arguments(&[]));
    rig.write(1, GAIN);
    hook.wait(B, "changed_memory");
    hook.answer(|_| Some(200));
    assert_eq!(hook.wait(A, "changed_memory"), hook.offered()[0]);
    poll(|| Ok(watcher.metric("hydra_alerts_waiting")? == 0.0)).unwrap();
}

#[test]
fn kill_9_at_any_moment_loses_no_device_verdict_or_alert() {
    const DEVICES: usize = 60;
    let rig = Rig::new(DEVICES);
    let (hook, mut rng) = (Hook::start(&rig), fastrand::Rng::with_seed(9));
    let mut recorded = Vec::new();
    for pair in 0..DEVICES / 2 {
        // A restored write can be seen only once, so a look stored without its finding loses it.
        rig.write(2 * pair, GAIN);
        rig.sim.device(2 * pair + 1).write("workload", &[GAIN, GAIN], 0).unwrap();
        let watcher = rig.watch(&hook.arguments(&["--period", "20ms"]));
        // This picks the moment. Nothing depends on how long it takes.
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..120_000)));
        let seen = rig.json(&["history", "--limit", "10000"]).unwrap();
        drop(watcher);
        recorded.extend(seen.as_array().unwrap().clone());
    }

    let _watcher = rig.watch(&hook.arguments(&[]));
    for device in 0..DEVICES {
        let (id, cause) = (hydra_sim::id(device), ["changed_memory", "restored_write"][device % 2]);
        hook.wait(&id, cause);
        assert_eq!(
            (hook.causes(&id), &rig.show(&id)["cause"]),
            (vec![cause.into()], &json!(cause))
        );
    }
    let history = rig.json(&["history", "--limit", "10000"]).unwrap();
    assert!(recorded.iter().all(|event| history.as_array().unwrap().contains(event)));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_and_loses_nothing() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    let watcher = Watcher::start(&mut rig.watching(&hook.arguments(&["--expiry", "1s"]))).unwrap();
    rig.wait(B, "matches");
    rig.write(0, GAIN);
    rig.wait(A, "changed_memory");
    let room = |current| {
        prlimit(
            Some(Pid::from_child(&watcher.child)),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };

    room(Some(0));
    logged(&watcher, "check that its disk has room");
    assert!(watcher.get("/").unwrap().contains("recording fails"));
    // Malware that comes and goes meanwhile, and leaves no trace on the device.
    rig.write(1, GAIN);
    more_attempts(&watcher, 8);
    rig.sim.device(1).reboot();
    assert_eq!(
        (&rig.show(A)["verdict"], &rig.wait(B, "expired")["verdict"]),
        (&json!("compromised"), &json!("stale"))
    );

    room(None);
    logged(&watcher, "recording works again");
    hook.wait(B, "changed_memory");
    hook.wait(A, "changed_memory");
}
