//! A parent's view of its children: their faults, their threads and their page rights.

use crate::arch::{self, CONTEXT_WORDS};
use crate::label;
use crate::syscall::{self, Info, word};

const CAP_FAULT: u64 = 1;
pub const UNKNOWN_SYSCALL: u64 = 2;
const USER_EXCEPTION: u64 = 3;

/// A domain's root CNode resolves the top six bits of an address.
const ROOT_SLOT_SHIFT: u32 = 58;

/// A `seL4_UserContext`, padded with zeros on an architecture that has fewer registers.
pub type Registers = [u64; 36];

/// A child domain, by its id in the system description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Child(u8);

impl Child {
    pub const fn new(id: u8) -> Self {
        assert!(id < 62);
        Self(id)
    }

    pub const fn id(self) -> u8 {
        self.0
    }

    /// Makes a stopped child ready to start at `entry`, with an empty stack and zeroed registers.
    ///
    /// No system call reaches a child's floating-point registers or another core's instruction
    /// cache. So the child first runs its mapping of [`arch::hydra_restart`], at `routine`.
    pub fn reset(self, routine: u64, entry: u64, stack_top: u64) {
        let mut registers = initial_registers(routine, stack_top);
        registers[arch::CONTEXT_RETURN] = entry;
        self.set_registers(&registers, false);
    }

    /// Runs the child from `entry`, with an empty stack and every other general register zero. The
    /// child leaves any system call or fault that it was waiting in.
    pub fn start_at(self, entry: u64, stack_top: u64) {
        self.start_with(&initial_registers(entry, stack_top));
    }

    /// Runs the child like [`Self::start_at`], but with these registers.
    pub fn start_with(self, registers: &Registers) {
        self.set_registers(registers, true);
    }

    pub fn registers(self) -> Registers {
        self.thread().registers()
    }

    #[inline(never)]
    fn set_registers(self, registers: &Registers, resume: bool) {
        let mut words = [0; 2 + CONTEXT_WORDS];
        let [flags, count, context @ ..] = &mut words;
        *flags = resume.into();
        *count = CONTEXT_WORDS as u64;
        context.copy_from_slice(&registers[..CONTEXT_WORDS]);
        self.thread().invoke(label::TCB_WRITE_REGISTERS, &words);
    }

    /// Stops the child, on whatever core it runs. A system call that it was in will be made again.
    pub fn suspend(self) {
        self.thread().invoke(label::TCB_SUSPEND, &[]);
    }

    /// Lets the child go on after a fault or a suspension. A faulting instruction is tried again.
    pub fn resume(self) {
        self.thread().resume();
    }

    pub fn thread(self) -> Thread {
        Thread(syscall::CHILD_TCB_SLOTS + u64::from(self.0))
    }
}

/// Another domain's thread, by the slot that has the capability to it.
#[derive(Clone, Copy)]
pub struct Thread(pub u64);

/// The registers from which a thread's stack is unwound.
#[derive(Clone, Copy, PartialEq)]
pub struct Frame {
    pub pc: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub link_register: u64,
    /// A sum of all general registers.
    pub checksum: u64,
}

impl Thread {
    /// Reads the registers. A thread on another core stops only for as long as that takes.
    pub fn registers(self) -> Registers {
        let info = Info::new(label::TCB_READ_REGISTERS, 2);
        // SAFETY: Reading a thread's registers changes nothing.
        let (_, first) = unsafe { syscall::call(self.0, info, &[0, CONTEXT_WORDS as u64]) };
        let mut registers = [0; size_of::<Registers>() / 8];
        for (index, register) in registers[..CONTEXT_WORDS].iter_mut().enumerate() {
            *register = first.get(index).copied().unwrap_or_else(|| word(index));
        }
        registers
    }

    pub fn frame(self) -> Frame {
        let registers = self.registers();
        Frame {
            pc: registers[arch::CONTEXT_PC],
            stack_pointer: registers[arch::CONTEXT_SP],
            frame_pointer: registers[arch::CONTEXT_FRAME],
            link_register: registers[arch::CONTEXT_RETURN],
            checksum: registers.iter().fold(0, |sum: u64, word| sum.rotate_left(7) ^ word),
        }
    }

    /// Returns the address of the instruction that the thread has stopped at.
    pub fn pc(self) -> u64 {
        let info = Info::new(label::TCB_READ_REGISTERS, 2);
        // SAFETY: Reading a thread's registers changes nothing.
        let (_, registers) = unsafe { syscall::call(self.0, info, &[0, 1]) };
        registers[arch::CONTEXT_PC]
    }

