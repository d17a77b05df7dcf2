//! Bounds-checked access to a device's memory-mapped registers.

use core::ptr::NonNull;

use hydra_microkit::{Clock, Mapping, arch};
use hydra_peripherals::Registers;

/// Uncached memory that this domain alone maps.
pub struct Mmio(NonNull<[u8]>);

impl Mmio {
    pub fn new(mapping: Mapping) -> Self {
        Self(mapping.into_raw())
    }

    pub fn get<T: Into<u32>>(&self, offset: usize) -> T {
        // SAFETY: `at` has checked the bounds and the alignment, and any bits are a number.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    /// Writes a register of any width, after all earlier writes.
    pub fn put<T>(&self, offset: usize, value: T) {
        arch::barrier();
        // SAFETY: `at` has checked the bounds and the alignment.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }

    fn at<T>(&self, offset: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()) && offset + size_of::<T>() <= self.0.len());
        self.0.cast::<u8>().as_ptr().wrapping_add(offset).cast()
    }
}

impl Registers for Mmio {
    fn read(&self, offset: usize) -> u32 {
        self.get(offset)
    }

    fn write(&self, offset: usize, value: u32) {
        self.put(offset, value);
    }

    fn now_ns(&self) -> u64 {
        Clock::default().now_ns()
    }
}
