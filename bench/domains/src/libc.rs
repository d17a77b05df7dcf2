//! The few functions of the C library that Mbed TLS calls on the paths that are timed. The heap is
//! the same allocator as the vault's.

use core::alloc::Layout;
use core::ptr::{NonNull, null_mut};

use hydra_microkit::Mapping;
use rlsf::Tlsf;

const ALIGNMENT: usize = 16;

static mut HEAP: Tlsf<'static, u32, u16, 24, 16> = Tlsf::new();

#[unsafe(no_mangle)]
static __stack_chk_guard: u64 = 1;

fn with_heap<T>(work: impl FnOnce(&mut Tlsf<'static, u32, u16, 24, 16>) -> T) -> T {
    let heap = &raw mut HEAP;
    // SAFETY: A domain has one thread, and no caller comes back here from `work`.
    work(unsafe { &mut *heap })
}

pub fn start_heap(region: Mapping) {
    with_heap(|heap| _ = heap.insert_free_block(region.into_private()));
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let layout = Layout::from_size_align(count * size, ALIGNMENT).ok();
    let Some(block) = layout.and_then(|layout| with_heap(|heap| heap.allocate(layout))) else {
        return null_mut();
    };
    // SAFETY: The block has that size.
    unsafe { block.write_bytes(0, count * size) };
    block.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Option<NonNull<u8>>) {
    if let Some(block) = block {
        // SAFETY: The caller has the block from `calloc`.
        with_heap(|heap| unsafe { heap.deallocate(block, ALIGNMENT) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __explicit_bzero_chk(bytes: *mut u8, length: usize, _room: usize) {
    // SAFETY: The caller passes a buffer of that length.
    unsafe { bytes.write_bytes(0, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __memset_chk(bytes: *mut u8, value: i32, length: usize, _: usize) -> *mut u8 {
    // SAFETY: The caller passes a buffer of that length.
    unsafe { bytes.write_bytes(value as u8, length) };
    bytes
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __memcpy_chk(
    to: *mut u8,
    from: *const u8,
    length: usize,
    _: usize,
) -> *mut u8 {
    // SAFETY: The caller passes two buffers of that length.
    unsafe { to.copy_from(from, length) };
    to
}

/// Returns what Linux would say of a Cortex-A53: NEON, AES, PMULL, SHA-1 and SHA-256.
#[unsafe(no_mangle)]
extern "C" fn getauxval(_kind: u64) -> u64 {
    0b111_1011
}

/// Defines functions that succeed and do nothing, since a domain has one thread.
macro_rules! succeeding {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            0
        }
    )+};
}

succeeding!(pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock, pthread_mutex_destroy);

// GCC calls these two on RISC-V. Rust's own are built for soft floats, and so cannot be linked.

#[unsafe(no_mangle)]
extern "C" fn __bswapsi2(word: i32) -> i32 {
    word.swap_bytes()
}

#[unsafe(no_mangle)]
extern "C" fn __bswapdi2(word: i64) -> i64 {
    word.swap_bytes()
}
