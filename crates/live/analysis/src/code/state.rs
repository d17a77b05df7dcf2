//! What is known of the registers and the frame before an instruction, on every path to it.
//!
//! Frames are derived from the instructions because compilers' unwind tables are optional, and
//! those of Clang 14 are not exact in prologues and epilogues.

use std::collections::BTreeSet;

use hydra_manifest::live::Row;

use crate::instruction::{Access, Convention, Instruction, Register, ZERO};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Unknown,
    Constant(u64),
    /// The high part of an address.
    High(u64),
    /// Perhaps any of the high parts that the function loads.
    AnyHigh,
    /// The address at this distance from the canonical frame address (CFA).
    Frame(i64),
    /// An address in the stack, at a distance that varies.
    Stack,
    ReturnAddress,
    CallersFramePointer,
}

impl Value {
    fn number(self) -> Option<u64> {
        if let Self::Constant(number) | Self::High(number) = self { Some(number) } else { None }
    }

    fn is_high(self) -> bool {
        matches!(self, Self::High(_) | Self::AnyHigh)
    }

    /// Returns what is left of this value after a change that is not known exactly.
    fn blurred(self) -> Self {
        if matches!(self, Self::Frame(_) | Self::Stack) { Self::Stack } else { Self::Unknown }
    }

    fn plus(self, distance: i64) -> Self {
        match self {
            _ if distance == 0 => self,
            Self::Constant(number) | Self::High(number) => {
                Self::Constant(number.wrapping_add_signed(distance))
            }
            Self::Frame(offset) => Self::Frame(offset.wrapping_add(distance)),
            other => other.blurred(),
        }
    }

    fn join(self, other: Self) -> Self {
        match (self.blurred(), other.blurred()) {
            _ if self == other => self,
            _ if self.is_high() || other.is_high() => Self::AnyHigh,
            (Self::Stack, Self::Stack) => Self::Stack,
            _ => Self::Unknown,
        }
    }
}

/// The addresses that a function computes. It is safe to find too many, and never too few.
#[derive(Default)]
pub struct Addresses {
    whole: BTreeSet<u64>,
    highs: BTreeSet<u64>,
    /// What is added to a register that may hold any of `highs`.
    lows: BTreeSet<i64>,
}

impl Addresses {
    pub fn all(&self) -> impl Iterator<Item = u64> {
        let sums = self
            .highs
            .iter()
            .flat_map(|high| self.lows.iter().map(|low| high.wrapping_add_signed(*low)));
        self.whole.iter().copied().chain(sums)
    }
}

/// Where a frame's CFA, return address and saved frame pointer are, in the form of a [`Row`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub base: u32,
    pub size: u32,
    pub return_address: u32,
    pub frame_pointer: u32,
}

impl Frame {
    pub const UNKNOWN: Self = Self {
        base: Row::UNKNOWN_FRAME,
        size: 0,
        return_address: Row::LOST,
        frame_pointer: Row::LOST,
    };
}

#[derive(Clone, PartialEq)]
pub struct State {
    registers: [Value; ZERO as usize + 1],
    /// The distances from the CFA at which the return address and the frame pointer are saved.
    slots: [Option<i64>; 2],
    /// Whether the frame may hold the high part of an address.
    has_spilled_high: bool,
    /// The registers of the last comparison.
    compared: Option<[Register; 2]>,
}

/// The values that [`State::slots`] hold.
const SAVED: [Value; 2] = [Value::ReturnAddress, Value::CallersFramePointer];

impl State {
    /// Returns the state in which a function is entered.
    pub fn at_entry(convention: &Convention) -> Self {
        let mut state = Self::with_all(Value::Unknown);
        state.set(convention.stack_pointer, Value::Frame(0));
        state.set(convention.link, Value::ReturnAddress);
        state.set(convention.frame_pointer, Value::CallersFramePointer);
        state
    }

