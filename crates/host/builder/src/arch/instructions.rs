//! Recognises and encodes the few machine instructions that replicating a domain needs.

use super::Architecture;

/// The length in bytes of an uncompressed instruction, on both architectures.
pub const INSTRUCTION: usize = 4;

impl Architecture {
    /// Yields the address and value of each uncompressed instruction of the function at `start`.
    pub(crate) fn instructions(self, start: u64, code: &[u8]) -> impl Iterator<Item = (u64, u32)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            loop {
                let at = next;
                let word = u32::from_le_bytes(*code.get(next..)?.first_chunk()?);
                let is_compressed = self == Self::Riscv64 && word & 3 != 3;
                next += if is_compressed { 2 } else { INSTRUCTION };
                if !is_compressed {
                    return Some((start + at as u64, word));
                }
            }
        })
    }

    /// Returns whether the instruction is `svc #0` or `ecall`.
    pub(crate) fn is_syscall(self, instruction: u32) -> bool {
        match self {
            Self::Aarch64 => instruction == 0xd400_0001,
            Self::Riscv64 => instruction == 0x73,
        }
    }

    /// Returns whether the instruction reads a clock, a counter or the core's random numbers.
    pub(crate) fn is_unrepeatable(self, instruction: u32) -> bool {
        match self {
            // Match `mrs` of RNDR, the cycle counter, the event counters and the timers, but not of
            // the timers' frequency.
            Self::Aarch64 => matches!(
                instruction & !0x1f,
                0xd53b_e020..=0xd53b_efe0 | 0xd53b_9d00 | 0xd53b_2400 | 0xd53b_2420
            ),
            // Match any access to the counters' registers, or to `seed`.
            Self::Riscv64 => {
                instruction & 0x7f == 0x73
                    && instruction >> 12 & 7 != 0
                    && matches!(instruction >> 20, 0xc00..=0xc1f | 0x15)
            }
        }
    }

    /// Encodes a jump that changes no register, or returns `None` if `to` is out of reach.
    pub(crate) fn jump(self, from: u64, to: u64) -> Option<[u8; INSTRUCTION]> {
        let distance = to.wrapping_sub(from) as i64;
        let bits = |first: u32, count: u32| (distance as u32 >> first) & ((1 << count) - 1);
        let (reach, instruction) = match self {
            Self::Aarch64 => (128 << 20, 0x1400_0000 | bits(2, 26)),
            Self::Riscv64 => (
                1 << 20,
                0x6f | bits(20, 1) << 31
                    | bits(1, 10) << 21
                    | bits(11, 1) << 20
                    | bits(12, 8) << 12,
            ),
        };
        (-reach..reach).contains(&distance).then_some(instruction.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::Architecture::{Aarch64, Riscv64};

    /// The expected values come from the GNU assembler.
    #[test]
    fn jumps_and_clocks_are_as_an_assembler_has_them() {
        let jump = |architecture: super::Architecture, to| {
            architecture.jump(0x20_0000, to).map(u32::from_le_bytes)
        };
        assert_eq!(
            [jump(Aarch64, 0x1f_f200), jump(Aarch64, 0x20_1234)],
            [Some(0x17ff_fc80), Some(0x1400_048d)]
        );
        assert_eq!(
            [jump(Riscv64, 0x1f_f200), jump(Riscv64, 0x20_1234)],
            [Some(0xa00f_f06f), Some(0x2340_106f)]
        );
        assert_eq!(jump(Riscv64, 0x30_0000), None);
        // The four read the physical and virtual counts, their frequency and the thread pointer.
        assert_eq!(
            [0xd53b_e023, 0xd53b_e040, 0xd53b_e000, 0xd53b_d040]
                .map(|i| Aarch64.is_unrepeatable(i)),
            [true, true, false, false]
        );
        // `rdtime`, `rdcycle`, `frcsr` and `ecall`.
        assert_eq!(
            [0xc010_2573, 0xc000_2573, 0x0030_2573, 0x73].map(|i| Riscv64.is_unrepeatable(i)),
            [true, true, false, false]
        );
    }

    #[test]
    fn the_second_half_of_an_instruction_is_not_taken_for_one() {
        // `nop` in two bytes, `lui a0, 0x730`, two bytes of zeros, and `ecall`.
        let code = [1, 0, 0x37, 5, 0x73, 0, 0, 0, 0x73, 0, 0, 0];
        assert!(Riscv64.instructions(16, &code).eq([(18, 0x0073_0537), (24, 0x73)]));
    }
}
