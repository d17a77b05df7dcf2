//! Declares structs whose bytes are their format, on the wire, on a card or in a shared page. Both
//! the domains and the host's tools use the macro.
#![no_std]

/// Gives each struct C's field order and `zerocopy`'s conversions to and from bytes.
///
/// Every field must have an alignment of one, so there is no padding. A first line such as
/// `derive(Debug);` derives more traits for all of them.
#[macro_export]
macro_rules! layouts {
    (derive $traits:tt; $($item:item)+) => {$(
        #[derive $traits]
        #[derive(Clone, Copy, ::zerocopy::FromBytes, ::zerocopy::IntoBytes)]
        #[derive(::zerocopy::Immutable, ::zerocopy::KnownLayout, ::zerocopy::Unaligned)]
        #[repr(C)]
        $item
    )+};
    ($($item:item)+) => {
        $crate::layouts! { derive(); $($item)+ }
    };
}
