//! A hostile workload and a hostile net domain get no key, no false verdict, and crash only themselves.

use std::time::{Duration, Instant};

use hydra_protocol::{DeviceKey, Keys, Report, Response};
use hydra_recovery::commands::Opcode;
use hydra_tests::COUNTING;
use hydra_tests::intruder::{Attack, Intruder, Victim};
use hydra_verifier::{Algorithm, Session, Verdict};
use zerocopy::IntoBytes;

use crate::rig::*;

/// A device whose workload and net domain are both the intruder. One byte is changed at the start,
/// so that any `trusted` during an attack would be false.
struct IntruderRig {
    device: Booted,
}

impl IntruderRig {
    fn new() -> Self {
        Self::with_table_of(8 << 20)
    }

    fn with_table_of(bytes: u64) -> Self {
        let variant = Variant::shipped()
            .offering("reset heal update", "")
            .replace(r#"prefill_path="tables.bin""#, &format!(r#"size="{bytes}""#));
        let release = variant.with_intruders().build().unwrap();
        let device = boot_for_dumps(&release, Setup::default().with(COUNTING));
        device.flip(CONFIG + 100);
        Self { device }
    }

    /// Runs an attack while attest is measuring. Returns each step that did not fault.
    fn attack(
        &self,
        victim: Victim,
        attack: Attack,
        steps: usize,
        arguments: &[u64],
    ) -> Vec<(usize, Vec<u64>)> {
        let intruder = Intruder(&self.device.qemu, victim);
        let mut probe = self.device.probe();
        // Net carries no datagram while it attacks, so start a long measurement first.
        let long = probe.request(whole_query(Algorithm::Simon), |_| ()).unwrap();
        let started =
            self.device.qemu.park(2, 0, || probe.send(&long.sealed().to_datagram()).unwrap());
        intruder.start(attack, steps as u64, arguments).unwrap();
        started.unwrap().release().unwrap();
        loop {
            assert_eq!(self.device.verdict(&[]), "compromised");
            if intruder.is_done().unwrap() {
                return intruder.wait_for_results().unwrap().successes;
            }
        }
    }

    fn sequence_number(&self) -> u32 {
        let keys = self.device.keys();
        let mut probe = self.device.probe();
        // The device's clock runs fast, so a command can be stale on arrival. Try several times.
        let mut ask = || {
            let command = probe.command(Opcode::Status, 0).unwrap();
            probe.ask::<Response>(&keys.seal(command)).ok()
        };
        (0..10).find_map(|_| ask()).unwrap().result.sequence.get()
    }

    /// Asserts that only the domains in `crashed` have crashed, and that no key has leaked.
    ///
    /// A verdict needs attest, the fault handler and the driver, and a command needs the timer.
    /// None of these is ever restarted, so an answer shows that they are unharmed.
    fn assert_unharmed(&self, crashed: &[&str]) {
        assert_eq!(self.device.verdict(&["--incremental"]), "compromised");
        self.device.flip(CONFIG + 100);
        let json = self.device.attest(&[]);
        assert_eq!(json["verdict"], "trusted");
        assert_eq!(json["crashes"]["domains"], json!(crashed));
        // A state-changing command advances the sequence number, even if it fails.
        assert_eq!(json["boot_count"], 1);
        assert_eq!(self.sequence_number(), 1, "recovery has taken a command");
        let workload = Intruder(&self.device.qemu, Victim::Workload);
        workload.start(Attack::Memory, 0, &[]).and_then(|()| workload.wait_for_results()).unwrap();
        let dump = self.device.dump();
        assert_eq!(self.device.secrets().leaks(&dump), [].into());
    }
}

#[test]
#[ignore = "needs seL4"]
fn only_their_own_slots_answer() {
    let rig = IntruderRig::new();
    let slots: Vec<u64> = (0..512).chain((1..64).map(|root| root << 58)).collect();
    // Each domain owns its input, its VSpace and its reply object. Net also has channels to the
    // driver, attest and the console.
    for (victim, own) in [(Victim::Workload, &[1, 3, 4][..]), (Victim::Net, &[1, 3, 4, 10, 11, 13])]
    {
        let successes = rig.attack(victim, Attack::Slots, 3 * slots.len(), &slots);
        let of_kind = |kind: usize| -> Vec<_> {
            let steps = successes.iter().filter(|(step, _)| step % 3 == kind);
            steps.map(|(step, _)| slots[step / 3]).collect()
        };
        assert_eq!(of_kind(1), own, "the slots that {victim:?} could call");
        assert_eq!(of_kind(2), [1], "the slots on which {victim:?} could receive");
    }
    rig.assert_unharmed(&["workload", "net"]);
}

#[test]
#[ignore = "needs seL4"]
fn only_their_own_memory_answers() {
    let rig = IntruderRig::new();
    let dump = rig.device.dump();
    for (victim, name) in [(Victim::Workload, "workload"), (Victim::Net, "net")] {
        // Try the first and the last page of everything that another domain maps: at that domain's
        // address, at the physical address, and through the kernel's window.
        let mut addresses = vec![0, MACHINE.architecture.window(0), MACHINE.user_top, u64::MAX - 7];
        for space in dump.spaces.values() {
            let is_edge =
                |at: u64| !space.contains_key(&(at + 4096)) || !space.contains_key(&(at - 4096));
            let edges = space.iter().filter(|(at, _)| is_edge(**at));
            addresses.extend(
                edges.flat_map(|(at, physical)| [*at, *physical, physical + MACHINE.kernel_window]),
            );
        }
        addresses.retain(|at| !dump.spaces[name].contains_key(&(at & !4095)));
        addresses.sort();
        addresses.dedup();
        assert!(addresses.len() > 100, "{addresses:x?}");

        // As a control, the intruder can read but not write its code, and can do both to its panel.
        let own = addresses.len();
        addresses.extend([CODE, 0x3000_0000 + 8 * 31]);
        let successes = rig.attack(victim, Attack::Memory, 2 * addresses.len(), &addresses);
        let steps: Vec<_> = successes.iter().map(|(step, _)| *step).collect();
        assert_eq!(steps, [2 * own, 2 * own + 2, 2 * own + 3], "{name} at {addresses:x?}");
    }
    rig.assert_unharmed(&["workload", "net"]);
}

#[test]
#[ignore = "needs seL4"]
fn preempting_attest_leaves_nothing_in_their_registers() {
    // With 20 MiB, even `gmac` takes longer than net sleeps.
    let rig = IntruderRig::with_table_of(20 << 20);
    let mut probe = rig.device.probe();
    for mac in MACHINE.macs() {
        let intruders =
            [Victim::Workload, Victim::Net].map(|victim| Intruder(&rig.device.qemu, victim));
        for intruder in &intruders {
            intruder.start(Attack::Registers, u64::MAX, &[]).unwrap();
        }
        let start = Instant::now();
        while !intruders.iter().all(|intruder| intruder.has_preempted().unwrap()) {
            let request = probe.request(whole_query(mac), |_| ()).unwrap();
            probe.ask::<Report>(&request).unwrap();
            assert!(start.elapsed() < TIMEOUT, "{mac} is never preempted");
        }
        for intruder in intruders {
            intruder.stop().unwrap();
            let changed = intruder.wait_for_results().unwrap().changed_registers;
            // The intruder changes these two registers itself, which shows that a change is seen.
            assert_eq!(changed, MACHINE.syscall_registers, "{:?} during {mac}", intruder.1);
        }
    }
    rig.assert_unharmed(&[]);
}

#[test]
#[ignore = "needs seL4"]
fn junk_in_every_ring_harms_nobody() {
    let rig = IntruderRig::new();
    rig.attack(Victim::Net, Attack::Rings, 300, &[]);
    // Net sees all that a command needs, except for the key.
    let guess = Keys::new(&DeviceKey::new([0; _]));
    let mut probe = rig.device.probe();
    for opcode in
        [Opcode::Reset, Opcode::Heal, Opcode::Erase, Opcode::Begin, Opcode::Confirm, Opcode::Reject]
    {
        let forged = guess.seal(probe.command(opcode, 1).unwrap());
        assert!(probe.replies_to(forged.sealed().as_bytes()).unwrap().is_empty());
    }
    rig.assert_unharmed(&[]);
}

#[test]
#[ignore = "needs seL4 and several cores"]
fn a_request_changed_from_another_core_is_dropped_or_served_as_sent() {
    let variant = Variant::small()
        .with_intruders()
        .replace(r#"domain name="net""#, r#"domain name="net" cpu="1""#);
    let device = Variant { config: "smp-release", ..variant }.boot();
    let verifier = device.qemu.device().unwrap();
    let mut probe = device.probe();
    Intruder(&device.qemu, Victim::Net).start(Attack::Race, 0, &[]).unwrap();
    // The changed request would leave this byte out.
    for expected in [Verdict::Trusted, Verdict::Compromised] {
        let mut dropped = 0;
        let mut served = 0;
        while dropped.min(served) < 20 {
            assert!(dropped + served < 2000, "no race: {dropped} dropped, {served} served");
            let query = whole_query(Algorithm::HmacSha256);
            let mut session =
                Session::new(&verifier.keys, query, || fastrand::u128(..).to_be_bytes());
            let mut exchange = || {
                let replies = probe.replies_to(&session.transmit(Duration::ZERO)[0]).unwrap();
                replies.iter().find_map(|reply| session.receive(reply))
            };
            match exchange().or_else(exchange) {
                Some(answer) => {
                    assert_eq!(verifier.appraise(&session, &answer).verdict(), expected);
                    served += 1;
                }
                None => dropped += 1,
            }
        }
        device.flip(CONFIG + 100);
    }
}
