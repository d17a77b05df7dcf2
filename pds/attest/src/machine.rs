//! Attest's windows, its clock, and its calls to the other trusted domains.
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::{AtomicU64, Ordering};

use hydra_attest::Machine;
use hydra_locking::{Call, Page, Port, Reply, Source};
use hydra_manifest::live::InspectorCall;
use hydra_manifest::replicas::SharedFaults;
use hydra_manifest::{Region, Targets};
use hydra_microkit::{Clock, Mapping, Message, Payload, Stack, Window, mapping};
use hydra_protocol::{
    Command, CommandResult, CrashLog, Faults, Health, LiveSummary, Message as _, Piece, Platform,
};
use hydra_ring::DatagramRing;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::channels;
use crate::vault::VaultLink;

pub struct Sel4 {
    clock: Clock,
    regions: &'static [Region],
    snapshot: Window,
    /// The ring that carries a command to the recovery domain, if any, and the result back.
    commands: Option<DatagramRing<'static>>,
    pub vault: Option<VaultLink>,
    /// The memory in which the voters publish their records. It is empty without voters.
    faults: &'static [AtomicU64],
    /// The word in which the inspector publishes its summary, if the image has an inspector.
    live_summary: Option<&'static AtomicU64>,
    inspected_regions: u128,
    /// Net's label for the sender of the datagram that is being handled.
    pub peer: u64,
    pub stack: Stack,
}

impl Sel4 {
    pub fn take(targets: &'static Targets) -> Self {
        // SAFETY: `hydra-image` reads the address from the thread that it builds.
        let stack = unsafe { Stack::new(targets.stack_bottom.get()) };
        Self {
            clock: Clock::default(),
            regions: targets.regions.items(),
            snapshot: mapping!("snapshot").into_window(),
            commands: mapping!(optional "orders").map(Mapping::into_shared).map(DatagramRing::new),
            vault: VaultLink::take(),
            faults: mapping!(optional "faults").map(Mapping::into_shared).unwrap_or_default(),
            live_summary: mapping!(optional "live_summary").map(|page| &page.into_shared()[0]),
            inspected_regions: targets.inspected.get(),
            peer: 0,
            stack,
        }
    }

    /// Calls the inspector, if the image has one.
    #[inline(never)]
    pub fn call_inspector(&self, call: InspectorCall, arguments: Message) -> Option<Message> {
        let message = Message { label: call as u64, ..arguments };
        self.live_summary.map(|_| channels::INSPECTIONS.call(message))
    }

    /// Has the recovery domain, if the image has one, handle a message. Returns the ring in which
    /// that domain leaves any result.
    #[inline(never)]
    fn send_to_recovery(&self, message_type: u8, message: &[u8]) -> Option<DatagramRing<'static>> {
        let ring = self.commands?;
        ring.push(message_type.into(), message);
        channels::ORDERS.call(Message::default());
        Some(ring)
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

    #[inline(never)]
    fn faults(&self, voter: u8) -> Option<Faults> {
        SharedFaults::of(voter, self.faults)?.read()
    }

    fn inspect(&mut self, regions: u128) -> u128 {
        let regions = regions & self.inspected_regions;
        if regions == 0 {
            return 0;
        }
        let reply = self.call_inspector(InspectorCall::Check, Message::with_value(&regions));
        reply.and_then(|reply| reply.value::<u128>()).unwrap_or(0) & regions
    }

    fn live_summary(&self) -> LiveSummary {
        zerocopy::transmute!(self.live_summary.map_or(0, |word| word.load(Ordering::Acquire) as u8))
    }

    #[inline(never)]
    fn anomaly(&mut self, index: u8) -> Option<CommandResult> {
        let mut result = CommandResult::new_zeroed();
        let offsets = (0..).step_by(size_of::<Payload>());
        for (offset, piece) in offsets.zip(result.payload.chunks_mut(size_of::<Payload>())) {
            let arguments = Message::with_value(&[index.into(), offset as u64]);
            let reply = self.call_inspector(InspectorCall::Record, arguments)?;
            piece.iter_mut().zip(reply.payload).for_each(|(to, byte)| *to = byte);
        }
        Some(result)
    }

    fn call_recovery(&mut self, command: &Command) -> Option<CommandResult> {
        let ring = self.send_to_recovery(Command::TYPE, command.as_bytes())?;
        CommandResult::read_from_bytes(ring.pop(&mut [0; _])?.1).ok()
    }

    fn pass_to_recovery(&mut self, piece: &Piece) {
        self.send_to_recovery(Piece::TYPE, piece.as_bytes());
    }

    fn queue_for_vault(&mut self, command: &Command) -> bool {
        self.vault.inspect(|vault| vault.queue(self.peer, command)).is_some()
    }
}
