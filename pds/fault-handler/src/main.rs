//! The parent of the untrusted domains. It locks their pages for attest, tracks their writes
//! and restarts them. It records the crashes of every domain, whoever that domain's parent is, and
//! shows the inspector their threads.
#![no_std]
#![no_main]

mod kernel;
mod threads;

use core::sync::atomic::AtomicU64;

use hydra_events::{Crash, Event, EventRing};
use hydra_locking::{Call, Group, LockState, Locker, Stores};
use hydra_manifest::live::{Snapshot, ThreadCall};
use hydra_manifest::replicas::SharedFaults;
use hydra_manifest::{MAX_FRAMES, Parent, Supervision};
use hydra_microkit::{
    Access, Channel, Child, Clock, Domain, Fault, Mapping, Message, Thread, Trap, mapping,
};
use hydra_protocol::{self as protocol, CrashRecord};
use hydra_supervisor::{self as supervisor, Condition, Supervisor};
use static_cell::ConstStaticCell;

use kernel::Kernel;
use threads::Threads;

hydra_microkit::channels!();
hydra_microkit::domain!(FaultHandler);

struct FaultHandler {
    lock_state: LockState<&'static mut [Group]>,
    settings: &'static Supervision,
    stores: Stores<'static>,
    kernel: Kernel,
    supervisor: Supervisor<'static>,
    threads: Threads,
    events: EventRing<'static>,
    /// The memory in which the voters publish their records. It is empty without voters.
    faults_region: &'static [AtomicU64],
    clock: Clock,
    /// A bit for each id that is one of this domain's own children.
    own_children: u64,
    /// Whether the timer has been asked for a tick that has not yet come.
    tick_is_coming: bool,
    /// A bit for each child that may have run, and faulted, before its regions were mapped.
    may_be_early: u64,
}

impl Domain for FaultHandler {
    fn init() -> Self {
        static GROUPS: ConstStaticCell<[Group; Group::count(MAX_FRAMES)]> =
            ConstStaticCell::new([Group::NEW; _]);
        let settings: &Supervision = mapping!("supervision").into_constant();
        let Supervision { children, locks, shared_pages, .. } = settings;
        let own =
            children.items().iter().filter(|child| child.parent == Parent::FaultHandler as u8);
        let frames = locks.regions.items().last().map_or(0, |region| region.frames().end);
        let kernel = Kernel::new(locks, mapping!("snapshot").into_window());
        Self {
            may_be_early: kernel.map_regions(),
            lock_state: LockState::new(&mut GROUPS.take()[..Group::count(frames)]),
            settings,
            stores: Stores::new(
                shared_pages,
                mapping!(optional "stores").map(Mapping::into_constants).unwrap_or_default(),
                mapping!(optional "before_stores").map(Mapping::into_private).unwrap_or_default(),
            ),
            kernel,
            supervisor: Supervisor::new(children.items()),
            threads: Threads::take(settings.inspected.items()),
            events: EventRing::new(mapping!("events").into_shared()),
            faults_region: mapping!(optional "faults")
                .map(Mapping::into_shared)
                .unwrap_or_default(),
            clock: Clock::default(),
            own_children: own.fold(0, |set, child| set | 1 << child.id.get()),
            tick_is_coming: false,
        }
    }

    fn notified(&mut self, _timer: Channel) {
        self.tick_is_coming = false;
        self.locker().tick();
        self.advance_restarts();
        while let Some(id) = self.supervisor.take_back(self.clock.now_ns()) {
            kernel::watched(id).take_back();
        }
        self.follow_up();
    }

    fn called(&mut self, channel: Channel, message: Message) -> Message {
        if channel == channels::THREADS {
            return self.serve_inspector(message).unwrap_or_default();
        }
        self.close_shared_pages();
        if channel == channels::RESTARTS {
            let condition = self.serve_recovery(message);
            return condition.as_ref().map(Message::with_value).unwrap_or_default();
        } else if channel != channels::LOCKS {
            return Message::default();
        }
        let Some(call) = Call::decode(message.label, &message.payload) else {
            // A message that is no call to the locker asks for the crash log.
            self.read_voters();
            return Message::with_value(&self.supervisor.log());
        };
        let (label, payload) = self.locker().call(call).encode();
        self.follow_up();
        Message { label, payload }
    }

    fn faulted(&mut self, child: Child, trap: Trap) {
        let fault = trap.fault();
        if self.own_children >> child.id() & 1 == 0 {
            self.pass_to_parent(child.id(), fault, trap);
        } else if !self.serve_trap(child.id(), fault) {
            self.close_shared_pages();
            self.locker().crashed(child.id());
            let mut crash = crash_record(child.id(), fault, Some(child.thread()));
            crash.pc.set(self.stores.in_program(child.id(), crash.pc.get()));
            self.record_crash(crash);
            self.advance_restarts();
        }
        self.follow_up();
    }
}