    /// Lets the thread go on at another instruction. Its other registers stay as they are.
    pub fn resume_at(self, pc: u64) {
        const RESUME: u64 = 1;
        const { assert!(arch::CONTEXT_PC == 0) };
        self.invoke(label::TCB_WRITE_REGISTERS, &[RESUME, 1, pc]);
    }

    pub(crate) fn resume(self) {
        self.invoke(label::TCB_RESUME, &[]);
    }

    #[inline]
    fn invoke(self, label: u64, words: &[u64]) {
        // SAFETY: The slot holds another domain's thread, or nothing.
        unsafe { syscall::invoke(self.0, label, &[], words) }
    }
}

/// Returns the address of an entry in the capability table that `hydra-image` puts in a root slot.
#[inline]
pub const fn table_slot(root_slot: u8, index: u64) -> u64 {
    (root_slot as u64) << ROOT_SLOT_SHIFT | index
}

fn initial_registers(pc: u64, sp: u64) -> Registers {
    let mut registers: Registers = [0; _];
    registers[arch::CONTEXT_PC] = pc;
    registers[arch::CONTEXT_SP] = sp;
    registers
}

/// One frame of a child's mapping of ordinary memory, and the capabilities to change its rights.
#[derive(Clone, Copy)]
pub struct MappedFrame {
    /// The root slot of the table of frame capabilities that `hydra-image` adds.
    pub table_slot: u8,
    /// The frame's index in that table.
    pub index: u64,
    /// The root slot of the child's address space.
    pub vspace_slot: u8,
    /// The frame's address in the child.
    pub address: u64,
    pub executable: bool,
}

impl MappedFrame {
    /// Maps the frame read-only, also where the boot code has left its place empty.
    pub fn map(self) {
        let (frame, vspace, words) = self.message(false);
        // SAFETY: Root slots hold only other domains' address spaces, so ours is unchanged.
        unsafe { syscall::invoke(frame, arch::PAGE_MAP, &[vspace], &words) }
    }

    /// Takes every right away.
    pub fn close(self) {
        let (frame, vspace, [address, _, attributes]) = self.message(false);
        // SAFETY: As in `map`.
        unsafe { syscall::invoke(frame, arch::PAGE_MAP, &[vspace], &[address, 0, attributes]) }
    }

    /// Maps the frame again in its place. The kernel flushes the old rights from every core.
    ///
    /// Only a frame that this function has made writable may be made read-only. The kernel has then
    /// accepted the same mapping with more rights, so the call does not wait for a reply.
    #[inline]
    pub fn set_writable(self, writable: bool) {
        let (frame, vspace, words) = self.message(writable);
        // SAFETY: As in `map`.
        unsafe {
            match writable {
                true => syscall::invoke(frame, arch::PAGE_MAP, &[vspace], &words),
                false => syscall::invoke_unchecked(frame, arch::PAGE_MAP, vspace, words),
            }
        }
    }

    /// Returns the frame's slot, the address space's slot, and the arguments of the mapping call.
    #[inline]
    fn message(self, writable: bool) -> (u64, u64, [u64; 3]) {
        const READ: u64 = 2;
        let attributes = arch::page_attributes(self.executable);
        (
            table_slot(self.table_slot, self.index),
            u64::from(self.vspace_slot) << ROOT_SLOT_SHIFT,
            [self.address, READ | u64::from(writable), attributes],
        )
    }
}

/// What a child did that the kernel would not allow.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The instruction at `pc` could not access `address`. `forbidden` says that the page's rights
    /// may be the only cause, as opposed to a misaligned address, say.
    Memory { pc: u64, address: u64, access: Access, forbidden: bool },
    /// The child made an unknown system call, or used a capability that it lacks.
    Syscall { pc: u64 },
    /// The child ran an undefined or trapping instruction. `pc` is zero if the kernel omits it.
    Exception { pc: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// The fault message that libmicrokit has just received. The next system call overwrites it.
#[derive(Clone, Copy)]
pub struct Trap(pub(crate) Info);

impl Trap {
    #[inline]
    pub fn fault(self) -> Fault {
        Fault::decode(self.0, word)
    }
}

impl Fault {
    pub(crate) fn decode(info: Info, word: impl Fn(usize) -> u64) -> Self {
        match info.label() {
            arch::VM_FAULT => {
                let pc = word(0);
                let address = word(1);
                let is_fetch = word(2) != 0;
                let status = word(3);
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
