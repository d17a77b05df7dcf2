//! The test domains' assembly code for RISC-V.

use core::arch::{asm, naked_asm};

const REPLY_SLOT: u64 = 4;

/// A little over a third of the ticks that `hmac-sha256` takes for 10 MiB.
pub const TICKS_TO_WAIT: u32 = 210;

/// The status of a memory fault, when a page's rights forbade a write.
pub const WRITE_FORBIDDEN: u64 = 7;

/// Makes any system call, with a slot, a message's tag and four words. Returns the same registers.
pub unsafe fn syscall(number: i64, mut r: [u64; 6]) -> [u64; 6] {
    // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
    unsafe {
        asm!("ecall", in("a7") number, inout("a0") r[0], inout("a1") r[1], inout("a2") r[2],
            inout("a3") r[3], inout("a4") r[4], inout("a5") r[5], inout("a6") REPLY_SLOT => _);
    }
    r
}

/// Stores a word, with an instruction that faults if the address is misaligned.
pub unsafe fn store_aligned(address: u64, value: u64) {
    // QEMU reports an atomic store to a missing page as a load, so only a misaligned one is atomic.
    if address.is_multiple_of(8) {
        // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
        return unsafe { (address as *mut u64).write_volatile(value) };
    }
    // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
    unsafe {
        asm!(".option push", ".option arch, +a", "amoswap.d.rl zero, {}, ({})", ".option pop",
            in(reg) value, in(reg) address);
    }
}

#[inline(always)]
pub fn stack_pointer() -> *mut u64 {
    let pointer;
    // SAFETY: The instruction only reads a register.
    unsafe { asm!("mv {}, sp", out(reg) pointer) }
    pointer
}

/// Writes a mark to an otherwise unused floating-point register and to the rounding mode. Returns
/// zero if both were zero before.
pub fn mark_floats() -> u64 {
    let (register, mode): (u64, u64);
    // SAFETY: Nothing in this domain rounds a number.
    unsafe {
        asm!("fmv.x.d {register}, f30", "frrm {mode}", "fmv.d.x f30, {mark}", "fsrm {mark}",
            register = out(reg) register, mode = out(reg) mode, mark = in(reg) 1_u64, out("f30") _);
    }
    register | mode
}

/// Pushes until the stack has run out.
pub fn overflow_stack() -> ! {
    // SAFETY: The code never returns.
    unsafe { asm!("2:", "addi sp, sp, -16", "sd zero, 0(sp)", "j 2b", options(noreturn)) }
}

/// Runs a breakpoint instruction.
pub fn breakpoint() -> ! {
    // SAFETY: The code never returns.
    unsafe { asm!("ebreak", options(noreturn)) }
}

/// Marks every register, sleeps, and returns for each register the bits that have changed.
pub fn changes_while_asleep() -> [u64; 64] {
    let mut found = core::array::from_fn(|index| 0x5a00 + index as u64);
    let marks = found;
    // SAFETY: The function writes only these 64 words, and preserves the callee-saved registers.
    unsafe { sleep_with_marks(&mut found) };
    core::array::from_fn(|index| found[index] ^ marks[index])
}

/// Loads the registers from `found`, and stores them back after the sleep, except for x0 and the
/// stack pointer. x10 and x17 get no mark: they hold the pointer and the system call's number.
#[unsafe(naked)]
unsafe extern "C" fn sleep_with_marks(found: &mut [u64; 64]) {
    naked_asm!(
        ".option push",
        ".option arch, +d",
        ".macro each_register op, base",
        ".irp n, 1,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r".ifnc \op\n, ld10",
        r"\op x\n, 8 * \n(\base)",
        ".endif",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"f\op f\n, 256 + 8 * \n(\base)",
        ".endr",
        ".endm",
        "addi sp, sp, -512",
        "each_register sd, sp",
        "each_register ld, a0",
        // Yield.
        "li a7, -11",
        "ecall",
        "each_register sd, a0",
        "each_register ld, sp",
        "addi sp, sp, 512",
        ".purgem each_register",
        ".option pop",
        "ret",
    )
}
