//! Finds the instructions that can write memory, and writes the stub that runs one of them alone.

use hydra_manifest::STUB_BYTES;

use super::{Architecture, INSTRUCTION};

/// The instructions of one stub.
pub type Stub = [u32; STUB_BYTES as usize / INSTRUCTION];

const AARCH64_NOP: u32 = 0xd503_201f;
const AARCH64_UDF: u32 = 0;
const RISCV_NOP: u32 = 0x13;
const RISCV_COMPRESSED_NOP: u32 = 1;
const RISCV_EBREAK: u32 = 0x0010_0073;

impl Architecture {
    /// Returns the length of the first instruction in `code`, and its stub if it can write memory.
    ///
    /// No store's address depends on the program counter, so a store does the same in a stub. A few
    /// loads get a stub too, which is harmless: a stub is used only after a fault on a write.
    pub(crate) fn store_stub(self, code: &[u8]) -> Option<(usize, Option<Stub>)> {
        let low = u16::from_le_bytes(*code.first_chunk()?);
        if self == Self::Riscv64 && low & 3 != 3 {
            return Some((2, riscv_compressed(low)));
        }
        let instruction = u32::from_le_bytes(*code.first_chunk()?);
        let stub = match self {
            Self::Aarch64 => aarch64(instruction).map(|[store, next]| [store, next, AARCH64_UDF]),
            Self::Riscv64 => riscv(instruction).map(|[store, next]| [store, next, RISCV_EBREAK]),
        };
        Some((INSTRUCTION, stub))
    }
}

// A trap ends the reservation of an exclusive store, so in a stub that store would always fail. The
// stub has a plain store that reports success instead. This is correct because only one thread can
// write a program's data.

fn aarch64(instruction: u32) -> Option<[u32; 2]> {
    let is = |mask: u32, value: u32| instruction & mask == value;
    let succeed = 0x5280_0000 | (instruction >> 16 & 31);
    if is(0x3fe0_0000, 0x0800_0000) {
        // STXR and STLXR become STLR.
        return Some([0x089f_fc00 | (instruction & 0xc000_03ff), succeed]);
    } else if is(0xbfe0_0000, 0x8820_0000) {
        // STXP and STLXP become STP.
        let is_64_bits = instruction >> 30 & 1;
        return Some([0x2900_0000 | is_64_bits << 31 | (instruction & 0x7fff), succeed]);
    }
    let is_access = is(0x0a00_0000, 0x0800_0000) && !is(0x3b00_0000, 0x1800_0000);
    let is_store = is_access && is(1 << 22, 0);
    let is_atomic = is(0x3f20_0c00, 0x3820_0000);
    let is_compare_and_swap = is(0x3f20_7c00, 0x0820_7c00);
    let is_dc_zva = is(!31, 0xd50b_7420);
    (is_store || is_atomic || is_compare_and_swap || is_dc_zva)
        .then_some([instruction, AARCH64_NOP])
}

fn riscv(instruction: u32) -> Option<[u32; 2]> {
    const STORE: u32 = 0x23;
    const STORE_FLOAT: u32 = 0x27;
    const ATOMIC: u32 = 0x2f;
    const LOAD_RESERVED: u32 = 2;
    const STORE_CONDITIONAL: u32 = 3;
    let is_cbo_zero = instruction & 0xfff0_7fff == 0x0040_200f;
    match (instruction & 0x7f, instruction >> 27) {
        (ATOMIC, LOAD_RESERVED) => None,
        // The width and both sources stay in place, and `li rd, 0` follows.
        (ATOMIC, STORE_CONDITIONAL) => {
            Some([STORE | (instruction & 0x01ff_f000), RISCV_NOP | (instruction & 0xf80)])
        }
        (STORE | STORE_FLOAT | ATOMIC, _) => Some([instruction, RISCV_NOP]),
        _ => is_cbo_zero.then_some([instruction, RISCV_NOP]),
    }
}

fn riscv_compressed(instruction: u16) -> Option<Stub> {
    // The first quadrant also has Zcb's byte and halfword stores, under the function 4.
    let is_store = matches!((instruction & 3, instruction >> 13), (0, 4..) | (2, 5..));
    is_store.then_some([
        u32::from(instruction) | RISCV_COMPRESSED_NOP << 16,
        RISCV_NOP,
        RISCV_EBREAK,
    ])
}

