//! No input makes attest panic.

use std::collections::BTreeSet;
use std::fs;

use hydra_files::Symbol;
use hydra_protocol::{Lock, Refusal, Report};
use hydra_verifier::{Query, Selection};
use object::{Object, ObjectSection};

use crate::rig::*;

const LOOP: &str = "<attest::Attest as hydra_microkit::domain::Domain>::notified";

/// The functions that only a fresh message with a valid tag reaches.
const BEHIND_THE_TAG: [&str; 2] =
    ["hydra_attest::Attester<T,N>::answer", "hydra_attest::Attester<T,N>::inspect"];

/// Walks the shipped attest's call graph from its event loop, without entering `stops`. Returns the
/// functions reached, and those of them that trap or jump to an unknown target.
fn reach(stops: &[&str]) -> [BTreeSet<String>; 2] {
    let program = program("attest");
    let file = fs::read(programs(MACHINE.board, "release").join("attest.elf")).unwrap();
    let elf = object::File::parse(&*file).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let mut to_visit = vec![program.symbol(LOOP).unwrap()];
    let mut seen = BTreeSet::new();
    let mut doubtful = BTreeSet::new();
    while let Some(function) = to_visit.pop() {
        if stops.contains(&&*function.name) || !seen.insert((function.start, function.name.clone()))
        {
            continue;
        }
        let code = text.data_range(function.start, function.end - function.start).unwrap().unwrap();
        for jump in (MACHINE.jumps)(function.start, code) {
            let holds = |s: &&Symbol| jump.is_some_and(|to| (s.start..s.end).contains(&to));
            match program.symbols.iter().find(holds) {
                Some(target) => to_visit.push(target),
                None => _ = doubtful.insert(function.name.clone()),
            }
        }
    }
    [seen.into_iter().map(|(_, name)| name).collect(), doubtful]
}

#[test]
#[ignore = "needs seL4"]
fn the_code_that_runs_without_the_key_has_no_path_to_a_panic() {
    let [reached, doubtful] = reach(&BEHIND_THE_TAG);
    assert!(reached.contains("hydra_protocol::keys::tag_of"), "{reached:?}");
    assert_eq!(doubtful, [].into(), "{reached:?}");
    // As a control: behind the tag check there are bounds checks, and the same search finds them.
    assert!(reach(&[])[1].iter().any(|name| name.ends_with("rust_begin_unwind") || name == "core::panicking::panic_fmt"));
}

#[test]
#[ignore = "needs seL4"]
fn a_key_holder_gets_an_answer_to_any_request() {
    let device = boot(&Variant::small().build().unwrap());
    let keys = device.keys();
    let mut probe = device.probe();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut reports = 0;
    let mut refusals = 0;
    for _ in 0..1000 {
        let mut edge = || {
            let near =
                rng.choice([0, CONFIG, TABLES, TABLES, TABLES + 4096, TABLES + 0x1_0000]).unwrap();
            near.wrapping_add_signed(rng.i64(-1..=1))
        };
        let start = edge();
        let end = edge();
        let range = Selection::Range { region: rng.u8(1..4), start, end };
        let set = Selection::Regions(hydra_protocol::RegionSet(rng.u128(..9)));
        let mut query = Query::new(if rng.bool() { range } else { set });
        query.mac = rng.choice(MACHINE.macs()).unwrap();
        query.lock = *rng.choice(Lock::ALL).unwrap();
        query.shuffle = rng.bool();
        query.incremental = (rng.u8(..4) == 0).then(|| rng.u32(..) >> rng.u32(..32));
        query.pivot = if query.lock == Lock::Adaptive { rng.u32(..) >> rng.u32(..32) } else { 0 };
        query.hold_ms = rng.choice([0, 0, 0, 0, 1, u32::MAX]).unwrap();
        let request = probe.request(query, |_| ()).unwrap();
        let reply = probe.exchange(&request.sealed().to_datagram()).unwrap();
        reports += usize::from(keys.open::<Report>(&reply).is_some());
        refusals += usize::from(keys.open::<Refusal>(&reply).is_some());
    }
    assert!(reports + refusals == 1000 && reports.min(refusals) > 150, "{reports} reports");
    assert_eq!(device.verdict(&[]), "trusted");
}
