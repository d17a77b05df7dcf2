//! Everything that depends on the processor, for AArch64: instructions and seL4's conventions.
//!
//! Another architecture needs a file beside this one, with the same items. Of the public items,
//! which are for drivers, it needs only those that its boards use.

use core::arch::{asm, global_asm, naked_asm};

use crate::proxy::{SyscallRegisters, UNKNOWN};
use crate::{label, syscall};

pub(crate) const PAGE_MAP: u64 = label::named("ARMPageMap");

/// The number of registers in a `seL4_UserContext`, and the indices of four of them.
pub(crate) const CONTEXT_WORDS: usize = 36;
pub(crate) const CONTEXT_PC: usize = 0;
pub(crate) const CONTEXT_SP: usize = 1;
pub(crate) const CONTEXT_FRAME: usize = 15;
pub(crate) const CONTEXT_RETURN: usize = 16;

/// The index of the register with the capability that `seL4_NBSendRecv` sends on.
pub(crate) const CONTEXT_DESTINATION: usize = 11;

/// The label of a memory fault's message.
pub(crate) const VM_FAULT: u64 = 6;

/// The word of an unknown system call's message that has the instruction's address.
pub(crate) const UNKNOWN_SYSCALL_PC: usize = 8;

pub(crate) const SYSCALL_REGISTERS: SyscallRegisters =
    SyscallRegisters { arguments: 0, kept: 6, number: 12 };

/// A cache line of the Cortex-A53 and A55.
const CACHE_LINE: usize = 64;

pub(crate) const fn is_write(syndrome: u64) -> bool {
    const WRITE_NOT_READ: u64 = 1 << 6;
    syndrome & WRITE_NOT_READ != 0
}

/// Returns whether the page was mapped, and only its rights were in the way.
pub(crate) const fn is_forbidden(syndrome: u64) -> bool {
    const STATUS_WITHOUT_LEVEL: u64 = 0b11_1100;
    const PERMISSION_FAULT: u64 = 0b00_1100;
    syndrome & STATUS_WITHOUT_LEVEL == PERMISSION_FAULT
}

pub(crate) const fn page_attributes(executable: bool) -> u64 {
    const CACHED: u64 = 0b011;
    const EXECUTE_NEVER: u64 = 0b100;
    if executable { CACHED } else { CACHED | EXECUTE_NEVER }
}

