//! Several watchers on one fleet.

use std::collections::HashSet;

use crate::rig::*;

const DEVICES: usize = 40;
const SHORT_LEASE: [&str; 2] = ["--lease", "2s"];

/// Waits until just these watchers are listed, and every device has this verdict.
#[track_caller]
fn shared_by(rig: &Rig, watchers: &[&Watcher], verdict: &str) -> Value {
    let processes = json!(Vec::from_iter(watchers.iter().map(|watcher| watcher.child.id())));
    let is_so = |fleet: &Value| {
        column(&fleet["watchers"], "process") == processes
            && fleet["counts"][verdict] == fleet["matching"]
    };
    rig.query_until("status", is_so)
}

/// Waits until the devices' latest attestations come from exactly `count` watchers.
fn attested_by(rig: &Rig, count: usize) {
    let query = "SELECT count(DISTINCT run) FROM pulses";
    poll(|| Ok(rig.server().unwrap().sql(query)? == count.to_string())).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_watchers_share_the_devices_and_take_over_from_one_that_dies() {
    let rig = Rig::postgres(DEVICES);
    let hook = Hook::start(&rig);
    let [without, first, second] =
        [vec![], hook.arguments(&[]), hook.arguments(&[])].map(|options| rig.watch(&options));
    let fleet = shared_by(&rig, &[&without, &first, &second], "trusted");
    let shares = column(&fleet["watchers"], "devices");
    let shares: Vec<usize> = serde_json::from_value(shares).unwrap();
    assert!(shares.iter().sum::<usize>() == DEVICES && !shares.contains(&0), "{shares:?}");
    assert_eq!(column(&fleet["watchers"], "posts_alerts"), json!([false, true, false]));
    assert!(rig.ok("status").contains(&second.page));

    (0..DEVICES).for_each(|device| rig.write(device, GAIN));
    for watcher in [&without, &first, &second] {
        let compromised = || watcher.metric(r#"hydra_devices{verdict="compromised"}"#);
        poll(|| Ok(compromised()? == DEVICES as f64)).unwrap();
        assert!(watcher.metric("hydra_attestations_total").unwrap() > 0.0);
    }
    rig.query_until("status", |fleet| fleet["alerts_waiting"] == 0);
    let ids: HashSet<_> = hook.offered().iter().map(|alert| alert["id"].to_string()).collect();
    assert_eq!((ids.len(), hook.offered().len()), (DEVICES, DEVICES));

    drop((without, first));
    (0..DEVICES).for_each(|device| rig.sim.device(device).reboot());
    let is_clean =
        |fleet: &Value| column(&fleet["devices"], "boot_count") == json!(vec![2; DEVICES]);
    rig.query_until("status", is_clean);
    rig.ok("ack --findings --note rebooted");
    shared_by(&rig, &[&second], "trusted");
    wait_until(|| hook.accepted().len() == 2 * DEVICES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_write_cursors_survive_a_handover_from_a_watcher_that_hangs_and_back() {
    let rig = Rig::postgres(DEVICES);
    let restore_a_write = |address| (0..DEVICES).for_each(|n| rig.write_and_restore(n, address));
    let acknowledge = |address: u64| {
        let fleet = rig.query_until("status", |fleet| fleet["with_findings"] == DEVICES);
        for findings in column(&fleet["devices"], "findings").as_array().unwrap() {
            assert_eq!(column(&findings[0]["pages"], "start"), json!([address]));
        }
        rig.ok("ack --verdict inconclusive --note seen");
    };
    let sleeper = rig.watch(&[&SHORT_LEASE[..], &SHORT_TIMEOUT].concat());
    restore_a_write(GAIN);
    acknowledge(GAIN);

    // The next watcher finds what was written meanwhile, and not what was acknowledged.
    sleeper.signal(Signal::STOP).unwrap();
    restore_a_write(FRICTION);
    let other = rig.watch(&[]);
    acknowledge(FRICTION);
    shared_by(&rig, &[&other], "trusted");

    sleeper.signal(Signal::CONT).unwrap();
    shared_by(&rig, &[&other, &sleeper], "trusted");
    drop(other);
    attested_by(&rig, 1);
    assert_eq!(rig.exit_code("recheck --group default"), 0);
    let findings = rig.query("history --kind finding --limit 999");
    assert_eq!(findings.as_array().unwrap().len(), 2 * DEVICES);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_a_watcher_that_hangs_while_it_writes_holds_nobody_up() {
    let rig = Rig::postgres(DEVICES);
    // The trigger stalls the sleeper's next write in the server, with a lock that a takeover needs.
    let sleeper = rig.watch(&SHORT_LEASE);
    let other = rig.watch(&[]);
    shared_by(&rig, &[&sleeper, &other], "trusted");
    rig.sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.run = (SELECT run FROM watchers ORDER BY joined_ms LIMIT 1) AND (SELECT count(*) > 1 FROM watchers)
             THEN PERFORM pg_sleep(3600); END IF; RETURN NEW; END $$;
         CREATE TRIGGER stall BEFORE UPDATE ON pulses FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    let stalled = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    poll(|| Ok(rig.server().unwrap().sql(stalled)? == "1")).unwrap();
    sleeper.signal(Signal::STOP).unwrap();
    shared_by(&rig, &[&other], "trusted");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_any_watcher_takes_check_ins_and_keeps_those_devices() {
    let rig = Rig::postgres(DEVICES);
    rig.ok("device set --group default --no-address");
    let [first, second] = [(); 2].map(|()| rig.watch(&SHORT_TIMEOUT));
    shared_by(&rig, &[&first, &second], "unreachable");
    // Keep checking in, as real devices do.
    wait_until(|| {
        (0..DEVICES).for_each(|device| rig.sim.check_in(device, second.udp).unwrap());
        column(&rig.query("status")["watchers"], "devices") == json!([0, DEVICES])
    });
    shared_by(&rig, &[&first, &second], "trusted");
    attested_by(&rig, 1);

    // The devices now check in with the other watcher, as they would behind a load balancer.
    drop(second);
    wait_until(|| {
        for device in 0..DEVICES {
            rig.sim.relocate(device).unwrap();
            rig.sim.check_in(device, first.udp).unwrap();
        }
        rig.query("status")["watchers"][0]["devices"] == DEVICES
    });
    wait_until(|| {
        (0..DEVICES).for_each(|device| rig.sim.check_in(device, first.udp).unwrap());
        rig.exit_code("status --check") == 0
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_postgres_is_down_nothing_is_trusted_and_no_finding_is_lost() {
    let rig = Rig::postgres(DEVICES);
    let hook = Hook::start(&rig);
    let watchers = [(); 2].map(|()| rig.watch(&hook.arguments(&[])));
    shared_by(&rig, &[&watchers[0], &watchers[1]], "trusted");
    attested_by(&rig, 2);
    rig.server().unwrap().crash().unwrap();

    rig.refuses("status --check", "error connecting to server");
    for watcher in &watchers {
        for path in ["/", "/api/v1/status", "/api/v1/devices/sim-00000/token"] {
            assert_eq!(http().get(format!("{}{path}", watcher.page)).call().unwrap().status(), 503);
        }
        let gauges = ["hydra_recording", "hydra_devices"].map(|name| watcher.metric(name).unwrap());
        assert_eq!(gauges, [0.0; 2]);
    }
    // While the server is down, this finding exists only in a watcher's memory.
    rig.write(0, GAIN);
    let warning = "sim-00000 is compromised, and that cannot be stored";
    wait_until(|| watchers.iter().any(|watcher| watcher.log().contains(warning)));
    rig.sim.device(0).reboot();

    rig.server().unwrap().start().unwrap();
    wait_until(|| {
        let device = rig.show(A);
        assert_ne!(device["verdict"], "trusted");
        device["verdict"] == "compromised"
    });
    hook.wait(A, "changed_memory");
    rig.wait_for_count("trusted", DEVICES - 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_postgres_refuses_writes_nothing_is_trusted() {
    let rig = Rig::postgres(2);
    let watcher = rig.watch_until_trusted(&[]);
    let refuse = |setting: &str| {
        rig.sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {setting}"));
        rig.sql("SELECT pg_reload_conf()");
    };
    refuse("on");
    rig.write(0, GAIN);
    logged(&watcher, "cannot be stored yet");
    rig.wait_for_count("stale", 2);
    rig.sim.device(0).reboot();
    refuse("off");
    rig.wait(B, "matches");
    assert_eq!(rig.show(A)["verdict"], "compromised");
}
