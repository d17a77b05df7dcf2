//! Runs two or three copies of a domain in step, and lets out only what they agree on. This crate
//! is the logic of the voter domain, which is the copies' parent.
//!
//! A copy holds no capability and shares no memory, so by itself it can affect nothing. It runs
//! until it makes a system call, touches a page that is closed to it, or crashes. Each of those is
//! an [`Exit`], which stops the copy. Once all copies have stopped, the voter compares their exits,
//! carries out the one that a majority made, and gives each copy the same result.
//!
//! | Module | Its job |
//! |---|---|
//! | `rounds` | runs the copies to their next exit, and votes on it |
//! | `syscalls` | carries out the system calls that the copies agree on |
//! | `pages` | opens pages, and carries shared memory in and out |
//! | `upkeep` | finds damage early, and rebuilds a copy that was outvoted |
//! | `record` | keeps the record of divergences for attest |
#![no_std]

mod machine;
mod pages;
mod record;
mod rounds;
mod sets;
mod syscalls;
mod upkeep;
mod words;

pub use machine::{Arrival, Exit, Machine, Message, Place, Registers, Resume, Rights, Syscall};
pub use words::{Lines, Page};

use core::convert::Infallible;

use hydra_manifest::replicas::Replicas;
use hydra_protocol::{MAX_COPIES, Remedy, Symptom};

use record::Record;
use sets::{Copies, PageSet};
use upkeep::Upkeep;

/// A domain is stopped for good after this many restarts that never reach the next event.
const RESTARTS_IN_A_ROW: u8 = 3;

/// Runs the copies of one domain, and takes that domain's place towards its peers.
pub struct Voter<'a, M> {
    machine: M,
    settings: &'a Replicas,
    /// The copies that vote. Any other copy is being rebuilt.
    live: Copies,
    exits: [Exit; MAX_COPIES],
    /// Notifications that the copies have yet to get.
    pending: u64,
    /// The badge of the event that the copies are handling.
    event: Option<u64>,
    /// The message of the event that the copies are handling.
    incoming: Message,
    outgoing: Message,
    /// The pages that the copies can write now.
    writable: PageSet,
    /// The shared pages that the copies can read now.
    open: PageSet,
    /// The instruction and the page of the copies' latest trapped write to a shared page.
    last_write: (u64, usize),
    /// A buffer for a page of each copy, and a spare for the page to compare those with.
    buffers: [Page; MAX_COPIES + 1],
    upkeep: Upkeep,
    record: Record,
    restarts_in_a_row: u8,
}

/// A disagreement or a common crash. As an error, it means that the copies cannot continue.
#[derive(Clone, Copy)]
struct NoMajority {
    symptom: Symptom,
    /// The copy that is known to be at fault.
    copy: Option<usize>,
    address: u64,
}

impl NoMajority {
    fn at(address: u64, symptom: Symptom) -> Self {
        Self { symptom, copy: None, address }
    }
}

impl<'a, M: Machine> Voter<'a, M> {
    /// Creates a voter. The copies must have been started, with all their writable pages closed.
    pub fn new(machine: M, settings: &'a Replicas) -> Self {
        Self {
            machine,
            settings,
            live: Copies::first(settings.copies),
            exits: [Exit::Hang { pc: 0 }; _],
            pending: 0,
            event: None,
            incoming: Message::EMPTY,
            outgoing: Message::EMPTY,
            writable: PageSet::EMPTY,
            open: PageSet::EMPTY,
            last_write: (0, 0),
            buffers: [const { Page([0; _]) }; _],
            upkeep: Upkeep::default(),
            record: Record::default(),
            restarts_in_a_row: 0,
        }
    }

    /// Runs the domain, and restarts it if allowed. Returns when the domain must stay stopped.
    pub fn run(&mut self) {
        self.post();
        // Wait until each copy uses its stack, which shows that the boot code is done with it.
        let _ = self.round(&Resume::Running);
        self.data_pages().for_each(|page| self.set_rights(page, Rights::Read));
        loop {
            let Err(cause) = self.serve();
            self.all().for_each(|copy| self.machine.suspend(copy));
            self.restarts_in_a_row += 1;
            let restarts = self.settings.restarts != 0
                && cause.symptom != Symptom::Voter
                && self.restarts_in_a_row <= RESTARTS_IN_A_ROW;
            self.record_failure(cause, if restarts { Remedy::Restarted } else { Remedy::Stopped });
            if !restarts {
                return;
            }
            self.reset_memory();
        }
    }

    /// Runs the domain from its first instruction.
    fn serve(&mut self) -> Result<Infallible, NoMajority> {
        self.run_routine(self.settings.load.get())?;
        let pc = self.settings.entry.get();
        let sp = self.settings.stack_top.get();
        let mut exit = self.round(&Resume::At { pc, sp })?;
        let mut interrupted = self.event;
        loop {
            exit = match exit {
                Exit::Syscall(mut syscall) => {
                    self.execute(&mut syscall, &mut interrupted)?;
                    self.round(&Resume::Returning(&syscall))?
                }
                Exit::Touch { pc, address, is_write } => {
                    self.open_page(pc, address, is_write)?;
                    self.round(&Resume::Retrying)?
                }
                Exit::Crash { pc } | Exit::Hang { pc } => {
                    return Err(NoMajority::at(pc, Symptom::CommonCrash));
                }
            }
        }
    }

    /// Returns every copy, whether it is live or not.
    fn all(&self) -> Copies {
        Copies::first(self.settings.copies)
    }
}
