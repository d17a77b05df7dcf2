//! Everything that depends on the processor, for RV64GC with Sv39.
//!
//! `aarch64.rs` has the same items, and documents the constants.

use core::arch::{asm, global_asm, naked_asm};

use crate::proxy::{SyscallRegisters, UNKNOWN};
use crate::{PAGE, label};

pub(crate) const PAGE_MAP: u64 = label::named("RISCVPageMap");

pub(crate) const CONTEXT_WORDS: usize = 32;
pub(crate) const CONTEXT_PC: usize = 0;
pub(crate) const CONTEXT_SP: usize = 2;
pub(crate) const CONTEXT_FRAME: usize = 4;
pub(crate) const CONTEXT_RETURN: usize = 1;

pub(crate) const CONTEXT_DESTINATION: usize = 24;

pub(crate) const VM_FAULT: u64 = 6;

pub(crate) const UNKNOWN_SYSCALL_PC: usize = 0;

pub(crate) const SYSCALL_REGISTERS: SyscallRegisters =
    SyscallRegisters { arguments: 3, kept: 1, number: 10 };

pub(crate) const fn is_write(cause: u64) -> bool {
    const STORE_ACCESS_FAULT: u64 = 7;
    cause == STORE_ACCESS_FAULT
}

/// A missing page gives the same cause as one without the right, so either counts as forbidden.
/// A misaligned address is an exception, and no memory fault.
pub(crate) const fn is_forbidden(_cause: u64) -> bool {
    true
}

pub(crate) const fn page_attributes(executable: bool) -> u64 {
    const EXECUTE_NEVER: u64 = 1;
    if executable { 0 } else { EXECUTE_NEVER }
}

/// Makes a system call that carries an empty message and gets none back.
///
/// # Safety
/// The call must not change memory or a thread that Rust relies on.
#[inline]
pub(crate) unsafe fn send(number: i64, slot: u64) {
    // SAFETY: The kernel changes only these registers. The rest is the caller's.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") slot => _, inout("a1") 0_u64 => _,
            options(nostack));
    }
}

/// Makes a system call that swaps a message for its reply. Returns the reply's info word.
///
/// # Safety
/// As for [`send`].
#[inline]
pub(crate) unsafe fn exchange(number: i64, slot: u64, mut info: u64, words: &mut [u64; 4]) -> u64 {
    // SAFETY: The kernel changes only these registers and the IPC buffer. The rest is the caller's.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") slot => _, inout("a1") info,
            inout("a2") words[0], inout("a3") words[1], inout("a4") words[2], inout("a5") words[3],
            inout("a6") 0_u64 => _, options(nostack));
    }
    info
}

/// Makes a system call that receives on the first slot, with the second slot as its reply object.
/// Returns the badge and the info word.
///
/// # Safety
/// As for [`send`].
#[inline]
pub(crate) unsafe fn receive(
    number: i64,
    [mut slot, reply]: [u64; 2],
    mut info: u64,
    words: &mut [u64; 4],
) -> (u64, u64) {
    // SAFETY: As in `exchange`.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") slot, inout("a1") info,
            inout("a2") words[0], inout("a3") words[1], inout("a4") words[2], inout("a5") words[3],
            in("a6") reply, options(nostack));
    }
    (slot, info)
}

/// Takes the place of a system call in a child, and makes it as one that seL4 does not know.
///
/// # Safety
/// Never call this function. `hydra-image` copies its instructions into a child.
#[unsafe(naked)]
pub unsafe extern "C" fn trap_syscall() {
    naked_asm!("addi a7, a7, {unknown}", "ecall", "addi a7, a7, -{unknown}", unknown = const UNKNOWN)
}

/// Stores the floating-point registers from the stack pointer up, and then traps. No system call
/// lets a parent reach them.
///
/// # Safety
/// As for [`trap_syscall`].
#[unsafe(naked)]
pub unsafe extern "C" fn save_floats() {
    naked_asm!(
        ".option push",
        ".option arch, +d",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"fsd f\n, 8 * \n(sp)",
        ".endr",
        "frcsr t1",
        "sd t1, 256(sp)",
        ".option pop",
        "ecall",
    )
}

/// # Safety
/// As for [`trap_syscall`].
#[unsafe(naked)]
pub unsafe extern "C" fn load_floats() {
    naked_asm!(
        ".option push",
        ".option arch, +d",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"fld f\n, 8 * \n(sp)",
        ".endr",
        "ld t1, 256(sp)",
        "fscsr t1",
        ".option pop",
        // The child's code may have been repaired from another core.
        "fence.i",
        "ecall",
    )
}

unsafe extern "C" {
    /// Zeroes the floating-point registers, has the hart fetch all instructions afresh, and
    /// returns. A restarted child runs this routine first. The routine has a page of its own, which
    /// `hydra-image` maps into each such child.
    ///
    /// A child without the right to those registers starts at `hydra_restart_without_fpu`.
    pub fn hydra_restart();
}

global_asm!(
    ".pushsection .text.hydra_restart, \"ax\"",
    ".balign 4096",
    ".globl hydra_restart, hydra_restart_without_fpu",
    ".type hydra_restart, %function",
    ".type hydra_restart_without_fpu, %function",
    "hydra_restart:",
    ".option push",
    ".option arch, +d",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    r"fmv.d.x f\n, zero",
    ".endr",
    "fscsr zero",
    ".option pop",
    ".size hydra_restart, . - hydra_restart",
    "hydra_restart_without_fpu:",
    // The child's code may have been healed from another hart.
    "fence.i",
    "ret",
    ".size hydra_restart_without_fpu, . - hydra_restart_without_fpu",
    ".balign 4096",
    ".popsection",
);

