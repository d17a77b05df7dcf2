//! A hostile workload and a hostile net domain get no key, no false verdict, and crash only themselves.

use std::time::{Duration, Instant};

use hydra_protocol::{DeviceKey, Keys, Report, Response};
use hydra_recovery::commands::Opcode;
use hydra_tests::intruder::{Attack, Intruder, Seat};
use hydra_tests::{COUNTING, Setup, TIMEOUT};
use hydra_verifier::{Algorithm, Session, Verdict};
use serde_json::json;
use zerocopy::IntoBytes;

use crate::rig::*;

/// Each test changes a byte first, so that any `trusted` during the attack would be false.
struct Invaded {
    device: Booted,
    ram: tempfile::NamedTempFile,
}

impl Invaded {
    fn new() -> Self {
        Self::with_table_of(8 << 20)
    }

    fn with_table_of(bytes: u64) -> Self {
        let variant = Variant::shipped()
            .offering("reset heal update", "")
            .replace(r#"prefill_path="tables.bin""#, &format!(r#"size="{bytes}""#));
        let ram = tempfile::NamedTempFile::new().unwrap();
        let setup = Setup::default().with(COUNTING).with_ram_in(ram.path());
        let device = boot_with(provision(&variant.with_intruders().build().unwrap()), &setup);
        device.qemu.flip("workload", CONFIG + 100).unwrap();
        Self { device, ram }
    }

    /// Makes an attack while attest works, and returns the steps that came back, with what they gave.
    fn attack(
        &self,
        seat: Seat,
        attack: Attack,
        steps: usize,
        arguments: &[u64],
    ) -> Vec<(usize, Vec<u64>)> {
        let intruder = Intruder(&self.device.qemu, seat);
        let mut probe = self.device.probe();
        // A net domain that is attacking carries nothing, so attest gets a long job first.
        let long = probe.request(whole_query(Algorithm::Simon), |_| ()).unwrap();
        let started =
            self.device.qemu.park(2, 0, || probe.send(&long.sealed().to_datagram()).unwrap());
        intruder.start(attack, steps as u64, arguments).unwrap();
        started.unwrap().release().unwrap();
        loop {
            assert_eq!(self.device.verdict(&[]), "compromised");
            if intruder.is_done().unwrap() {
                return intruder.loot().unwrap().finds;
            }
        }
    }

    fn turn(&self) -> u32 {
        let keys = self.device.qemu.device().unwrap().keys;
        let mut probe = self.device.probe();
        // Its clock runs fast, so an order can be stale by the time that it arrives.
        let mut ask = || {
            let order = probe.order(Opcode::Status, 0).unwrap();
            probe.ask::<Response>(&keys.seal(order)).ok()
        };
        (0..10).find_map(|_| ask()).unwrap().answer.sequence.get()
    }

    /// A verdict needs attest, the fault handler and the driver, and an order needs the timer. None
    /// of them is ever restarted.
    fn assert_unharmed(&self, crashed: &[&str]) {
        assert_eq!(self.device.verdict(&["--incremental"]), "compromised");
        self.device.qemu.flip("workload", CONFIG + 100).unwrap();
        let json = self.device.attest(&[]);
        assert_eq!(
            (&json["verdict"], &json["crashes"]["domains"]),
            (&json!("trusted"), &json!(crashed))
        );
        // Each command ends a turn, whether it is carried out or not.
        assert!(json["boot_count"] == 1 && self.turn() == 1, "recovery has taken a command");
        let workload = Intruder(&self.device.qemu, Seat::Workload);
        workload.start(Attack::Memory, 0, &[]).and_then(|()| workload.loot()).unwrap();
        let dump = self.device.qemu.dump(self.ram.path()).unwrap();
        assert_eq!(self.device.secrets().leaks(&dump), [].into());
    }
}

#[test]
#[ignore = "needs seL4"]
fn only_their_own_slots_answer() {
    let invaded = Invaded::new();
    let slots: Vec<u64> = (0..512).chain((1..64).map(|root| root << 58)).collect();
    // Its input, its VSpace and its reply object; and net's channels to the driver, attest and the console.
    for (seat, own) in [(Seat::Workload, &[1, 3, 4][..]), (Seat::Net, &[1, 3, 4, 10, 11, 13])] {
        let finds = invaded.attack(seat, Attack::Slots, 3 * slots.len(), &slots);
        let of_kind = |kind: usize| -> Vec<_> {
            finds
                .iter()
                .filter(|(step, _)| step % 3 == kind)
                .map(|(step, _)| slots[step / 3])
                .collect()
        };
        assert_eq!(
            (of_kind(1), of_kind(2)),
            (own.into(), vec![1]),
            "{seat:?} called, and received"
        );
    }
    invaded.assert_unharmed(&["workload", "net"]);
}

#[test]
#[ignore = "needs seL4"]
fn only_their_own_memory_answers() {
    let invaded = Invaded::new();
    let dump = invaded.device.qemu.dump(invaded.ram.path()).unwrap();
    for (seat, name) in [(Seat::Workload, "workload"), (Seat::Net, "net")] {
        // The first and last page of all that any other domain maps: by that domain's address, by
        // the physical one, and through the kernel's window.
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

        // It can read its code and not write it, and do both to a spare word of its panel.
        let own = addresses.len();
        addresses.extend([CODE, 0x3000_0000 + 8 * 31]);
        let finds = invaded.attack(seat, Attack::Memory, 2 * addresses.len(), &addresses);
        let steps: Vec<_> = finds.iter().map(|(step, _)| *step).collect();
        assert_eq!(steps, [2 * own, 2 * own + 2, 2 * own + 3], "{name} at {addresses:x?}");
    }
    invaded.assert_unharmed(&["workload", "net"]);
}

#[test]
#[ignore = "needs seL4"]
fn preempting_attest_leaves_nothing_in_their_registers() {
    // Even `gmac` then takes longer than net sleeps.
    let invaded = Invaded::with_table_of(20 << 20);
    let mut probe = invaded.device.probe();
    for mac in MACHINE.macs() {
        let intruders =
            [Seat::Workload, Seat::Net].map(|seat| Intruder(&invaded.device.qemu, seat));
        intruders
            .iter()
            .for_each(|intruder| intruder.start(Attack::Registers, u64::MAX, &[]).unwrap());
        let start = Instant::now();
        while !intruders.iter().all(|intruder| intruder.has_preempted().unwrap()) {
            let request = probe.request(whole_query(mac), |_| ()).unwrap();
            probe.ask::<Report>(&request).unwrap();
            assert!(start.elapsed() < TIMEOUT, "{mac} is never preempted");
        }
        for intruder in intruders {
            let loot = intruder.stop().and_then(|()| intruder.loot()).unwrap();
            // It uses those two itself, which shows that a change would be seen.
            assert_eq!(
                loot.changed_registers, MACHINE.syscall_registers,
                "{:?} during {mac}",
                intruder.1
            );
        }
    }
    invaded.assert_unharmed(&[]);
}

#[test]
#[ignore = "needs seL4"]
fn junk_in_every_ring_harms_nobody() {
    let invaded = Invaded::new();
    invaded.attack(Seat::Net, Attack::Rings, 300, &[]);
    // Net sees all that an order needs but the key.
    let guess = Keys::new(&DeviceKey::new([0; _]));
    let mut probe = invaded.device.probe();
    for opcode in
        [Opcode::Reset, Opcode::Heal, Opcode::Erase, Opcode::Begin, Opcode::Confirm, Opcode::Reject]
    {
        let forged = guess.seal(probe.order(opcode, 1).unwrap());
        assert!(probe.replies_to(forged.sealed().as_bytes()).unwrap().is_empty());
    }
    invaded.assert_unharmed(&[]);
}

#[test]
#[ignore = "needs seL4"]
fn a_request_changed_from_another_core_is_dropped_or_served_as_sent() {
    let variant = Variant::small()
        .with_intruders()
        .replace(r#"domain name="net""#, r#"domain name="net" cpu="1""#);
    let device = Variant { config: "smp-release", ..variant }.boot();
    let verifier = device.qemu.device().unwrap();
    let mut probe = device.probe();
    Intruder(&device.qemu, Seat::Net).start(Attack::Race, 0, &[]).unwrap();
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
        device.qemu.flip("workload", CONFIG + 100).unwrap();
    }
}
