//! Works out from a program's instructions where its thread can be, and what its stack can hold.

mod flow;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use hydra_manifest::live::{Call, Row};

use crate::Binary;
use crate::instruction::Instruction;
use crate::intervals::Intervals;
use flow::{Explorer, Flow};
use state::Frame;

/// How deep the question whether a function returns is pursued. Below that the answer is yes,
/// which is always safe.
const MOST_DEPTH: usize = 100;

/// The functions through which libmicrokit hands an event to the program.
const EVENT_HANDLERS: [&str; 4] = ["notified", "protected", "fault", "handler_loop"];

/// The start of the name of each function that compiled code calls when a check has failed.
const FAILURE_HANDLERS: [(&str, u32); 3] = [
    ("__stack_chk_fail", Row::STACK_PROTECTOR),
    ("__cfi_check_fail", Row::CONTROL_FLOW_CHECK),
    ("__ubsan_handle_cfi_check_fail", Row::CONTROL_FLOW_CHECK),
];

pub struct Code<'a> {
    binary: &'a Binary<'a>,
    /// The flow from each entry point. It is `None` while it is being explored.
    flows: BTreeMap<u64, Option<Flow>>,
    /// The entry points to which some path leads from the program's.
    reachable: BTreeSet<u64>,
    /// The entry points whose address the program takes.
    pub taken: BTreeSet<u64>,
}

