//! A list of bounded length with a fixed layout.

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct List<T, const N: usize> {
    length: U16,
    items: [T; N],
}

impl<T: FromBytes + Copy, const N: usize> List<T, N> {
    pub fn new(items: &[T]) -> Option<Self> {
        let mut list = Self::new_zeroed();
        list.items.get_mut(..items.len())?.copy_from_slice(items);
        list.length = u16::try_from(items.len()).ok()?.into();
        Some(list)
    }

    pub fn items(&self) -> &[T] {
        &self.items[..N.min(self.length.into())]
    }
}

impl<const N: usize> List<u8, N> {
    /// Returns the items as text, or an empty string if they are not UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(self.items()).unwrap_or_default()
    }
}
