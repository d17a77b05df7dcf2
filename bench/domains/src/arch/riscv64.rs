//! Calls SHA-256 in Debian's riscv64 OpenSSL. The other routines need extensions, or are in C.

#[link(name = "crypto", kind = "static")]
unsafe extern "C" {
    fn sha256_block_data_order_riscv64(state: &mut [u32; 8], input: *const u8, blocks: usize);
}

/// Passes SHA-256 to `time`.
///
/// # Safety
/// The bytes must be whole pages that nothing else uses.
pub unsafe fn each_routine(bytes: *mut u8, length: usize, mut time: impl FnMut(&mut dyn FnMut())) {
    // SAFETY: The caller guarantees that the bytes are ours alone.
    time(&mut || unsafe { sha256_block_data_order_riscv64(&mut [0; _], bytes, length / 64) });
}
