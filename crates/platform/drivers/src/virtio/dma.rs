//! The one region that virtio devices are told about. QEMU keeps it coherent.
//!
//! The region's first page holds bounce slots, for the small buffers that `virtio-drivers` keeps on
//! the stack. The rest is handed out once and never freed.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use hydra_manifest::Hardware;
use hydra_microkit::{PAGE, mapping};
use virtio_drivers::{BufferDirection, Hal, PhysAddr};

const BOUNCE_SLOT: usize = PAGE / u8::BITS as usize;

// `Hal` has no `self`, so the allocator's state is global.
static START: AtomicUsize = AtomicUsize::new(0);
static SIZE: AtomicUsize = AtomicUsize::new(0);
static PHYSICAL: AtomicU64 = AtomicU64::new(0);
static USED: AtomicUsize = AtomicUsize::new(PAGE);
static SLOTS_IN_USE: AtomicU8 = AtomicU8::new(0);

/// A proof that the DMA region has been set up.
pub struct Dma(());

impl Dma {
    /// Sets the region up, unless that has been done.
    pub fn get(hardware: &Hardware) -> Self {
        if START.load(Relaxed) == 0 {
            let region = mapping!("dma").into_raw();
            START.store(region.cast::<u8>().as_ptr() as usize, Relaxed);
            SIZE.store(region.len(), Relaxed);
            PHYSICAL.store(hardware.dma.get().into(), Relaxed);
        }
        Self(())
    }

    /// Allocates `N` zeroed buffers that a device can reach without a bounce.
    pub(super) fn buffers<const BYTES: usize, const N: usize>(
        &self,
    ) -> &'static mut [[u8; BYTES]; N] {
        let (_, start) = Self::dma_alloc((BYTES * N).div_ceil(PAGE), BufferDirection::Both);
        // SAFETY: The pages are zeroed, large enough, and handed out only this once.
        unsafe { start.cast().as_mut() }
    }

    fn at(offset: usize) -> (PhysAddr, NonNull<u8>) {
        let pointer = NonNull::new((START.load(Relaxed) + offset) as *mut u8);
        (PHYSICAL.load(Relaxed) + offset as u64, pointer.expect("the region is mapped"))
    }
}

// SAFETY: Pages come from a region that seL4 zeroed, and each is handed out once. A bounce slot
// belongs to one buffer from `share` to `unshare`.
unsafe impl Hal for Dma {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let offset = USED.fetch_add(pages * PAGE, Relaxed);
        assert!(offset + pages * PAGE <= SIZE.load(Relaxed), "the DMA region is too small");
        Self::at(offset)
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the PCI transport asks")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        let offset = (buffer.cast::<u8>().as_ptr() as usize).wrapping_sub(START.load(Relaxed));
        if offset < SIZE.load(Relaxed) {
            return Self::at(offset).0;
        }
        let slot = SLOTS_IN_USE.load(Relaxed).trailing_ones();
        assert!(slot < u8::BITS && buffer.len() <= BOUNCE_SLOT);
        SLOTS_IN_USE.fetch_or(1 << slot, Relaxed);
        let (physical, bounce) = Self::at(slot as usize * BOUNCE_SLOT);
        // SAFETY: The caller lends a valid buffer, and the slot is free and large enough.
        unsafe { bounce.copy_from_nonoverlapping(buffer.cast(), buffer.len()) };
        physical
    }

    unsafe fn unshare(physical: PhysAddr, buffer: NonNull<[u8]>, direction: BufferDirection) {
        let offset = (physical - PHYSICAL.load(Relaxed)) as usize;
        if offset >= PAGE {
            return;
        }
        if direction != BufferDirection::DriverToDevice {
            // SAFETY: `share` gave this slot to this buffer, which is writable.
            unsafe { Self::at(offset).1.copy_to_nonoverlapping(buffer.cast(), buffer.len()) };
        }
        SLOTS_IN_USE.fetch_and(!(1 << (offset / BOUNCE_SLOT)), Relaxed);
    }
}
