//! Policies, holds, snapshot space, and workloads that attack the locks themselves.

use hydra_protocol::{Refusal, RefusalCause, Report, Unlock, Unlocked};
use hydra_tests::malware::PAYLOAD;
use hydra_verifier::{Lock, Query, select};

use crate::races::{migratory, race, transient};
use crate::rig::*;

const MILLISECOND: u64 = 1_000_000;

fn stall_ns(json: &Value) -> u64 {
    json["consistency"]["longest_stall_ns"].as_u64().unwrap()
}

#[test]
#[ignore = "needs seL4"]
fn the_report_gives_the_interval_and_what_the_writer_paid() {
    let device = infected().boot();
    let all = race(&device, &transient(&device), &["--lock", "all"]);
    let [from, until] = ["from_ns", "until_ns"]
        .map(|end| all["consistency"]["intervals"][0][end].as_u64().unwrap());
    let length = until - from;
    let total = all["device_time_ns"].as_u64().unwrap();
    assert!(total * 9 / 10 < length && length < total, "{all}");
    assert!(length / 2 < stall_ns(&all) && stall_ns(&all) < length, "{all}");

    let lazy = race(&device, &migratory(&device, device.home() - 4096), &[]);
    assert_eq!(lazy["lock"], "copy-lazy");
    assert_eq!(lazy["consistency"]["writes_trapped"], 2);
    assert!(0 < stall_ns(&lazy) && stall_ns(&lazy) < MILLISECOND / 10, "{lazy}");
}

#[test]
#[ignore = "needs seL4"]
fn shuffled_sliding_locks_still_catch_migratory_malware() {
    let device = infected().boot();
    // Under `inc` the malware could erase itself unseen, but only after its copy has been written
    // or has stalled.
    for lock in ["dec", "inc", "adaptive", "copy-lazy"] {
        assert_eq!(device.measure(&["--lock", lock, "--shuffle"])["verdict"], "trusted", "{lock}");
        for round in 0..4 {
            let json = race(
                &device,
                &migratory(&device, TABLES + round * 4096),
                &["--lock", lock, "--shuffle"],
            );
            assert_eq!(json["verdict"], "compromised", "{lock}");
        }
    }
}

