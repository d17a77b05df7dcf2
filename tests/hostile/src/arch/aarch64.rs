//! The test domains' assembly code for AArch64.

use core::arch::{asm, naked_asm};

const REPLY_SLOT: u64 = 4;

/// A little over a third of the ticks that `hmac-sha256` takes for 10 MiB.
pub const TICKS_TO_WAIT: u32 = 6;

/// The status of a memory fault, when a page's rights forbade a write.
pub const WRITE_FORBIDDEN: u64 = 0x4f;

/// Makes any system call, with a slot, a message's tag and four words. Returns the same registers.
pub unsafe fn syscall(number: i64, mut r: [u64; 6]) -> [u64; 6] {
    // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
    unsafe {
        asm!("svc #0", in("x7") number, inout("x0") r[0], inout("x1") r[1], inout("x2") r[2],
            inout("x3") r[3], inout("x4") r[4], inout("x5") r[5], inout("x6") REPLY_SLOT => _);
    }
    r
}

/// Stores a word, with an instruction that faults if the address is misaligned.
pub unsafe fn store_aligned(address: u64, value: u64) {
    // SAFETY: Deliberately unsound: the tests want to see what the kernel does about it.
    unsafe { asm!("stlr {}, [{}]", in(reg) value, in(reg) address) }
}

#[inline(always)]
pub fn stack_pointer() -> *mut u64 {
    let pointer;
    // SAFETY: The instruction only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer) }
    pointer
}

/// Writes a mark to an otherwise unused floating-point register and to the rounding mode. Returns
/// zero if both were zero before.
pub fn mark_floats() -> u64 {
    let (register, mode): (u64, u64);
    // SAFETY: Nothing in this domain rounds a number.
    unsafe {
        asm!("mov {register}, v30.d[1]", "mrs {mode}, fpcr", "mov v30.d[1], {mark}", "msr fpcr, {mark}",
            register = out(reg) register, mode = out(reg) mode, mark = in(reg) 0x40_0000_u64, out("v30") _);
    }
    register | mode
}

/// Pushes until the stack has run out.
pub fn overflow_stack() -> ! {
    // SAFETY: The code never returns.
    unsafe { asm!("2:", "str xzr, [sp, #-16]!", "b 2b", options(noreturn)) }
}

/// Runs a breakpoint instruction.
pub fn breakpoint() -> ! {
    // SAFETY: The code never returns.
    unsafe { asm!("brk #0", options(noreturn)) }
}

/// Marks every register, sleeps, and returns for each register the bits that have changed.
pub fn changes_while_asleep() -> [u64; 96] {
    let mut found = [0; 96];
    // SAFETY: The function writes only these 96 words, and preserves the callee-saved registers.
    unsafe { sleep_with_marks(&mut found) };
    for (index, value) in (0..).zip(&mut found) {
        *value ^=
            if index < 32 { 0x5a00 + index } else { (0x70 + index / 2) * 0x0101_0101_0101_0101 };
    }
    found
}

/// Stores x0 to x30, a spare word, and v0 to v31 in `found` after the sleep. x0 and x7 get no mark,
/// because they hold the pointer and the system call's number.
#[unsafe(naked)]
unsafe extern "C" fn sleep_with_marks(found: &mut [u64; 96]) {
    naked_asm!(
        ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
        r"str x\n, [sp, #-16]!",
        ".endr",
        ".irp n, 8,9,10,11,12,13,14,15",
        r"str d\n, [sp, #-16]!",
        ".endr",
        "mov x1, #0x5a1f",
        "str x1, [x0, #248]",
        ".irp n, 1,2,3,4,5,6,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
        r"mov x\n, #0x5a00 + \n",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"movi v\n\().16b, #0x80 + \n",
        ".endr",
        // Yield.
        "mov x7, #-11",
        "svc #0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
        r"str x\n, [x0, #8 * \n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"add x1, x0, #256 + 16 * \n",
        r"st1 {{v\n\().16b}}, [x1]",
        ".endr",
        ".irp n, 15,14,13,12,11,10,9,8",
        r"ldr d\n, [sp], #16",
        ".endr",
        ".irp n, 30,29,28,27,26,25,24,23,22,21,20,19,18",
        r"ldr x\n, [sp], #16",
        ".endr",
        "ret",
    )
}
