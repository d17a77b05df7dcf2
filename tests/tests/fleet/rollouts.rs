//! Staged roll-outs.

use crate::rig::*;

pub const START: &str = "rollout start --group default --soak 0";

fn watched(devices: usize) -> (Rig, Watcher) {
    let rig = Rig::with_cards(devices);
    let watcher = rig.watch_until_trusted(&[]);
    (rig, watcher)
}

/// Waits until the roll-out has stopped running, and returns the exit code and its status.
fn end(rig: &Rig) -> (i32, Value) {
    rig.rollout_until(|rollout| rollout["state"] != "running" && rollout["updating"] == 0);
    let (code, all) = rig.outcome("rollout status --wait");
    (code, all[0].clone())
}

/// Counts the devices whose cards have been written to.
fn touched(rig: &Rig) -> usize {
    (0..rig.sim.devices()).filter(|n| rig.sim.device(*n).card().unwrap().writes > 0).count()
}

#[test]
fn a_good_release_goes_through_canaries_and_waves_and_shows_on_the_page() {
    let (rig, watcher) = watched(10);
    rig.ok(&format!("{START} --release v1 --canaries 2 --wave 40% --wait 0"));
    let (code, status) = end(&rig);
    assert_eq!((code, &status["updated"], &status["wave"]), (0, &json!(10), &json!(2)), "{status}");
    rig.query_until("status", |fleet| fleet["rollouts"][0]["done"] == 10);
    for text in [watcher.get("/").unwrap(), rig.ok("status")] {
        assert!(text.contains("10 updated, 0 updating, 0 failed"), "{text}");
    }
    for event in rig.query("history --limit 10000").as_array().unwrap() {
        assert!(event["verdict"] != "compromised" && event["verdict"] != "inconclusive", "{event}");
    }

    // The fleet now has the image that the devices run, and patches it once for all three waves.
    rig.publish(2, Behaviour::Good);
    rig.ok(&format!("{START} --release v2 --canaries 2 --wave 40% --wait 0"));
    assert_eq!(end(&rig).1["updated"], 10);
    let to = format!(
        "to {}",
        hex::encode(hydra_files::Reference::load(&rig.path("v2/reference.bin")).unwrap().release())
    );
    let log = watcher.log();
    let made = log.lines().filter(|line| line.contains("made a patch") && line.contains(&to));
    assert_eq!(made.count(), 1, "{log}");
}

#[test]
fn a_bad_release_stops_at_the_canaries_and_a_good_one_can_follow() {
    let (rig, watcher) = watched(6);
    rig.publish(1, Behaviour::Crashes);
    rig.ok(&format!("{START} --release v1 --canaries 2 --wait 0"));
    let (code, status) = end(&rig);
    assert_eq!((code, &status["state"], touched(&rig)), (4, &json!("halted"), 2), "{status}");
    assert!(watcher.get("/").unwrap().contains("workload crashed in init"));
    rig.wait_for_count("trusted", 6);

    rig.publish(2, Behaviour::Good);
    let next = format!("{START} --release v2 --wave 100% --wait 0");
    rig.refuses(&next, "`rollout abort` it first");
    rig.ok("rollout abort");
    rig.refuses("rollout resume", "is aborted");
    rig.ok(&next);
    assert_eq!(end(&rig).1["updated"], 6);
}

#[test]
fn it_halts_at_its_share_of_failures_and_can_try_them_again() {
    let (rig, _watcher) = watched(9);
    // The power of two devices of the first wave fails when their trial starts.
    let sectors = std::fs::metadata(rig.path("v1/release.itb")).unwrap().len().div_ceil(512);
    (2..4).for_each(|n| rig.sim.device(n).card().unwrap().cut = Some((sectors as usize + 6, 512)));
    rig.ok(&format!("{START} --release v1 --wave 4 --max-failures 25% --wait 0"));
    let (code, status) = end(&rig);
    assert_eq!((code, &status["state"], touched(&rig)), (4, &json!("halted"), 5), "{status}");
    assert_eq!(column(&status["failed"], "id"), json!([C, "sim-00003"]));

    rig.ok("rollout resume");
    let (code, status) = end(&rig);
    assert_eq!((code, &status["state"], &status["updated"]), (4, &json!("done"), &json!(7)));
    rig.ok("rollout resume --retry");
    let (code, status) = end(&rig);
    assert_eq!(code, 0, "{status}");
    assert_eq!(status["updated"], 9, "{status}");
}

