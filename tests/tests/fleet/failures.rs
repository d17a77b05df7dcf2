//! The failures that operators of other attestation systems report.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hydra_protocol::{Inspect, Report, Request, Sealed};
use hydra_sim::Faults;

use crate::clocks::{fake_clock, watch_with_offset};
use crate::rig::*;

/// Returns the roll-out's release, the number of devices that run it, and the number that should.
fn progress(rig: &Rig) -> Value {
    let rollout = &rig.query("status")["rollouts"][0];
    json!([rollout["release"]["name"], rollout["done"], rollout["devices"]])
}

/// Waits until a device runs `release` and its verdict has `cause`, and returns its status.
fn wait_on_release(rig: &Rig, device: &str, release: &str, cause: &str) -> Value {
    let is_so = |status: &Value| status["release"]["name"] == release && status["cause"] == cause;
    rig.until(&["device", "show", device], is_so).unwrap()
}

#[test]
fn in_a_roll_out_both_releases_pass_and_the_verdict_names_which() {
    let rig = Rig::new(2);
    let _watcher = rig.watch(&[]);
    rig.ok("reference add v1.bin --name v1 --group Default");
    rig.update(0, 1);
    let status = wait_on_release(&rig, A, "v1", "matches");
    assert_eq!(status["reason"], "its memory matches release v1");
    assert_eq!(wait_on_release(&rig, B, "v0", "matches")["target"]["name"], "v1");
    assert_eq!(progress(&rig), json!(["v1", 1, 2]));
    assert!(rig.ok("status").contains("1 of 2 (50%)"));

    // A roll-back.
    rig.ok("reference assign v0 --group default");
    rig.update(0, 0);
    wait_on_release(&rig, A, "v0", "matches");
    assert_eq!(progress(&rig), json!(["v0", 2, 2]));
    assert!(rig.ok("history").contains("it went from release v1 to v0"));
    assert!(rig.events(A).iter().all(|event| event != "compromised" && event != "inconclusive"));
}

#[test]
fn a_retired_unassigned_or_unknown_release_never_passes_and_is_explained_as_that() {
    let rig = Rig::new(3);
    rig.ok("reference add v1.bin --name v1");
    rig.update(1, 1);
    rig.update(2, 2);
    // No later attestation can be what changes a verdict here.
    let _watcher = rig.watch(&["--period", "30m"]);
    rig.wait(A, "matches");
    let status = rig.wait(B, "unassigned_release");
    assert_eq!(status["reason"], "it runs release v1, which is not assigned to it");
    let unknown = hex::encode(rig.releases[2].reference().release());
    assert_eq!(rig.wait(C, "unknown_release")["release"], json!({"id": unknown, "name": null}));

    rig.ok("reference retire v0");
    assert_eq!(rig.show(A)["reason"], "it runs release v0, which is retired");
    for device in [A, B, C] {
        let status = rig.recheck(device);
        assert_eq!(status["verdict"], "inconclusive");
        assert_eq!(status["findings"], json!([]));
    }
    rig.refuses("reference assign v0 --group default", "is retired");

    rig.ok(&format!("reference assign v1 --device {B}"));
    assert_eq!(rig.show(B)["verdict"], "trusted");
    rig.ok(&format!("reference unassign v1 --device {B}"));
    assert_eq!(rig.show(B)["cause"], "unassigned_release");

    // Adding the release is not enough, because nothing has been measured against it yet.
    rig.ok(&format!("reference add v2.bin --device {C}"));
    assert_eq!(rig.show(C)["cause"], "unknown_release");
    assert_eq!(rig.recheck(C)["verdict"], "trusted");
}

