//! Decodes RV64GC, by the RISC-V unprivileged specification.

use crate::instruction::{
    Access, Condition, Convention, Instruction, Register, ZERO, bits, signed,
};

const RA: Register = 1;
const SP: Register = 2;

pub const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: 8,
    link: RA,
    // LLVM used x18 for the shadow call stack up to version 16, and then the global pointer.
    shadow_stack: &[3, 18],
    results: 0x3_fc00,
};

const AUIPC: u32 = 0x17;
const JALR: u32 = 0x67;
const ECALL: u32 = 0x73;
const EBREAK: u32 = 0x0010_0073;
const UNIMP: u32 = 0xc000_1073;

/// Decodes the instruction at `address`, and returns it with its length. The two instructions of a
/// far call or jump count as one.
pub fn decode(address: u64, bytes: &[u8]) -> Option<(Instruction, u64)> {
    let half = u16::from_le_bytes(*bytes.first_chunk().filter(|_| address.is_multiple_of(2))?);
    if half & 3 != 3 {
        return Some((compressed(address, half.into()), 2));
    }
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let next = bytes[4..].first_chunk().map_or(0, |next| u32::from_le_bytes(*next));
    if word & 0x7f == AUIPC && next & 0x7f == JALR && register(next, 15) == register(word, 7) {
        let target = address.wrapping_add_signed(upper(word) + signed(next >> 20, 12));
        return Some((jump(register(next, 7), target), 8));
    }
    Some((uncompressed(address, word), 4))
}

fn register(word: u32, first: u32) -> Register {
    Some(bits(word, first, 5) as Register).filter(|register| *register != 0).unwrap_or(ZERO)
}

fn upper(word: u32) -> i64 {
    signed(word & !0xfff, 32)
}

/// Gathers an immediate. Each piece is its first bit in the instruction, its number of bits, and
/// its first bit in the result.
fn gather(word: u32, pieces: &[(u32, u32, u32)]) -> u32 {
    pieces.iter().fold(0, |value, &(first, count, to)| value | bits(word, first, count) << to)
}

fn jump(link: Register, target: u64) -> Instruction {
    match link {
        ZERO => Instruction::Jump(target),
        RA => Instruction::Call(target),
        _ => Instruction::CallOddly(Some(target)),
    }
}

fn jump_through(link: Register, through: Register) -> Instruction {
    match (link, through) {
        (ZERO, RA) => Instruction::Return(RA),
        (ZERO, _) => Instruction::JumpIndirect,
        (RA, _) => Instruction::CallIndirect,
        _ => Instruction::CallOddly(None),
    }
}

/// Describes an access. `offset` is given only for one that moves a whole register.
fn access(register: Register, base: Register, offset: Option<i64>) -> Access {
    Access { registers: [register, ZERO], base, offset, writeback: 0 }
}

fn uncompressed(address: u64, word: u32) -> Instruction {
    let to = register(word, 7);
    let from = register(word, 15);
    let other = register(word, 20);
    let function = bits(word, 12, 3);
    let value = signed(word >> 20, 12);
    match (word & 0x7f, function) {
        (0x37, _) => Instruction::High { to, value: upper(word) as u64 },
        (AUIPC, _) => Instruction::High { to, value: address.wrapping_add_signed(upper(word)) },
        (0x6f, _) => {
            let distance = gather(word, &[(31, 1, 20), (21, 10, 1), (20, 1, 11), (12, 8, 12)]);
            jump(to, address.wrapping_add_signed(signed(distance, 21)))
        }
        (JALR, _) => jump_through(to, from),
        (0x63, _) => {
            let distance = gather(word, &[(31, 1, 12), (25, 6, 5), (8, 4, 1), (7, 1, 11)]);
            let condition = match function {
                0 => Condition::Equal(Some([from, other])),
                1 => Condition::NotEqual(Some([from, other])),
                _ => Condition::Other,
            };
            Instruction::Branch {
                target: address.wrapping_add_signed(signed(distance, 13)),
                condition,
            }
        }
        (0x03, _) => Instruction::Load(access(to, from, (function == 3).then_some(value))),
        (0x23, _) => {
            let offset = signed(gather(word, &[(25, 7, 5), (7, 5, 0)]), 12);
            Instruction::Store(access(other, from, (function == 3).then_some(offset)))
        }
        (0x13 | 0x1b, 0) => Instruction::AddConstant { to, from, value },
        (0x33, 0) if matches!(word >> 25, 0 | 0x20) => {
            Instruction::Add { to, from: [from, other], subtracts: word >> 25 != 0 }
        }
        // A frame is aligned by a mask, or by a shift down and up again.
        (0x13, 1 | 5 | 7) | (0x33, 7) => Instruction::Derive { to, from },
        _ if word == ECALL => Instruction::SystemCall,
        _ if word == EBREAK || word == UNIMP => Instruction::TRAP,
        // Of the floating-point operations, only comparisons, conversions and moves give an integer.
        (0x53, _) if !matches!(word >> 27, 0x14 | 0x18 | 0x1c) => Instruction::Nothing,
        (0x07 | 0x0f | 0x27 | 0x43 | 0x47 | 0x4b | 0x4f, _) => Instruction::Nothing,
        _ => Instruction::write(to),
    }
}