/// Makes a system call that carries an empty message and gets none back.
///
/// # Safety
/// The call must not change memory or a thread that Rust relies on.
#[inline]
pub(crate) unsafe fn send(number: i64, slot: u64) {
    // SAFETY: The kernel changes only these registers. The rest is the caller's.
    unsafe {
        asm!("svc #0", in("x7") number, inout("x0") slot => _, inout("x1") 0_u64 => _,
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
        asm!("svc #0", in("x7") number, inout("x0") slot => _, inout("x1") info,
            inout("x2") words[0], inout("x3") words[1], inout("x4") words[2], inout("x5") words[3],
            inout("x6") 0_u64 => _, options(nostack));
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
        asm!("svc #0", in("x7") number, inout("x0") slot, inout("x1") info,
            inout("x2") words[0], inout("x3") words[1], inout("x4") words[2], inout("x5") words[3],
            in("x6") reply, options(nostack));
    }
    (slot, info)
}

/// Takes the place of a system call in a child, and makes it as one that seL4 does not know.
///
/// # Safety
/// Never call this function. `hydra-image` copies its instructions into a child.
#[unsafe(naked)]
pub unsafe extern "C" fn trap_syscall() {
    naked_asm!("add x7, x7, #{unknown}", "svc #0", "sub x7, x7, #{unknown}", unknown = const UNKNOWN)
}

/// Stores the floating-point registers from the stack pointer up, and then traps. No system call
/// lets a parent reach them.
///
/// # Safety
/// As for [`trap_syscall`].
#[unsafe(naked)]
pub unsafe extern "C" fn save_floats() {
    naked_asm!(
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"str q\n, [sp, #16 * \n]",
        ".endr",
        "mrs x9, fpcr",
        "str x9, [sp, #512]",
        "mrs x9, fpsr",
        "str x9, [sp, #520]",
        "svc #0",
    )
}

/// # Safety
/// As for [`trap_syscall`].
#[unsafe(naked)]
pub unsafe extern "C" fn load_floats() {
    naked_asm!(
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"ldr q\n, [sp, #16 * \n]",
        ".endr",
        "ldr x9, [sp, #512]",
        "msr fpcr, x9",
        "ldr x9, [sp, #520]",
        "msr fpsr, x9",
        "svc #0",
    )
}

unsafe extern "C" {
    /// Zeroes the floating-point registers, and returns. A restarted child runs this routine first.
    /// The routine has a page of its own, which `hydra-image` maps into each such child.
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
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    r"movi v\n\().2d, #0",
    ".endr",
    "msr fpcr, xzr",
    "msr fpsr, xzr",
    ".size hydra_restart, . - hydra_restart",
    "hydra_restart_without_fpu:",
    "ret",
    ".size hydra_restart_without_fpu, . - hydra_restart_without_fpu",
    ".balign 4096",
    ".popsection",
);

pub(crate) fn trap() -> ! {
    // SAFETY: The instruction only traps.
    unsafe { asm!("udf #0", options(noreturn, nomem, nostack)) }
}

#[inline]
pub(crate) fn ticks() -> u64 {
    let ticks;
    // SAFETY: Microkit's kernels let user level read the counter.
    unsafe { asm!("isb", "mrs {}, cntpct_el0", out(reg) ticks, options(nostack)) }
    ticks
}

pub(crate) fn ticks_per_second() -> u64 {
    let frequency;
    // SAFETY: As in `ticks`.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) frequency, options(nomem, nostack)) }
    frequency
}

/// Has the core's own timer interrupt after `ticks`. Microkit allows this on QEMU only.
#[inline]
pub fn set_timer(ticks: u64) {
    const ENABLE: u64 = 1;
    // SAFETY: These registers control the timer and nothing else.
    unsafe {
        asm!("msr cntp_tval_el0, {}", "msr cntp_ctl_el0, {}", "isb",
            in(reg) ticks, in(reg) ENABLE, options(nostack));
    }
}

/// Has the firmware reboot the board, by PSCI. The domain needs `smc="true"`.
#[inline]
pub fn reset_by_firmware() {
    const FIRMWARE_SLOT: u64 = 7;
    const CALL: u64 = label::named("ARMSMCCall");
    const SYSTEM_RESET: u64 = 0x8400_0009;
    // SAFETY: The call either reboots the board or changes nothing.
    unsafe { syscall::invoke(FIRMWARE_SLOT, CALL, &[], &[SYSTEM_RESET, 0, 0, 0, 0, 0, 0, 0]) }
}

/// Waits until devices can see every earlier write.
#[inline]
pub fn barrier() {
    // SAFETY: The instruction only waits.
    unsafe { asm!("dsb sy", options(nostack, preserves_flags)) }
}

/// Writes these bytes' cache lines back to memory and invalidates them. User level may not
/// invalidate lines without writing them back.
#[inline]
pub fn flush_data_cache(start: *const u8, length: usize) {
    barrier();
    for offset in (0..length).step_by(CACHE_LINE) {
        let line = start.wrapping_add(offset);
        // SAFETY: The instruction changes nothing that this domain has written.
        unsafe { asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags)) }
    }
    barrier();
}

/// Where Microkit puts a domain's capability to its own address space.
const OWN_VSPACE_SLOT: u64 = 3;

/// Makes every core fetch the instructions at these addresses afresh.
///
/// The instruction caches are indexed by virtual address, and a page is run at another address than
/// the one it is rewritten at. So `ic ivau` would miss its lines, and the kernel must flush them.
pub(crate) fn unify_caches(start: u64, end: u64) {
    const UNIFY: u64 = label::named("ARMVSpaceUnify_Instruction");
    // SAFETY: The call changes no byte of memory.
    unsafe { syscall::invoke(OWN_VSPACE_SLOT, UNIFY, &[], &[start, end]) }
}