#[test]
fn an_outage_is_unreachable_and_the_reboot_shows_in_the_history() {
    let rig = Rig::new(1);
    let _watcher = rig.watch_until_trusted(&SHORT_TIMEOUT);
    rig.sim.device(0).switch_off();
    let status = rig.wait(A, "no_answer");
    assert!(status["verdict"] == "unreachable" && status["last_trusted"].is_string());
    rig.sim.device(0).reboot();
    assert_eq!(rig.wait(A, "matches")["boot_count"], 2);
    let events = rig.events(A).join(" ");
    assert!(events.contains("trusted unreachable reboot"), "{events}");
    assert!(!events.contains("compromised"), "{events}");
}

#[test]
fn reboots_and_updates_at_any_point_of_a_bad_link_are_never_compromised() {
    let faults = Faults { loss: 10, damage: 5, replay: 30 };
    let releases = (0..2).map(|version| Release::shared(example_release(32 << version, version)));
    let rig = Rig::with_faults(8, releases.collect(), faults).enrolled();
    rig.ok("reference add v1.bin --group default");
    let watcher = rig.watch(&["--period", "5ms"]);
    let mut rng = fastrand::Rng::with_seed(0);
    while watcher.metric("hydra_attestations_total").unwrap() < 150.0 {
        rig.update(rng.usize(..8), rng.usize(..2));
    }
    let fleet = rig.until(&["status"], |fleet| fleet["counts"]["trusted"] == 8);
    assert!(fleet.is_ok() && rig.ok("history").contains("rebooted"));
    assert_eq!(watcher.metric(r#"hydra_attestations_total{result="compromised"}"#).unwrap(), 0.0);
}

#[test]
fn a_dead_or_just_restarted_watcher_shows_nobody_as_trusted() {
    let rig = Rig::new(1);
    assert_eq!(rig.show(A)["cause"], "not_yet_attested");
    drop(rig.watch_until_trusted(&[]));
    let fleet = rig.query("status");
    assert_eq!(fleet["watching"], false);
    assert_eq!(fleet["devices"][0]["verdict"], "stale");
    rig.refuses(&format!("recheck {A}"), "no watcher is running");

    rig.sim.device(0).switch_off();
    let watcher = rig.watch(&[]);
    assert!(watcher.get(&format!("/api/v1/devices/{A}")).unwrap().contains(r#""verdict":"stale""#));
    rig.sim.device(0).reboot();
    rig.wait(A, "matches");
}

#[test]
fn the_verdicts_of_a_watcher_that_hangs_expire() {
    let rig = Rig::new(1);
    let watcher = rig.watch_until_trusted(&["--expiry", "1s"]);
    watcher.signal(Signal::STOP).unwrap();
    assert_eq!(rig.wait(A, "expired")["reason"], "its last verdict has expired");
    watcher.signal(Signal::CONT).unwrap();
    rig.wait(A, "matches");
}

#[test]
fn changed_memory_stays_until_acknowledged_though_the_device_comes_clean() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    rig.write(0, GAIN);
    let pages = json!([{"pd": "workload", "region": "tables", "start": GAIN, "end": GAIN + 4096, "symbols": ["GAIN_TABLE"]}]);
    assert_eq!(rig.wait(A, "changed_memory")["findings"][0]["pages"], pages);

    // If the change is still there after an acknowledgement, the next attestation finds it again.
    rig.ok(&format!("ack {A} --note looking"));
    let status = rig.recheck(A);
    assert_eq!(status["verdict"], "compromised");
    assert_eq!(status["findings"][0]["pages"], pages);

    rig.sim.device(0).reboot();
    let status = rig.recheck(A);
    assert_eq!(status["verdict"], "compromised");
    assert_eq!(status["differences"], json!([]));
    assert!(status["reason"].as_str().unwrap().ends_with("now its memory matches release v0"));
    drop(watcher);
    assert_eq!(rig.show(A)["findings"][0]["pages"], pages);
    rig.refuses(&format!("device remove {A}"), "has an open finding");

    let _watcher = rig.watch(&[]);
    assert_eq!(rig.recheck(A)["verdict"], "compromised");
    rig.run(&["ack", A, "--note", "reflashed'; DROP TABLE events; --"]).unwrap();
    assert_eq!(rig.show(A)["verdict"], "trusted");
    assert!(rig.ok("history").contains("reflashed'; DROP TABLE events; --"));
    rig.refuses(&format!("ack {A} --note again"), "has no open finding");
}

#[test]
fn a_restored_write_is_found_once_even_if_made_while_nobody_watched() {
    let rig = Rig::new(1);
    rig.write_and_restore(0, FRICTION);
    let watcher = rig.watch(&[]);
    let status = rig.wait(A, "restored_write");
    assert_eq!(status["findings"][0]["pages"][0]["symbols"], json!(["FRICTION_TABLE"]));
    assert_eq!(rig.recheck(A)["verdict"], "inconclusive");
    rig.ok(&format!("ack {A} --note calibration"));
    drop(watcher);
    let _watcher = rig.watch(&[]);
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
}

#[test]
fn a_search_that_is_cut_short_blames_no_expected_write_and_hides_no_other() {
    let mut regions = example_release(32, 0).regions().to_vec();
    regions.iter_mut().for_each(|region| region.writes_expected = region.name == "tables");
    let rig = Rig::running(1, Reference::new(Default::default(), regions));
    let open = Arc::new(AtomicBool::new(false));
    let is_open = open.clone();
    let _relay = rig.filter(0, move |datagram| {
        is_open.load(Relaxed) || Sealed::<Inspect>::peek(datagram).is_none()
    });
    rig.write_and_restore(0, GAIN);
    let _watcher = rig.watch(&SHORT_TIMEOUT);
    assert_eq!(rig.wait(A, "no_answer")["findings"], json!([]));
    open.store(true, Relaxed);
    rig.wait(A, "matches");

    open.store(false, Relaxed);
    rig.write_and_restore(0, 0x1000_0000);
    rig.wait(A, "no_answer");
    open.store(true, Relaxed);
    assert_eq!(rig.wait(A, "restored_write")["findings"][0]["pages"][0]["region"], "config");
}

#[test]
fn only_a_full_pass_sees_a_flipped_bit_and_both_the_schedule_and_recheck_make_one() {
    let rig = Rig::new(2);
    let watcher = rig.watch_until_trusted(&[]);
    (0..2).for_each(|device| rig.flip(device, CODE));
    more_attempts(&watcher, 8);
    assert_eq!(rig.show(A)["verdict"], "trusted");
    let output = rig.command(&["recheck", A]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(str::from_utf8(&output.stdout).unwrap(), "drive_motor");
    assert_eq!(rig.show(B)["verdict"], "trusted");
    drop(watcher);
    let _watcher = rig.watch(&["--full-pass", "1s"]);
    rig.wait(B, "changed_memory");
}

#[test]
fn silent_and_slow_devices_do_not_delay_the_rest() {
    let rig = Rig::new(202);
    (2..202).for_each(|device| rig.sim.device(device).switch_off());
    let slow = rig.filter(1, |datagram| {
        Sealed::<Request>::peek(datagram).is_none() && Sealed::<Report>::peek(datagram).is_none()
    });
    let watcher = rig.watch(&[]);
    more_attempts(&watcher, 10);
    rig.infect_and_wait(0);
    // The first attempt at each of the other devices is still under way.
    assert!(slow.lost() > 0);
    assert_eq!(rig.query("status")["counts"]["stale"], 201);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_jump_of_the_hosts_clock_by_faketime_changes_no_verdict() {
    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    let faked = fake_clock(&rig);
    rig.sim.device(1).switch_off();
    let watcher = watch_with_offset(&rig, "+0", &hook.arguments(&[]));
    let year = |json: &Value| json["last_attempt"].as_str().unwrap()[..4].parse::<i32>().unwrap();
    let this_year = year(&rig.wait(A, "matches"));

    for (jump, years) in [("+20y", 19..=21), ("-20y", -21..=-19)] {
        rig.save("offset", jump);
        let has_jumped = |status: &Value| years.contains(&(year(status) - this_year));
        rig.until(&["device", "show", A], has_jumped).unwrap();
        more_attempts(&watcher, 3);
        // One reader's clock has jumped too, and the other's has not.
        for environment in [&faked[..], &[]] {
            let status = succeeds(rig.command_line("status --json").envs(environment.to_vec()));
            let counts = &serde_json::from_str::<Value>(&status).unwrap()["counts"];
            assert_eq!(counts["trusted"], 1);
            assert_eq!(counts["stale"], 1);
        }
    }
    assert_eq!(rig.events(A), ["enrolled", "trusted"]);
    assert!(hook.offered().is_empty());
}

#[test]
fn a_restored_write_is_found_among_160_expected_ones_on_a_slow_link() {
    let mut regions = example_release(2560, 0).regions().to_vec();
    regions[2].writes_expected = true;
    regions.swap(1, 2);
    let rig = Rig::running(1, Reference::new(Default::default(), regions));
    // With a round trip of 70 ms, 140 inspect messages fit in 10 s. This link carries no more than
    // that in one attempt.
    let mut left = 0u32;
    let relay = rig.filter(0, move |datagram| {
        left = if Sealed::<Request>::peek(datagram).is_some() { 140 } else { left };
        let is_inspect = Sealed::<Inspect>::peek(datagram).is_some();
        left = left.saturating_sub(is_inspect.into());
        !is_inspect || left > 0
    });
    (0..160).for_each(|page| rig.write(0, 0x2000_0000 + page * 0x10000));
    rig.write_and_restore(0, 0x1000_0000);

    let _watcher = rig.watch(&["--timeout", "3s"]);
    let findings = &rig.wait(A, "changed_memory")["findings"];
    let restored =
        findings.as_array().unwrap().iter().find(|finding| finding["cause"] == "restored_write");
    assert!(relay.lost() > 0);
    assert_eq!(column(&restored.unwrap()["pages"], "region"), json!(["config"]));
}

#[test]
fn a_recheck_whose_pass_outlasts_the_timeout_still_ends_in_a_verdict() {
    let rig = Rig::new(1);
    // The relay drops the first five reports of full passes, as if each pass took too long. Once
    // `relents` is false, it drops them all.
    let relents = Arc::new(AtomicBool::new(true));
    let mut held = 0;
    let shared = relents.clone();
    let _relay = rig.filter(0, move |datagram| {
        let is_slow = Sealed::<Report>::peek(datagram).is_some_and(|report| report.bytes > 0);
        held += u32::from(is_slow);
        !is_slow || (shared.load(Relaxed) && held > 5)
    });
    let _watcher = rig.watch_until_trusted(&SHORT_TIMEOUT);
    // The sixth try comes after two timeouts.
    assert_eq!(rig.recheck(A)["verdict"], "trusted");

    relents.store(false, Relaxed);
    rig.flip(0, CODE);
    rig.recheck(A);
    rig.wait(A, "changed_memory");
}

#[test]
fn last_months_sheet_does_not_undo_a_roll_out() {
    let rig = Rig::new(2);
    rig.ok("reference add v1.bin --name v1 --group default");
    rig.update(0, 1);
    let _watcher = rig.watch(&[]);
    for step in [
        "reference unassign v0 --group default",
        "reference retire v0",
        "reference retire v0 --undo",
    ] {
        rig.ok(step);
        let said = rig.ok("device import devices.csv");
        let was_not_assigned = said.contains("Did not assign to 2 devices");
        assert!(was_not_assigned || said.contains("is retired"), "{said}");
        assert_eq!(wait_on_release(&rig, A, "v1", "matches")["target"]["name"], "v1");
        assert_eq!(rig.recheck(B)["verdict"], "inconclusive");
    }
    let stragglers = rig.query("status --stragglers --target V1");
    assert_eq!(column(&stragglers["devices"], "id"), json!([B]));
}