fn compressed(address: u64, half: u32) -> Instruction {
    let to = register(half, 7);
    let other = register(half, 2);
    // The short fields name the registers x8 to x15.
    let high = 8 + bits(half, 7, 3) as Register;
    let low = 8 + bits(half, 2, 3) as Register;
    let value = signed(gather(half, &[(12, 1, 5), (2, 5, 0)]), 6);
    let offset = |pieces| Some(gather(half, pieces).into());
    match (half & 3, half >> 13) {
        _ if half == 0 => Instruction::TRAP,
        (0, 0) => {
            let value = gather(half, &[(11, 2, 4), (7, 4, 6), (6, 1, 2), (5, 1, 3)]).into();
            Instruction::AddConstant { to: low, from: SP, value }
        }
        (0, 3) => Instruction::Load(access(low, high, offset(&[(10, 3, 3), (5, 2, 6)]))),
        (0, 7) => Instruction::Store(access(low, high, offset(&[(10, 3, 3), (5, 2, 6)]))),
        (0, 2) => Instruction::write(low),
        (0, 4) if bits(half, 11, 1) == 0 => Instruction::write(low),
        (1, 0 | 1) => Instruction::AddConstant { to, from: to, value },
        (1, 2) => Instruction::Constant { to, value: value as u64 },
        (1, 3) if to == SP => {
            let size = gather(half, &[(12, 1, 9), (6, 1, 4), (5, 1, 6), (3, 2, 7), (2, 1, 5)]);
            Instruction::AddConstant { to, from: SP, value: signed(size, 10) }
        }
        (1, 3) => Instruction::High { to, value: (value << 12) as u64 },
        (1, 4) => Instruction::Derive { to: high, from: high },
        (1, 5) => {
            let pieces = [
                (12, 1, 11),
                (11, 1, 4),
                (9, 2, 8),
                (8, 1, 10),
                (7, 1, 6),
                (6, 1, 7),
                (3, 3, 1),
                (2, 1, 5),
            ];
            Instruction::Jump(address.wrapping_add_signed(signed(gather(half, &pieces), 12)))
        }
        (1, 6 | 7) => {
            let distance = gather(half, &[(12, 1, 8), (10, 2, 3), (5, 2, 6), (3, 2, 1), (2, 1, 5)]);
            let target = address.wrapping_add_signed(signed(distance, 9));
            Instruction::Branch { target, condition: Condition::Other }
        }
        (2, 0) => Instruction::Derive { to, from: to },
        (2, 2) => Instruction::write(to),
        (2, 3) => Instruction::Load(access(to, SP, offset(&[(12, 1, 5), (5, 2, 3), (2, 3, 6)]))),
        (2, 7) => Instruction::Store(access(other, SP, offset(&[(10, 3, 3), (7, 3, 6)]))),
        (2, 4) => match (bits(half, 12, 1), to, other) {
            (_, ZERO, ZERO) => Instruction::TRAP,
            (0, _, ZERO) => jump_through(ZERO, to),
            (_, _, ZERO) => jump_through(RA, to),
            (0, _, _) => Instruction::AddConstant { to, from: other, value: 0 },
            _ => Instruction::Add { to, from: [to, other], subtracts: false },
        },
        _ => Instruction::Nothing,
    }
}
