//! What the voter needs from the kernel.

use core::sync::atomic::AtomicU64;

use hydra_protocol::{Faults, PAGE};

use crate::words::same;
use crate::{Lines, Page};

/// The number of a message's words that travel in registers. The rest are in the IPC buffer.
pub(crate) const IN_REGISTERS: usize = 4;

/// A thread's general registers, in the kernel's order. The first is the program counter.
pub type Registers = [u64; 36];

/// The reason that a copy has stopped. `pc` is the instruction at which it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Syscall(Syscall),
    /// The copy accessed `address`, and its mapping does not allow that access.
    Touch {
        pc: u64,
        address: u64,
        is_write: bool,
    },
    /// The copy faulted in any other way.
    Crash {
        pc: u64,
    },
    /// The copy lagged behind the others for too long, and was suspended.
    Hang {
        pc: u64,
    },
}

/// A system call's registers, which are overwritten with its results.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Syscall {
    /// seL4's number for the system call.
    pub number: i64,
    /// The capability that the call names. On return, the badge that was received.
    pub slot: u64,
    /// The message's label and length.
    pub info: u64,
    pub words: [u64; IN_REGISTERS],
    /// The capability to send on, in a call that both sends and receives.
    pub destination: u64,
    pub pc: u64,
    /// Other registers, which must be restored unchanged.
    pub kept: [u64; 2],
}

/// The derived comparison would call `memcmp`, which goes byte by byte.
impl PartialEq for Syscall {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let single = |&Self { number, slot, info, destination, pc, words: _, kept: _ }: &Self| {
            [number as u64, slot, info, destination, pc]
        };
        same(&single(self), &single(other))
            && same(&self.words, &other.words)
            && same(&self.kept, &other.kept)
    }
}

pub enum Resume<'a> {
    /// The copy has not stopped yet, so there is nothing to do.
    Running,
    /// Return from the system call, with these results.
    Returning(&'a Syscall),
    /// Repeat the instruction that touched a page.
    Retrying,
    /// Start at `pc` with the stack pointer `sp`, and with zeros in the other registers.
    At {
        pc: u64,
        sp: u64,
    },
    From(&'a Registers),
}

/// What ends a wait for the copies.
pub enum Arrival {
    /// The copy with this number has stopped.
    Stopped(usize),
    /// The channels with these bits were notified.
    Notified(u64),
}

/// A call or a reply.
pub struct Message {
    /// The label and the length, as in a `seL4_MessageInfo_t`.
    pub info: u64,
    pub words: [u64; 120],
}

impl Message {
    pub(crate) const EMPTY: Self = Self { info: 0, words: [0; _] };

    /// Returns the number of words that an info word gives, limited to what a message holds.
    pub fn length(info: u64) -> usize {
        (info as usize & 0x7f).min(Self::EMPTY.words.len())
    }
}

/// Names one version of a page. Pages are numbered within the domain.
#[derive(Clone, Copy)]
pub enum Place {
    /// A copy's own page: the number of the copy, and then that of the page.
    Copy(usize, usize),
    /// The page as the release shipped it.
    Release(usize),
    /// A shared page, as the peers see it.
    Shared(usize),
    /// A shared page, as it was when the copies last received or sent it.
    Seen(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    None,
    Read,
    Write,
}

/// The copies, the peers and their memory. Copies are numbered from zero.
pub trait Machine {
    fn resume(&mut self, copy: usize, how: &Resume);
    /// Resumes the copy `first`, if given, and waits. Stores a stopped copy's exit in `exits`.
    fn wait(&mut self, first: Option<(usize, &Resume)>, exits: &mut [Exit]) -> Arrival;
    /// Stops a copy, wherever it is.
    fn suspend(&mut self, copy: usize);
    /// Returns the registers of a copy that has stopped.
    fn registers(&mut self, copy: usize) -> Registers;

    /// Answers the latest call if there is a `reply`, and waits for the peers. Returns the badge.
    fn receive(&mut self, reply: Option<&Message>, message: &mut Message) -> u64;
    fn reply(&mut self, reply: &Message);
    /// Notifies a peer, through one of the domain's capabilities.
    fn notify(&mut self, slot: u64);
    /// Calls a peer. The reply overwrites `message`.
    fn call(&mut self, slot: u64, message: &mut Message);
    /// Gives up the rest of this period's budget.
    fn sleep(&mut self);
    /// Prints on the kernel's console.
    fn print(&mut self, byte: u8);

    fn set_rights(&mut self, copy: usize, page: usize, rights: Rights);
    fn words(&self, place: Place) -> &[AtomicU64; PAGE / 8];
    /// Returns the lines in which two pages differ.
    fn compare(&self, one: Place, other: Place) -> Lines;
    fn read(&self, place: Place, to: &mut Page);
    fn write(&self, place: Place, from: &Page);

    /// Returns the time since boot.
    fn now_ns(&self) -> u64;
    /// Publishes the record of divergences in the memory that attest reads.
    fn post(&mut self, faults: &Faults);
}
