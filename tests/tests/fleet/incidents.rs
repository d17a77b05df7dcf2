//! Reboots, crashes and failed trials: their alerts, and their share of the history.

use crate::rig::*;

fn accepted(hook: &Hook, kind: &str) -> Vec<Value> {
    let of_kind = || Vec::from_iter(hook.accepted().into_iter().filter(|a| a["kind"] == kind));
    wait_until(|| !of_kind().is_empty());
    of_kind()
}

#[test]
fn a_power_cut_at_a_site_is_one_alert_and_a_requested_reboot_is_none() {
    let rig = Rig::with_cards(20);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch_until_trusted(&hook.arguments(&["--period", "1s"]));
    rig.ok(&format!("reset {A}"));
    rig.recheck(A);
    (1..20).for_each(|device| rig.sim.device(device).reboot());

    let alert = accepted(&hook, "reboot").remove(0);
    let mut ids = column(&alert["devices"], "id").as_array().unwrap().clone();
    ids.sort_by_key(Value::to_string);
    assert_eq!(ids, Vec::from_iter((1..20).map(hydra_sim::id)));
    assert_eq!(alert["type"], "devices.rebooted");
    rig.query_until("status", |fleet| fleet["alerts_waiting"] == 0);
    assert_eq!(hook.accepted().len(), 1);
}

#[test]
fn a_crash_in_a_trial_is_named_in_the_history_the_roll_out_and_an_alert() {
    let rig = Rig::with_cards(1);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch_until_trusted(&hook.arguments(&[]));
    rig.publish(1, Behaviour::Crashes);
    rig.ok("rollout start --group default --release v1 --soak 0 --wait 0");
    let rollout = rig.rollout_until(|rollout| rollout["state"] == "halted");
    let texts = [
        rollout["failed"][0]["reason"].to_string(),
        rig.ok("history --kind command"),
        accepted(&hook, "rollback")[0]["reason"].to_string(),
    ];
    for text in texts {
        assert!(text.contains("workload crashed in init at 0x200024"), "{text}");
    }
}

#[test]
fn a_crash_outside_a_trial_is_an_alert_that_names_it() {
    let reference = (*Published::example(0, Behaviour::Crashes).reference).clone();
    let mut coverage = reference.coverage().clone();
    coverage.has_crash_log = true;
    let crashing = Published::new(reference.with_coverage(coverage), &[], Behaviour::Crashes, 0);
    let rig = Rig::of(1, vec![crashing.reference.clone().into()]).enrolled();
    let hook = Hook::start(&rig);
    let _watcher = rig.watch_until_trusted(&hook.arguments(&[]));
    rig.sim.device(0).insert(crashing.card());
    let alert = accepted(&hook, "crash").remove(0);
    assert_eq!(alert["type"], "domain.crashed");
    assert_eq!(alert["device"]["crashes"], 1);
    assert!(alert["reason"].as_str().unwrap().contains("workload crashed in init"), "{alert}");
}

#[test]
fn reboots_do_not_push_a_finding_and_its_acknowledgement_out_of_the_history() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    rig.infect_and_wait(0);
    rig.sim.device(0).reboot();
    rig.recheck(A);
    rig.ok(&format!("ack {A} --note reflashed"));
    rig.sim.device(0).reboot();
    rig.recheck(A);
    drop(watcher);
    // Add 700 copies of the last reboot's event and alert.
    let copies = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 700)";
    for (table, columns) in [
        ("events", "device, time, kind, text, pages, watched_ms"),
        ("alerts", "id, time, device, device_id, kind, verdict, state, body, watched_ms"),
    ] {
        rig.sql(&format!(
            "INSERT INTO {table} ({columns}) {copies} SELECT {columns} FROM {table}, n
             WHERE number = (SELECT max(number) FROM {table} WHERE kind = 'reboot')"
        ));
    }
    rig.ok("alert drop --kind finding");

    let _watcher = rig.watch(&[]);
    wait_until(|| rig.events(A).len() == 503);
    assert_eq!(rig.events(A)[..4], ["enrolled", "finding", "ack", "reboot"]);
    let alerts = ["alert", "list", "--limit", "1000"];
    let alerts = rig.until(&alerts, |all| all.as_array().unwrap().len() == 501).unwrap();
    assert_eq!(json!([alerts[0]["kind"], alerts[1]["kind"]]), json!(["finding", "reboot"]));
}