/// The functions that can run directly under a call.
#[derive(Default)]
struct Callees {
    functions: BTreeSet<usize>,
    is_indirect: bool,
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let mut code = Self {
            binary,
            flows: BTreeMap::new(),
            reachable: BTreeSet::new(),
            taken: BTreeSet::new(),
        };
        code.taken = code.addresses_in_data();
        let mut waiting = Vec::from_iter(code.taken.iter().copied().chain([binary.entry]));
        while let Some(entry) = waiting.pop() {
            if code.reachable.insert(entry) {
                code.explore(entry, 0);
                let flow = code.flow(entry);
                let taken = Vec::from_iter(flow.addresses.all().filter(|at| code.is_entry(*at)));
                waiting.extend(flow.calls.values().flatten().chain(&flow.tail_calls).chain(&taken));
                code.taken.extend(taken);
            }
        }
        // The frames of the other functions serve only to show a hijacked thread's call stack.
        for function in binary.functions.iter().filter(|function| !function.is_open_ended) {
            code.explore(function.addresses.start, 0);
        }
        code
    }

    /// Explores an entry point unless that has been begun, and returns whether it can return.
    fn explore(&mut self, entry: u64, depth: usize) -> bool {
        if !self.flows.contains_key(&entry) && depth < MOST_DEPTH {
            self.flows.insert(entry, None);
            let flow = Explorer::explore(self.binary, entry, &mut |callee| {
                self.explore(callee, depth + 1)
            });
            self.flows.insert(entry, Some(flow));
        }
        self.flows.get(&entry).and_then(Option::as_ref).is_none_or(|flow| flow.returns)
    }

    fn flow(&self, entry: u64) -> &Flow {
        self.flows[&entry].as_ref().expect("the exploration has ended")
    }

    fn reachable_flows(&self) -> impl Iterator<Item = (u64, &Flow)> {
        self.reachable.iter().map(|entry| (*entry, self.flow(*entry)))
    }

    /// Returns whether a pointer to an address could be called. Besides the start of a function,
    /// that is an entry of the jump table that Clang's control-flow checks put in its place.
    fn is_entry(&self, address: u64) -> bool {
        let starts = |address| self.binary.function_starting(address).is_some();
        let jumps_to_start = || matches!(flow::decode(self.binary, address), Some((Instruction::Jump(to), _)) if starts(to));
        self.binary.function_at(address).is_some() && (starts(address) || jumps_to_start())
    }

    /// Returns the entry points that stand anywhere in the program's bytes, aligned or not.
    fn addresses_in_data(&self) -> BTreeSet<u64> {
        let functions = &self.binary.functions;
        let code = functions.first().map_or(0, |first| first.addresses.start)
            ..functions.last().map_or(0, |last| last.addresses.end);
        let words = self.binary.segments.iter().flat_map(|(_, bytes)| bytes.array_windows());
        let words = words.map(|word| u64::from_le_bytes(*word));
        // The file's header has the program's entry point, and some linkers load the header too.
        words
            .filter(|word| {
                code.contains(word) && *word != self.binary.entry && self.is_entry(*word)
            })
            .collect()
    }

    fn callees(&self, entries: impl IntoIterator<Item = u64>) -> Callees {
        let mut callees = Callees::default();
        let mut waiting = Vec::from_iter(entries);
        let mut seen = BTreeSet::new();
        while let Some(entry) = waiting.pop() {
            if seen.insert(entry) {
                let flow = self.flow(entry);
                callees.functions.extend(&flow.functions);
                callees.is_indirect |= flow.has_indirect_tail_call;
                waiting.extend(&flow.tail_calls);
            }
        }
        callees
    }

    fn name(&self, address: u64) -> &str {
        let function = self.binary.function_at(address).map(|index| &self.binary.functions[index]);
        function.and_then(|function| function.names.first()).map_or("unnamed code", String::as_str)
    }

    /// Returns a function that runs code on another stack, as coroutines do.
    pub fn stack_switcher(&self) -> Option<&str> {
        let switcher =
            self.reachable_flows().find(|(_, flow)| flow.switches_stacks).map(|(entry, _)| entry);
        // After an indirect jump from the entry point, any function could be the outermost.
        let entry = self.callees([self.binary.entry]).is_indirect.then_some(self.binary.entry);
        switcher.or(entry).map(|address| self.name(address))
    }

    pub fn functions_with_unknown_frames(&self) -> Vec<&str> {
        let irregular = self.reachable_flows().filter(|(_, flow)| flow.is_irregular);
        irregular.map(|(entry, _)| self.name(entry)).collect()
    }

    /// Returns whether a reachable function has a name for which `is_wanted` holds.
    pub fn has_function(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.reachable.iter().any(|entry| is_wanted(self.name(*entry)))
    }

    /// Returns the flag for a function that only a failed check of the compiler's calls, or zero.
    fn failure_flag(&self, entry: u64) -> u32 {
        let names =
            self.binary.function_starting(entry).map_or(&[][..], |function| &function.names);
        let is_it =
            |start: &str| !names.is_empty() && names.iter().all(|name| name.starts_with(start));
        FAILURE_HANDLERS.iter().find(|(start, _)| is_it(start)).map_or(0, |(_, flag)| *flag)
    }

    /// Returns each instruction's frame and flags. Where two flows disagree, the frame is unknown.
    fn instructions(&self, reachable: &BTreeSet<usize>) -> BTreeMap<u64, (Frame, u32)> {
        let mut all = BTreeMap::new();
        for entry in self.flows.keys() {
            let counts = |address: u64| {
                self.reachable.contains(entry)
                    || self
                        .binary
                        .function_at(address)
                        .is_some_and(|index| !reachable.contains(&index))
            };
            let instructions = self.flow(*entry).instructions.iter();
            for (address, (instruction, frame)) in
                instructions.filter(|(address, _)| counts(**address))
            {
                let flags = match instruction {
                    Instruction::SystemCall => Row::SYSTEM_CALL,
                    Instruction::Trap { is_control_flow_check: true } => Row::CONTROL_FLOW_CHECK,
                    Instruction::Call(target) => self.failure_flag(*target),
                    _ => 0,
                };
                let (known, _) = all.entry(*address).or_insert((*frame, flags));
                if known != frame {
                    *known = Frame::UNKNOWN;
                }
            }
        }
        all
    }

    pub fn rows(&self) -> Vec<Row> {
        let reachable =
            self.reachable_flows().flat_map(|(_, flow)| &flow.functions).copied().collect();
        let outermost = self.callees([self.binary.entry]).functions;
        let indirect = self.callees(self.taken.iter().copied()).functions;
        let instructions = self.instructions(&reachable);
        let row = |start, function, frame: Frame, flags| Row {
            start,
            function,
            frame_size: frame.size,
            return_address: frame.return_address,
            frame_pointer: frame.frame_pointer,
            base: frame.base,
            flags,
        };
        let between_functions = |start| row(start, u32::MAX, Frame::UNKNOWN, Row::UNREACHABLE);

        // Of several rows for one address, the last counts.
        let mut rows = Vec::from_iter(
            self.binary.executable.iter().map(|pages| between_functions(pages.start)),
        );
        for (index, function) in self.binary.functions.iter().enumerate() {
            let flag =
                |set: &BTreeSet<usize>, flag: u32| if set.contains(&index) { flag } else { 0 };
            let flags = (flag(&reachable, Row::UNREACHABLE) ^ Row::UNREACHABLE)
                | flag(&outermost, Row::OUTERMOST)
                | flag(&indirect, Row::INDIRECT)
                | self.failure_flag(function.addresses.start);
            let unknown = |start| row(start, index as u32, Frame::UNKNOWN, flags);
            rows.push(unknown(function.addresses.start));
            for (address, (frame, own_flags)) in instructions.range(function.addresses.clone()) {
                let length = flow::decode(self.binary, *address).map_or(0, |(_, length)| length);
                rows.push(row(*address, index as u32, *frame, flags | own_flags));
                rows.push(unknown(function.addresses.end.min(address + length)));
            }
            rows.push(between_functions(function.addresses.end));
        }
        rows.extend(
            self.binary.executable.iter().map(|pages| Row { start: pages.end, ..Row::default() }),
        );
        let mut rows = Vec::from_iter(
            BTreeMap::from_iter(rows.into_iter().map(|row| (row.start, row))).into_values(),
        );
        rows.dedup_by(|next, row| Row { start: row.start, ..*next } == *row);
        rows
    }

    pub fn calls(&self, intervals: &mut Intervals) -> Vec<Call> {
        let outermost = self.callees([self.binary.entry]).functions;
        let handles_events = |entry: u64| {
            let function = self.binary.function_starting(entry);
            function.is_some_and(|function| {
                function.names.iter().all(|name| EVENT_HANDLERS.contains(&&**name))
            })
        };
        let mut by_target = BTreeMap::new();
        let sites = BTreeMap::from_iter(self.reachable_flows().flat_map(|(_, flow)| &flow.calls));
        let call = |(&return_address, &target): (&u64, &Option<u64>)| {
            let (callees, is_indirect) = *by_target.entry(target).or_insert_with(|| {
                let Callees { functions, is_indirect } = self.callees(target);
                let numbers = functions.into_iter().map(|index| index as u64..=index as u64);
                (intervals.add(numbers), is_indirect || target.is_none())
            });
            let caller = self.binary.function_at(return_address - 1);
            let is_after_init = caller.is_some_and(|caller| outermost.contains(&caller))
                && target.is_some_and(handles_events);
            Call {
                return_address,
                callees,
                is_indirect: is_indirect.into(),
                is_after_init: is_after_init.into(),
            }
        };
        sites.into_iter().map(call).collect()
    }
}
