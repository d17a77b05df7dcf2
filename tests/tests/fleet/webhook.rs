//! What the watcher does when the webhook's receiver is slow, overloaded or gone.

use std::time::Duration;

use crate::rig::*;

#[test]
fn a_receiver_that_takes_twelve_seconds_gets_the_alert_once() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    hook.answer(|_| {
        std::thread::sleep(Duration::from_secs(12));
        Some(204)
    });
    rig.ok(&format!("device revoke {A}"));
    let watcher = rig.watch(&hook.arguments(&[]));
    // `hook.wait` blocks on the receiver's lock for the twelve seconds. Polling the watcher's
    // metrics all that time would take the cores from other tests.
    hook.wait(A, "revoked");
    poll(|| Ok(watcher.metric("hydra_alerts_waiting")? == 0.0)).unwrap();
    assert_eq!((hook.offered().len(), watcher.metric("hydra_failures_total").unwrap()), (1, 0.0));
}

#[test]
fn retry_after_and_overload_hold_back_every_alert() {
    let rig = Rig::new(3);
    let hook = Hook::start(&rig);
    let _watcher = rig.watch(&hook.arguments(&[]));
    let cases: [(fn(&_) -> _, &str, u64); 3] = [
        (|_| Some(429), "retry-after: 3\r\n", 3),
        (|_| Some(503), "retry-after: 2\r\n", 2),
        (|_| Some(502), "", 1),
    ];
    for (device, (answer, header, seconds)) in cases.into_iter().enumerate() {
        let id = hydra_sim::id(device);
        let first = hook.offered().len();
        hook.answer(answer);
        hook.add_headers(header);
        rig.write(device, GAIN);
        wait_until(|| hook.offered().len() > first);
        // A revocation is queued apart from findings, and must be held back as well.
        hook.answer(|_| Some(204));
        rig.ok(&format!("device revoke {id}"));
        hook.wait_for_kinds(&id, 2);
        let times = hook.times();
        let waited = times[first + 1] - times[first];
        assert!(waited >= Duration::from_secs(seconds), "{header}: {waited:?}");
    }
}

#[test]
fn after_410_nothing_is_posted_and_nothing_is_lost_until_a_hang_up() {
    let rig = Rig::new(2);
    let hook = Hook::start(&rig);
    hook.answer(|_| Some(410));
    let watcher = rig.watch(&hook.arguments(&[]));
    rig.write(0, GAIN);
    logged(&watcher, "webhook has stopped: 127.0.0.1 answered 410 Gone");
    hook.answer(|_| Some(204));
    rig.infect_and_wait(1);
    // Thirty attempts take longer than the first waits between retries.
    more_attempts(&watcher, 30);
    assert_eq!((hook.offered().len(), watcher.metric("hydra_alerts_waiting").unwrap()), (1, 2.0));
    assert!(watcher.get("/").unwrap().contains("410 Gone"));
    watcher.signal(Signal::HUP).unwrap();
    [A, B].into_iter().for_each(|device| drop(hook.wait(device, "changed_memory")));
}

#[test]
fn the_waits_between_an_alerts_tries_grow() {
    let rig = Rig::new(1);
    let hook = Hook::start(&rig);
    hook.answer(|_| Some(500));
    rig.ok(&format!("device revoke {A}"));
    let _watcher = rig.watch(&hook.arguments(&[]));
    wait_until(|| hook.times().len() >= 5);
    for (pair, least) in hook.times().windows(2).zip([250, 500, 1000, 2000]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least), "{:?}", hook.times());
    }
}
