//! Attest's windows, its clock, and its calls to the fault handler and the recovery domain.
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::AtomicU64;

use hydra_attest::Machine;
use hydra_locking::{Call, Page, Port, Reply, Source};
use hydra_manifest::replicas::Bulletin;
use hydra_manifest::{Region, Targets};
use hydra_microkit::{Clock, Mapping, Message, Stack, Window, mapping};
use hydra_protocol::{Answer, Command, CrashLog, Faults, Health, Platform};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, IntoBytes};

use crate::channels;
use crate::vault::VaultLink;

pub struct Sel4 {
    clock: Clock,
    regions: &'static [Region],
    snapshot: Window,
    /// An order goes in, and the answer takes its place. `None` without a recovery domain.
    orders: Option<DatagramRing<'static>>,
    pub vault: Option<VaultLink>,
    /// Where voters leave their records. It is empty without any.
    faults: &'static [AtomicU64],
    /// Whom the datagram in hand is from.
    pub peer: u64,
    pub stack: Stack,
}

impl Sel4 {
    pub fn new(
        targets: &'static Targets,
        snapshot: Window,
        orders: Option<DatagramRing<'static>>,
    ) -> Self {
        // SAFETY: `hydra-image` reads the address from the thread that it builds.
        let stack = unsafe { Stack::new(targets.stack_bottom.get()) };
        let clock = Clock::default();
        let regions = targets.regions.items();
        let faults = mapping!(optional "faults").map(Mapping::into_shared).unwrap_or_default();
        Self { clock, regions, snapshot, orders, vault: VaultLink::take(), faults, peer: 0, stack }
    }
}

impl Port for Sel4 {
    fn call(&mut self, call: Call) -> Reply {
        let (label, payload) = call.encode();
        let reply = channels::LOCKS.call(Message { label, payload });
        Reply::decode(reply.label, &reply.payload)
    }

    #[inline(never)]
    fn read(&mut self, source: Source, first_page: usize, pages: &mut [Page]) {
        let window = match source {
            Source::Snapshot => self.snapshot,
            Source::Region(number) => {
                let region = &self.regions[number];
                // SAFETY: `hydra-image` maps each window that it lists.
                unsafe { Window::new(region.window.get(), region.pages()) }
            }
        };
        window.read(first_page, pages);
    }
}

impl Machine for Sel4 {
    const PLATFORM: Platform = Platform::Sel4;

    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn health(&mut self) -> Health {
        self.crash_log().health
    }

    #[inline(never)]
    fn crash_log(&mut self) -> CrashLog {
        channels::LOCKS.call(Message::default()).value().unwrap_or_default()
    }

    fn faults(&self, voter: u8) -> Option<Faults> {
        Bulletin::of(voter, self.faults)?.read()
    }

    fn pass_on(&mut self, order: &Command) -> Option<Answer> {
        let ring = self.orders?;
        ring.push(0, order.as_bytes());
        channels::ORDERS.call(Message::default());
        Answer::read_from_bytes(ring.pop(&mut [0; _])?.1).ok()
    }

    fn leave_for_vault(&mut self, order: &Command) -> bool {
        self.vault.inspect(|vault| vault.leave(self.peer, order)).is_some()
    }
}