/// Writes the cached bytes at these addresses, which must lie in one page, out to RAM.
pub(crate) fn clean_to_ram(start: u64, end: u64) {
    const CLEAN: u64 = label::named("ARMVSpaceClean_Data");
    // SAFETY: The call changes no byte of memory.
    unsafe { syscall::invoke(OWN_VSPACE_SLOT, CLEAN, &[], &[start, end]) }
}

/// Copies a page in 128 instructions. Unlike a copy in Rust, assembly may race with another
/// domain's writes: the compiler treats it like a run of relaxed atomic accesses.
///
/// # Safety
/// `from` must be readable, and `to` writable, for a page.
#[inline(always)]
pub(crate) unsafe fn copy_page(from: *const u8, to: *mut u8) {
    // SAFETY: 64 moves of 64 bytes stay within both pages. Byte lanes need no alignment.
    unsafe {
        asm!(
            ".rept 64",
            "ld1 {{v0.16b-v3.16b}}, [{from}], #64",
            "st1 {{v0.16b-v3.16b}}, [{to}], #64",
            ".endr",
            from = inout(reg) from => _, to = inout(reg) to => _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
    }
}

/// Compares two pages in about 690 instructions, and may race as [`copy_page`] may. Returns a bit
/// for each sixteenth in which they differ. The lowest bit is for the last.
///
/// # Safety
/// Both must be readable for a page.
#[inline(always)]
pub(crate) unsafe fn compare_pages(one: *const u8, other: *const u8) -> u16 {
    let mut differing = 0_u64;
    // SAFETY: 64 loads of 64 bytes stay within each page.
    unsafe {
        asm!(
            ".rept 16",
            ".irp quarter, 0,1,2,3",
            "ld1 {{v0.16b-v3.16b}}, [{one}], #64",
            "ld1 {{v4.16b-v7.16b}}, [{other}], #64",
            r".if \quarter == 0",
            "eor v16.16b, v0.16b, v4.16b",
            ".else",
            "eor v0.16b, v0.16b, v4.16b",
            "orr v16.16b, v16.16b, v0.16b",
            ".endif",
            "eor v1.16b, v1.16b, v5.16b",
            "eor v2.16b, v2.16b, v6.16b",
            "eor v3.16b, v3.16b, v7.16b",
            "orr v1.16b, v1.16b, v2.16b",
            "orr v16.16b, v16.16b, v3.16b",
            "orr v16.16b, v16.16b, v1.16b",
            ".endr",
            "umaxp v16.4s, v16.4s, v16.4s",
            "fmov {any}, d16",
            "cmp {any}, #1",
            "adc {differing}, {differing}, {differing}",
            ".endr",
            one = inout(reg) one => _, other = inout(reg) other => _,
            differing = inout(reg) differing, any = out(reg) _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _,
            out("v6") _, out("v7") _, out("v16") _,
            options(nostack, readonly),
        );
    }
    differing as u16
}

/// Zeroes the stack from `bottom` to the stack pointer, and every register that a call may change.
///
/// Nothing lives below the stack pointer: AArch64 has no red zone, and seL4 keeps nothing there.
///
/// # Safety
/// `bottom` must be the lowest address of this domain's stack.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn wipe_stack_from(bottom: u64) {
    naked_asm!(
        ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"movi v\n\().16b, #0",
        ".endr",
        // The low halves of these registers belong to the caller.
        ".irp n, 8,9,10,11,12,13,14,15",
        r"fmov d\n, d\n",
        ".endr",
        "sub x1, sp, #1024",
        "b 3f",
        "2: .rept 16",
        "st1 {{v0.16b-v3.16b}}, [x0], #64",
        ".endr",
        "3: cmp x0, x1",
        "b.lo 2b",
        // Wipe the last KiB, which may overlap what the loop has wiped.
        ".rept 16",
        "st1 {{v0.16b-v3.16b}}, [x1], #64",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
        r"mov x\n, xzr",
        ".endr",
        "ret",
    )
}

/// Returns the instructions of a function that returns `number`: `mov w0, number` and `ret`.
pub fn function_returning(number: u8) -> [u32; 2] {
    [0x5280_0000 | u32::from(number) << 5, 0xd65f_03c0]
}