pub(crate) fn trap() -> ! {
    // SAFETY: The instruction only traps.
    unsafe { asm!("unimp", options(noreturn, nomem, nostack)) }
}

#[inline]
pub(crate) fn ticks() -> u64 {
    let ticks;
    // SAFETY: OpenSBI lets user level read the counter, or reads it on its behalf.
    unsafe { asm!("rdtime {}", out(reg) ticks, options(nostack)) }
    ticks
}

/// Returns the rate that the kernel was built with, because no register holds the counter's rate.
pub(crate) fn ticks_per_second() -> u64 {
    include!(concat!(env!("OUT_DIR"), "/timer_frequency.rs"))
}

/// Waits until devices can see every earlier write.
#[inline]
pub fn barrier() {
    // SAFETY: The instruction only waits.
    unsafe { asm!("fence iorw, iorw", options(nostack)) }
}

/// Makes this core fetch all instructions afresh. seL4 has no call that reaches the others, so a
/// restarted child does the same on its own.
pub(crate) fn unify_caches(_start: u64, _end: u64) {
    // SAFETY: The instruction changes no byte of memory.
    unsafe { asm!("fence.i", options(nostack)) }
}

/// Only completes earlier writes. On RISC-V seL4 has no call that cleans a cache, and the supported
/// cores have no instruction for it.
pub(crate) fn clean_to_ram(_start: u64, _end: u64) {
    barrier();
}

/// Copies a page in about 1,040 instructions. Unlike a copy in Rust, assembly may race with another
/// domain's writes: the compiler treats it like a run of relaxed atomic accesses.
///
/// # Safety
/// `from` must be readable, and `to` writable, for a page.
#[inline(never)]
pub(crate) unsafe fn copy_page(from: *const u8, to: *mut u8) {
    macro_rules! copy {
        ($load:literal, $store:literal, $width:literal, $pairs:literal) => {
            asm!(
                "2: .set at, 0",
                concat!(".rept ", $pairs),
                // Two loads come first, so that an in-order core does not wait for either.
                concat!($load, " {one}, at({from})"),
                concat!($load, " {other}, at + ", $width, "({from})"),
                concat!($store, " {one}, at({to})"),
                concat!($store, " {other}, at + ", $width, "({to})"),
                concat!(".set at, at + 2 * ", $width),
                ".endr",
                "addi {from}, {from}, at",
                "addi {to}, {to}, at",
                "bne {from}, {end}, 2b",
                from = inout(reg) from => _, to = inout(reg) to => _, end = in(reg) from.add(PAGE),
                one = out(reg) _, other = out(reg) _, options(nostack),
            )
        };
    }
    // SAFETY: Each step size divides a page. Misaligned pages go by bytes, since many cores trap on
    // a misaligned word.
    unsafe {
        match (from.addr() | to.addr()).is_multiple_of(8) {
            true => copy!("ld", "sd", 8, 64),
            false => copy!("lbu", "sb", 1, 8),
        }
    }
}

/// Compares two pages in about 2,100 instructions. Returns a bit for each sixteenth in which they
/// differ. The lowest bit is for the last.
///
/// # Safety
/// Both must be readable for a page, and aligned.
#[inline(always)]
pub(crate) unsafe fn compare_pages(one: *const u8, other: *const u8) -> u16 {
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
    // SAFETY: The caller promises the pages, and atomics may change behind a shared reference.
    let [one, other] = [one, other].map(|page| unsafe { &*page.cast::<[[AtomicU64; 32]; 16]>() });
    one.iter().zip(other).fold(0, |differing, (one, other)| {
        let any =
            one.iter().zip(other).fold(0, |any, (a, b)| any | a.load(Relaxed) ^ b.load(Relaxed));
        differing << 1 | u16::from(any != 0)
    })
}

/// Zeroes the stack from `bottom` to the stack pointer, and every register that a call may change.
///
/// Nothing lives below the stack pointer: RISC-V has no red zone, and seL4 keeps nothing there.
///
/// # Safety
/// `bottom` must be the lowest address of this domain's stack.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn wipe_stack_from(bottom: u64) {
    naked_asm!(
        ".option push",
        ".option arch, +d",
        ".macro clear_kib base",
        ".set at, 0",
        ".rept 128",
        r"sd zero, at(\base)",
        ".set at, at + 8",
        ".endr",
        ".endm",
        "addi a1, sp, -1024",
        "j 3f",
        "2: clear_kib a0",
        "addi a0, a0, 1024",
        "3: bltu a0, a1, 2b",
        // Wipe the last KiB, which may overlap what the loop has wiped.
        "clear_kib a1",
        ".purgem clear_kib",
        ".irp name, a0,a1,a2,a3,a4,a5,a6,a7,t0,t1,t2,t3,t4,t5,t6",
        r"li \name, 0",
        r"fmv.d.x f\name, zero",
        ".endr",
        ".irp n, 7,8,9,10,11",
        r"fmv.d.x ft\n, zero",
        ".endr",
        ".option pop",
        "ret",
    )
}

/// Returns the instructions of a function that returns `number`: `li a0, number` and `ret`.
pub fn function_returning(number: u8) -> [u32; 2] {
    [u32::from(number) << 20 | 0x513, 0x8067]
}

/// Returns at once, because seL4 lets no domain call RISC-V's firmware. `hydra-image` refuses a
/// system that would reboot in this way.
pub fn reset_by_firmware() {}
