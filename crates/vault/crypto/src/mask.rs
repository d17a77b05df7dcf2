//! Chooses between values by masks, so that no branch and no address depends on the choice.

/// Returns all ones for 1, and zero for 0. The barrier keeps the compiler from making a branch.
#[inline(always)]
pub fn mask(bit: u64) -> u64 {
    core::hint::black_box(bit.wrapping_neg())
}

/// Returns `one` if the mask is all ones, and `other` if it is zero.
#[inline(always)]
pub fn choose<const N: usize>(mask: u64, one: &[u64; N], other: &[u64; N]) -> [u64; N] {
    core::array::from_fn(|at| one[at] & mask | other[at] & !mask)
}

/// Returns the entry at a secret index, or zeros if there is none. Every entry is read.
#[inline(always)]
pub fn select<const N: usize>(table: &[[u64; N]], index: u8) -> [u64; N] {
    let mut chosen = [0; N];
    for (at, entry) in (0..).zip(table) {
        let is_wanted = mask((at ^ u64::from(index)).wrapping_sub(1) >> 63);
        chosen.iter_mut().zip(entry).for_each(|(to, word)| *to |= word & is_wanted);
    }
    chosen
}