/// The encodings in these tests come from the GNU assembler.
#[cfg(test)]
mod tests {
    use super::Architecture::{Aarch64, Riscv64};
    use super::*;

    fn start(architecture: Architecture, instruction: u32) -> Option<[u32; 2]> {
        let (_, stub) = architecture.store_stub(&instruction.to_le_bytes()).unwrap();
        stub.map(|[store, next, _]| [store, next])
    }

    #[test]
    fn each_kind_of_store_has_a_stub_and_no_branch_or_relative_load_has() {
        let stores = [
            0xf900_0441, // str x1, [x2, #8]
            0x3800_1441, // strb w1, [x2], #1
            0x3ca4_6843, // str q3, [x2, x4]
            0xad81_0440, // stp q0, q1, [x2, #32]!
            0x4c00_0020, // st4 {v0.16b-v3.16b}, [x1]
            0x889f_fc41, // stlr w1, [x2]
            0xf8e1_0062, // ldaddal x1, x2, [x3]
            0x88e1_fc62, // casal w1, w2, [x3]
            0x4860_fc82, // caspal x0, x1, x2, x3, [x4]
            0xd50b_7425, // dc zva, x5
        ];
        for instruction in stores {
            assert_eq!(start(Aarch64, instruction), Some([instruction, AARCH64_NOP]));
        }
        let others = [
            0xf940_0041, // ldr x1, [x2]
            0x1800_0041, // ldr w1, .+8
            0xc85f_fc41, // ldaxr x1, [x2]
            0x1400_0002, // b .+8
            0x9000_0000, // adrp x0, .
            0xd65f_03c0, // ret
        ];
        for instruction in others {
            assert_eq!(start(Aarch64, instruction), None, "{instruction:#x}");
        }
        let stores = [
            0x00a3_01a3, // sb a0, 3(t1)
            0x0003_2227, // fsw ft0, 4(t1)
            0x06b6_352f, // amoadd.d.aqrl a0, a1, (a2)
        ];
        for instruction in stores {
            assert_eq!(start(Riscv64, instruction), Some([instruction, RISCV_NOP]));
        }
        let compressed = [
            0x0000_c1c8, // c.sw a0, 4(a1)
            0x0000_a588, // c.fsd fa0, 8(a1)
            0x0000_e406, // c.sdsp ra, 8(sp)
        ];
        for instruction in compressed {
            assert_eq!(start(Riscv64, instruction), Some([instruction | 1 << 16, RISCV_NOP]));
        }
        let others = [
            0x1005_a52f, // lr.w a0, (a1)
            0x0000_1517, // auipc a0, 1
            0x0000_6588, // c.ld a0, 8(a1)
            0x0000_8082, // c.jr ra
        ];
        for instruction in others {
            assert_eq!(start(Riscv64, instruction), None, "{instruction:#x}");
        }
    }

    #[test]
    fn an_exclusive_store_becomes_a_plain_one_that_succeeds() {
        // `stlxr w4, x1, [x2]` becomes `stlr x1, [x2]` and `mov w4, #0`.
        assert_eq!(start(Aarch64, 0xc804_fc41), Some([0xc89f_fc41, 0x5280_0004]));
        // `stxrb w9, w1, [sp]` becomes `stlrb w1, [sp]` and `mov w9, #0`.
        assert_eq!(start(Aarch64, 0x0809_7fe1), Some([0x089f_ffe1, 0x5280_0009]));
        // `stlxp w4, x0, x1, [x2]` becomes `stp x0, x1, [x2]` and `mov w4, #0`.
        assert_eq!(start(Aarch64, 0xc824_8440), Some([0xa900_0440, 0x5280_0004]));
        // `stxp w5, w0, w1, [x2]` becomes `stp w0, w1, [x2]` and `mov w5, #0`.
        assert_eq!(start(Aarch64, 0x8825_0440), Some([0x2900_0440, 0x5280_0005]));
        // `sc.d.aqrl t0, t1, (t2)` becomes `sd t1, 0(t2)` and `li t0, 0`.
        assert_eq!(start(Riscv64, 0x1e63_b2af), Some([0x0063_b023, 0x0000_0293]));
    }
}
