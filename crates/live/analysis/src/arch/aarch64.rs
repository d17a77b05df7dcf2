//! Decodes A64, by the classes in chapter C4 of the Arm Architecture Reference Manual.

use crate::instruction::{
    Access, Condition, Convention, Instruction, Register, ZERO, bits, signed,
};

const SP: Register = 31;

pub const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: 29,
    link: 30,
    shadow_stack: &[18],
    results: 0x1ff,
};

/// Decodes the instruction at `address`, and returns it with its length.
pub fn decode(address: u64, bytes: &[u8]) -> Option<(Instruction, u64)> {
    let word = u32::from_le_bytes(*bytes.first_chunk().filter(|_| address.is_multiple_of(4))?);
    let instruction = match bits(word, 25, 4) {
        0b0000 => Instruction::TRAP,
        0b1000 | 0b1001 => with_immediate(address, word),
        0b1010 | 0b1011 => branch_or_system(address, word),
        0b0101 | 0b1101 => with_registers(word),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0111 | 0b1111 if moves_from_vector(word) => Instruction::write(or_zero(word, 0)),
        _ => Instruction::Nothing,
    };
    Some((instruction, 4))
}

/// Reads a field in which 31 means the zero register.
fn or_zero(word: u32, first: u32) -> Register {
    Some(or_sp(word, first)).filter(|register| *register != SP).unwrap_or(ZERO)
}

/// Reads a field in which 31 means the stack pointer.
fn or_sp(word: u32, first: u32) -> Register {
    bits(word, first, 5) as Register
}

fn is_set(word: u32, bit: u32) -> bool {
    bits(word, bit, 1) == 1
}

fn with_immediate(address: u64, word: u32) -> Instruction {
    let is_wide = is_set(word, 31);
    let from = or_sp(word, 5);
    match bits(word, 23, 3) {
        0b000 | 0b001 => {
            let to = or_zero(word, 0);
            let distance = signed(bits(word, 5, 19) << 2 | bits(word, 29, 2), 21);
            match is_wide {
                true => Instruction::High {
                    to,
                    value: (address & !0xfff).wrapping_add_signed(distance << 12),
                },
                false => Instruction::Constant { to, value: address.wrapping_add_signed(distance) },
            }
        }
        0b010 => {
            let to = if is_set(word, 29) { or_zero(word, 0) } else { or_sp(word, 0) };
            let size = i64::from(bits(word, 10, 12)) << (12 * bits(word, 22, 1));
            let value = if is_set(word, 30) { -size } else { size };
            if is_wide {
                Instruction::AddConstant { to, from, value }
            } else {
                Instruction::write(to)
            }
        }
        0b100 => match bits(word, 29, 2) {
            0b00 => Instruction::Derive { to: or_sp(word, 0), from: or_zero(word, 5) },
            0b11 => Instruction::write(or_zero(word, 0)),
            _ => Instruction::write(or_sp(word, 0)),
        },
        0b101 => {
            let to = or_zero(word, 0);
            let shift = 16 * bits(word, 21, 2);
            let value = u64::from(bits(word, 5, 16)) << shift;
            let width = if is_wide { u64::MAX } else { u32::MAX.into() };
            match bits(word, 29, 2) {
                0b00 => Instruction::Constant { to, value: !value & width },
                0b11 => Instruction::Insert { to, shift, value },
                _ => Instruction::Constant { to, value },
            }
        }
        _ => Instruction::write(or_zero(word, 0)),
    }
}

fn with_registers(word: u32) -> Instruction {
    let is_wide = is_set(word, 31);
    let subtracts = is_set(word, 30);
    let other = or_zero(word, 16);
    if word & 0xffe0_ffe0 == 0xaa00_03e0 {
        return Instruction::AddConstant { to: or_zero(word, 0), from: other, value: 0 };
    } else if word & 0x1fe0_0000 == 0x1a40_0000 {
        // The low bits of a conditional comparison are flags, and name no register.
        return Instruction::Nothing;
    } else if word & 0x1f00_0000 != 0x0b00_0000 || !is_wide {
        return Instruction::write(or_zero(word, 0));
    }
    // Only the form that extends its operand can name the stack pointer.
    let extends = is_set(word, 21);
    let from = if extends { or_sp(word, 5) } else { or_zero(word, 5) };
    let to = if extends && !is_set(word, 29) { or_sp(word, 0) } else { or_zero(word, 0) };
    let is_plain = bits(word, 10, 6) == if extends { 0b011_000 } else { 0 };
    match is_plain {
        true if subtracts && to == ZERO => Instruction::Compare([from, other]),
        true => Instruction::Add { to, from: [from, other], subtracts },
        false => Instruction::Derive { to, from },
    }
}

