//! Tests the counting of crashes and the pacing of restarts.

use hydra_protocol::{Divergence, Symptom};
use zerocopy::FromZeros;

use super::*;

fn child(id: u64, state_pages: u64) -> Child {
    Child { id: id.into(), state_pages: state_pages.into(), ..Child::new_zeroed() }
}

fn crash(domain: u8, fault: Fault) -> CrashRecord {
    CrashRecord { domain, fault: fault as u8, pc: 0x20_0000.into(), address: 0.into() }
}

fn step(supervisor: &mut Supervisor, now_ns: u64) -> Option<(u64, Range<usize>, bool)> {
    supervisor.step(now_ns).map(|step| (step.child.id.get(), step.pages, step.start))
}

#[test]
fn large_restarts_go_in_steps_and_take_turns() {
    let children = [child(5, 18), child(2, 3)];
    let mut supervisor = Supervisor::new(&children);
    assert_eq!(supervisor.crashed(crash(5, Fault::Read)), Some(1));
    assert_eq!(step(&mut supervisor, 0), Some((5, 0..8, false)));
    assert_eq!(supervisor.crashed(crash(2, Fault::Write)), Some(1));
    assert_eq!(step(&mut supervisor, 0), Some((2, 0..3, true)));
    assert_eq!(step(&mut supervisor, 0), Some((5, 8..16, false)));
    assert!(supervisor.is_busy());
    assert_eq!(step(&mut supervisor, 0), Some((5, 16..18, true)));
    assert!(!supervisor.is_busy());

    let health = supervisor.health();
    assert_eq!((health.crashes.get(), health.restarts.get()), (2, 2));
    assert_eq!((health.crashed.get(), health.last_domain), (0b10_0100, 2));
}

#[test]
fn a_halt_holds_back_a_restart_under_way_and_is_no_crash() {
    let children = [child(0, 9), child(1, 1)];
    let mut supervisor = Supervisor::new(&children);
    supervisor.crashed(crash(0, Fault::Read));
    assert_eq!(step(&mut supervisor, 0), Some((0, 0..8, false)));
    supervisor.halt(0b11);
    assert_eq!(step(&mut supervisor, 0), None);
    supervisor.release(0b11);
    let steps = [(); 3].map(|()| step(&mut supervisor, 0).unwrap());
    assert_eq!(steps, [(1, 0..1, true), (0, 0..8, false), (0, 8..9, true)]);
    assert_eq!((supervisor.health().crashes.get(), supervisor.health().restarts.get()), (1, 1));
}

#[test]
fn a_crash_loop_is_paced() {
    let children = [child(0, 1)];
    let mut supervisor = Supervisor::new(&children);
    supervisor.crashed(crash(0, Fault::Exception));
    for millisecond in 0..1000 {
        while supervisor.step(millisecond * 1_000_000).is_some() {
            supervisor.crashed(crash(0, Fault::Exception));
        }
    }
    assert_eq!(supervisor.health().restarts, 99 + RESTART_BURST);
}

#[test]
fn a_domain_without_restart_is_recorded_and_stays_down() {
    let children = [child(1, 0)];
    let mut supervisor = Supervisor::new(&children);
    assert_eq!([1, 200].map(|id| supervisor.crashed(crash(id, Fault::Read))), [Some(1), None]);
    assert_eq!((step(&mut supervisor, 0), supervisor.is_busy()), (None, false));
    assert_eq!(supervisor.health().crashes, 1);
}

#[test]
fn the_first_crash_and_the_latest_are_both_kept() {
    let children = [child(1, 0), child(2, 0)];
    let mut supervisor = Supervisor::new(&children);
    supervisor.crashed(crash(2, Fault::Write));
    supervisor.crashed(crash(1, Fault::Syscall));
    assert_eq!(supervisor.condition().first_crash, crash(2, Fault::Write));
    assert_eq!(supervisor.log().latest, crash(1, Fault::Syscall));
    assert_eq!(supervisor.condition().crashed, 0b110);
}

#[test]
fn faults_that_went_to_a_parent_are_taken_back_once_and_are_no_restart() {
    let children = [child(3, 0)];
    let mut supervisor = Supervisor::new(&children);
    supervisor.handed_to_parent(3, 500);
    assert!(supervisor.needs_tick() && !supervisor.is_busy());
    assert_eq!(supervisor.take_back(499 + HAND_OVER_NS), None);
    assert_eq!([(); 2].map(|()| supervisor.take_back(500 + HAND_OVER_NS)), [Some(3), None]);
    assert!(!supervisor.needs_tick());
}

#[test]
fn a_replicated_domain_crashes_when_it_restarts_or_stops_and_not_when_a_copy_is_outvoted() {
    let children = [child(7, 0)];
    let mut supervisor = Supervisor::new(&children);
    let divergence = |number: u32, remedy: Remedy, address: u64| Divergence {
        number: number.into(),
        symptom: Symptom::CommonCrash as u8,
        remedy: remedy as u8,
        address: address.into(),
        ..Divergence::default()
    };
    let mut faults = Faults { serving: 3, ..Faults::default() };
    faults.latest[1] = divergence(1, Remedy::Repaired, 0x10);
    supervisor.read_voter(7, &faults);
    assert_eq!(supervisor.log(), CrashLog::default());

    faults.restarts.set(2);
    faults.latest[2] = divergence(2, Remedy::Restarted, 0x20);
    faults.latest[3] = divergence(3, Remedy::Restarted, 0x30);
    for _ in 0..2 {
        supervisor.read_voter(7, &faults);
        let CrashLog { health, latest } = supervisor.log();
        assert_eq!((health.crashes.get(), health.restarts.get(), latest.pc.get()), (2, 2, 0x30));
    }

    // While the voter decides what to do, no copy is serving, but the domain has not stopped yet.
    faults.serving = 0;
    faults.latest[4] = divergence(4, Remedy::Rebuilding, 0x40);
    supervisor.read_voter(7, &faults);
    assert_eq!(supervisor.health().crashes, 2);
    faults.latest[4].remedy = Remedy::Stopped as u8;
    supervisor.read_voter(7, &faults);
    let CrashLog { health, latest } = supervisor.log();
    assert_eq!((health.crashes.get(), health.restarts.get(), latest.pc.get()), (3, 2, 0x40));
}
