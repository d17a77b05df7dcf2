//! Follows every path from one entry point until it returns, and finds the frame at each
//! instruction, the calls, and the addresses that are taken.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::state::{Addresses, Frame, State};
use crate::Binary;
use crate::instruction::{Condition, Convention, Instruction, ZERO};

/// What the paths from one entry point do.
#[derive(Default)]
pub struct Flow {
    /// Each instruction on a known path, with the frame before it.
    pub instructions: BTreeMap<u64, (Instruction, Frame)>,
    /// The indices of the functions that the paths run through.
    pub functions: BTreeSet<usize>,
    /// The target of each call, by its return address. An indirect call has none.
    pub calls: BTreeMap<u64, Option<u64>>,
    pub tail_calls: BTreeSet<u64>,
    pub has_indirect_tail_call: bool,
    pub addresses: Addresses,
    pub returns: bool,
    /// Whether the code breaks the calling convention, so that none of its frames is known.
    pub is_irregular: bool,
    pub switches_stacks: bool,
    has_dynamic_frame: bool,
}

/// Where an instruction can lead.
enum Exit {
    To(u64, Box<State>),
    TailCall(u64),
    /// The instruction returns or jumps, and the frame is not what that needs.
    Irregular,
}

pub struct Explorer<'a> {
    binary: &'a Binary<'a>,
    convention: &'static Convention,
    /// Says whether the function at an address can return.
    returns: &'a mut dyn FnMut(u64) -> bool,
    states: BTreeMap<u64, State>,
    flow: Flow,
}

pub fn decode(binary: &Binary, address: u64) -> Option<(Instruction, u64)> {
    (binary.instruction_set.decode)(address, binary.bytes_at(address))
}

impl<'a> Explorer<'a> {
    pub fn explore(
        binary: &'a Binary,
        entry: u64,
        returns: &'a mut dyn FnMut(u64) -> bool,
    ) -> Flow {
        let convention = &binary.instruction_set.convention;
        let mut explorer =
            Self { binary, convention, returns, states: BTreeMap::new(), flow: Flow::default() };
        explorer.follow(entry, State::at_entry(convention));
        let mut done = BTreeSet::new();
        while let Some(&function) = explorer.flow.functions.difference(&done).next() {
            explorer.add_cold_parts(function);
            explorer.visit_rest(function);
            done.insert(function);
        }
        explorer.finish()
    }

    /// Follows all paths from an instruction, until the states no longer change.
    fn follow(&mut self, start: u64, state: State) {
        let mut waiting = BTreeSet::new();
        let mut exits = vec![Exit::To(start, Box::new(state))];
        loop {
            for exit in exits {
                match exit {
                    Exit::To(address, state) => {
                        waiting.extend(self.arrive(address, *state).then_some(address))
                    }
                    Exit::TailCall(target) => _ = self.flow.tail_calls.insert(target),
                    Exit::Irregular => self.flow.is_irregular = true,
                }
            }
            let Some(address) = waiting.pop_first() else { return };
            exits = self.step(address, self.states[&address].clone());
        }
    }

    /// Adds a path to an instruction, and returns whether that has changed what is known there.
    fn arrive(&mut self, address: u64, state: State) -> bool {
        let Some(function) = self.binary.function_at(address) else { return false };
        match self.states.entry(address) {
            Entry::Occupied(mut known) => known.get_mut().join(&state),
            Entry::Vacant(new) => {
                new.insert(state);
                self.flow.functions.insert(function);
                true
            }
        }
    }

