//! The webhook, and what survives a crash or a full disk.

use crate::rig::*;

#[test]
fn each_change_of_verdict_is_posted_with_the_release_the_symbols_and_the_last_trusted_time() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    let watcher = rig.watch_until_trusted(&hook.arguments(&[]));
    rig.write(0, GAIN);
    let alert = hook.wait(A, "changed_memory");
    assert_eq!(alert["previous_verdict"], "trusted");
    assert_eq!(alert["changed_symbols"], json!(["GAIN_TABLE"]));
    assert_eq!(alert["device"]["release"]["name"], "v0");
    assert!(alert["device"]["last_trusted"].is_string());
    assert_eq!(alert["device"]["last_trusted"], rig.show(A)["last_trusted"]);

    rig.sim.device(0).reboot();
    rig.recheck(A);
    rig.ok(&format!("ack {A} --note reflashed"));
    hook.wait(A, "matches");
    // A change that a command makes while no watcher runs is posted by the next watcher.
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
    let debounced = |count| hook.arguments(&[SHORT_TIMEOUT, ["--debounce", count]].concat());
    let watcher = rig.watch_until_trusted(&debounced("100000"));
    rig.sim.device(0).switch_off();
    rig.wait(A, "no_answer");
    rig.sim.device(0).reboot();
    rig.wait(A, "matches");
    drop(watcher);

    rig.sim.device(0).switch_off();
    let watcher = rig.watch(&debounced("3"));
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
    assert!(watcher.get("/").unwrap().contains("webhook fails"));
    assert!(!watcher.log().contains("private-path"));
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
    let hook = Hook::start(&rig);
    let mut rng = fastrand::Rng::with_seed(9);
    let mut recorded = Vec::new();
    for pair in 0..DEVICES / 2 {
        // A restored write shows only once. If the write cursor were stored without its finding,
        // the finding would be lost.
        rig.write(2 * pair, GAIN);
        rig.write_and_restore(2 * pair + 1, GAIN);
        let watcher = rig.watch(&hook.arguments(&["--period", "20ms"]));
        // The sleep only picks the moment of the kill. No assertion depends on its length.
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..120_000)));
        let seen = rig.query("history --limit 10000");
        drop(watcher);
        recorded.extend(seen.as_array().unwrap().clone());
    }

    let _watcher = rig.watch(&hook.arguments(&[]));
    for device in 0..DEVICES {
        let id = hydra_sim::id(device);
        let cause = ["changed_memory", "restored_write"][device % 2];
        hook.wait(&id, cause);
        assert_eq!(hook.causes(&id), [cause]);
        assert_eq!(rig.show(&id)["cause"], cause);
    }
    let history = rig.query("history --limit 10000");
    assert!(recorded.iter().all(|event| history.as_array().unwrap().contains(event)));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_under_sqlite_is_reported_trusts_nobody_and_loses_nothing() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    let watcher = rig.watch_until_trusted(&hook.arguments(&[]));
    rig.infect_and_wait(0);
    let pid = Some(Pid::from_child(&watcher.child));
    let limit_file_size =
        |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();

    limit_file_size(Some(0));
    logged(&watcher, "check that its disk has room");
    // Another of the watcher's tasks may be the first to meet the full disk.
    poll(|| Ok(watcher.get("/")?.contains("recording fails"))).unwrap();
    // Meanwhile malware comes and goes, and the reboot leaves no trace of it on the device.
    rig.write(1, GAIN);
    more_attempts(&watcher, 8);
    rig.sim.device(1).reboot();
    logged(&watcher, &format!("{B} is compromised, and that cannot be stored yet"));
    let devices = &rig.query("status")["devices"];
    assert_eq!(column(devices, "verdict"), json!(["compromised", "stale"]));
    let status = watcher.get(&format!("/api/v1/devices/{B}")).unwrap();
    assert_contains(&status, "the watcher cannot record");
    assert_eq!(crate::coverage::appraisal(&rig, B)["ear_status"], "none");
    assert_eq!(watcher.metric(r#"hydra_devices{verdict="trusted"}"#).unwrap(), 0.0);

    limit_file_size(None);
    logged(&watcher, "recording works again");
    hook.wait(B, "changed_memory");
    hook.wait(A, "changed_memory");
}

#[test]
#[ignore = "needs SQLite"]
fn a_finding_that_waits_for_a_busy_sqlite_file_ends_all_trust_meanwhile() {
    let rig = Rig::new(2);
    let _watcher = rig.watch_until_trusted(&[]);
    let other = rig.sqlite("fleet.db");
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    rig.write(0, GAIN);
    rig.wait_for_count("stale", 2);
    drop(other);
    rig.wait(B, "matches");
    assert_eq!(rig.show(A)["verdict"], "compromised");
}

#[test]
fn a_finding_goes_before_the_alerts_of_an_outage_of_a_thousand() {
    let rig = Rig::new(1001);
    let hook = Hook::start(&rig);
    hook.answer(|_| Some(503));
    (1..1001).for_each(|device| rig.sim.device(device).switch_off());
    let watcher = rig.watch(&hook.arguments(&words("--period 1s --timeout 2s --debounce 1")));
    poll(|| Ok(watcher.metric("hydra_alerts_waiting")? >= 1000.0)).unwrap();
    rig.write(0, GAIN);
    wait_until(|| hook.offered().iter().filter(|alert| alert["kind"] == "finding").count() > 1);
    hook.answer(|_| Some(204));
    wait_until(|| hook.accepted().len() > 1000);
    assert_eq!(hook.accepted()[0]["device"]["cause"], "changed_memory");
}

#[test]
fn an_outage_and_its_end_are_one_alert_each_if_the_operator_wishes() {
    let rig = Rig::new(40);
    let hook = Hook::start(&rig);
    let options = [&SHORT_TIMEOUT[..], &["--debounce", "1"]].concat();
    (0..40).for_each(|device| rig.sim.device(device).switch_off());
    for (waiting, verdict) in [(40, "unreachable"), (80, "trusted")] {
        let _without_webhook = rig.watch(if waiting == 40 { &options } else { &[] });
        rig.query_until("status", |fleet| {
            fleet["alerts_waiting"] == waiting && fleet["counts"][verdict] == 40
        });
        if verdict == "unreachable" {
            (0..40).for_each(|device| rig.sim.device(device).reboot());
        }
    }
    let _watcher = rig.watch(&hook.arguments(&["--group-outages", "2s"]));
    rig.query_until("status", |fleet| fleet["alerts_waiting"] == 0);
    let shape = |alert: &Value| json!([alert["type"], alert["devices"].as_array().unwrap().len()]);
    let alerts = Vec::from_iter(hook.accepted().iter().map(shape));
    assert_eq!(alerts, [json!(["outage.began", 40]), json!(["outage.ended", 40])]);
}

#[test]
fn more_pages_a_finding_after_an_ack_and_a_revocation_are_each_posted() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch(&hook.arguments(&[]));
    rig.write(0, GAIN);
    hook.wait_for_kinds(A, 1);
    rig.write(0, FRICTION);
    hook.wait_for_kinds(A, 2);
    assert_eq!(hook.taken(A)[1]["changed_symbols"], json!(["FRICTION_TABLE", "GAIN_TABLE"]));
    rig.ok(&format!("ack {A} --note looking"));
    hook.wait_for_kinds(A, 3);
    rig.ok(&format!("device revoke {A}"));
    assert_eq!(hook.wait_for_kinds(A, 4), json!(["finding", "finding", "finding", "revoked"]));
}

