//! Walks a domain's variables and what their pointers lead to, and checks each code pointer and
//! each value that has a rule.

use hydra_manifest::live::{Item, Slice, Tables};
use hydra_protocol::{AnomalyKind, AnomalyRecord, PathStep};

use crate::Machine;
use crate::domain::State;

/// The most pointers, elements and variants on the way to a field. Each takes a frame of the stack.
const MOST_DEPTH: usize = 250;

/// The most objects that one walk reaches through pointers.
const MOST_OBJECTS: usize = 1024;

/// The most steps in one walk. It bounds the time that a made-up length of a slice can cost.
const MOST_STEPS: u64 = 1 << 18;

/// A field that breaks its rule.
#[derive(Clone, Copy, PartialEq)]
pub struct Suspect {
    pub kind: AnomalyKind,
    pub place: u64,
    pub value: u64,
    /// Whether no update that was interrupted halfway can explain the value.
    pub is_certain: bool,
    pub path: [PathStep; 10],
    pub steps: u8,
}

/// How sure it is that the memory of an object holds what the object's type says, in falling order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Typing {
    /// The object is a variable, or a member or an element of one.
    Declared,
    /// The object lies behind pointers that the language vouches for, or in a variant. It has its
    /// type whenever the program is not in the middle of changing those.
    Guaranteed,
    /// The same holds by a rule of the user's, also for all that the object leads to.
    Followed,
    /// The object lies in a pool of objects of its size. It may have been freed.
    Pooled,
    /// The object lies in untyped memory, and the pointer that leads to it may lie about its type.
    Unproven,
}

pub struct Walk<'a, M> {
    tables: &'a Tables<'a>,
    state: &'a mut State,
    constants: &'a mut [u8],
    machine: &'a M,
    /// Whether the domain has only just started, so that its code pointers are of its own making.
    pub is_learning: bool,
    /// Whether `init` has just returned, so that the constants are to be copied.
    pub copies_constants: bool,
    pub steps: u64,
    /// The first certain suspect or, if there is none, the first of the others.
    pub suspect: Option<Suspect>,
    path: [PathStep; MOST_DEPTH],
    /// A hash table of the objects that pointers have led to. It is made at the first pointer.
    visited: Option<[u64; 2 * MOST_OBJECTS]>,
    objects: usize,
}

impl<'a, M: Machine> Walk<'a, M> {
    pub fn new(
        tables: &'a Tables<'a>,
        state: &'a mut State,
        constants: &'a mut [u8],
        machine: &'a M,
    ) -> Self {
        Self {
            tables,
            state,
            constants,
            machine,
            is_learning: false,
            copies_constants: false,
            steps: 0,
            suspect: None,
            path: [PathStep::default(); _],
            visited: None,
            objects: 0,
        }
    }

    pub fn run(&mut self) {
        self.object(self.tables.target.roots, 0, Typing::Declared, 0);
    }

    /// Checks the items of the object at `start`, which `depth` steps lead to.
    fn object(&mut self, items: Slice, start: u64, typing: Typing, depth: usize) {
        if depth == MOST_DEPTH {
            return;
        }
        for (number, item) in (items.first..).zip(&self.tables.items[items.range()]) {
            self.steps += 1;
            self.path[depth] = PathStep { item: number.into(), element: 0.into() };
            self.item(item, start, typing, depth);
        }
    }

    /// Checks one item. Returns `None` if it lies in no memory that the inspector can read.
    #[inline]
    fn item(&mut self, item: &Item, start: u64, typing: Typing, depth: usize) -> Option<()> {
        let address = start.wrapping_add(item.offset);
        match item.kind {
            Item::CODE_POINTER => self.code_pointer(item, address, typing, depth)?,
            Item::ARRAY => self.elements(item, address, item.operand, typing, depth),
            Item::POINTER => {
                let target = self.read(address, 8).filter(|target| *target != 0)?;
                let typing = self.typing_behind(item, target, typing)?;
                let count = match item.has(Item::SLICE) {
                    true => self.read(start.wrapping_add(item.operand), 8)?,
                    false => 1,
                };
                if self.is_first_visit(item, target) {
                    self.elements(item, target, count, typing, depth);
                }
            }
            Item::VARIANT if self.tables.is_in(item.values, self.read(address, item.size)?) => {
                self.object(item.items, start, at_best(Typing::Guaranteed, typing), depth + 1)
            }
            Item::VALUE => {
                let value = self.read(address, item.size)?;
                let is_unset = value == item.operand && !self.state.has_left_init();
                if !is_unset && !self.tables.is_in(item.values, value) {
                    self.note(AnomalyKind::Value, address, 0, false, depth);
                }
            }
            Item::CONSTANT if self.state.has_left_init() => self.constant(item, address, depth)?,
            _ => {}
        }
        Some(())
    }

    fn elements(&mut self, item: &Item, start: u64, count: u64, typing: Typing, depth: usize) {
        for element in 0..count {
            if self.steps > MOST_STEPS {
                return;
            }
            self.path[depth].element.set(element as u32);
            let address = start.wrapping_add(element * u64::from(item.size));
            self.object(item.items, address, typing, depth + 1);
        }
    }

