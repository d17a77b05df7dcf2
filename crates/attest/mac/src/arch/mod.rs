//! The inner loops that each processor gets. No other module asks which one it is built for.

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

/// Whether [`ghash`] has an instruction to multiply with.
pub const HAS_CARRY_LESS: bool = cfg!(all(target_arch = "aarch64", target_feature = "aes"));

/// Whether [`vectors`] has.
pub const HAS_VECTORS: bool = cfg!(all(target_arch = "aarch64", target_feature = "neon"));
