//! Loads the parts of a program's debug information that describe types, variables and functions.

use std::collections::HashMap;

use anyhow::Result;
use gimli::{
    AttributeValue, DebuggingInformationEntry, DwTag, EndianSlice, EvaluationResult, Expression,
    LittleEndian, Location, UnitRef, constants as dw,
};
use object::{Object, ObjectSection};

use crate::Binary;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// An entry, by its offset in `.debug_info`.
pub type Id = usize;

/// The longest chain of type names or nested types that is followed. Only damage makes a longer one.
pub const MOST_DEPTH: usize = 64;

const KEPT: [DwTag; 22] = [
    dw::DW_TAG_array_type,
    dw::DW_TAG_atomic_type,
    dw::DW_TAG_base_type,
    dw::DW_TAG_class_type,
    dw::DW_TAG_const_type,
    dw::DW_TAG_enumeration_type,
    dw::DW_TAG_formal_parameter,
    dw::DW_TAG_member,
    dw::DW_TAG_pointer_type,
    dw::DW_TAG_restrict_type,
    dw::DW_TAG_structure_type,
    dw::DW_TAG_subprogram,
    dw::DW_TAG_subrange_type,
    dw::DW_TAG_subroutine_type,
    dw::DW_TAG_template_type_parameter,
    dw::DW_TAG_typedef,
    dw::DW_TAG_union_type,
    dw::DW_TAG_unspecified_parameters,
    dw::DW_TAG_variable,
    dw::DW_TAG_variant,
    dw::DW_TAG_variant_part,
    dw::DW_TAG_volatile_type,
];

#[derive(Default)]
pub struct Entry<'a> {
    pub tag: u16,
    pub name: &'a str,
    /// The entry's type, or the type that a pointer, an array or a qualifier applies to.
    pub of: Option<Id>,
    /// The declaration or the abstract instance that has the rest of the attributes.
    origin: Option<Id>,
    size: Option<u64>,
    /// A member's offset, unless it is a bit field or has none.
    pub offset: Option<u64>,
    /// The number of elements in a dimension, or the tag of a variant.
    pub number: Option<u64>,
    /// The member that is the tag of a variant part.
    pub discriminant: Option<Id>,
    pub is_signed: bool,
    pub is_float: bool,
    pub is_prototyped: bool,
    pub children: Vec<Id>,
}

/// A variable, or one of the pieces into which an optimiser has split it.
pub struct Variable<'a> {
    pub name: &'a str,
    pub of: Id,
    /// The piece's offset in the type.
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

#[derive(Default)]
pub struct DebugInfo<'a> {
    entries: HashMap<Id, Entry<'a>>,
    /// The variables that have a fixed address, in order of address.
    pub variables: Vec<Variable<'a>>,
    /// Each function's first address, and its entry.
    pub functions: Vec<(u64, Id)>,
}

/// A piece of a variable: its offset in the type, its size unless it is the whole, and its address.
type Piece = (u64, Option<u64>, u64);

pub fn sections<'a>(binary: &Binary<'a>) -> Result<gimli::Dwarf<Reader<'a>>> {
    gimli::Dwarf::load(|id| {
        let section = binary.named.section_by_name(id.name());
        Ok(EndianSlice::new(section.map_or(Ok(&[][..]), |section| section.data())?, LittleEndian))
    })
}

impl Entry<'_> {
    pub fn is(&self, tag: DwTag) -> bool {
        self.tag == tag.0
    }

    pub fn is_struct(&self) -> bool {
        self.is(dw::DW_TAG_structure_type) || self.is(dw::DW_TAG_class_type)
    }
}

