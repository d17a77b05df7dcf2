//! Checks a thread's program counter and stack pointer, and unwinds a copy of its stack.

use hydra_manifest::live::{Call, Row, Snapshot, Tables};
use hydra_protocol::{AnomalyKind, AnomalyRecord, PAGE};
use zerocopy::big_endian::U64;

use crate::Machine;

/// A stack pointer this far below the stack has overflowed it. Nothing is mapped there, so the
/// thread is about to crash, and a crash is no anomaly.
const OVERFLOW_BYTES: u64 = 16 << 20;

/// What unwinding has shown.
#[derive(Default)]
pub struct Trace {
    pub stack: [U64; 20],
    pub frames: usize,
    /// The first problem, from the innermost frame outwards.
    pub problem: Option<Problem>,
    /// Whether the thread stands at a system call, and so is not in the middle of updating its data.
    pub is_waiting: bool,
    pub has_left_init: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Problem {
    pub kind: AnomalyKind,
    /// The instruction of the frame that has the problem.
    pub place: u64,
    pub target: u64,
    /// Whether the problem shows in the registers alone, whatever the copy of the stack holds.
    pub is_in_registers: bool,
}

/// The registers of one frame, as far as they are known.
struct Frame {
    pc: u64,
    stack_pointer: u64,
    frame_pointer: Option<u64>,
    link_register: Option<u64>,
}

impl Trace {
    pub fn of(tables: &Tables, snapshot: &Snapshot, machine: &impl Machine) -> Self {
        let mut trace = Self::default();
        trace.unwind(tables, snapshot, machine);
        trace
    }

    /// Returns a record that has this call stack.
    pub fn record(&self, kind: AnomalyKind, place: u64, target: u64) -> AnomalyRecord {
        // A larger value is no address in any domain, and could be a secret of this one's.
        let target = if target < 1 << 40 { target } else { 0 };
        AnomalyRecord {
            kind: kind as u8,
            is_open: 1,
            place: place.into(),
            target: target.into(),
            stack: self.stack,
            ..AnomalyRecord::default()
        }
    }

    /// Walks outwards until the outermost frame, a frame that is not known, or a broken link.
    fn unwind(
        &mut self,
        tables: &Tables,
        snapshot: &Snapshot,
        machine: &impl Machine,
    ) -> Option<()> {
        let target = tables.target;
        let mut frame = Frame {
            pc: snapshot.pc.get(),
            stack_pointer: snapshot.stack_pointer.get(),
            frame_pointer: Some(snapshot.frame_pointer.get()),
            link_register: Some(snapshot.link_register.get()),
        };
        let copy_start = frame.stack_pointer & !(PAGE as u64 - 1);
        let copy_bytes = u64::from(snapshot.copied_pages.get()) * PAGE as u64;
        let read = |address: u64| {
            let offset = address.checked_sub(copy_start).filter(|offset| *offset < copy_bytes)?;
            Some(machine.stack_word(offset as usize / 8))
        };

        let mut row = row_at(tables, frame.pc)?;
        self.is_waiting = row.has(Row::SYSTEM_CALL);
        self.has_left_init = self.is_waiting && row.has(Row::OUTERMOST);
        loop {
            self.enter(frame.pc, row);
            let overflow = target.stack.low - OVERFLOW_BYTES..target.stack.low;
            if target.checks_stack == 0 || overflow.contains(&frame.stack_pointer) {
                return None;
            } else if !target.stack.contains(frame.stack_pointer) {
                return self.note(AnomalyKind::StackPointer, frame.pc, frame.stack_pointer, true);
            }
            let base = match row.base {
                Row::FROM_STACK_POINTER => frame.stack_pointer,
                Row::FROM_FRAME_POINTER => frame.frame_pointer?,
                _ => return None,
            };
            let top = base.wrapping_add(row.frame_size.into());
            if !(frame.stack_pointer..=target.stack.high).contains(&top) {
                return self.note(AnomalyKind::StackPointer, frame.pc, base, false);
            }
            if row.has(Row::OUTERMOST) && (top == target.stack.high || target.may_start_deeper != 0)
            {
                return Some(());
            }

            let saved = |place: u32, register: Option<u64>| match place {
                Row::IN_REGISTER => register,
                Row::LOST => None,
                distance => read(top - u64::from(distance)),
            };
            let return_address = saved(row.return_address, frame.link_register)?;
            let call = call_at(tables, return_address);
            if !call.is_some_and(|call| leads_to(tables, call, row)) {
                self.note(AnomalyKind::ReturnAddress, frame.pc, return_address, false);
            }
            // Unwinding goes on past a call that leads elsewhere, to show where the thread was.
            let call = call?;
            self.has_left_init |= call.is_after_init != 0;
            frame = Frame {
                pc: return_address,
                stack_pointer: top,
                frame_pointer: saved(row.frame_pointer, frame.frame_pointer),
                link_register: None,
            };
            // After a call that never returns, the return address may lie in the next function.
            row = row_at(tables, return_address - 1)?;
        }
    }

    /// Adds a frame to the call stack, and checks that the program can be where the frame is.
    fn enter(&mut self, pc: u64, row: &Row) {
        if let Some(entry) = self.stack.get_mut(self.frames) {
            entry.set(pc);
        }
        self.frames += 1;
        for (flag, kind) in [
            (Row::UNREACHABLE, AnomalyKind::ProgramCounter),
            (Row::STACK_PROTECTOR, AnomalyKind::StackProtector),
            (Row::CONTROL_FLOW_CHECK, AnomalyKind::ControlFlowCheck),
        ] {
            if row.has(flag) {
                self.note(kind, pc, pc, true);
            }
        }
    }

    /// Keeps the first problem. Returns `None`, so that a caller can end the unwinding with it.
    fn note(&mut self, kind: AnomalyKind, place: u64, target: u64, is_direct: bool) -> Option<()> {
        let is_in_registers = is_direct && self.frames == 1;
        self.problem.get_or_insert(Problem { kind, place, target, is_in_registers });
        None
    }
}

/// Returns the row for an instruction, unless nothing is checked there.
fn row_at<'a>(tables: &Tables<'a>, pc: u64) -> Option<&'a Row> {
    let before = &tables.rows[..tables.rows.partition_point(|row| row.start <= pc)];
    before.last().filter(|row| row.base != Row::UNCHECKED)
}

fn call_at<'a>(tables: &Tables<'a>, return_address: u64) -> Option<&'a Call> {
    let index = tables.calls.binary_search_by_key(&return_address, |call| call.return_address);
    tables.calls.get(index.ok()?)
}

/// Returns whether the function of `callee` can run directly under a call.
fn leads_to(tables: &Tables, call: &Call, callee: &Row) -> bool {
    (call.is_indirect != 0 && callee.has(Row::INDIRECT))
        || tables.is_in(call.callees, callee.function.into())
}
