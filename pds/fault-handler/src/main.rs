//! The parent of the untrusted domains. It records their crashes and restarts them.
#![no_std]
#![no_main]

use hydra_events::{Crash, Event, EventRing};
use hydra_manifest::Supervision;
use hydra_microkit::{Access, Channel, Child, Clock, Domain, Fault, Message, Window, mapping};
use hydra_protocol as protocol;
use hydra_supervisor::{Step, Supervisor};

const TIMER: Channel = Channel::new(1);
const CONSOLE: Channel = Channel::new(2);

hydra_microkit::domain!(FaultHandler);

struct FaultHandler {
    supervisor: Supervisor<'static>,
    events: EventRing<'static>,
    clock: Clock,
}

impl Domain for FaultHandler {
    fn init() -> Self {
        let Supervision { children } = mapping!("supervision").into_constant();
        Self {
            supervisor: Supervisor::new(children.items()),
            events: EventRing::new(mapping!("events").into_shared()),
            clock: Clock::default(),
        }
    }

    fn notified(&mut self, _timer: Channel) {
        self.advance_restarts();
    }

    fn called(&mut self, _attest: Channel, _: Message) -> Message {
        Message::with_value(&self.supervisor.health())
    }

    fn faulted(&mut self, child: Child, fault: Fault) {
        let (fault, pc, address) = match fault {
            Fault::Memory { pc, address, access } => match access {
                Access::Read => (protocol::Fault::Read, pc, address),
                Access::Write => (protocol::Fault::Write, pc, address),
                Access::Execute => (protocol::Fault::Execute, pc, address),
            },
            Fault::Syscall { pc } => (protocol::Fault::Syscall, pc, 0),
            Fault::Exception { pc } => (protocol::Fault::Exception, pc, 0),
        };
        // Printing only crashes 1, 2, 4, 8 and so on keeps a crash loop from filling the console.
        if let Some(count) = self.supervisor.crashed(child.id(), fault)
            && count.is_power_of_two()
        {
            self.events.push(Event::Crashed(Crash {
                child: child.id(),
                fault,
                pc,
                address,
                count,
            }));
            CONSOLE.notify();
        }
        self.advance_restarts();
    }
}

impl FaultHandler {
    fn advance_restarts(&mut self) {
        if let Some(step) = self.supervisor.step(self.clock.now_ns()) {
            perform(step);
        }
        if self.supervisor.is_busy() {
            TIMER.notify();
        }
    }
}

#[allow(unsafe_code, reason = "maps regions")]
fn perform(Step { child, pages, start }: Step) {
    // SAFETY: `hydra-image` maps both windows of each child that it lists.
    let (state, initial) = unsafe {
        (
            Window::new(child.state.get(), child.state_pages.get() as usize),
            Window::new(child.initial.get(), child.initial_pages.get() as usize),
        )
    };
    for page in pages {
        if page < initial.pages() {
            state.copy_from(page, initial, page);
        } else {
            state.clear(page);
        }
    }
    if start {
        Child::new(child.id.get() as u8).restart(child.entry.get(), child.stack_top.get());
    }
}
