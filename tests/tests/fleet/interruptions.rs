//! Jobs and roll-outs that lose their watcher or their link half way.

use hydra_recovery::commands::Opcode;

use crate::rig::*;
use crate::rollouts::START;

fn was_written(rig: &Rig, device: usize) -> bool {
    rig.sim.device(device).card().unwrap().writes > 0
}

#[test]
fn a_job_whose_watcher_dies_after_sending_the_command_has_its_effect_once() {
    let rig = Rig::with_cards(1);
    let link = rig.cuttable_link();
    let watch = || rig.watch(&["--lease", "2s"]);
    let mut watcher = watch();
    let boots = || rig.recheck(A)["boot_count"].as_u64().unwrap();
    for (command, opcode, more_boots, restarts) in [
        ("heal --pd workload", Opcode::Heal, 0, 1),
        ("erase --yes", Opcode::Erase, 0, 2),
        ("reset", Opcode::Reset, 1, 0),
        ("update --release v1 --soak 0", Opcode::Activate, 1, 0),
    ] {
        let before = boots();
        link.interrupt(&rig, &format!("{command} {A}"), opcode, watcher).unwrap();
        watcher = watch();
        let name = command.split(' ').next().unwrap();
        let ended = format!("{name}: ");
        wait_until(|| rig.ok("history --kind command").contains(&ended));
        let history = rig.ok("history --kind command");
        assert!(history.contains(&format!("{name}: done")), "{history}");
        assert_eq!(boots() - before, more_boots, "{command}");
        assert_eq!(rig.sim.device(0).restarts(), restarts, "{command}");
    }
    assert_eq!(rig.outcome("alert list --kind reboot").1, json!([]));
}

#[test]
fn a_command_records_the_infection_that_it_destroys() {
    let rig = Rig::with_cards(1);
    let _watcher = rig.watch_until_trusted(&["--period", "30m"]);
    rig.write(0, GAIN);
    assert_eq!(rig.outcome(&format!("reset {A}")).1[0]["result"], "done");
    assert_eq!(rig.recheck(A)["findings"][0]["pages"][0]["start"], GAIN);
    assert_eq!(column(&rig.outcome("alert list").1, "kind"), json!(["finding"]));
}

/// Returns a fleet whose canary has been updated, and whose watcher was killed during the wait.
fn stopped_during_the_wait() -> Rig {
    let rig = Rig::with_cards(2);
    let _watcher = rig.watch_until_trusted(&[]);
    rig.ok(&format!("{START} --release v1 --wait 1h"));
    rig.rollout_until(|rollout| rollout["updated"] == 1);
    rig.recheck(A);
    rig
}

/// Starts a watcher for which the hour is over.
fn watch_after_the_wait(rig: &Rig, options: &[&str]) -> Watcher {
    rig.sql("UPDATE fleet SET watched_ms = watched_ms + 3600000");
    rig.watch(options)
}

#[test]
fn a_wave_does_not_pass_on_observations_from_before_the_watcher_stopped() {
    let dies: fn(&Rig) = |rig| rig.sim.device(0).switch_off();
    let gets_its_former_card: fn(&Rig) =
        |rig| rig.sim.device(0).insert(Published::example(0, Behaviour::Good).card());
    for (mishap, reason) in
        [(dies, "it has stopped answering"), (gets_its_former_card, "it has gone to release v0")]
    {
        let rig = stopped_during_the_wait();
        mishap(&rig);
        let _watcher = watch_after_the_wait(&rig, &["--timeout", "1s"]);
        let rollout = rig.rollout_until(|rollout| rollout["state"] != "running");
        assert!(rollout["reason"].as_str().unwrap().ends_with(reason), "{rollout}");
        assert!(!was_written(&rig, 1));
    }
}

#[test]
fn a_healthy_canary_passes_under_the_next_watcher_and_a_revoked_one_passes_nothing() {
    for (is_revoked, wave) in [(false, 1), (true, 0)] {
        let rig = stopped_during_the_wait();
        if is_revoked {
            rig.ok(&format!("device revoke {A}"));
        }
        let _watcher = watch_after_the_wait(&rig, &[]);
        assert_eq!(rig.rollout_until(|rollout| rollout["updated"] == 2)["wave"], wave);
    }
}

#[test]
fn a_roll_out_goes_on_by_itself_after_its_link_was_down_in_mid_transfer() {
    let rig = Rig::with_cards(2);
    let link = rig.cuttable_link();
    let _watcher = rig.watch_until_trusted(&["--timeout", "1s"]);
    link.cut_after(Opcode::Poll);
    rig.ok(&format!("{START} --release v1 --wait 0 --timeout 1s --boot-time 3s"));
    // The link stays down until every timeout of the update itself has run out.
    rig.rollout_until(|rollout| rollout["reason"].as_str().unwrap().ends_with("to answer again"));
    assert!(!was_written(&rig, 1), "another device took the canary's place");
    link.restore();
    let rollout = rig.rollout_until(|rollout| rollout["state"] != "running");
    assert!(rollout["state"] == "done" && rollout["updated"] == 2, "{rollout}");
    assert_eq!(rollout["failed"], json!([]));
}
