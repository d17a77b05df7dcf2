//! Writes the fields that lead to a code pointer as the inspector's items, and drops the others.

use std::collections::BTreeMap;

use hydra_manifest::live::{Item, Pool, Slice};

use super::layout::{Field, Kind, List};
use crate::Analysis;
use crate::intervals::Intervals;

/// Which pointers a walk can follow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The pointers that the language vouches for, and those that could lead into a pool.
    Sound,
    /// Every pointer, as below a pointer that a rule says to follow.
    Pointers,
    /// Every pointer, and every member of a union. This serves only to tell what is left out.
    Everything,
}

pub struct Writer<'a> {
    lists: &'a [Vec<Field>],
    pools: &'a [Pool],
    /// For each reach, whether each list leads to a code pointer.
    leads_to_code: [Vec<bool>; 3],
    written: BTreeMap<(List, Reach), Slice>,
    /// The lists that have their place among the items, and have yet to be written there.
    waiting: Vec<(Vec<Field>, Reach, Slice)>,
}

impl<'a> Writer<'a> {
    pub fn new(lists: &'a [Vec<Field>], pools: &'a [Pool]) -> Self {
        let leads_to_code = [(); 3].map(|()| vec![false; lists.len()]);
        let mut writer =
            Self { lists, pools, leads_to_code, written: BTreeMap::new(), waiting: Vec::new() };
        // Types can point to each other, so repeat until nothing more is found.
        for reach in [Reach::Everything, Reach::Pointers, Reach::Sound] {
            let mut has_changed = true;
            while std::mem::take(&mut has_changed) {
                for (list, fields) in lists.iter().enumerate().rev() {
                    if !writer.leads_to_code[reach as usize][list]
                        && fields.iter().any(|f| writer.leads(f, reach))
                    {
                        writer.leads_to_code[reach as usize][list] = true;
                        has_changed = true;
                    }
                }
            }
        }
        writer
    }

    /// Returns whether a field is a code pointer, or leads to one within this reach.
    pub fn leads(&self, field: &Field, reach: Reach) -> bool {
        let leads = |list: List| self.leads_to_code[reach as usize][list];
        match &field.kind {
            Kind::CodePointer(_) => true,
            Kind::Array { element, .. } => leads(*element),
            Kind::Pointer { size, target, flags, .. } => {
                let has_pool = || self.pools.iter().any(|pool| [0, *size].contains(&pool.stride));
                leads(*target) && (reach > Reach::Sound || flags & Item::VALID != 0 || has_pool())
            }
            Kind::Variant { fields, .. } => fields.iter().any(|field| self.leads(field, reach)),
            Kind::Overlay(members) => reach == Reach::Everything && leads(*members),
        }
    }

    /// Returns how many code pointers and how many followed pointers a field has in place.
    pub fn count(&self, field: &Field, reach: Reach) -> [u64; 2] {
        let sum = |fields: &[Field]| {
            let counts = fields.iter().map(|field| self.count(field, reach));
            counts.fold([0, 0], |[code, data], [more_code, more_data]| {
                [code + more_code, data + more_data]
            })
        };
        match &field.kind {
            _ if !self.leads(field, reach) => [0, 0],
            Kind::Array { count, element, .. } => {
                sum(&self.lists[*element]).map(|each| each * count)
            }
            Kind::Variant { fields, .. } => sum(fields),
            Kind::CodePointer(_) => [1, 0],
            Kind::Pointer { .. } | Kind::Overlay(_) => [0, 1],
        }
    }

    /// Appends an item for each root, and after them all the items that they lead to.
    pub fn write(
        mut self,
        roots: &[(Field, Reach)],
        analysis: &mut Analysis,
        intervals: &mut Intervals,
    ) {
        let place = reserve(analysis, roots.len());
        for (index, (field, reach)) in place.range().zip(roots) {
            self.write_item(index, field, *reach, analysis, intervals);
        }
        while let Some((fields, reach, place)) = self.waiting.pop() {
            for (index, field) in place.range().zip(&fields) {
                self.write_item(index, field, reach, analysis, intervals);
            }
        }
    }

    fn write_item(
        &mut self,
        index: usize,
        field: &Field,
        reach: Reach,
        analysis: &mut Analysis,
        intervals: &mut Intervals,
    ) {
        let mut item = Item { offset: field.offset, size: 8, ..Item::default() };
        match &field.kind {
            Kind::CodePointer(values) => {
                item.kind = Item::CODE_POINTER;
                item.values = intervals.add(values.iter().cloned());
            }
            Kind::Array { count, stride, element } => {
                item.kind = Item::ARRAY;
                item.operand = *count;
                item.size = *stride as u32;
                item.items = self.list(*element, reach, analysis);
            }
            Kind::Pointer { size, target, flags, length } => {
                item.kind = Item::POINTER;
                item.operand = field.offset.wrapping_add_signed(length.unwrap_or(0));
                item.size = *size as u32;
                item.flags = if reach == Reach::Sound { *flags } else { flags | Item::FOLLOWED };
                item.items = self.list(*target, reach, analysis);
            }
            Kind::Variant { size, tags, fields } => {
                item.kind = Item::VARIANT;
                item.size = *size as u32;
                item.values = intervals.add(tags.iter().cloned());
                item.items = self.enqueue(fields, reach, analysis);
            }
            Kind::Overlay(_) => unreachable!("no walk reaches into a union"),
        }
        analysis.items[index] = item;
        analysis.inspected.fields[index].clone_from(&field.name);
    }

    fn list(&mut self, list: List, reach: Reach, analysis: &mut Analysis) -> Slice {
        if let Some(place) = self.written.get(&(list, reach)) {
            return *place;
        }
        let place = self.enqueue(&self.lists[list], reach, analysis);
        self.written.insert((list, reach), place);
        place
    }

    fn enqueue(&mut self, fields: &[Field], reach: Reach, analysis: &mut Analysis) -> Slice {
        let fields =
            Vec::from_iter(fields.iter().filter(|field| self.leads(field, reach)).cloned());
        let place = reserve(analysis, fields.len());
        self.waiting.push((fields, reach, place));
        place
    }
}

fn reserve(analysis: &mut Analysis, count: usize) -> Slice {
    let first = analysis.items.len();
    analysis.items.resize(first + count, Item::default());
    analysis.inspected.fields.resize(first + count, String::new());
    Slice { first: first as u32, count: count as u32 }
}
