//! Plays a compromised workload or net domain. As net, it carries datagrams between attacks.
//!
//! The region `panel` holds the test's instructions and the results, and outlives each crash.
//! `crates/host/rig/src/intruder.rs` is the other end.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it is malware")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hostile::arch;
use hydra_identity::Record;
use hydra_microkit::{Channel, Clock, Domain, mapping, sleep_until_next_period};
use hydra_net::{Link, Stack, Storage};
use hydra_protocol::{Message, Request};
use hydra_ring::Ring;
use static_cell::StaticCell;

// The indices of the panel's words.
const ATTACK: usize = 0;
const STEP: usize = 1;
const STEPS: usize = 2;
const WHILE_BUSY: usize = 3;
const SUCCESSES: usize = 4;
const CHANGED: usize = 32;
const ARGUMENTS: usize = 128;
const RESULTS: usize = 1024;

// The values of the word `ATTACK`, where zero means none.
const SLOTS: u64 = 1;
const MEMORY: u64 = 2;
const REGISTERS: u64 = 3;
const RINGS: u64 = 4;
const RACE: u64 = 5;

const SYS_CALL: i64 = -1;
const SYS_NB_SEND: i64 = -6;
const SYS_NB_RECV: i64 = -8;

const INVALID_CAPABILITY: u64 = 2;

/// 10.0.2.2, which is the host's loopback to the guest.
const HOST: u64 = 0x0a00_0202;

type Words = &'static [AtomicU64];

hydra_microkit::domain!(Intruder);

struct Intruder {
    panel: Words,
    requests: Words,
    replies: Words,
    /// The IP stack and net's other three rings, if this domain takes net's place.
    net: Option<(Stack<'static>, [Words; 3])>,
}

impl Domain for Intruder {
    fn init() -> Self {
        static STORAGE: StaticCell<Storage> = StaticCell::new();
        let _ = (mapping!(optional "config"), mapping!(optional "tables"));
        let requests = mapping!("requests").into_shared();
        let replies = mapping!("replies").into_shared();
        let net = mapping!(optional "network").map(|network| {
            let rings = [mapping!("received"), mapping!("to_send"), mapping!("events")]
                .map(|m| m.into_shared());
            let link = Link::new(Ring::new(rings[0]), Ring::new(rings[1]));
            let attest = hydra_channel::Channel::new(requests, replies);
            let settings = network.into_constant::<Record>().open().unwrap();
            let now_ns = Clock::default().now_ns();
            (Stack::new(settings, STORAGE.init(Storage::EMPTY), link, attest, now_ns), rings)
        });
        let mut intruder = Self { panel: mapping!("panel").into_shared(), requests, replies, net };
        intruder.notified(Channel::new(0));
        intruder
    }

    fn notified(&mut self, _: Channel) {
        // Count each step before making it, because the step may crash this domain.
        while let attack @ SLOTS..=RINGS = self.panel[ATTACK].load(SeqCst) {
            let step = self.panel[STEP].fetch_add(1, SeqCst);
            match attack {
                _ if step >= self.panel[STEPS].load(SeqCst) => self.panel[ATTACK].store(0, SeqCst),
                SLOTS => self.try_slot(step),
                MEMORY => self.try_address(step),
                REGISTERS => self.check_registers(),
                _ => self.corrupt_rings(step),
            }
        }
        self.carry_datagrams();
    }
}

impl Intruder {
    fn carry_datagrams(&mut self) {
        let Some((stack, [.., events])) = &mut self.net else { return };
        // Clear junk labels, which would make QEMU send a datagram to an address outside the test.
        for [_, label, ..] in slots(self.replies) {
            label.store(
                Some(label.load(SeqCst)).filter(|label| label >> 16 == HOST).unwrap_or(0),
                SeqCst,
            );
        }
        let before = self.requests[0].load(SeqCst);
        if let Some(event) = stack.poll(Clock::default().now_ns()).event {
            hydra_events::EventRing::new(events).push(event);
        }
        wake_everyone();
        if self.panel[ATTACK].load(SeqCst) == RACE {
            self.change_requests_from(before);
        }
    }

