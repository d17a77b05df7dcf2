//! Operations on devices of the fleet, and the watcher's automatic actions.

use std::io::Write;
use std::process::Stdio;

use hydra_files::Offers;
use hydra_protocol::Service;
use hydra_sim::example_offers;

use crate::rig::*;

/// Returns the text of a device's `command` events, oldest first.
fn commands(rig: &Rig, device: &str) -> Vec<String> {
    let events = rig.json(&["history", device, "--limit", "1000"]).unwrap();
    let events = events.as_array().unwrap().iter().rev().filter(|event| event["kind"] == "command");
    events.map(|event| event["text"].as_str().unwrap().into()).collect()
}

#[test]
fn each_command_shows_its_effect_and_is_in_the_history() {
    let rig = Rig::with_cards(2);
    rig.refuses(&format!("reset {A}"), "--device");
    let _watcher = rig.watch_until_trusted(&[]);
    for line in ["heal --pd workload", "erase --yes", "reset", "update --release v1 --soak 0"] {
        rig.assert_results(&format!("{line} {A}"), 0, &["done"]);
    }
    let starts = ["heal was", "heal: done", "erase was", "erase: done", "reset was", "reset: done"];
    let said = commands(&rig, A);
    let starts = [&starts[..], &["update to", "update: done"]].concat();
    assert!(said.len() == 8 && said.iter().zip(starts).all(|(a, b)| a.starts_with(b)), "{said:?}");
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
    assert!(!rig.events(A).contains(&"compromised".into()) && commands(&rig, B).is_empty());
}

#[test]
fn a_selection_is_healed_and_each_finding_stays_until_it_is_acknowledged() {
    let rig = Rig::with_cards(3);
    let _watcher = rig.watch_until_trusted(&[]);
    [0, 2].into_iter().for_each(|device| rig.write(device, GAIN));
    rig.wait_for_count("compromised", 2);
    assert!(rig.ok("heal --verdict compromised --dry-run").contains("That would heal 2 devices"));
    assert_eq!(rig.sim.device(0).restarts(), 0);

    let (code, results) = rig.outcome("heal --verdict compromised");
    assert_eq!((code, column(&results, "id")), (0, json!([A, C])), "{results}");
    assert_eq!(results[0]["pages"][0]["start"], GAIN);
    assert_eq!([0, 1, 2].map(|device| rig.sim.device(device).restarts()), [1, 0, 1]);
    assert_eq!(rig.recheck(A)["verdict"], "compromised");
    rig.ok(&format!("ack {A} --note healed"));
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
}

#[test]
fn acknowledging_all_findings_clears_only_what_was_healed() {
    let rig = Rig::with_cards(2);
    let _watcher = rig.watch_until_trusted(&[]);
    let restore = || rig.write_and_restore(1, GAIN);
    rig.write(0, GAIN);
    restore();
    rig.wait(A, "changed_memory");
    rig.wait(B, "restored_write");
    let acknowledge = || {
        // Recheck first, so that the findings cover all that was done so far.
        [A, B].into_iter().for_each(|device| drop(rig.recheck(device)));
        rig.ok("ack --findings --note healed")
    };

    rig.ok("heal --verdict compromised");
    let refusal = format!("{B} has a restored write in workload that was not healed");
    assert_contains(&acknowledge(), &refusal);
    assert_eq!([A, B].map(|id| rig.show(id)["verdict"].clone()), ["trusted", "inconclusive"]);

    // A heal also does not cover a later write to the same page.
    rig.ok("heal --findings");
    assert_eq!(rig.sim.device(1).restarts(), 1);
    restore();
    assert!(acknowledge().contains("was not healed"));
    rig.ok("heal --findings");
    acknowledge();
    assert_eq!(rig.show(B)["verdict"], "trusted");
}

#[test]
fn the_worst_result_gives_the_exit_code() {
    let rig = Rig::with_cards(2);
    let _watcher = rig.watch_until_trusted(&[]);
    rig.sim.device(1).switch_off();
    rig.assert_results(&format!("heal {A} {B} --timeout 2s"), 3, &["unreachable", "done"]);
    rig.publish(1, Behaviour::Crashes);
    rig.assert_results(&format!("update {A} --release v1"), 4, &["rolled_back"]);
    assert_eq!(rig.recheck(A)["verdict"], "trusted");
    rig.refuses("reset", "give --device FILE");
    rig.refuses("reset nobody", "nobody");
}

#[test]
fn a_device_of_a_release_without_recovery_is_refused() {
    let rig = Rig::new(1);
    let _watcher = rig.watch_until_trusted(&[]);
    let (code, results) = rig.outcome(&format!("reset {A}"));
    assert!(code == 4 && results[0]["reason"].as_str().unwrap().contains("does not offer reset"));
}

