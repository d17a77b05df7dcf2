//! Seeded runs that kill and freeze real watchers and crash a real server, while devices are infected.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hydra_tests::short_or_long;

use crate::rig::*;

/// The first half of the devices is never infected.
const DEVICES: usize = 60;
const STEPS: usize = 120;
const EXPIRY: Duration = Duration::from_secs(3);

/// What really happened to a device, and what has been shown of it.
struct Attack {
    since: Instant,
    pages: BTreeSet<u64>,
    was_shown: bool,
}

fn pages(device: &Value) -> BTreeSet<u64> {
    let findings = device["findings"].as_array().unwrap().iter();
    let runs = findings.flat_map(|finding| finding["pages"].as_array().unwrap());
    let exact = runs.filter(|run| run["rough"] != true);
    let range = |run: &Value| run["start"].as_u64().unwrap()..run["end"].as_u64().unwrap();
    exact.flat_map(|run| range(run).step_by(4096)).collect()
}

/// Checks a status that was requested at `asked` against what really happened. Returns the number
/// of trusted devices.
fn check(fleet: &Value, asked: Instant, attacks: &mut BTreeMap<String, Attack>) -> usize {
    for device in fleet["devices"].as_array().unwrap() {
        let has_finding = !device["findings"].as_array().unwrap().is_empty();
        let Some(attack) = attacks.get_mut(device["id"].as_str().unwrap()) else {
            assert!(!has_finding && device["verdict"] != "compromised", "{device}");
            continue;
        };
        assert!(pages(device).is_subset(&attack.pages), "{device}");
        assert!(has_finding || !attack.was_shown, "a finding was lost: {device}");
        let may_be_unseen = !has_finding && asked < attack.since + EXPIRY;
        assert!(device["verdict"] != "trusted" || may_be_unseen, "{device}");
        attack.was_shown = has_finding;
    }
    fleet["counts"]["trusted"].as_u64().unwrap() as usize
}

fn run(seed: u64) -> BTreeMap<&'static str, usize> {
    let rig = Rig::postgres(DEVICES);
    let mut rng = fastrand::Rng::with_seed(seed);
    let hook = Hook::start(&rig);
    let options = hook.arguments(&words("--period 300ms --timeout 1s --expiry 3s --lease 1s"));
    let mut watchers: Vec<(Watcher, bool)> = Vec::new();
    let mut attacks = BTreeMap::new();
    let mut seen = BTreeMap::new();
    let mut is_up = true;
    for _ in 0..STEPS {
        let one = rng.usize(..watchers.len().max(1));
        let step = match rng.u8(..20) {
            0..8 if !is_up => {
                rig.server().unwrap().start().unwrap();
                is_up = true;
                "restart"
            }
            0..6 if watchers.len() < 3 => {
                watchers.push((rig.watch(&options), false));
                "start"
            }
            6..8 if !watchers.is_empty() => {
                watchers.remove(one);
                "kill"
            }
            8..11 if let Some((watcher, is_frozen)) = watchers.get_mut(one) => {
                *is_frozen = !*is_frozen;
                watcher.signal(if *is_frozen { Signal::STOP } else { Signal::CONT }).unwrap();
                if *is_frozen { "freeze" } else { "thaw" }
            }
            11 if is_up => {
                rig.server().unwrap().crash().unwrap();
                is_up = false;
                "crash"
            }
            _ => {
                // Half of the writes are put back at once.
                let device = rng.usize(DEVICES / 2..DEVICES);
                let page = 0x2000_0000 + 4096 * rng.u64(..32);
                rig.sim.device(device).write("workload", &vec![page; rng.usize(1..=2)], 0).unwrap();
                let attack =
                    Attack { since: Instant::now(), pages: BTreeSet::new(), was_shown: false };
                attacks.entry(hydra_sim::id(device)).or_insert(attack).pages.insert(page);
                "attack"
            }
        };
        *seen.entry(step).or_default() += 1;
        // The sleep sets how long the faults last. No assertion depends on its length.
        std::thread::sleep(Duration::from_millis(rng.u64(..500)));
        let asked = Instant::now();
        match rig.json(&["status"]) {
            Ok(fleet) => *seen.entry("trusted").or_default() += check(&fleet, asked, &mut attacks),
            Err(error) => assert!(!is_up, "{error}"),
        }
    }

    // Watchers that are still frozen stay frozen, and a new watcher must take over from them.
    if !is_up {
        rig.server().unwrap().start().unwrap();
    }
    let _last = rig.watch(&options);
    let has_all = |device: &Value| match attacks.get(device["id"].as_str().unwrap()) {
        Some(attack) => pages(device) == attack.pages,
        None => device["verdict"] == "trusted",
    };
    rig.query_until("status", |fleet| fleet["devices"].as_array().unwrap().iter().all(has_all));
    for (id, attack) in &attacks {
        wait_until(|| hook.taken(id).iter().any(|alert| pages(&alert["device"]) == attack.pages));
    }
    let history = rig.query("history --kind finding --limit 9999");
    for event in history.as_array().unwrap() {
        assert!(attacks.contains_key(event["device"].as_str().unwrap()), "{event}");
    }
    seen
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_no_fault_loses_a_finding_or_shows_a_false_verdict() {
    let mut all = BTreeMap::<_, usize>::new();
    for seed in 0..short_or_long(1, 10) {
        println!("seed {seed}");
        run(seed).into_iter().for_each(|(step, count)| *all.entry(step).or_default() += count);
    }
    println!("{all:?}");
    for step in ["kill", "freeze", "thaw", "crash", "attack", "trusted"] {
        assert!(all.get(step).is_some_and(|count| *count >= 2), "too few of {step}");
    }
}
