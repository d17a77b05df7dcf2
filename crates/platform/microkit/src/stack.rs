//! Wipes the secrets that finished functions have left on the stack and in registers.

use crate::arch;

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

    /// Zeroes the stack below the caller's frame, and every register that a call may change.
    ///
    /// Wiping a value on drop misses the copies that moves and spills make.
    #[inline(always)]
    pub fn wipe(self) {
        // SAFETY: `new` was promised that this is the bottom of the stack.
        unsafe { arch::wipe_stack_from(self.bottom) }
    }
}
