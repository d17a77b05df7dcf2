//! Chooses the sums that the inner loops are made of. No other module depends on the processor.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "plain.rs")]
mod sums;

pub use sums::{add, add_product, add_words, subtract_words};
