//! Debian's riscv64 OpenSSL. Its other routines need extensions, or are in C.

#[link(name = "crypto", kind = "static")]
unsafe extern "C" {
    fn sha256_block_data_order_riscv64(state: &mut [u32; 8], input: *const u8, blocks: usize);
}

/// Has `time` run SHA-256.
///
/// # Safety
/// The bytes must be whole pages that nothing else uses.
pub unsafe fn each_routine(bytes: *mut u8, length: usize, mut time: impl FnMut(&mut dyn FnMut())) {
    // SAFETY: Passed on to the caller.
    time(&mut || unsafe { sha256_block_data_order_riscv64(&mut [0; _], bytes, length / 64) });
}
