//! The vault's heap. Whatever is freed is zeroed, so no deleted key lingers in a library's copy.
#![allow(unsafe_code, reason = "this is the allocator")]

use core::alloc::{GlobalAlloc, Layout};
use core::cell::RefCell;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use critical_section::Mutex;
use hydra_microkit::Mapping;
use rlsf::Tlsf;
use zeroize::optimization_barrier;

#[global_allocator]
static HEAP: Heap = Heap(Mutex::new(RefCell::new(Tlsf::new())));

/// An allocator for blocks of up to 2²⁹ bytes, in 16 classes for each power of two.
struct Heap(Mutex<RefCell<Tlsf<'static, u32, u16, 24, 16>>>);

/// Gives the heap its memory. Call this before anything is allocated.
pub fn start(region: Mapping) {
    critical_section::with(|cs| {
        _ = HEAP.0.borrow_ref_mut(cs).insert_free_block(region.into_private())
    });
}

// SAFETY: `Tlsf` hands out each block once, and with the layout that was asked for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = critical_section::with(|cs| self.0.borrow_ref_mut(cs).allocate(layout));
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller gives back a block from `alloc`, with its layout.
        critical_section::with(|cs| unsafe {
            block.write_bytes(0, layout.size());
            optimization_barrier(&*block);
            self.0.borrow_ref_mut(cs).deallocate(NonNull::new_unchecked(block), layout.align());
        });
    }
}

/// Takes the place of the compiler's own, which needs over twice as many instructions. Every
/// request's buffers are zeroed before and after their use.
///
/// # Safety
/// As for C's `memset`. The writes are volatile, or the compiler would make them calls of this.
#[unsafe(no_mangle)]
unsafe extern "C" fn memset(start: *mut u8, value: i32, length: usize) -> *mut u8 {
    let word = u64::from_ne_bytes([value as u8; _]);
    // SAFETY: The caller lends the bytes, and any bits are a valid `MaybeUninit`.
    unsafe {
        let bytes = core::slice::from_raw_parts_mut(start.cast::<MaybeUninit<u8>>(), length);
        let (head, words, tail) = bytes.align_to_mut::<MaybeUninit<u64>>();
        let (runs, words) = words.as_chunks_mut::<16>();
        let fill = |to: &mut MaybeUninit<u64>| to.as_mut_ptr().write_volatile(word);
        runs.iter_mut().for_each(|run| run.iter_mut().for_each(fill));
        words.iter_mut().for_each(fill);
        head.iter_mut().chain(tail).for_each(|to| to.as_mut_ptr().write_volatile(value as u8));
    }
    start
}

struct OneThread;

critical_section::set_impl!(OneThread);

// SAFETY: A domain has one thread, and takes no interrupt in the middle of its code.
unsafe impl critical_section::Impl for OneThread {
    unsafe fn acquire() {}

    unsafe fn release((): ()) {}
}
