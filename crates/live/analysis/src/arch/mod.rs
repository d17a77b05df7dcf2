//! Decodes each architecture's instructions, and names its calling convention.

mod aarch64;
mod riscv64;

use object::Architecture;

use crate::instruction::{Convention, Instruction};

/// Returns the instruction that starts these bytes at this address, and its length.
type Decode = fn(u64, &[u8]) -> Option<(Instruction, u64)>;

pub struct InstructionSet {
    pub convention: Convention,
    pub decode: Decode,
}

impl InstructionSet {
    pub fn of(architecture: Architecture) -> &'static Self {
        match architecture {
            Architecture::Riscv64 => {
                &Self { convention: riscv64::CONVENTION, decode: riscv64::decode }
            }
            _ => &Self { convention: aarch64::CONVENTION, decode: aarch64::decode },
        }
    }
}