impl<'a> DebugInfo<'a> {
    pub fn load(binary: &Binary<'a>) -> Result<Self> {
        let dwarf = sections(binary)?;
        let mut info = Self::default();
        let mut located = Vec::new();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            info.load_unit(unit.unit_ref(&dwarf), &mut located)?;
        }
        for (id, (offset, size, address)) in located {
            let Some(of) = info.origins(id).find_map(|entry| entry.of) else { continue };
            let name = info.origins(id).map(|entry| entry.name).find(|name| !name.is_empty());
            // An optimiser may say that a local lives at the address of some other variable. Only
            // a variable with a symbol of its own size is sure to have its type all the time.
            let symbol = binary.objects.get(&address).map(|object| object.size);
            if let Some(size) = size.or(info.size(of)).filter(|size| Some(*size) == symbol) {
                info.variables.push(Variable {
                    name: name.unwrap_or("?"),
                    of,
                    offset,
                    size,
                    address,
                });
            }
        }
        info.variables.sort_by_key(|variable| variable.address);
        info.variables.dedup_by_key(|variable| variable.address);
        Ok(info)
    }

    fn load_unit(
        &mut self,
        unit: UnitRef<Reader<'a>>,
        located: &mut Vec<(Id, Piece)>,
    ) -> Result<()> {
        let mut parents = Vec::<Id>::new();
        let mut cursor = unit.entries();
        while let Some(raw) = cursor.next_dfs()? {
            let id = unit.header.offset().0 + raw.offset().0;
            parents.truncate(raw.depth().max(0) as usize);
            if KEPT.contains(&raw.tag()) {
                self.entries.insert(id, entry(unit, raw));
                if let Some(parent) = parents.last().and_then(|parent| self.entries.get_mut(parent))
                {
                    parent.children.push(id);
                }
            }
            parents.push(id);
            if raw.tag() == dw::DW_TAG_subprogram
                && let Some(start) = raw.attr_value(dw::DW_AT_low_pc)
            {
                self.functions.extend(unit.attr_address(start)?.map(|start| (start, id)));
            } else if raw.tag() == dw::DW_TAG_variable
                && let Some(location) =
                    raw.attr(dw::DW_AT_location).and_then(|at| at.exprloc_value())
            {
                located
                    .extend(pieces(unit, location).into_iter().flatten().map(|piece| (id, piece)));
            }
        }
        Ok(())
    }

    pub fn get(&self, id: Id) -> Option<&Entry<'a>> {
        self.entries.get(&id)
    }

    /// Returns the ids of the entries with a tag, in the order of the file.
    pub fn all(&self, tag: DwTag) -> Vec<Id> {
        let mut ids =
            Vec::from_iter(self.entries.iter().filter(|(_, e)| e.is(tag)).map(|(id, _)| *id));
        ids.sort_unstable();
        ids
    }

    /// Yields an entry, and then the entries that it takes further attributes from.
    pub fn origins(&self, id: Id) -> impl Iterator<Item = &Entry<'a>> {
        std::iter::successors(self.get(id), |entry| self.get(entry.origin?)).take(MOST_DEPTH)
    }

    /// Returns the type behind any names and qualifiers, or `None` for `void`.
    pub fn plain(&self, mut id: Option<Id>) -> Option<(Id, &Entry<'a>)> {
        const TRANSPARENT: [DwTag; 5] = [
            dw::DW_TAG_typedef,
            dw::DW_TAG_const_type,
            dw::DW_TAG_volatile_type,
            dw::DW_TAG_restrict_type,
            dw::DW_TAG_atomic_type,
        ];
        for _ in 0..MOST_DEPTH {
            let entry = self.get(id?)?;
            if !TRANSPARENT.contains(&DwTag(entry.tag)) {
                return Some((id?, entry));
            }
            id = entry.of;
        }
        None
    }

    /// Yields the children of an entry that have a tag.
    pub fn children<'s>(
        &'s self,
        entry: &'s Entry,
        tag: DwTag,
    ) -> impl Iterator<Item = &'s Entry<'a>> {
        entry.children.iter().filter_map(|id| self.get(*id)).filter(move |child| child.is(tag))
    }

    pub fn member<'s>(&'s self, entry: &'s Entry, name: &str) -> Option<&'s Entry<'a>> {
        self.children(entry, dw::DW_TAG_member).find(|member| member.name == name)
    }

    /// Returns an array's dimensions, outermost first, and the type of its elements.
    pub fn dimensions(&self, array: &Entry) -> Option<(Vec<u64>, Id)> {
        let counts = self.children(array, dw::DW_TAG_subrange_type).map(|range| range.number);
        Some((counts.collect::<Option<_>>()?, array.of?))
    }

    pub fn size(&self, mut id: Id) -> Option<u64> {
        let mut count = 1_u64;
        for _ in 0..MOST_DEPTH {
            let (_, entry) = self.plain(Some(id))?;
            if !entry.is(dw::DW_TAG_array_type) {
                let pointer = entry.is(dw::DW_TAG_pointer_type).then_some(8);
                return entry.size.or(pointer)?.checked_mul(count);
            }
            let (dimensions, element) = self.dimensions(entry)?;
            count = dimensions.into_iter().try_fold(count, u64::checked_mul)?;
            id = element;
        }
        None
    }
}

