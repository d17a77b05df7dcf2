//! A link to a device that goes down at a chosen order, so that a command is interrupted there.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use hydra_protocol::{Order, Sealed};
use hydra_recovery::orders::Verb;

use crate::{Fleet, Relay, Watcher, poll};

/// A relay that can be cut.
pub struct Line {
    state: Arc<Mutex<State>>,
    relay: Relay,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    UpUntil(u8),
    Down,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("the relay has panicked")
}

impl Relay {
    /// A relay to `device` that can be cut.
    pub fn cuttable(device: SocketAddr) -> Result<Line> {
        let state = Arc::new(Mutex::new(State::Up));
        let shared = state.clone();
        let carry = move |datagram: &[u8]| {
            let mut state = lock(&shared);
            let verb = Sealed::<Order>::peek(datagram).map(|order| order.verb);
            match *state {
                State::Down => return vec![],
                State::UpUntil(last) if verb == Some(last) => *state = State::Down,
                _ => {}
            }
            vec![datagram.into()]
        };
        Ok(Line { state, relay: Self::through(device, carry)? })
    }
}

impl Line {
    /// Where verifiers should send.
    pub fn address(&self) -> SocketAddr {
        self.relay.address()
    }

    /// Has it go down once it has carried an order with this verb, so that the receipt is lost.
    pub fn cut_after(&self, verb: Verb) {
        *lock(&self.state) = State::UpUntil(verb as u8);
    }

    /// Brings it up again.
    pub fn mend(&self) {
        *lock(&self.state) = State::Up;
    }

    /// Runs a command of the fleet, and kills its watcher once the order with `verb` has been sent.
    pub fn interrupt(
        &self,
        fleet: &Fleet,
        command: &str,
        verb: Verb,
        watcher: Watcher,
    ) -> Result<()> {
        self.cut_after(verb);
        let arguments = Vec::from_iter(command.split(' ').chain(["--timeout", "2m"]));
        std::thread::scope(|scope| {
            scope.spawn(|| fleet.command(&arguments).output());
            let went_down = poll(|| Ok(*lock(&self.state) == State::Down));
            drop(watcher);
            went_down
        })?;
        self.mend();
        Ok(())
    }
}