#[test]
#[ignore = "needs seL4"]
fn when_snapshot_space_runs_out_the_writer_stalls_and_the_result_stays_right() {
    let device = infected().replace(r#"size="0xc0_0000""#, r#"size="0x1000""#).boot();
    for lock in ["copy-lazy", "copy"] {
        let json = race(&device, &migratory(&device, device.home() - 4096), &["--lock", lock]);
        assert!(json["verdict"] == "compromised" && stall_ns(&json) > 5 * MILLISECOND, "{json}");
    }
    // A healthy device with a busy writer must not be condemned either.
    device.malware().arm(&[(device.home() - 4096, PAYLOAD), (device.home(), PAYLOAD)]).unwrap();
    let json = device.measure(&[]);
    assert!(json["verdict"] == "trusted" && stall_ns(&json) > 5 * MILLISECOND, "{json}");
    device.malware().wait_until_done().unwrap();
    assert_eq!(device.verdict(&[]), "compromised");
}

#[test]
#[ignore = "needs seL4"]
fn the_abort_policy_lets_the_writer_go_first() {
    let device = infected().replace(r#"="stall""#, r#"="abort""#).boot();
    for lock in ["all", "dec", "inc"] {
        let json = race(&device, &migratory(&device, TABLES), &["--lock", lock]);
        assert!(json["verdict"] == "inconclusive" && stall_ns(&json) < MILLISECOND / 10, "{json}");
        assert!(json["reason"].as_str().unwrap().contains("gave way"));
        assert_eq!(device.measure(&["--lock", lock])["verdict"], "trusted");
    }
}

#[test]
#[ignore = "needs seL4"]
fn the_stop_policy_stops_the_writer_and_reports_it() {
    let device = infected().replace(r#"="stall""#, r#"="stop""#).boot();
    let json = race(&device, &transient(&device), &["--lock", "all"]);
    assert_eq!(json["verdict"], "compromised");
    assert_eq!(json["crashes"]["last_fault"], "write to a locked page");
    assert_eq!(device.measure(&["--lock", "all"])["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn a_hold_lasts_until_it_is_unlocked_or_its_time_is_up() {
    let device = infected().boot();
    let malware = device.malware();
    let mut probe = device.probe();
    let verifier = device.qemu.device().unwrap();
    let mut query = Query::new(select::regions(&verifier.reference, None, None).unwrap());
    let unlock =
        |report: Report| verifier.keys.seal(Unlock { request: report.request, padding: [0; _] });

    for lock in [Lock::All, Lock::Inc, Lock::CopyWriteback] {
        // The verifier vanishes. The stalled write goes through when the hold's time is up.
        query.lock = lock;
        query.hold_ms = 300;
        let request = probe.request(query, |_| ()).unwrap();
        let report: Report = probe.ask(&request).unwrap();
        malware.write(&[device.erase(TABLES)]).unwrap();
        while let request = probe.request(config_query(), |_| ()).unwrap()
            && probe.ask::<Refusal>(&request).is_ok()
        {}
        let refusal: Refusal = probe.ask(&unlock(report)).unwrap();
        assert_eq!(refusal.cause, RefusalCause::NotHeld as u8);

        // Until the second hold is unlocked, other requests must wait, and so must the write.
        query.hold_ms = 10_000;
        malware.arm(&[device.erase(TABLES)]).unwrap();
        let request = probe.request(query, |_| ()).unwrap();
        let report: Report = probe.ask(&request).unwrap();
        let other = probe.request(config_query(), |_| ()).unwrap();
        assert_eq!(probe.ask::<Refusal>(&other).unwrap().cause, RefusalCause::Busy as u8);
        let unlocked = probe.ask::<Unlocked>(&unlock(report)).unwrap();
        let last = usize::from(lock == Lock::CopyWriteback);
        let held = unlocked.consistency;
        assert!(held.intervals[last].until_ns > report.consistency.intervals[last].until_ns);
        assert_eq!(held.longest_stall_ns > 5 * MILLISECOND, lock != Lock::CopyWriteback);
        let replayed: Unlocked = probe.ask(&unlock(report)).unwrap();
        assert_eq!(replayed, unlocked, "a replay changes nothing");
        malware.wait_until_done().unwrap();
    }

    // With no call at all from attest, the fault handler's own clock ends the hold.
    query.lock = Lock::All;
    query.hold_ms = 50;
    malware.arm(&[device.erase(TABLES)]).unwrap();
    let request = probe.request(query, |_| ()).unwrap();
    let report: Report = probe.ask(&request).unwrap();
    malware.wait_until_done().unwrap();
    let ended = probe.ask::<Unlocked>(&unlock(report)).unwrap().consistency.intervals[0].until_ns;
    assert!(ended - report.consistency.intervals[0].until_ns >= 50 * MILLISECOND);

    assert_eq!(device.measure(&["--lock", "all", "--hold", "5"])["verdict"], "trusted");
    let json = device.attest(&["--lock", "all", "--hold", "11"]);
    assert_contains(&json["reason"].to_string(), "held this long");
}

#[test]
#[ignore = "needs seL4"]
fn a_real_fault_in_mid_measurement_is_a_crash_and_leaves_nothing_locked() {
    let device = infected().boot();
    let malware = device.malware();
    // The targets are its code, a read-only ring, the page past a region, and a misaligned word.
    let mut addresses =
        [CODE, 0x4000_0000, device.home() + 4096, device.home() + 1].into_iter().cycle();
    for (crashes, lock) in (1..).zip(Lock::ALL) {
        let address = addresses.next().unwrap();
        let fault = if address == device.home() + 1 { MACHINE.misaligned } else { "bad write" };
        malware.arm(&[(address, PAYLOAD)]).unwrap();
        assert_eq!(device.measure(&["--lock", lock.text()])["verdict"], "trusted", "{lock}");
        malware.wait_until_done().unwrap();
        malware
            .write(&[device.erase(device.home()), device.erase(TABLES), device.erase(CONFIG)])
            .unwrap();
        let json = device.attest(&["--region", "config"]);
        assert_eq!(json["crashes"]["restarts"], crashes);
        assert_eq!(json["crashes"]["last_fault"], fault);
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_workload_in_a_crash_loop_goes_on_being_restarted_under_every_lock() {
    let device = Variant::short_or_shipped().running("crasher").with_scratch().boot();
    for lock in Lock::ALL {
        assert_eq!(device.verdict(&["--lock", lock.text()]), "trusted", "{lock}");
    }
    device.attest_until_with(&["--region", "config"], |json| json["crashes"]["restarts"] == 1000);
    assert_eq!(device.verdict(&[]), "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn spinning_and_writing_without_end_stop_no_mechanism() {
    let spinner = Variant::short_or_shipped().running("spinner").boot();
    let scribbler = Variant::short_or_shipped().running("scribbler").boot();
    for lock in Lock::ALL {
        assert_eq!(spinner.verdict(&["--lock", lock.text()]), "trusted", "{lock}");
        let json = scribbler.measure(&["--lock", lock.text()]);
        let expected = if *lock == Lock::Detect { "inconclusive" } else { "trusted" };
        assert!(json["verdict"] == expected && json["crashes"]["count"] == 0, "{json}");
    }
    // The scribbler is still writing, so no lock has left it stalled.
    assert!(scribbler.attest(&["--lock", "all"])["consistency"]["writes_trapped"] == 1);
}

#[test]
#[ignore = "needs seL4 and several cores"]
fn no_mechanism_is_stopped_by_endless_writing_from_another_core() {
    // A trap across cores takes QEMU milliseconds, so the table is small.
    let device = Variant::small().on_two_cores().running("scribbler").boot();
    for lock in sample_of_locks() {
        let json = device.measure(&["--lock", lock.text()]);
        let flagged = *lock == Lock::Detect && json["consistency"]["writes_trapped"] == 1;
        assert_eq!(json["verdict"], if flagged { "inconclusive" } else { "trusted" }, "{json}");
        assert_eq!(json["crashes"]["count"], 0);
        // The first attestation acknowledges the old writes. A later one must find new writes.
        device.attest(&["--incremental", "--ack"]);
        device.attest_until_with(&["--incremental"], |json| json["written"] != json!([]));
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_workload_can_neither_forge_faults_nor_make_or_answer_lock_calls() {
    let channel = r#"<channel><end pd="workload" id="1" pp="true" notify="false"/>
        <end pd="fault-handler" id="9" notify="false"/></channel>"#;
    // The audit lets no untrusted domain have that channel.
    let variant = Variant::short_or_shipped()
        .replace(r#"name="workload""#, r#"name="workload" hydra:trusted="true""#);
    let device = variant.running("forger").with_scratch().in_system(channel).boot();
    for lock in Lock::ALL {
        assert_eq!(device.verdict(&["--lock", lock.text()]), "trusted", "{lock}");
    }
    // A forged fault would have opened a page, and that would show as a write.
    let json = device.attest(&["--incremental"]);
    assert_eq!(json["verdict"], "trusted");
    assert_eq!(json["written"], json!([]));
    assert!(json["crashes"]["count"].as_u64() > Some(2));
    assert!(json["crashes"]["last_fault"] == "bad system call");
}
