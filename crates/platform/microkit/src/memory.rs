//! Memory that the system description maps into this domain.
//!
//! Memory that another domain can change is never lent as plain bytes. It is either atomics or
//! reached by copying.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering};

use zerocopy::{FromBytes, Immutable};

use crate::arch::{self, copy_page};

pub const PAGE: usize = 4096;

/// A private copy of one page.
pub type Page = [u8; PAGE];

/// A word that the Microkit tool fills in with `setvar`.
#[repr(transparent)]
pub struct Variable(AtomicU64);

impl Variable {
    #[doc(hidden)]
    pub const fn unset() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn get(&self) -> u64 {
        // SAFETY: The pointer comes from a reference. The read is volatile because the compiler
        // sees no write to the word, and would otherwise take it for zero.
        unsafe { self.0.as_ptr().read_volatile() }
    }
}

/// Returns the value of the `setvar` symbol with this name.
#[macro_export]
macro_rules! variable {
    ($name:expr) => {{
        #[unsafe(export_name = $name)]
        #[used]
        static VARIABLE: $crate::Variable = $crate::Variable::unset();
        VARIABLE.get()
    }};
}

/// Takes the region that is mapped with `setvar_vaddr="NAME_vaddr"` and `setvar_size="NAME_size"`.
///
/// A name can appear once in a program, and evaluating it twice panics, so each region has one
/// [`Mapping`]. The macro also panics if the region is not mapped, unless it is marked `optional`.
#[macro_export]
macro_rules! mapping {
    ($name:literal) => {
        $crate::mapping!(optional $name).expect("the region is not mapped")
    };
    (optional $name:literal) => {{
        static TAKEN: core::sync::atomic::AtomicBool = core::sync::atomic::AtomicBool::new(false);
        assert!(!TAKEN.swap(true, core::sync::atomic::Ordering::Relaxed));
        let address = $crate::variable!(concat!($name, "_vaddr"));
        let size = $crate::variable!(concat!($name, "_size"));
        // SAFETY: The Microkit tool sets both symbols from the mapping that it makes.
        unsafe { $crate::Mapping::new(address, size) }
    }};
}

/// The sole handle on a mapped region.
pub struct Mapping(NonNull<[u8]>);

impl Mapping {
    /// Returns `None` if the address is zero, as it is if the system description lacks the mapping.
    ///
    /// # Safety
    /// Whole pages must be mapped there for the life of the domain, and have no other handle.
    pub unsafe fn new(address: u64, size: u64) -> Option<Self> {
        Some(Self(NonNull::slice_from_raw_parts(NonNull::new(address as *mut u8)?, size as usize)))
    }

    /// Returns the region as words that other domains may read or write at any time.
    pub fn into_shared(self) -> &'static [AtomicU64] {
        // SAFETY: The region is mapped, aligned to a page, and only ever reached as atomics.
        unsafe { core::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    /// Returns the region as pages that other domains may read or write at any time.
    pub fn into_window(self) -> Window {
        Window(self.into_shared().as_chunks().0)
    }

    /// Returns the contents of a region that `hydra-image` filled in.
    pub fn into_constant<T: FromBytes + Immutable>(self) -> &'static T {
        &self.into_constants()[0]
    }

    /// Returns the contents of a region that `hydra-image` filled in, as many `T`s as fit.
    pub fn into_constants<T: FromBytes + Immutable>(self) -> &'static [T] {
        const { assert!(align_of::<T>() <= PAGE) };
        // SAFETY: Any bytes are a `T`, and `hydra-image` refuses a writable
        // mapping of a region that it fills.
        unsafe {
            core::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<T>())
        }
    }

    /// Returns a region that no other domain maps, as many `T`s as fit.
    pub fn into_private<T: FromBytes>(self) -> &'static mut [T] {
        const { assert!(align_of::<T>() <= PAGE) };
        // SAFETY: Any bytes are a `T`, and this was the only handle. `hydra-image`'s audit refuses
        // any second mapping of attest's private regions, and an untrusted one of recovery's.
        unsafe {
            core::slice::from_raw_parts_mut(self.0.as_ptr().cast(), self.0.len() / size_of::<T>())
        }
    }

    /// Returns the region for a driver to use as registers or for DMA.
    pub fn into_raw(self) -> NonNull<[u8]> {
        self.0
    }
}

/// Pages of another domain, which that domain may change at any time.
#[derive(Clone, Copy)]
pub struct Window(&'static [[AtomicU64; PAGE / 8]]);

impl Window {
    /// # Safety
    /// `pages` pages of ordinary memory must be mapped at `address` for the life of the domain,
    /// and be reached only through windows.
    pub unsafe fn new(address: u64, pages: usize) -> Self {
        Self(match pages {
            0 => &[],
            // SAFETY: The caller promises that the pages are mapped.
            _ => unsafe { core::slice::from_raw_parts(address as *const _, pages) },
        })
    }

    pub fn pages(self) -> usize {
        self.0.len()
    }

    pub fn words(self, index: usize) -> &'static [AtomicU64; PAGE / 8] {
        &self.0[index]
    }

    #[inline]
    pub fn read(self, first: usize, pages: &mut [Page]) {
        for (from, to) in self.0[first..][..pages.len()].iter().zip(pages) {
            // SAFETY: Source and destination are each one page, and `to` is ours to write.
            unsafe { copy_page(from.as_ptr().cast(), to.as_mut_ptr()) }
        }
    }

    pub fn write(self, index: usize, page: &Page) {
        // SAFETY: Both are whole pages, and atomics may change behind a shared reference.
        unsafe { copy_page(page.as_ptr(), self.0[index].as_ptr().cast_mut().cast()) }
    }

    #[inline]
    pub fn copy_from(self, index: usize, source: Self, source_index: usize) {
        let from = source.0[source_index].as_ptr();
        let to = self.0[index].as_ptr();
        // SAFETY: Both are whole pages, and atomics may change behind a shared reference.
        unsafe { copy_page(from.cast(), to.cast_mut().cast()) }
    }

    /// Compares page `index` with that of another window. Returns a bit for each sixteenth in which
    /// they differ. The lowest bit is for the last.
    #[inline]
    pub fn compare(self, other: Self, index: usize) -> u16 {
        // SAFETY: Both are whole pages.
        unsafe {
            arch::compare_pages(self.0[index].as_ptr().cast(), other.0[index].as_ptr().cast())
        }
    }

    /// Flushes the instruction caches, so that code runs from page `index` as it is now.
    pub fn unify_caches(self, index: usize) {
        let start = self.0[index].as_ptr() as u64;
        arch::unify_caches(start, start + PAGE as u64);
    }

    /// Writes page `index` from the caches to RAM, so that its old bytes do not survive a reset.
    pub fn clean_to_ram(self, index: usize) {
        let start = self.0[index].as_ptr() as u64;
        arch::clean_to_ram(start, start + PAGE as u64);
    }

    pub fn clear(self, index: usize) {
        self.0[index].iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }
}
