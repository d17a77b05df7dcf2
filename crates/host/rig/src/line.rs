//! A link to a device that goes down at a chosen order, so that a command is interrupted there.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use hydra_protocol::{Command, Sealed};
use hydra_recovery::commands::Opcode;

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
            let opcode = Sealed::<Command>::peek(datagram).map(|order| order.opcode);
            match *state {
                State::Down => return vec![],
                State::UpUntil(last) if opcode == Some(last) => *state = State::Down,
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
    pub fn cut_after(&self, opcode: Opcode) {
        *lock(&self.state) = State::UpUntil(opcode as u8);
    }

    /// Brings it up again.
    pub fn mend(&self) {
        *lock(&self.state) = State::Up;
    }

    /// Runs a command of the fleet, and kills its watcher once the order with `opcode` has been sent.
    pub fn interrupt(
        &self,
        fleet: &Fleet,
        command: &str,
        opcode: Opcode,
        watcher: Watcher,
    ) -> Result<()> {
        self.cut_after(opcode);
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
