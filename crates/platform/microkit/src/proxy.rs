//! For a parent that makes its children's system calls in their place.
//!
//! `hydra-image` sends each of a child's system calls through [`arch::trap_syscall`], which turns it
//! into a fault. The fault's message has the call's registers, and the reply sets them.

use crate::arch::{self, SYSCALL_REGISTERS};
use crate::child::{ROOT_SLOT_SHIFT, UNKNOWN_SYSCALL};
use crate::syscall::{self, INPUT_SLOT, Info, REGISTER_WORDS, set_word, word};
use crate::{Child, Fault};

const REPLY_RECEIVE: i64 = -2;
const SEND_RECEIVE: i64 = -3;
const RECEIVE: i64 = -7;
const PUT_CHARACTER: i64 = -12;

/// What is added to the number of a system call, to make it one that seL4 does not know.
pub(crate) const UNKNOWN: i64 = 256;

/// Microkit's mark in the badge of a fault. The child's id is in the lowest bits.
const IS_FAULT: u64 = 1 << 62;

/// An endpoint, a notification or a reply object.
#[derive(Clone, Copy)]
pub struct Capability(u64);

/// The registers of a message. Further words are in the IPC buffer.
#[derive(Clone, Copy, Default)]
pub struct Ipc {
    info: u64,
    words: [u64; REGISTER_WORDS],
}

/// A system call that a child is stopped in.
#[derive(Clone, Copy)]
pub struct Trapped {
    /// seL4's number for it.
    pub number: i64,
    /// Its capability, its info word, and its message's first words.
    pub arguments: [u64; 2 + REGISTER_WORDS],
    /// The instruction.
    pub pc: u64,
    /// Other registers that a reply sets.
    pub kept: [u64; 2],
}

impl Capability {
    /// This domain's own endpoint, which takes its children's faults.
    pub const INPUT: Self = Self(INPUT_SLOT);

    /// One in the table that `hydra-image` has put in a root slot.
    pub const fn in_table(root_slot: u8, index: u64) -> Self {
        Self((root_slot as u64) << ROOT_SLOT_SHIFT | index)
    }

    /// Notifies, or replies.
    #[inline]
    pub fn send(self, mut message: Ipc) {
        // SAFETY: The message goes to another domain.
        unsafe { arch::exchange(syscall::SYS_SEND, self.0, message.info, &mut message.words) };
    }

    /// Calls, and returns the reply.
    pub fn call(self, Ipc { info, mut words }: Ipc) -> Ipc {
        // SAFETY: As in `send`.
        let info = unsafe { arch::exchange(syscall::SYS_CALL, self.0, info, &mut words) };
        Ipc { info, words }
    }

    /// Sends any `answer` through the object `reply`, and waits here. Returns the badge and the message.
    #[inline]
    pub fn receive(self, reply: Self, answer: Option<Ipc>) -> (u64, Ipc) {
        let number = if answer.is_some() { REPLY_RECEIVE } else { RECEIVE };
        let Ipc { info, mut words } = answer.unwrap_or_default();
        // SAFETY: As in `send`. The kernel writes only the IPC buffer.
        let (badge, info) = unsafe { arch::receive(number, [self.0, reply.0], info, &mut words) };
        (badge, Ipc { info, words })
    }
}

impl Ipc {
    /// A message with this info word. It must be the next to be sent.
    #[inline]
    pub fn new(info: u64, words: &[u64]) -> Self {
        let mut message = Self { info, ..Self::default() };
        for (index, value) in words.iter().enumerate() {
            match message.words.get_mut(index) {
                Some(register) => *register = *value,
                None => set_word(index, *value),
            }
        }
        message
    }

    /// The reply that lets a child return from its system call.
    #[inline]
    pub fn returning(call: &Trapped) -> Self {
        const INSTRUCTION: u64 = 4;
        let mut words = [0; 9];
        let places = SYSCALL_REGISTERS;
        words[places.arguments..][..call.arguments.len()].copy_from_slice(&call.arguments);
        words[places.kept..][..call.kept.len()].copy_from_slice(&call.kept);
        words[arch::UNKNOWN_SYSCALL_PC] = call.pc + INSTRUCTION;
        Self::new(Info::new(0, words.len()).0, &words)
    }

    /// Its label and length.
    pub fn info(&self) -> u64 {
        self.info
    }

    /// A word of the message that was received last.
    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or_else(|| word(index))
    }

    /// Takes it for a child's fault.
    #[inline]
    pub fn as_fault(&self) -> Result<Trapped, Fault> {
        let info = Info(self.info);
        let places = SYSCALL_REGISTERS;
        if info.label() != UNKNOWN_SYSCALL {
            return Err(Fault::decode(info, |index| self.word(index)));
        }
        Ok(Trapped {
            number: (self.word(places.number) as i64).wrapping_sub(UNKNOWN),
            arguments: core::array::from_fn(|index| self.word(places.arguments + index)),
            pc: self.word(arch::UNKNOWN_SYSCALL_PC),
            kept: core::array::from_fn(|index| self.word(places.kept + index)),
        })
    }
}

impl Trapped {
    /// If it both sends and receives, the capability that it sends on. No fault's message has that.
    #[inline]
    pub fn destination(&self, child: Child) -> u64 {
        if self.number == SEND_RECEIVE { child.registers()[arch::CONTEXT_DESTINATION] } else { 0 }
    }
}

/// Where the message of an unknown system call has its registers.
pub(crate) struct SyscallRegisters {
    pub arguments: usize,
    pub kept: usize,
    pub number: usize,
}

/// The id of the child whose fault has this badge.
#[inline]
pub fn faulted_child(badge: u64) -> Option<u8> {
    (badge & IS_FAULT != 0).then_some(badge as u8)
}

/// Prints on the console of a kernel that has one.
pub fn put_character(byte: u8) {
    // SAFETY: It changes no memory.
    unsafe { arch::send(PUT_CHARACTER, byte.into()) }
}
