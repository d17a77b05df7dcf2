//! Hardware faults that a device's voters report.

use hydra_protocol::{Command, Remedy, Sealed};
use hydra_sim::example_replicas;

use crate::rig::*;

/// An address in `integral`, a variable that nothing measures.
const INTEGRAL: u64 = 0x30_0004;

pub fn replicated(devices: usize) -> Rig {
    Rig::running(devices, example_replicas(example_release(32, 0)))
}

fn diverge(rig: &Rig, device: usize, address: u64, remedy: Remedy) {
    rig.sim.device(device).diverge(address, remedy).unwrap();
}

fn wait_for_faults(rig: &Rig, device: &str, count: impl Into<Value> + Copy) -> Value {
    let has_count = |status: &Value| status["hardware_faults"]["count"] == count.into();
    rig.until(&["device", "show", device], has_count).unwrap()
}

#[test]
fn a_fault_is_shown_counted_and_posted_once_and_leaves_the_verdict_alone() {
    let rig = replicated(3);
    let hook = Hook::start(&rig);
    let watcher = rig.watch_until_trusted(&hook.arguments(&[]));
    diverge(&rig, 0, INTEGRAL, Remedy::Repaired);
    let status = wait_for_faults(&rig, A, 1);
    let fault = &status["hardware_faults"]["domains"][0]["latest"][0];
    assert_eq!(status["verdict"], "trusted");
    let place = json!([fault["copy"], fault["page"], fault["symbol"]]);
    assert_eq!(place, json!([1, 0x30_0000, "integral"]));
    hook.wait_for_kinds(A, 1);
    let posted = &hook.taken(A)[0];
    assert_eq!(posted["type"], "hardware.fault");
    assert_eq!(posted["device"]["hardware_faults"], status["hardware_faults"]);
    assert!(posted["device"]["verdict"].is_null());
    diverge(&rig, 1, INTEGRAL, Remedy::Stopped);
    assert_eq!(wait_for_faults(&rig, B, 1)["verdict"], "trusted");

    more_attempts(&watcher, 9);
    assert_eq!(column(&rig.query("alert list"), "kind"), json!(["hardware", "hardware"]));
    assert_eq!(rig.events(A).last().unwrap().as_str(), "hardware");
    let gauges = ["hardware_faults", "stopped_domains"]
        .map(|name| watcher.metric(&format!("hydra_devices_with_{name}")).unwrap());
    assert_eq!(gauges, [2.0, 1.0]);
    assert_eq!(column(&rig.query("status --hardware")["devices"], "id"), json!([A, B]));
    let page = watcher.get("/").unwrap();
    assert_contains(&page, "Hardware faults on 2 devices, 1 with a stopped domain");
    let place = "copy 1 differed in its memory: 0x300004 on the page 0x300000, in integral";
    assert!(watcher.get(&format!("/devices/{A}")).unwrap().contains(place));
    assert!(rig.ok(&format!("device show {A}")).contains(place));

    rig.sim.device(0).reboot();
    wait_for_faults(&rig, A, ());
    assert!(rig.ok(&format!("history {A}")).contains(place));
}

#[test]
fn measured_memory_that_was_put_back_is_a_finding_each_time_however_many_faults_follow() {
    let rig = replicated(1);
    for (address, symbol, count) in [(CODE, "drive_motor", 11), (GAIN, "GAIN_TABLE", 22)] {
        diverge(&rig, 0, address, Remedy::Repaired);
        (0..10).for_each(|_| diverge(&rig, 0, INTEGRAL, Remedy::Repaired));
        let _watcher = rig.watch(&[]);
        let status = wait_for_faults(&rig, A, count);
        let pages = status["findings"][0]["pages"].as_array().unwrap();
        assert_eq!(status["cause"], "restored_write");
        assert!(pages.iter().any(|run| run["changed"] == json!([symbol])), "{status}");
        let history = rig.ok(&format!("history {A}"));
        assert_contains(&history, "That memory is measured, and the others disagreed with it");
        rig.ok(&format!("ack {A} --note seen"));
        wait_until(|| rig.recheck(A)["verdict"] == "trusted");
    }
}

#[test]
fn a_network_that_drops_the_question_to_the_voter_hides_nothing() {
    let rig = replicated(1);
    diverge(&rig, 0, CODE, Remedy::Repaired);
    let _relay = rig.filter(0, |datagram| Sealed::<Command>::peek(datagram).is_none());
    let _watcher = rig.watch(&["--timeout", "2s"]);
    let status = rig.wait(A, "restored_write");
    assert_eq!(status["hardware_faults"], json!({"count": 1, "domains": []}));
    assert_eq!(status["findings"][0]["pages"][0]["rough"], true);
}
