//! A parent's view of its children: their faults, and starting them again.

use crate::syscall::{self, Info, label, word};

/// The registers in a `seL4_UserContext`.
const CONTEXT_WORDS: usize = 36;

const CAP_FAULT: u64 = 1;
const UNKNOWN_SYSCALL: u64 = 2;
const USER_EXCEPTION: u64 = 3;
const VM_FAULT: u64 = 6;

/// The bit of a data abort's syndrome that says "write".
const SYNDROME_WRITE: u64 = 1 << 6;

/// A child domain, by its id in the system description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Child(u8);

impl Child {
    /// The child with this id.
    pub const fn new(id: u8) -> Self {
        assert!(id < 62);
        Self(id)
    }

    /// Its id.
    pub const fn id(self) -> u8 {
        self.0
    }

    /// Runs the child from `entry` on an empty stack, with every other general register zero.
    pub fn restart(self, entry: u64, stack_top: u64) {
        const RESUME: u64 = 1;
        let mut words = [0; 2 + CONTEXT_WORDS];
        words[..4].copy_from_slice(&[RESUME, CONTEXT_WORDS as u64, entry, stack_top]);
        // SAFETY: The slot holds another domain's thread, or nothing.
        unsafe { syscall::invoke(self.tcb(), label::TCB_WRITE_REGISTERS, &words) }
    }

    fn tcb(self) -> u64 {
        syscall::CHILD_TCB_SLOTS + u64::from(self.0)
    }
}

/// What a child did that the kernel would not allow.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It reached for memory.
    Memory {
        /// The instruction.
        pc: u64,
        /// Where it reached.
        address: u64,
        /// How.
        access: Access,
    },
    /// It made an unknown system call, or used a capability that it lacks.
    Syscall {
        /// The instruction.
        pc: u64,
    },
    /// It ran an undefined or trapping instruction.
    Exception {
        /// The instruction, or zero where the kernel does not say.
        pc: u64,
    },
}

/// A kind of memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An instruction fetch.
    Execute,
}

impl Fault {
    /// The fault that libmicrokit has just received.
    pub(crate) fn received(info: Info) -> Self {
        match info.label() {
            VM_FAULT => {
                let access = match (word(2), word(3) & SYNDROME_WRITE) {
                    (0, 0) => Access::Read,
                    (0, _) => Access::Write,
                    _ => Access::Execute,
                };
                Self::Memory { pc: word(0), address: word(1), access }
            }
            CAP_FAULT => Self::Syscall { pc: word(0) },
            UNKNOWN_SYSCALL => Self::Syscall { pc: word(8) },
            USER_EXCEPTION => Self::Exception { pc: word(0) },
            _ => Self::Exception { pc: 0 },
        }
    }
}