    #[inline]
    fn code_pointer(&mut self, item: &Item, at: u64, typing: Typing, depth: usize) -> Option<()> {
        let value = self.read(at, 8).filter(|value| *value != 0)?;
        let is_allowed = self.tables.is_in(item.values, value);
        let is_code = self.tables.target.code.contains(value);
        let is_wrong = match typing {
            Typing::Declared | Typing::Guaranteed | Typing::Followed => !is_allowed,
            // An allocator keeps its own links in freed objects. No call can go through those.
            Typing::Pooled => !is_allowed && is_code,
            // The field counts only if the program itself put a function there as it started.
            Typing::Unproven => {
                if !is_code {
                    self.state.forget_pointer(at);
                } else if is_allowed && self.is_learning {
                    self.state.learn_pointer(at);
                }
                !is_allowed && self.state.knows_pointer(at)
            }
        };
        if is_wrong {
            let is_certain = typing == Typing::Declared
                && at.is_multiple_of(8)
                && !self.may_be_torn(item, value);
            self.note(AnomalyKind::CodePointer, at, value, is_certain, depth);
        }
        Some(())
    }

    /// Returns whether `value` has the low bytes of one allowed value and the high bytes of another,
    /// as a pointer does while it is copied a byte at a time.
    #[cold]
    fn may_be_torn(&self, item: &Item, value: u64) -> bool {
        let allowed = &self.tables.intervals[item.values.range()];
        let has_part = |mask: u64| {
            let mut bounds = allowed.iter().flat_map(|interval| [interval.low, interval.high]);
            bounds.any(|bound| bound & mask == value & mask)
        };
        (1..8).map(|bytes| (1 << (8 * bytes)) - 1).any(|low: u64| has_part(low) && has_part(!low))
    }

    fn constant(&mut self, item: &Item, address: u64, depth: usize) -> Option<()> {
        for offset in (0..item.size).step_by(8) {
            let size = (item.size - offset).min(8);
            let bytes = self.read(address + u64::from(offset), size)?.to_le_bytes();
            let copy = &mut self.constants[item.operand as usize + offset as usize..];
            let copy = copy.first_chunk_mut()?;
            self.steps += 1;
            if self.copies_constants {
                *copy = bytes;
            } else if *copy != bytes {
                self.note(AnomalyKind::Constant, address, 0, false, depth);
            }
        }
        Some(())
    }

    /// Returns how sure the type of a pointer's target is, or `None` if it cannot be relied on.
    fn typing_behind(&self, pointer: &Item, target: u64, typing: Typing) -> Option<Typing> {
        if typing == Typing::Followed || pointer.has(Item::FOLLOWED) {
            return Some(Typing::Followed);
        } else if pointer.has(Item::VALID) {
            return Some(at_best(Typing::Guaranteed, typing));
        }
        let pools = self.tables.pools;
        let pool = pools.get(pools.partition_point(|pool| pool.end <= target))?;
        let offset = target.checked_sub(pool.start)?;
        let size = u64::from(pointer.size);
        match pool.stride {
            0 => (size <= pool.end - target).then_some(Typing::Unproven),
            // A pointer into a pool of another size has been cast from another type.
            stride => (stride == size && offset.is_multiple_of(stride)).then_some(Typing::Pooled),
        }
    }

    /// Returns whether the walk has yet to check the object at `target` as this pointer's type, and
    /// has room for another object.
    fn is_first_visit(&mut self, pointer: &Item, target: u64) -> bool {
        let visited = self.visited.get_or_insert([0; _]);
        let key = target ^ u64::from(pointer.items.first) << 40;
        let mut slot = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % visited.len();
        while visited[slot] != 0 && visited[slot] != key {
            slot = (slot + 1) % visited.len();
        }
        let is_first = visited[slot] == 0 && self.objects < MOST_OBJECTS;
        if is_first {
            visited[slot] = key;
            self.objects += 1;
        }
        is_first
    }

    /// Reads a number of at most eight bytes at an address of the domain.
    #[inline]
    fn read(&self, address: u64, size: u32) -> Option<u64> {
        let area = self
            .tables
            .areas
            .iter()
            .find(|area| address.wrapping_sub(area.start) <= area.size - u64::from(size))?;
        let window = area.window + (address - area.start);
        let shift = window as u32 % 8 * 8;
        let mut value = self.machine.word(window & !7) >> shift;
        if shift + 8 * size > 64 {
            value |= self.machine.word((window & !7) + 8) << (64 - shift);
        }
        Some(value & (u64::MAX >> (64 - 8 * size)))
    }

    #[cold]
    fn note(&mut self, kind: AnomalyKind, place: u64, value: u64, is_certain: bool, depth: usize) {
        if self.suspect.is_some_and(|earlier| earlier.is_certain || !is_certain) {
            return;
        }
        let mut path = [PathStep::default(); _];
        let steps = &self.path[..=depth];
        let omitted = steps.len().saturating_sub(path.len());
        let first = AnomalyRecord::FIRST_STEPS;
        let kept = steps.iter().take(first).chain(steps.iter().skip(first + omitted));
        path.iter_mut().zip(kept).for_each(|(to, step)| *to = *step);
        let steps = steps.len() as u8;
        self.suspect = Some(Suspect { kind, place, value, is_certain, path, steps });
    }
}

/// Returns the less sure of two typings.
fn at_best(limit: Typing, typing: Typing) -> Typing {
    if typing < limit { limit } else { typing }
}