#[test]
fn an_erase_asks_first() {
    let rig = Rig::with_cards(1);
    let _watcher = rig.watch_until_trusted(&[]);
    for (typed, code) in [("", 2), ("y\n", 2), (" Erase\r\n", 0)] {
        let mut command = rig.command(&["erase", A]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(code));
        assert_eq!(rig.sim.device(0).erasable()[0] == 0, code == 0);
    }
}

#[test]
fn a_policy_heals_each_device_once_in_its_rest_period() {
    let rig = Rig::with_cards(2);
    let watcher = rig.watch_until_trusted(&["--on-finding", "heal", "--on-finding-spacing", "1ms"]);
    let is_healed = |device| Ok(commands(&rig, device).last().is_some_and(|c| c.contains("done")));
    rig.write(0, GAIN);
    poll(|| is_healed(A)).unwrap();
    assert!(commands(&rig, A)[0].contains("by the watcher"));
    assert_eq!(rig.recheck(A)["verdict"], "compromised");

    // A is infected first, so once B is healed the watcher has decided to leave A alone.
    rig.write(0, GAIN);
    more_attempts(&watcher, 4);
    rig.write(1, GAIN);
    poll(|| is_healed(B)).unwrap();
    assert_eq!((commands(&rig, A).len(), rig.sim.device(0).restarts()), (2, 1));
}

#[test]
fn a_policy_resets_one_device_at_a_time() {
    let rig = Rig::with_cards(3);
    (0..3).for_each(|device| rig.write(device, GAIN));
    let watcher = rig.watch(&["--on-finding", "reset", "--on-finding-spacing", "1h"]);
    logged(&watcher, "done: it has a new boot id");
    more_attempts(&watcher, 30);
    assert_eq!([A, B, C].iter().filter(|id| !commands(&rig, id).is_empty()).count(), 1);
}

/// Creates two devices that reset unless they get a ticket every hour.
fn with_watchdogs() -> Rig {
    let offers = Offers { ticket_s: 3600, ..example_offers(&[Service::Watchdog]) };
    Rig::running(2, example_release(32, 0).with_offers(offers))
}

/// Lets more time pass than one ticket lasts, in two steps. Returns both devices' boot counts.
fn boots_after_4000_seconds(rig: &Rig) -> [Value; 2] {
    for _ in 0..2 {
        (0..2).for_each(|device| rig.sim.device(device).age(2000 * 1_000_000_000));
        // Recheck twice: the jump in time may make the first attempt stale, and so give no ticket.
        [A, A, B, B].into_iter().for_each(|device| drop(rig.recheck(device)));
    }
    [A, B].map(|device| rig.recheck(device)["boot_count"].take())
}

#[test]
fn the_watcher_gives_tickets_only_to_devices_that_match() {
    let rig = with_watchdogs();
    rig.write(1, GAIN);
    let _watcher = rig.watch(&[]);
    rig.wait(B, "changed_memory");
    assert_eq!(boots_after_4000_seconds(&rig), [1, 2]);
}

#[test]
fn a_restored_write_stops_the_tickets_until_it_is_acknowledged() {
    let rig = with_watchdogs();
    (0..2).for_each(|device| rig.write_and_restore(device, GAIN));
    let _watcher = rig.watch(&[]);
    rig.wait_for_count("inconclusive", 2);
    rig.ok(&format!("ack {A} --note known"));
    assert_eq!(boots_after_4000_seconds(&rig), [1, 2]);
    // The new boot is clean, so the finding that stays open causes no further reboot.
    assert_eq!(boots_after_4000_seconds(&rig), [1, 2]);
}

#[test]
fn a_command_opens_a_finding_for_what_it_is_about_to_destroy() {
    let rig = Rig::with_cards(4);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch_until_trusted(&hook.arguments(&["--period", "30m"]));
    for (device, line) in
        ["reset", "heal", "erase --yes", "update --release v1 --soak 0"].iter().enumerate()
    {
        let id = hydra_sim::id(device);
        rig.flip(device, CODE);
        assert_eq!(rig.outcome(&format!("{line} {id}")).0, 0, "{line}");
        let status = rig.show(&id);
        assert_eq!(status["verdict"], "compromised", "{line}");
        assert_eq!(status["findings"][0]["pages"][0]["start"], CODE & !0xfff);
        let events = rig.events(&id);
        let place = |kind: &str| events.iter().rposition(|event| event == kind).unwrap();
        assert!(place("finding") < place("command"), "{events:?}");
        hook.wait(&id, "changed_memory");
    }
}