fn entry<'a>(unit: UnitRef<Reader<'a>>, raw: &DebuggingInformationEntry<Reader<'a>>) -> Entry<'a> {
    let mut entry = Entry { tag: raw.tag().0, ..Entry::default() };
    for attribute in raw.attrs() {
        let reference = || match attribute.value() {
            AttributeValue::UnitRef(offset) => Some(unit.header.offset().0 + offset.0),
            AttributeValue::DebugInfoRef(offset) => Some(offset.0),
            _ => None,
        };
        let number =
            || attribute.udata_value().or(attribute.sdata_value().map(|number| number as u64));
        match attribute.name() {
            dw::DW_AT_name => {
                let name = unit.attr_string(attribute.value()).and_then(|name| name.to_string());
                entry.name = name.unwrap_or_default();
            }
            dw::DW_AT_type => entry.of = reference(),
            dw::DW_AT_abstract_origin | dw::DW_AT_specification => entry.origin = reference(),
            dw::DW_AT_discr => entry.discriminant = reference(),
            dw::DW_AT_byte_size => entry.size = number(),
            dw::DW_AT_data_member_location if !raw.has_attr(dw::DW_AT_bit_size) => {
                entry.offset = number()
            }
            dw::DW_AT_count | dw::DW_AT_discr_value => entry.number = number(),
            dw::DW_AT_upper_bound => entry.number = number().map(|last| last.wrapping_add(1)),
            dw::DW_AT_prototyped => entry.is_prototyped = true,
            dw::DW_AT_encoding => {
                let is = |encoding| attribute.value() == AttributeValue::Encoding(encoding);
                entry.is_signed = is(dw::DW_ATE_signed) || is(dw::DW_ATE_signed_char);
                entry.is_float = is(dw::DW_ATE_float) || is(dw::DW_ATE_complex_float);
            }
            _ => {}
        }
    }
    entry
}

/// Returns the pieces of a variable that lie at fixed addresses, or `None` if any depends on a frame.
fn pieces(unit: UnitRef<Reader>, location: Expression<Reader>) -> Option<Vec<Piece>> {
    let mut evaluation = location.evaluation(unit.encoding());
    evaluation.set_max_iterations(1000);
    let mut step = evaluation.evaluate().ok()?;
    loop {
        step = match step {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRelocatedAddress(address) => {
                evaluation.resume_with_relocated_address(address)
            }
            EvaluationResult::RequiresIndexedAddress { index, .. } => {
                evaluation.resume_with_indexed_address(unit.address(index).ok()?)
            }
            _ => return None,
        }
        .ok()?;
    }
    let mut offset = 0_u64;
    let mut pieces = Vec::new();
    for piece in evaluation.result() {
        let size = piece.size_in_bits.map(|bits| bits / 8);
        if let Location::Address { address } = piece.location {
            pieces.push((offset, size, address));
        }
        offset = offset.checked_add(size.unwrap_or(0))?;
    }
    Some(pieces)
}
