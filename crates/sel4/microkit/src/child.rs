//! A parent's view of its children: their faults, their threads and their page rights.

use crate::arch::{self, CONTEXT_WORDS};
use crate::label;
use crate::syscall::{self, Info, word};

const CAP_FAULT: u64 = 1;
const UNKNOWN_SYSCALL: u64 = 2;
const USER_EXCEPTION: u64 = 3;

/// A domain's root CNode resolves the top six bits of an address.
const ROOT_SLOT_SHIFT: u32 = 58;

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

    /// Points a stopped child at `entry` and an empty stack, with every other general register zero.
    pub fn reset(self, entry: u64, stack_top: u64) {
        let mut words = [0; 2 + CONTEXT_WORDS];
        let [_resume, count, context @ ..] = &mut words;
        (*count, context[arch::CONTEXT_PC], context[arch::CONTEXT_SP]) =
            (CONTEXT_WORDS as u64, entry, stack_top);
        self.invoke(label::TCB_WRITE_REGISTERS, &words);
    }

    /// Stops it, on whatever core it runs. A system call that it was waiting in will be made again.
    pub fn suspend(self) {
        self.invoke(label::TCB_SUSPEND, &[]);
    }

    /// Lets it go on after a fault or a suspension. A faulting instruction is tried again.
    pub fn resume(self) {
        self.invoke(label::TCB_RESUME, &[]);
    }

    fn invoke(self, label: u64, words: &[u64]) {
        // SAFETY: The slot holds another domain's thread, or nothing.
        unsafe { syscall::invoke(syscall::CHILD_TCB_SLOTS + u64::from(self.0), label, None, words) }
    }
}

/// One frame of a child's mapping of ordinary memory, and the capabilities to change its rights.
#[derive(Clone, Copy)]
pub struct MappedFrame {
    /// The root slot of the table of frame capabilities that `hydra-image` adds.
    pub table_slot: u8,
    /// The frame's place in that table.
    pub index: u64,
    /// The root slot of the child's address space.
    pub vspace_slot: u8,
    /// Where the child sees the frame.
    pub address: u64,
    /// Whether the mapping is executable.
    pub executable: bool,
}

impl MappedFrame {
    /// Maps the frame for the first time, read-only, where the boot code has left its place empty.
    pub fn map(self) {
        let (frame, vspace, words) = self.message(false);
        // SAFETY: Root slots hold only other domains' address spaces, so ours is unchanged.
        unsafe { syscall::invoke(frame, arch::PAGE_MAP, Some(vspace), &words) }
    }

    /// Maps the frame again in its place. The kernel flushes the old rights from every core.
    ///
    /// Only a frame that this has made writable may be made read-only. The kernel has then agreed to
    /// the same mapping with more rights, so its answer is not asked for again.
    #[inline]
    pub fn set_writable(self, writable: bool) {
        let (frame, vspace, words) = self.message(writable);
        // SAFETY: As in `map`.
        unsafe {
            match writable {
                true => syscall::invoke(frame, arch::PAGE_MAP, Some(vspace), &words),
                false => syscall::invoke_unchecked(frame, arch::PAGE_MAP, vspace, words),
            }
        }
    }

    /// The frame's slot, the address space's, and the arguments of a mapping.
    #[inline]
    fn message(self, writable: bool) -> (u64, u64, [u64; 3]) {
        const READ: u64 = 2;
        let attributes = arch::page_attributes(self.executable);
        (
            u64::from(self.table_slot) << ROOT_SLOT_SHIFT | self.index,
            u64::from(self.vspace_slot) << ROOT_SLOT_SHIFT,
            [self.address, READ | u64::from(writable), attributes],
        )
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
        /// Whether it may be that only the page's rights were in the way, and not a misaligned
        /// address, say.
        forbidden: bool,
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
            arch::VM_FAULT => {
                let (pc, address, is_fetch, status) = (word(0), word(1), word(2) != 0, word(3));
                let access = match (is_fetch, arch::is_write(status)) {
                    (true, _) => Access::Execute,
                    (false, true) => Access::Write,
                    (false, false) => Access::Read,
                };
                Self::Memory { pc, address, access, forbidden: arch::is_forbidden(status) }
            }
            CAP_FAULT => Self::Syscall { pc: word(0) },
            UNKNOWN_SYSCALL => Self::Syscall { pc: word(arch::UNKNOWN_SYSCALL_PC) },
            USER_EXCEPTION => Self::Exception { pc: word(0) },
            _ => Self::Exception { pc: 0 },
        }
    }
}
