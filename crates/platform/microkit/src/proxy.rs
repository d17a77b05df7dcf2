//! Lets a parent make its children's system calls in their place. The voter is such a parent.
//!
//! `hydra-image` sends each of a child's system calls through [`arch::trap_syscall`], which turns
//! it into a fault. The fault's message has the call's registers, and the reply sets them.

use crate::arch::{self, SYSCALL_REGISTERS};
use crate::child::{UNKNOWN_SYSCALL, table_slot};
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
    pub number: i64,
    /// The call's capability, its info word, and the first words of its message.
    pub arguments: [u64; 2 + REGISTER_WORDS],
    pub pc: u64,
    /// Other registers that a reply overwrites, and so must give their old values.
    pub kept: [u64; 2],
}

impl Capability {
    /// This domain's own endpoint, which takes its children's faults.
    pub const INPUT: Self = Self(INPUT_SLOT);

    /// Returns an entry of the table that `hydra-image` has put in a root slot.
    pub const fn in_table(root_slot: u8, index: u64) -> Self {
        Self(table_slot(root_slot, index))
    }

    /// Notifies, or replies.
    #[inline]
    pub fn send(self, mut message: Ipc) {
        // SAFETY: The message goes to another domain.
        unsafe { arch::exchange(syscall::SYS_SEND, self.0, message.info, &mut message.words) };
    }

    pub fn call(self, Ipc { info, mut words }: Ipc) -> Ipc {
        // SAFETY: As in `send`.
        let info = unsafe { arch::exchange(syscall::SYS_CALL, self.0, info, &mut words) };
        Ipc { info, words }
    }

    /// Sends `answer`, if any, through the object `reply`, and waits on this capability. Returns
    /// the badge and the message.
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
    /// Makes a message, which must be sent next, because its later words go into the IPC buffer.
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

    /// Makes the reply that lets a child return from its system call.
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

    /// Returns the info word, which has the message's label and length.
    pub fn info(&self) -> u64 {
        self.info
    }

    /// Returns a word of the message, which must be the one that was received last.
    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or_else(|| word(index))
    }

    /// Decodes a child's fault message as a trapped system call, or else as a real fault.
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
    /// Returns the capability that a combined send and receive sends on, or zero for any other
    /// call. The fault message lacks that register, so it is read from the child.
    #[inline]
    pub fn destination(&self, child: Child) -> u64 {
        if self.number == SEND_RECEIVE { child.registers()[arch::CONTEXT_DESTINATION] } else { 0 }
    }
}

/// The indices of the registers in the fault message of an unknown system call.
pub(crate) struct SyscallRegisters {
    pub arguments: usize,
    pub kept: usize,
    pub number: usize,
}

/// Returns the id of the child whose fault has this badge, if the badge is a fault's.
#[inline]
pub fn faulted_child(badge: u64) -> Option<u8> {
    (badge & IS_FAULT != 0).then_some(badge as u8)
}

/// Prints on the console of a kernel that has one.
pub fn put_character(byte: u8) {
    // SAFETY: The call changes no memory.
    unsafe { arch::send(PUT_CHARACTER, byte.into()) }
}
