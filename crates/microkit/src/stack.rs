//! Wipes what finished functions have left behind.

use core::arch::naked_asm;

/// This domain's stack.
#[derive(Clone, Copy)]
pub struct Stack {
    bottom: u64,
}

impl Stack {
    /// # Safety
    /// `bottom` must be the lowest address of this domain's stack.
    pub unsafe fn new(bottom: u64) -> Self {
        Self { bottom }
    }

    /// Zeroes all of it below the caller's frame, and every register that a call may change.
    ///
    /// Wiping a value on drop misses the copies that moves and spills make.
    #[inline(always)]
    pub fn wipe(self) {
        // SAFETY: Nothing lives below the stack pointer: AArch64 has no red zone, and the kernel
        // keeps nothing there.
        unsafe { wipe_from(self.bottom) }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn wipe_from(bottom: u64) {
    naked_asm!(
        ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        r"movi v\n\().16b, #0",
        ".endr",
        // The low halves of these are the caller's.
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
        // The last KiB overlaps what is done.
        ".rept 16",
        "st1 {{v0.16b-v3.16b}}, [x1], #64",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
        r"mov x\n, xzr",
        ".endr",
        "ret",
    )
}