    /// Notes what an instruction does, and returns where it leads.
    fn step(&mut self, address: u64, mut state: State) -> Vec<Exit> {
        let Some((instruction, length)) = decode(self.binary, address) else { return Vec::new() };
        let convention = self.convention;
        let next = address + length;
        state.apply(instruction, convention, &mut self.flow.addresses);
        self.flow.has_dynamic_frame |= state.has_dynamic_frame(convention);
        let mut exits = Vec::new();
        match instruction {
            Instruction::Call(_) | Instruction::CallIndirect | Instruction::CallOddly(_) => {
                let target = match instruction {
                    Instruction::Call(target) | Instruction::CallOddly(Some(target)) => {
                        Some(target)
                    }
                    _ => None,
                };
                self.flow.calls.insert(next, target);
                exits.extend(
                    matches!(instruction, Instruction::CallOddly(_)).then_some(Exit::Irregular),
                );
                // A call at the very end of a function is one that the compiler knows not to return.
                if self.binary.function_at(next) == self.binary.function_at(address)
                    && target.is_none_or(|target| (self.returns)(target))
                {
                    exits.push(Exit::To(next, Box::new(state)));
                }
            }
            Instruction::Jump(target) => exits.push(self.jump(address, target, state)),
            Instruction::Branch { target, condition } => {
                let mut taken = state.clone();
                match condition {
                    Condition::Equal(registers) => taken.assume_equal(convention, registers),
                    Condition::NotEqual(registers) => state.assume_equal(convention, registers),
                    Condition::Other => {}
                }
                exits.push(self.jump(address, target, taken));
                exits.extend(self.run_on(address, next, state));
            }
            Instruction::Return(link) if !state.can_return(convention, link) => {
                exits.push(Exit::Irregular)
            }
            Instruction::Return(_) | Instruction::JumpIndirect | Instruction::Trap { .. } => {}
            _ => exits.extend(self.run_on(address, next, state)),
        }
        exits
    }

    /// A jump to another function's start is a tail call if the frame is gone. Any other jump stays
    /// in this flow, even if it leads to a part that the compiler has moved out.
    fn jump(&self, from: u64, target: u64, state: State) -> Exit {
        let is_tail_call = self.binary.function_starting(target).is_some()
            && self.binary.function_at(from) != self.binary.function_at(target)
            && state.can_return(self.convention, self.convention.link);
        if is_tail_call { Exit::TailCall(target) } else { Exit::To(target, Box::new(state)) }
    }

    /// Goes on to the next instruction. Compiled code runs off a function's end only on a path that
    /// cannot be taken, but assembly may mean to.
    fn run_on(&self, address: u64, next: u64, state: State) -> Option<Exit> {
        let function = &self.binary.functions[self.binary.function_at(address)?];
        let can_go_on = next < function.addresses.end
            || function.is_open_ended
            || state.can_return(self.convention, self.convention.link);
        can_go_on.then(|| self.jump(address, next, state))
    }

    /// Adds the parts that GCC has moved out of a function. A jump table may be the only way there.
    fn add_cold_parts(&mut self, function: usize) {
        let is_part = |name: &String| {
            let whole = name.split_once(".cold").map(|(whole, _)| whole);
            self.binary.functions[function].names.iter().any(|name| Some(&**name) == whole)
        };
        let parts = self.binary.cold_parts.iter().copied();
        self.flow
            .functions
            .extend(parts.filter(|part| self.binary.functions[*part].names.iter().any(is_part)));
    }

    /// Visits the instructions of a function that no direct path leads to. They are the cases of a
    /// jump table, or else padding, dead code or the handlers of exceptions.
    fn visit_rest(&mut self, function: usize) {
        let addresses = self.binary.functions[function].addresses.clone();
        let mut at_jumps = self.states_at_indirect_jumps();
        let mut straying = State::unknown();
        let mut address = addresses.start;
        while address < addresses.end
            && let Some((instruction, length)) = decode(self.binary, address)
        {
            let is_padding = matches!(
                instruction,
                Instruction::Nothing | Instruction::AddConstant { to: ZERO, .. }
            );
            if !self.states.contains_key(&address) && !is_padding {
                let mut fitting = at_jumps.clone();
                fitting.retain(|state| self.fits(address, state));
                if let Ok([state]) = <[State; 1]>::try_from(fitting) {
                    self.follow(address, state);
                    at_jumps = self.states_at_indirect_jumps();
                } else {
                    self.visit_without_frame(instruction, address + length, &mut straying);
                }
            }
            address += length;
        }
    }