#[test]
fn trust_is_never_posted_on_old_observations() {
    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    let watcher = rig.watch(&[]);
    (0..2).for_each(|device| rig.write_and_restore(device, GAIN));
    rig.wait_for_count("inconclusive", 2);
    rig.exit_code("recheck --group default");
    // A is acknowledged while it is trusted, so its alert is true when it is made and out of date
    // when it could be posted. B is acknowledged after the watcher has gone.
    rig.ok(&format!("ack {A} --note seen"));
    drop(watcher);
    (0..2).for_each(|device| rig.sim.device(device).switch_off());
    rig.ok(&format!("ack {B} --note seen"));
    rig.ok("reference assign v0 --group default");

    let _watcher = rig.watch(&hook.arguments(&SHORT_TIMEOUT));
    for device in [A, B] {
        hook.wait(device, "no_answer");
        assert_eq!(hook.causes(device), ["restored_write", "no_answer"]);
    }
    assert_eq!(column(&rig.query("alert list --state superseded"), "device"), json!([A]));
}

#[test]
fn alerts_are_listed_sent_again_and_given_up() {
    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    hook.answer(|alert| Some(if alert["device"]["id"] == A { 200 } else { 400 }));
    let _watcher = rig.watch(&hook.arguments(&[]));
    rig.write(0, GAIN);
    let first = hook.wait(A, "changed_memory");
    rig.write(1, GAIN);
    let states = |wanted| rig.query_until("alert list", move |all| column(all, "state") == wanted);
    assert_eq!(states(json!(["delivered", "waiting"]))[0]["id"], first["id"]);

    rig.refuses("alert resend", "name alerts");
    rig.refuses("alert resend 99", "no such alert");
    assert!(rig.ok("alert drop --kind finding --dry-run").contains(B));
    assert_eq!(rig.ok("alert drop --since 1h"), "Dropped 1 alert.\n");
    rig.ok(&format!("alert resend {}", first["id"].as_str().unwrap()));
    states(json!(["delivered", "dropped"]));
    assert_eq!(hook.accepted(), [first.clone(), first]);
}
