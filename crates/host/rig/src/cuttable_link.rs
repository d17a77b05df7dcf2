//! A link to a device that goes down after a chosen command, to interrupt an operation there.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use hydra_recovery::commands::Opcode;

use crate::{Fleet, Relay, Watcher, opcode_of, poll};

pub struct CuttableLink {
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

impl CuttableLink {
    pub fn new(device: SocketAddr) -> Result<Self> {
        let state = Arc::new(Mutex::new(State::Up));
        let shared = state.clone();
        let carry = move |datagram: &[u8]| {
            let mut state = lock(&shared);
            match *state {
                State::Down => return vec![],
                State::UpUntil(last) if opcode_of(datagram) == Some(last) => *state = State::Down,
                _ => {}
            }
            vec![datagram.into()]
        };
        Ok(Self { state, relay: Relay::through(device, carry)? })
    }

    /// Returns the address that verifiers should use in place of the device's.
    pub fn address(&self) -> SocketAddr {
        self.relay.address()
    }

    /// Makes the link go down once it has carried a command with this opcode, so that the device
    /// gets the command and its response is lost.
    pub fn cut_after(&self, opcode: Opcode) {
        *lock(&self.state) = State::UpUntil(opcode as u8);
    }

    pub fn restore(&self) {
        *lock(&self.state) = State::Up;
    }

    /// Runs a command line of the fleet, kills `watcher` as soon as it has sent `opcode` to the
    /// device, and restores the link.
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
        self.restore();
        Ok(())
    }
}