    /// Returns a state for each different frame that the flow has at an indirect jump.
    fn states_at_indirect_jumps(&self) -> Vec<State> {
        let mut states = Vec::<State>::new();
        let is_jump = |address: &u64| {
            matches!(decode(self.binary, *address), Some((Instruction::JumpIndirect, _)))
        };
        for (_, state) in self.states.iter().filter(|(address, _)| is_jump(address)) {
            let frame = state.frame(self.convention);
            match states.iter_mut().find(|known| known.frame(self.convention) == frame) {
                Some(known) => _ = known.join(state),
                None => states.push(state.clone()),
            }
        }
        states
    }

    /// Returns whether the paths from an instruction agree with the known frames, if they start in
    /// this state.
    fn fits(&mut self, start: u64, state: &State) -> bool {
        let mut seen = BTreeSet::new();
        let mut exits = vec![Exit::To(start, Box::new(state.clone()))];
        while let Some(exit) = exits.pop() {
            match exit {
                Exit::Irregular => return false,
                Exit::To(address, state) => match self.states.get(&address) {
                    Some(known) if known.depth(self.convention) != state.depth(self.convention) => {
                        return false;
                    }
                    // A jump to another function with the frame still there is no tail call.
                    None if self
                        .binary
                        .function_at(address)
                        .is_none_or(|f| !self.flow.functions.contains(&f)) =>
                    {
                        return false;
                    }
                    None if seen.insert(address) => exits.extend(self.step(address, *state)),
                    _ => {}
                },
                Exit::TailCall(_) => {}
            }
        }
        true
    }

    /// Notes all that an instruction could reach or take, without a claim about its frame.
    fn visit_without_frame(&mut self, instruction: Instruction, next: u64, state: &mut State) {
        state.apply(instruction, self.convention, &mut self.flow.addresses);
        match instruction {
            Instruction::Call(target) | Instruction::CallOddly(Some(target)) => {
                self.flow.calls.insert(next, Some(target));
            }
            Instruction::CallIndirect | Instruction::CallOddly(None) => {
                _ = self.flow.calls.insert(next, None)
            }
            Instruction::JumpIndirect => self.flow.has_indirect_tail_call = true,
            Instruction::Jump(target) | Instruction::Branch { target, .. } => {
                match self.binary.function_starting(target) {
                    Some(_) => _ = self.flow.tail_calls.insert(target),
                    None => self.flow.functions.extend(self.binary.function_at(target)),
                }
            }
            _ => {}
        }
        if matches!(
            instruction,
            Instruction::Jump(_) | Instruction::JumpIndirect | Instruction::Return(_)
        ) {
            *state = State::unknown();
        }
    }

    fn finish(self) -> Flow {
        let Self { binary, convention, returns, states, mut flow } = self;
        for (address, state) in &states {
            let Some((instruction, _)) = decode(binary, *address) else { continue };
            let frame = if flow.is_irregular { Frame::UNKNOWN } else { state.frame(convention) };
            flow.instructions.insert(*address, (instruction, frame));
            flow.returns |= matches!(instruction, Instruction::Return(_));
            // With its frame in place, a function can only be jumping through a table of its own.
            let has_frame = frame != Frame::UNKNOWN && state.depth(convention) != Some(0);
            flow.has_indirect_tail_call |= instruction == Instruction::JumpIndirect && !has_frame;
        }
        flow.returns |= flow.is_irregular
            || flow.has_indirect_tail_call
            || flow.tail_calls.iter().any(|target| returns(*target));
        // A function with an array of variable length saves its stack pointer, and loads it again.
        flow.switches_stacks = (flow.is_irregular || !flow.has_dynamic_frame)
            && states.values().any(|state| state.has_foreign_stack(convention));
        flow
    }
}
