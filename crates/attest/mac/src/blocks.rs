//! The types in which the one-time MACs hand data to their inner loops.

/// One coefficient of the polynomial.
pub type Block = [u8; 16];

/// The number of Poly1305 blocks in one dot product.
///
/// A word times a limb is below 2^58, so 64 such products fit in a lane. Each block adds two.
pub const STRIDE: usize = 32;

pub const LIMBS: usize = 5;

/// For one block: each limb of the weights of its four words.
pub type Row = [[u32; 4]; LIMBS];

/// For each limb, two sums of products.
pub type Lanes = [[u64; 2]; LIMBS];
