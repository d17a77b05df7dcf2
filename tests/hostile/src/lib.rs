//! The assembly code of the test domains in `src/bin`, which run on seL4 in the tests and demos.
#![no_std]
#![allow(unsafe_code, reason = "it is malware")]
#![allow(clippy::missing_safety_doc, reason = "none of it is safe")]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
pub mod arch;