    /// Returns the state for code to which no known path leads.
    pub fn unknown() -> Self {
        Self { has_spilled_high: true, ..Self::with_all(Value::AnyHigh) }
    }

    fn with_all(value: Value) -> Self {
        let mut registers = [value; _];
        registers[usize::from(ZERO)] = Value::Constant(0);
        Self { registers, slots: [None; _], has_spilled_high: false, compared: None }
    }

    fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: Register, value: Value) {
        if register != ZERO {
            self.registers[usize::from(register)] = value;
        }
    }

    /// Returns the stack pointer's distance from the CFA, if that is known.
    pub fn depth(&self, convention: &Convention) -> Option<i64> {
        if let Value::Frame(offset) = self.get(convention.stack_pointer) {
            Some(offset)
        } else {
            None
        }
    }

    /// Returns whether the frame is gone, and `link` holds the return address.
    pub fn can_return(&self, convention: &Convention, link: Register) -> bool {
        self.depth(convention) == Some(0) && self.get(link) == Value::ReturnAddress
    }

    /// Returns whether the stack pointer has moved by an amount that varies, as in `alloca`.
    pub fn has_dynamic_frame(&self, convention: &Convention) -> bool {
        self.get(convention.stack_pointer) == Value::Stack
    }

    /// Returns whether the stack pointer was set from something else than itself.
    pub fn has_foreign_stack(&self, convention: &Convention) -> bool {
        self.get(convention.stack_pointer).blurred() != Value::Stack
    }

    pub fn frame(&self, convention: &Convention) -> Frame {
        let below_cfa = |offset: i64| u32::try_from(offset.checked_neg()?).ok();
        let base = |register, base| match self.get(register) {
            Value::Frame(offset) => Some((base, below_cfa(offset)?)),
            _ => None,
        };
        let from_stack_pointer = base(convention.stack_pointer, Row::FROM_STACK_POINTER);
        let found = from_stack_pointer.or(base(convention.frame_pointer, Row::FROM_FRAME_POINTER));
        let Some((base, size)) = found else { return Frame::UNKNOWN };
        // The saved copy comes first, since the function will load that before it returns.
        let place = |index: usize, register| {
            let in_register = (self.get(register) == SAVED[index]).then_some(Row::IN_REGISTER);
            self.slots[index].and_then(below_cfa).or(in_register).unwrap_or(Row::LOST)
        };
        let return_address = place(0, convention.link);
        Frame { base, size, return_address, frame_pointer: place(1, convention.frame_pointer) }
    }

    /// Weakens this state so that it also holds where `other` does. Returns whether it has changed.
    pub fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        for (value, other) in self.registers.iter_mut().zip(other.registers) {
            *value = value.join(other);
        }
        for (slot, other) in self.slots.iter_mut().zip(other.slots) {
            *slot = slot.filter(|offset| Some(*offset) == other);
        }
        self.has_spilled_high |= other.has_spilled_high;
        self.compared = self.compared.filter(|registers| Some(*registers) == other.compared);
        *self != before
    }

    /// Notes that two registers are equal, which ends the loop that probes a large frame's pages.
    pub fn assume_equal(&mut self, convention: &Convention, registers: Option<[Register; 2]>) {
        if let Some([one, other]) = registers.or(self.compared)
            && one == convention.stack_pointer
            && let end @ Value::Frame(_) = self.get(other)
        {
            self.set(one, end);
        }
    }

    /// Applies an instruction's effect on the registers and the frame.
    pub fn apply(
        &mut self,
        instruction: Instruction,
        convention: &Convention,
        addresses: &mut Addresses,
    ) {
        let mut set_to_sum = |state: &mut Self, to, sum: Value| {
            addresses.whole.extend(sum.number());
            state.set(to, sum);
        };
        match instruction {
            Instruction::Write(registers) => {
                registers.into_iter().for_each(|to| self.set(to, Value::Unknown))
            }
            Instruction::High { to, value } => {
                addresses.highs.insert(value);
                self.set(to, Value::High(value));
            }
            Instruction::Constant { to, value } => set_to_sum(self, to, Value::Constant(value)),
            Instruction::Insert { to, shift, value } => {
                let sum = self.get(to).number().map(|old| old & !(0xffff << shift) | value);
                set_to_sum(self, to, sum.map_or(Value::Unknown, Value::Constant));
            }
            Instruction::AddConstant { to, from, value } => {
                let old = self.get(from);
                set_to_sum(self, to, old.plus(value));
                addresses.lows.extend((old == Value::AnyHigh).then_some(value));
            }
            Instruction::Add { to, from, subtracts } => {
                let [one, other] = from.map(|register| self.get(register));
                let sum = match (one.number(), other.number()) {
                    (_, Some(number)) if subtracts => one.plus((number as i64).wrapping_neg()),
                    (_, Some(number)) => one.plus(number as i64),
                    (Some(number), _) if !subtracts => other.plus(number as i64),
                    _ if !subtracts && other.blurred() == Value::Stack => Value::Stack,
                    _ => one.blurred(),
                };
                self.set(to, sum);
            }
            Instruction::Derive { to, from } => self.set(to, self.get(from).blurred()),
            Instruction::Load(access) => self.load(access, convention),
            Instruction::Store(access) => self.store(access),
            Instruction::Compare(registers) => self.compared = Some(registers),
            Instruction::Call(_) | Instruction::CallIndirect | Instruction::CallOddly(_) => {
                self.clobber(convention.results | 1 << convention.link)
            }
            Instruction::SystemCall => self.clobber(convention.results),
            _ => {}
        }
        if let Some(depth) = self.depth(convention) {
            self.slots = self.slots.map(|slot| slot.filter(|offset| *offset >= depth));
        }
    }

    /// Forgets these registers. A compiler that knows the callee may still keep a high part in one.
    fn clobber(&mut self, registers: u32) {
        for register in (0..ZERO).filter(|register| registers >> register & 1 == 1) {
            let is_high = self.get(register).is_high();
            self.set(register, if is_high { Value::AnyHigh } else { Value::Unknown });
        }
        self.compared = None;
    }

    /// Returns the distance from the CFA of each word of an access, where that is known.
    fn places(&self, access: Access) -> [Option<i64>; 2] {
        let first = access.offset.map(|offset| self.get(access.base).plus(offset));
        [0, 8].map(|word| if let Value::Frame(at) = first?.plus(word) { Some(at) } else { None })
    }

    fn load(&mut self, access: Access, convention: &Convention) {
        let base = self.get(access.base);
        let may_be_high = self.has_spilled_high && base.blurred() == Value::Stack;
        for (register, place) in access.registers.into_iter().zip(self.places(access)) {
            let saved = self.slots.iter().position(|slot| slot.is_some() && *slot == place);
            let is_from_shadow_stack =
                register == convention.link && convention.shadow_stack.contains(&access.base);
            let value = match saved {
                Some(index) => SAVED[index],
                None if is_from_shadow_stack => Value::ReturnAddress,
                None if may_be_high => Value::AnyHigh,
                None => Value::Unknown,
            };
            self.set(register, value);
        }
        if access.writeback != 0 {
            self.set(access.base, base.plus(access.writeback));
        }
    }

    fn store(&mut self, access: Access) {
        let base = self.get(access.base);
        for (register, place) in access.registers.into_iter().zip(self.places(access)) {
            let value = self.get(register);
            self.has_spilled_high |= value.is_high() && base.blurred() == Value::Stack;
            for (slot, saved) in self.slots.iter_mut().zip(SAVED).filter(|_| register != ZERO) {
                if value == saved {
                    *slot = slot.or(place.filter(|offset| *offset < 0));
                } else if *slot == place {
                    *slot = None;
                }
            }
        }
        self.set(access.base, base.plus(access.writeback));
    }
}