impl FaultHandler {
    fn locker(&mut self) -> Locker<'_, Kernel> {
        self.lock_state.locker(&self.settings.locks, &mut self.kernel)
    }

    fn close_shared_pages(&mut self) {
        self.stores.close_all(&mut self.lock_state.locker(&self.settings.locks, &mut self.kernel));
    }

    /// Handles a child's fault if locks or tracking caused it. Returns false for a crash.
    fn serve_trap(&mut self, id: u8, fault: Fault) -> bool {
        let may_be_early = self.may_be_early >> id & 1 == 1;
        self.may_be_early &= !(1 << id);
        let locker = &mut self.lock_state.locker(&self.settings.locks, &mut self.kernel);
        match fault {
            Fault::Memory { pc, address, access: Access::Write, forbidden: true }
                if self.stores.trapped(locker, id, pc, address)
                    || locker.write_trapped(id, address) =>
            {
                true
            }
            // The page may not have been mapped yet. Let the child retry: a real fault comes again.
            Fault::Memory { .. } if may_be_early => {
                locker.restarted(id);
                true
            }
            Fault::Exception { pc } => self.stores.finished(locker, id, pc),
            _ => false,
        }
    }

    /// Records the crash of a domain that has another parent, and lets that parent have the fault.
    #[cold]
    fn pass_to_parent(&mut self, id: u8, fault: Fault, trap: Trap) {
        let Some(domain) = self.supervisor.child(id) else { return };
        let watched = kernel::watched(id);
        if domain.parent == Parent::Monitor as u8 {
            watched.tell_monitor(trap);
        }
        let thread = (domain.has_thread != 0).then_some(watched.thread);
        self.record_crash(crash_record(id, fault, thread));
        if domain.parent == Parent::Application as u8 {
            watched.hand_to_parent();
            self.supervisor.handed_to_parent(id, self.clock.now_ns());
        }
    }

    /// Records the crashes of replicated domains, whose faults only their voters receive.
    fn read_voters(&mut self) {
        for (voter, id) in (0..).zip(self.settings.replicated.items()) {
            if let Some(faults) =
                SharedFaults::of(voter, self.faults_region).and_then(SharedFaults::read)
            {
                self.supervisor.read_voter(*id, &faults);
            }
        }
    }

    /// Serves the recovery domain, which halts children to rewrite their memory and then releases
    /// them. Returns the children's condition, or `None` to refuse.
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
        self.read_voters();
        let words = self.settings.health_words.items().iter().enumerate();
        let silent = words.filter(|(_, address)| !kernel::is_healthy(address.get()));
        let awaited = silent.fold(0_u64, |set, (index, _)| set | 1 << index);
        Some(Condition { awaited: awaited.into(), ..self.supervisor.condition() })
    }

    fn serve_inspector(&mut self, message: Message) -> Option<Message> {
        Some(match ThreadCall::from_label(message.label)? {
            ThreadCall::Snapshot => {
                let [id] = message.words();
                Message::with_value(&self.snapshot(id as u8)?)
            }
            ThreadCall::TakeCrashes => {
                let crashed = self.threads.take_crashes();
                self.advance_restarts();
                self.follow_up();
                Message::with_value(&crashed)
            }
        })
    }

    fn snapshot(&self, id: u8) -> Option<Snapshot> {
        let history = self.supervisor.history(id)?;
        let is_own = self.own_children >> id & 1 == 1;
        let thread = if is_own { Child::new(id).thread() } else { kernel::watched(id).thread };
        let snapshot = self.threads.snapshot(id, thread)?;
        Some(Snapshot {
            pc: self.stores.in_program(id, snapshot.pc.get()).into(),
            starts: history.starts.into(),
            crashes: history.crashes.into(),
            is_restarting: history.is_being_rewritten.into(),
            ..snapshot
        })
    }

    fn record_crash(&mut self, crash: CrashRecord) {
        if self.threads.crashed(crash.domain, self.clock.now_ns()) {
            channels::THREADS.notify();
        }
        // Printing only crashes 1, 2, 4, 8 and so on keeps a crash loop from filling the console.
        if let Some(count) = self.supervisor.crashed(crash)
            && count.is_power_of_two()
            && let Some(fault) = protocol::Fault::from_code(crash.fault)
        {
            let CrashRecord { domain: child, pc, address, .. } = crash;
            let event = Crash { child, fault, pc: pc.get(), address: address.get(), count };
            self.events.push(Event::Crashed(event));
            channels::FAULT_HANDLER_EVENTS.notify();
        }
    }

    fn advance_restarts(&mut self) {
        let now_ns = self.clock.now_ns();
        if !self.threads.holds_restarts(now_ns)
            && let Some(step) = self.supervisor.step(now_ns)
        {
            kernel::reset(&step, self.settings.kept.items());
            if step.start {
                self.locker().restarted(step.child.id.get() as u8);
            }
        }
    }

    /// Records the writers that the locker has stopped, and asks for a tick if one is needed.
    fn follow_up(&mut self) {
        while let Some(child) = self.kernel.take_stopped() {
            let pc = self.stores.in_program(child, Child::new(child).thread().pc()).into();
            let fault = protocol::Fault::LockedWrite as u8;
            self.record_crash(CrashRecord { domain: child, fault, pc, address: 0.into() });
        }
        if !self.tick_is_coming && (self.supervisor.needs_tick() || self.lock_state.is_holding()) {
            self.tick_is_coming = true;
            channels::FAULT_HANDLER_TICK.notify();
        }
    }
}

/// Describes a fault that is a crash. The kernel's message for a breakpoint on AArch64 has no
/// address, so that comes from the `thread`, if the fault handler holds it.
fn crash_record(domain: u8, fault: Fault, thread: Option<Thread>) -> CrashRecord {
    let (fault, pc, address) = match fault {
        Fault::Memory { pc, address, access, .. } => match access {
            Access::Read => (protocol::Fault::Read, pc, address),
            Access::Write => (protocol::Fault::Write, pc, address),
            Access::Execute => (protocol::Fault::Execute, pc, address),
        },
        Fault::Syscall { pc } => (protocol::Fault::Syscall, pc, 0),
        Fault::Exception { pc: 0 } => (protocol::Fault::Exception, thread.map_or(0, Thread::pc), 0),
        Fault::Exception { pc } => (protocol::Fault::Exception, pc, 0),
    };
    CrashRecord { domain, fault: fault as u8, pc: pc.into(), address: address.into() }
}