#[test]
fn a_canary_that_goes_bad_after_its_update_halts_it() {
    let (rig, _watcher) = watched(3);
    rig.ok(&format!("{START} --release v1 --wait 1h"));
    rig.rollout_until(|rollout| rollout["updated"] == 1);
    rig.write(0, GAIN);
    let status = end(&rig).1;
    assert!(status["reason"].as_str().unwrap().contains("it has a finding"), "{status}");
    assert_eq!(touched(&rig), 1);

    // After an abort the canary may go on running the release, but no other device may start to.
    rig.ok("rollout abort");
    rig.write(0, GAIN);
    let updated = rig.sim.device(0).reference().clone();
    rig.sim.device(1).update(std::sync::Arc::new(updated).into());
    rig.wait(B, "unassigned_release");
    assert_ne!(rig.recheck(A)["cause"], "unassigned_release");
}

#[test]
fn nothing_starts_during_a_pause() {
    let rig = Rig::with_cards(3);
    rig.ok(&format!("{START} --release v1 --wave 100% --wait 0"));
    rig.ok("rollout pause");
    let watcher = rig.watch(&[]);
    more_attempts(&watcher, 40);
    assert_eq!(end(&rig).1["state"], "paused");
    assert_eq!(touched(&rig), 0);
    rig.ok("rollout resume");
    assert_eq!(end(&rig).1["updated"], 3);
}

#[test]
fn it_survives_the_death_of_watcher_after_watcher() {
    let (rig, mut watcher) = watched(6);
    let old = rig.sim.device(0).reference().release();
    rig.ok("rollout start --group default --release v1 --wave 2 --soak 1s --wait 0");
    // Each watcher is killed while a trial waits to be confirmed.
    for device in [0, 1, 3] {
        wait_until(|| rig.sim.device(device).reference().release() != old);
        drop(watcher);
        watcher = rig.watch(&["--lease", "2s"]);
    }
    let (code, status) = end(&rig);
    assert_eq!(code, 0, "{status}");
    assert_eq!(status["updated"], 6, "{status}");
    for device in 0..6 {
        assert_eq!(rig.recheck(&hydra_sim::id(device))["boot_count"], 3, "each was tried once");
    }
}

#[test]
fn it_waits_for_a_device_behind_nat_and_follows_it_through_its_reboot() {
    let rig = Rig::with_cards(2);
    rig.ok(&format!("device set {B} --no-address"));
    // The timeout is short, because only that ends an attempt during which the device moves.
    let watcher = rig.watch(&["--timeout", "3s"]);
    let old = rig.sim.device(1).reference().release();
    rig.ok("rollout start --group default --release v1 --soak 1s --wait 0");
    rig.rollout_until(|rollout| rollout["reason"] == "waiting for 1 device to answer");

    rig.sim.check_in(1, watcher.udp).unwrap();
    wait_until(|| rig.sim.device(1).reference().release() != old);
    rig.sim.relocate(1).unwrap();
    rig.sim.check_in(1, watcher.udp).unwrap();
    let (code, status) = end(&rig);
    assert_eq!(code, 0, "{status}");
    assert_eq!(status["updated"], 2, "{status}");
}

#[test]
fn a_folder_that_is_not_a_whole_signed_release_starts_nothing() {
    let rig = Rig::with_cards(1);
    let start = format!("{START} --release v1");
    let image = rig.path("v1/release.itb");
    rig.refuses("rollout start --group nowhere --release v1", "nowhere");
    let whole = std::fs::read(&image).unwrap();
    for (bytes, why) in [
        (whole[1..].into(), "truncated image"),
        ([&whole[..], b"\n"].concat(), "oversized image"),
        (vec![0; whole.len()], "damaged image"),
    ] {
        std::fs::write(&image, bytes).unwrap();
        rig.refuses(&start, why);
    }
    std::fs::remove_file(rig.path("v1/release.sig")).unwrap();
    rig.refuses(&start, "hydra-image sign");
    assert!(rig.ok("rollout status").contains("No roll-out"));
}
