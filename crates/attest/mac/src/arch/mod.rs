//! Chooses the inner loops for the processor. No other module depends on the processor.

#[cfg_attr(all(target_arch = "aarch64", target_feature = "aes"), path = "pmull.rs")]
#[cfg_attr(not(all(target_arch = "aarch64", target_feature = "aes")), path = "plain_ghash.rs")]
pub mod ghash;
#[cfg(any(test, target_arch = "riscv64"))]
mod scalar_sha256;
#[cfg_attr(all(target_arch = "aarch64", target_feature = "neon"), path = "neon.rs")]
#[cfg_attr(not(all(target_arch = "aarch64", target_feature = "neon")), path = "plain_vectors.rs")]
pub mod vectors;

#[cfg(target_arch = "riscv64")]
pub use scalar_sha256::Sha256;
#[cfg(not(target_arch = "riscv64"))]
pub use sha2::Sha256;

/// Whether [`ghash`] uses an instruction for carry-less multiplication.
pub const HAS_CARRY_LESS: bool = cfg!(all(target_arch = "aarch64", target_feature = "aes"));

pub const HAS_VECTORS: bool = cfg!(all(target_arch = "aarch64", target_feature = "neon"));