fn branch_or_system(address: u64, word: u32) -> Instruction {
    let target =
        |first, count| address.wrapping_add_signed(signed(bits(word, first, count), count) * 4);
    match word >> 24 {
        0x14..=0x17 => Instruction::Jump(target(0, 26)),
        0x94..=0x97 => Instruction::Call(target(0, 26)),
        0x54 => {
            let condition = match bits(word, 0, 4) {
                0 => Condition::Equal(None),
                1 => Condition::NotEqual(None),
                _ => Condition::Other,
            };
            Instruction::Branch { target: target(5, 19), condition }
        }
        0x34 | 0x35 | 0xb4 | 0xb5 => {
            Instruction::Branch { target: target(5, 19), condition: Condition::Other }
        }
        0x36 | 0x37 | 0xb6 | 0xb7 => {
            Instruction::Branch { target: target(5, 14), condition: Condition::Other }
        }
        0xd4 if bits(word, 21, 3) == 0 => Instruction::SystemCall,
        // Clang's `-fsanitize=cfi` traps with 0x5502, and its `kcfi` with two registers' numbers.
        0xd4 if bits(word, 21, 3) == 1 => Instruction::Trap {
            is_control_flow_check: matches!(bits(word, 5, 16), 0x5502 | 0x8000..=0x83ff),
        },
        0xd5 if is_set(word, 21) => Instruction::write(or_zero(word, 0)),
        0xd5 => Instruction::Nothing,
        0xd6 | 0xd7 => match (bits(word, 21, 3), or_zero(word, 5)) {
            (0, _) => Instruction::JumpIndirect,
            (1, _) => Instruction::CallIndirect,
            // A return that authenticates its address always uses the link register.
            (2, ZERO) => Instruction::Return(CONVENTION.link),
            (2, register) => Instruction::Return(register),
            _ => Instruction::TRAP,
        },
        _ => Instruction::TRAP,
    }
}

fn load_or_store(word: u32) -> Instruction {
    let is_vector = is_set(word, 26);
    let general = |first| if is_vector { ZERO } else { or_zero(word, first) };
    let size = word >> 30;
    let base = or_sp(word, 5);
    let access = |is_load, registers, is_whole: bool, offset: Option<i64>, writeback| {
        let access = Access { registers, base, offset: offset.filter(|_| is_whole), writeback };
        if is_load { Instruction::Load(access) } else { Instruction::Store(access) }
    };
    match bits(word, 28, 2) {
        0b00 if is_vector && is_set(word, 23) => Instruction::Derive { to: base, from: base },
        0b00 if is_vector => Instruction::Nothing,
        // An exclusive store writes its status to a register, and a compare-and-swap its result.
        0b00 if is_set(word, 22) => Instruction::Write([general(0), general(10), general(16)]),
        0b00 => Instruction::write(general(16)),
        0b01 => Instruction::write(general(0)),
        0b10 => {
            let scale = if is_vector { 2 + size } else { 2 + size / 2 };
            let distance = signed(bits(word, 15, 7), 7) << scale;
            let (offset, writeback) = indexing(bits(word, 23, 2), distance);
            access(is_set(word, 22), [general(0), general(10)], size == 2, Some(offset), writeback)
        }
        _ => {
            let is_prefetch = size == 3 && bits(word, 22, 2) == 2;
            let is_atomic = word & 0x0120_0c00 == 0x0020_0000;
            let is_load = is_atomic || bits(word, 22, 2) != 0;
            let registers = [if is_prefetch && !is_atomic { ZERO } else { general(0) }, ZERO];
            let (offset, writeback) = match (is_set(word, 24), is_set(word, 21)) {
                (true, _) => (Some(i64::from(bits(word, 10, 12)) << size), 0),
                (false, true) => (None, 0),
                (false, false) => {
                    let (offset, writeback) =
                        indexing(bits(word, 10, 2), signed(bits(word, 12, 9), 9));
                    (Some(offset), writeback)
                }
            };
            access(is_load, registers, size == 3, offset, writeback)
        }
    }
}

/// Returns the offset and the writeback of an addressing mode.
fn indexing(mode: u32, distance: i64) -> (i64, i64) {
    match mode {
        0b01 => (0, distance),
        0b11 => (distance, distance),
        _ => (distance, 0),
    }
}

/// Returns whether a floating-point or vector instruction writes a general register.
fn moves_from_vector(word: u32) -> bool {
    let converts = word & 0x5f20_fc00 == 0x1e20_0000 && !matches!(bits(word, 16, 3), 2 | 3 | 7);
    let converts_to_fixed_point = word & 0x5f26_0000 == 0x1e00_0000;
    let extracts = word & 0xbfe0_ec00 == 0x0e00_2c00;
    converts || converts_to_fixed_point || extracts
}
