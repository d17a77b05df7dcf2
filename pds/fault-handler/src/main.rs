//! The parent of the untrusted domains. It locks their pages for attest, tracks their writes,
//! records their crashes and restarts them.
#![no_std]
#![no_main]

mod kernel;

use hydra_events::{Crash, Event, EventRing};
use hydra_locking::{Call, Group, Ledger, Locker};
use hydra_manifest::{Locks, MAX_FRAMES, Span, Supervision};
use hydra_microkit::{Access, Channel, Child, Clock, Domain, Fault, Message, mapping};
use hydra_protocol as protocol;
use hydra_supervisor::{self as supervisor, Condition, Supervisor};
use static_cell::ConstStaticCell;

use kernel::Kernel;

hydra_microkit::channels!();
hydra_microkit::domain!(FaultHandler);

struct FaultHandler {
    ledger: Ledger<&'static mut [Group]>,
    locks: &'static Locks,
    kept: &'static [Span],
    kernel: Kernel,
    supervisor: Supervisor<'static>,
    events: EventRing<'static>,
    clock: Clock,
    /// The timer has been asked for its next tick.
    tick_is_coming: bool,
    /// A bit for each child that may have run, and faulted, before its regions were mapped.
    may_be_early: u64,
}

impl Domain for FaultHandler {
    fn init() -> Self {
        static GROUPS: ConstStaticCell<[Group; Group::count(MAX_FRAMES)]> =
            ConstStaticCell::new([Group::NEW; _]);
        let Supervision { children, locks, kept } = mapping!("supervision").into_constant();
        let frames = locks.regions.items().last().map_or(0, |region| region.frames().end);
        let kernel = Kernel::new(locks, mapping!("snapshot").into_window());
        Self {
            may_be_early: kernel.map_regions(),
            ledger: Ledger::new(&mut GROUPS.take()[..Group::count(frames)]),
            locks,
            kept: kept.items(),
            kernel,
            supervisor: Supervisor::new(children.items()),
            events: EventRing::new(mapping!("events").into_shared()),
            clock: Clock::default(),
            tick_is_coming: false,
        }
    }

    fn notified(&mut self, _timer: Channel) {
        self.tick_is_coming = false;
        self.locker().tick();
        self.advance_restarts();
        self.follow_up();
    }

    fn called(&mut self, channel: Channel, message: Message) -> Message {
        if channel == channels::RESTARTS {
            return self
                .serve_recovery(message)
                .as_ref()
                .map(Message::with_value)
                .unwrap_or_default();
        } else if channel != channels::LOCKS {
            return Message::default();
        }
        let Some(call) = Call::decode(message.label, &message.payload) else {
            return Message::with_value(&self.supervisor.health());
        };
        let (label, payload) = self.locker().call(call).encode();
        self.follow_up();
        Message { label, payload }
    }

    fn faulted(&mut self, child: Child, fault: Fault) {
        let may_be_early = self.may_be_early >> child.id() & 1 == 1;
        self.may_be_early &= !(1 << child.id());
        let (fault, pc, address) = match fault {
            Fault::Memory { pc, address, access, forbidden } => match access {
                Access::Write if forbidden && self.locker().write_trapped(child.id(), address) => {
                    return self.follow_up();
                }
                // It tries again, and a real fault then comes a second time.
                _ if may_be_early => return self.locker().restarted(child.id()),
                Access::Write => (protocol::Fault::Write, pc, address),
                Access::Read => (protocol::Fault::Read, pc, address),
                Access::Execute => (protocol::Fault::Execute, pc, address),
            },
            Fault::Syscall { pc } => (protocol::Fault::Syscall, pc, 0),
            Fault::Exception { pc } => (protocol::Fault::Exception, pc, 0),
        };
        self.locker().crashed(child.id());
        self.record_crash(child.id(), fault, pc, address);
        self.advance_restarts();
        self.follow_up();
    }
}

impl FaultHandler {
    fn locker(&mut self) -> Locker<'_, Kernel> {
        self.ledger.locker(self.locks, &mut self.kernel)
    }

    /// Stops children whose memory is to be rewritten, and starts them again. `None` if it will not.
    fn serve_recovery(&mut self, message: Message) -> Option<Condition> {
        let [set] = message.words().map(|set| set & self.supervisor.restartable());
        match supervisor::Call::from_label(message.label)? {
            supervisor::Call::Ask => {}
            supervisor::Call::Halt => self.locker().halt(set).then(|| self.supervisor.halt(set))?,
            supervisor::Call::Release => {
                self.supervisor.release(set);
                self.advance_restarts();
                self.follow_up();
            }
        }
        let is_restarting = self.supervisor.is_busy().into();
        Some(Condition {
            crashes: self.supervisor.health().crashes,
            is_restarting,
            ..Condition::default()
        })
    }

    fn record_crash(&mut self, child: u8, fault: protocol::Fault, pc: u64, address: u64) {
        // Printing only crashes 1, 2, 4, 8 and so on keeps a crash loop from filling the console.
        if let Some(count) = self.supervisor.crashed(child, fault)
            && count.is_power_of_two()
        {
            self.events.push(Event::Crashed(Crash { child, fault, pc, address, count }));
            channels::FAULT_HANDLER_EVENTS.notify();
        }
    }

    fn advance_restarts(&mut self) {
        if let Some(step) = self.supervisor.step(self.clock.now_ns()) {
            kernel::reset(&step, self.kept);
            if step.start {
                self.locker().restarted(step.child.id.get() as u8);
            }
        }
    }

    /// Records the writers that the locker has stopped, and asks for a tick if anything waits on time.
    fn follow_up(&mut self) {
        while let Some(child) = self.kernel.take_stopped() {
            self.record_crash(child, protocol::Fault::LockedWrite, 0, 0);
        }
        if !self.tick_is_coming && (self.supervisor.is_busy() || self.ledger.is_holding()) {
            self.tick_is_coming = true;
            channels::FAULT_HANDLER_TICK.notify();
        }
    }
}
