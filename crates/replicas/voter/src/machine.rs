//! What the voter needs from the kernel.

use core::sync::atomic::AtomicU64;

use hydra_protocol::{Faults, PAGE};

use crate::Page;

/// The words of a message that travel in registers. The rest are in the IPC buffer.
pub(crate) const IN_REGISTERS: usize = 4;

/// A thread's general registers, in the kernel's order. The first is its next instruction.
pub type Registers = [u64; 36];

/// Why a copy has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It wants something of the kernel.
    Syscall(Syscall),
    /// It reached for memory in a way that is not open to it.
    Touch {
        /// The instruction.
        pc: u64,
        /// Where it reached.
        address: u64,
        /// Whether it was a store.
        is_write: bool,
    },
    /// It faulted in any other way.
    Crash {
        /// The instruction.
        pc: u64,
    },
    /// It lagged for too long, and was suspended.
    Hang {
        /// Where it had got to.
        pc: u64,
    },
}

/// A system call's registers, which also take its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    /// seL4's number for it.
    pub number: i64,
    /// The capability that it names, and then the badge that it received.
    pub slot: u64,
    /// The message's label and length.
    pub info: u64,
    /// The message's first words.
    pub words: [u64; IN_REGISTERS],
    /// If it both sends and receives, the capability that it sends on.
    pub destination: u64,
    /// The instruction.
    pub pc: u64,
    /// Other registers, which must be put back as they were.
    pub kept: [u64; 2],
}

/// How a copy is to go on.
pub enum Resume<'a> {
    /// It has not stopped yet.
    Running,
    /// After its system call, with these results.
    Returning(&'a Syscall),
    /// With the instruction that touched a page.
    Retrying,
    /// From an instruction, with a stack pointer, and zeros in its other registers.
    At {
        /// The instruction.
        pc: u64,
        /// The stack pointer.
        sp: u64,
    },
    /// With these registers.
    From(&'a Registers),
}

/// What ends a wait for the copies.
pub enum Arrival {
    /// This copy has stopped.
    Stopped(usize),
    /// These channels were notified.
    Notified(u64),
}

/// A call or a reply.
pub struct Message {
    /// Its label and length, as in a `seL4_MessageInfo_t`.
    pub info: u64,
    /// Its words, up to that length.
    pub words: [u64; 120],
}

impl Message {
    pub(crate) const EMPTY: Self = Self { info: 0, words: [0; _] };

    /// The length in an info word.
    pub fn length(info: u64) -> usize {
        (info as usize & 0x7f).min(Self::EMPTY.words.len())
    }
}

/// A page, by its number, as one holder has it.
#[derive(Clone, Copy)]
pub enum Place {
    /// A copy, and the page.
    Copy(usize, usize),
    /// As it was released.
    Release(usize),
    /// A shared one, as the peers have it.
    Shared(usize),
    /// A shared one, as the copies last got it.
    Seen(usize),
}

/// What a copy may do with a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    /// Nothing.
    None,
    /// Read it.
    Read,
    /// Write it too.
    Write,
}

/// The copies, the peers and their memory. Copies are numbered from zero.
pub trait Machine {
    /// Lets a copy go on.
    fn resume(&mut self, copy: usize, how: &Resume);
    /// Does that for `first`, if any, and waits. A copy's exit goes in its place in `exits`.
    fn wait(&mut self, first: Option<(usize, &Resume)>, exits: &mut [Exit]) -> Arrival;
    /// Stops a copy, wherever it is.
    fn suspend(&mut self, copy: usize);
    /// Those of a copy that has stopped.
    fn registers(&mut self, copy: usize) -> Registers;

    /// Answers the latest call if there is a `reply`, and waits for the peers. Returns the badge.
    fn receive(&mut self, reply: Option<&Message>, message: &mut Message) -> u64;
    /// Answers the latest call.
    fn reply(&mut self, reply: &Message);
    /// Notifies a peer, through one of the domain's capabilities.
    fn notify(&mut self, slot: u64);
    /// Likewise calls one. Its reply takes the message's place.
    fn call(&mut self, slot: u64, message: &mut Message);
    /// Gives up the rest of this period's budget.
    fn sleep(&mut self);
    /// Prints on the kernel's console.
    fn print(&mut self, byte: u8);

    /// Changes a copy's mapping of a page.
    fn set_rights(&mut self, copy: usize, page: usize, rights: Rights);
    /// A page's words.
    fn words(&self, place: Place) -> &[AtomicU64; PAGE / 8];
    /// Copies a page out.
    fn read(&self, place: Place, to: &mut Page);
    /// Overwrites one.
    fn write(&self, place: Place, from: &Page);

    /// The time since boot.
    fn now_ns(&self) -> u64;
    /// Leaves the record where attest finds it.
    fn post(&mut self, faults: &Faults);
}