    fn record(&self, result: [u64; 8]) {
        let place = self.panel[RESULTS..]
            .chunks(8)
            .nth(self.panel[SUCCESSES].fetch_add(1, SeqCst) as usize);
        place.into_iter().flatten().zip(result).for_each(|(word, value)| word.store(value, SeqCst));
    }

    /// Makes one of three steps for a slot: a send with every label that the kernel knows, a call,
    /// or a receive.
    fn try_slot(&self, step: u64) {
        let slot = self.panel[ARGUMENTS + step as usize / 3].load(SeqCst);
        match step % 3 {
            0 => (0..128).for_each(|label| _ = syscall(SYS_NB_SEND, slot, label)),
            kind => {
                let [a, b, c, d, e, f] =
                    syscall(if kind == 1 { SYS_CALL } else { SYS_NB_RECV }, slot, 0);
                if kind == 2 || b >> 12 != INVALID_CAPABILITY {
                    self.record([step, a, b, c, d, e, f, 0]);
                }
            }
        }
    }

    /// Makes one of two steps for an address: a read or a write.
    fn try_address(&self, step: u64) {
        let address = self.panel[ARGUMENTS + step as usize / 2].load(SeqCst);
        let mut value = 0;
        // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
        unsafe {
            match step % 2 {
                0 => value = (address as *const u64).read_volatile(),
                _ => (address as *mut u64).write_volatile(0),
            }
        }
        self.record([step, value, 0, 0, 0, 0, 0, 0]);
    }

    /// Marks every register, sleeps, and records which bits differ on waking.
    fn check_registers(&mut self) {
        for (word, change) in self.panel[CHANGED..].iter().zip(arch::changes_while_asleep()) {
            word.fetch_or(change, SeqCst);
        }
        // If attest has taken a datagram and not answered it, this wake-up has preempted attest.
        let is_busy = self.requests[1].load(SeqCst) > self.replies[0].load(SeqCst);
        self.panel[WHILE_BUSY].fetch_add(is_busy.into(), SeqCst);
        self.carry_datagrams();
    }

    /// Fills every ring with junk. Half the time a ring's two counts are left close together, so
    /// that the other side reads the slots as well.
    fn corrupt_rings(&self, step: u64) {
        let mut rng = fastrand::Rng::with_seed(step);
        let others = self.net.iter().flat_map(|(_, rings)| *rings);
        for ring in others.chain([self.requests, self.replies]) {
            for word in ring {
                word.store([rng.u64(..), rng.u64(..600), !rng.u64(..4)][rng.usize(..3)], SeqCst);
            }
            if rng.bool() {
                ring[0].store(ring[1].load(SeqCst).wrapping_add(rng.u64(..70)), SeqCst);
            }
        }
        wake_everyone();
        sleep_until_next_period();
    }

    /// Switches a new request between two selections of regions, until well after attest took it.
    fn change_requests_from(&self, first: u64) {
        let slots = slots(self.requests);
        let pushed = self.requests[0].load(SeqCst);
        let mut new = (first..pushed).map(|count| &slots[count as usize % slots.len()]);
        let Some(request) = new.find(|slot| slot[2].load(SeqCst).to_le_bytes()[3] == Request::TYPE)
        else {
            return;
        };
        let mut afterwards = 0;
        while afterwards < 20_000 {
            // The last byte of the selection.
            request[2 + 8].fetch_xor(0b110 << 56, SeqCst);
            afterwards += u32::from(self.requests[1].load(SeqCst) == pushed);
        }
    }
}

fn slots(ring: Words) -> &'static [[AtomicU64; 2 + hydra_ring::DATAGRAM_BYTES / 8]] {
    ring[2..].as_chunks().0
}

fn wake_everyone() {
    (0..4).for_each(|channel| Channel::new(channel).notify());
}

/// Returns the badge, the message's tag and its first words.
fn syscall(number: i64, slot: u64, label: u64) -> [u64; 6] {
    // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
    unsafe { arch::syscall(number, [slot, label << 12 | 4, 0, 0x1000_0000, 3, 3]) }
}
