//! Finds the code pointers in a type, and the pointers that may lead to more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use gimli::constants as dw;
use hydra_manifest::live::Item;

use super::dwarf::{DebugInfo, Entry, Id, MOST_DEPTH};
use super::targets::Targets;
use crate::Binary;
use crate::intervals::{Values, complement};

/// The types of Rust whose members have no name in a user's source, and so none in a report.
const RUST_WRAPPERS: [&str; 4] = ["Cell", "RefCell", "UnsafeCell", "Some"];

/// The index of a list of fields in [`Layouts::lists`].
pub type List = usize;

/// A part of an object. It becomes an [`Item`].
#[derive(Clone)]
pub struct Field {
    /// The way to the field from its object, such as `.alarms[]`. `[]` stands for an index.
    pub name: String,
    pub offset: u64,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    CodePointer(Rc<Values>),
    Array {
        count: u64,
        stride: u64,
        element: List,
    },
    /// `length` is the distance from the pointer to the length of a slice.
    Pointer {
        size: u64,
        target: List,
        flags: u16,
        length: Option<i64>,
    },
    /// The field is the tag. The offsets of `fields` count from the same start as the tag's.
    Variant {
        size: u64,
        tags: Values,
        fields: Vec<Field>,
    },
    /// The field is a union, or memory that may be uninitialised. It is never checked.
    Overlay(List),
}

pub struct Layouts<'a> {
    binary: &'a Binary<'a>,
    info: &'a DebugInfo<'a>,
    targets: Targets<'a>,
    /// The fields of each type that is an array's element or a pointer's target.
    pub lists: Vec<Vec<Field>>,
    by_type: BTreeMap<Id, List>,
    /// The types whose lists have yet to be filled.
    waiting: Vec<Id>,
    /// The names of the structures of which the program has a read-only instance.
    constant_types: BTreeSet<&'a str>,
    /// The values of code pointers, by the function type or the table that they point to.
    values: BTreeMap<(Option<Id>, u64), Rc<Values>>,
}

impl Field {
    /// Returns the offsets that the field takes.
    pub fn extent(&self) -> Range<u64> {
        let end = match &self.kind {
            Kind::Array { count, stride, .. } => self.offset + count * stride,
            Kind::Pointer { length: Some(distance), .. } => {
                let length = self.offset.saturating_add_signed(*distance);
                return self.offset.min(length)..self.offset.max(length) + 8;
            }
            Kind::Variant { size, fields, .. } => {
                let tag = self.offset..self.offset + size;
                let hull = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
                return fields.iter().map(Self::extent).fold(tag, hull);
            }
            Kind::Overlay(_) => self.offset + 1,
            Kind::CodePointer(_) | Kind::Pointer { .. } => self.offset + 8,
        };
        self.offset..end
    }

    /// Returns the field as part of an object that is reached by `name`, and starts at `start`.
    pub fn within(&self, name: &str, start: u64) -> Self {
        let mut field = Self { name: format!("{name}{}", self.name), ..self.clone() };
        field.offset = start.wrapping_add(self.offset);
        if let Kind::Variant { fields, .. } = &mut field.kind {
            fields.iter_mut().for_each(|inner| *inner = inner.within("", start));
        }
        field
    }
}

impl<'a> Layouts<'a> {
    pub fn new(binary: &'a Binary, info: &'a DebugInfo, targets: Targets<'a>) -> Self {
        let constants =
            info.variables.iter().filter(|variable| !binary.is_writable(variable.address));
        let type_name = |of: Id| {
            let (_, entry) = info.plain(Some(of))?;
            Some(if entry.is(dw::DW_TAG_array_type) {
                info.plain(entry.of)?.1.name
            } else {
                entry.name
            })
        };
        Self {
            binary,
            info,
            targets,
            lists: Vec::new(),
            by_type: BTreeMap::new(),
            waiting: Vec::new(),
            constant_types: constants.filter_map(|variable| type_name(variable.of)).collect(),
            values: BTreeMap::new(),
        }
    }

    /// Returns the fields of a type, and fills the lists of all types that they lead to.
    pub fn of(&mut self, id: Id) -> List {
        let list = self.list(id);
        while let Some(id) = self.waiting.pop() {
            let fields = self.fields(Some(id), 0);
            self.lists[self.by_type[&id]] = fields;
        }
        list
    }

    fn list(&mut self, id: Id) -> List {
        let id = self.info.plain(Some(id)).map_or(id, |(id, _)| id);
        *self.by_type.entry(id).or_insert_with(|| {
            self.waiting.push(id);
            self.lists.push(Vec::new());
            self.lists.len() - 1
        })
    }

    fn add_list(&mut self, fields: Vec<Field>) -> List {
        self.lists.push(fields);
        self.lists.len() - 1
    }

    fn fields(&mut self, id: Option<Id>, depth: usize) -> Vec<Field> {
        let Some((_, entry)) = self.info.plain(id).filter(|_| depth < MOST_DEPTH) else {
            return Vec::new();
        };
        let fields = if entry.is(dw::DW_TAG_pointer_type) {
            self.pointer(entry)
        } else if entry.is(dw::DW_TAG_array_type) {
            self.array(entry)
        } else if entry.is(dw::DW_TAG_union_type) || entry.name.starts_with("ManuallyDrop<") {
            Some(self.union(entry, depth))
        } else if entry.is_struct() {
            self.wide_pointer(entry).or_else(|| Some(self.structure(entry, depth)))
        } else {
            None
        };
        fields.unwrap_or_default()
    }

    fn array(&mut self, array: &Entry) -> Option<Vec<Field>> {
        let (dimensions, element) = self.info.dimensions(array)?;
        let mut stride = self.info.size(element)?;
        let mut list = self.list(element);
        for count in dimensions.into_iter().rev() {
            list =
                self.add_list(vec![field("[]", 0, Kind::Array { count, stride, element: list })]);
            stride = stride.checked_mul(count).filter(|size| (1..1 << 31).contains(size))?;
        }
        Some(self.lists[list].clone())
    }

    fn pointer(&mut self, pointer: &Entry) -> Option<Vec<Field>> {
        let (id, target) = self.info.plain(pointer.of)?;
        if target.is(dw::DW_TAG_subroutine_type) {
            return Some(vec![field("", 0, self.code_pointer(Some(id)))]);
        }
        let size = self.info.size(id).filter(|size| (8..1 << 31).contains(size))?;
        let table = self.table_of_functions(pointer);
        let flags = if is_safe_in_rust(pointer.name) || table.is_some() { Item::VALID } else { 0 };
        let follow =
            field("->", 0, Kind::Pointer { size, target: self.list(id), flags, length: None });
        Some(table.into_iter().chain([follow]).collect())
    }

    fn code_pointer(&mut self, function: Option<Id>) -> Kind {
        Kind::CodePointer(self.function_values(function))
    }

    fn function_values(&mut self, function: Option<Id>) -> Rc<Values> {
        let values = self.values.entry((function, 0));
        values.or_insert_with(|| self.targets.of_function(function).into()).clone()
    }

    /// Recognises C's vtables: a pointer to a constant structure of functions, of which the program
    /// has read-only instances. The inspector has no window on read-only memory, so the result rules
    /// out the places there at which the pointer would find other code than fitting functions.
    fn table_of_functions(&mut self, pointer: &Entry) -> Option<Field> {
        let is_const = self.info.get(pointer.of?)?.is(dw::DW_TAG_const_type);
        let (id, table) = self.info.plain(pointer.of)?;
        let has_constant = !table.name.is_empty() && self.constant_types.contains(table.name);
        let mut functions = Vec::new();
        for member in self.info.children(table, dw::DW_TAG_member) {
            if let Some(function) = function_behind(self.info, member.of) {
                functions.push((member.offset?, self.function_values(Some(function))));
            }
        }
        if !is_const || !has_constant || functions.is_empty() {
            return None;
        }
        let values = self.values.entry((Some(id), 0)).or_insert_with(|| {
            let fits = |word: &dyn Fn(u64) -> u64| {
                let allows = |(offset, values): &(u64, Rc<Values>)| {
                    values.iter().any(|v| v.contains(&word(*offset)))
                };
                functions.iter().all(allows)
            };
            // A place without any address of code cannot divert a call, so it is allowed too.
            let code = &self.binary.executable;
            let has_code = |word: &dyn Fn(u64) -> u64| {
                functions
                    .iter()
                    .any(|(offset, _)| code.iter().any(|pages| pages.contains(&word(*offset))))
            };
            let mut wrong = self.targets.tables_where(|word| has_code(word) && !fits(word));
            wrong.retain(|place| !self.binary.is_writable(*place.start()));
            complement(wrong).into()
        });
        Some(field("", 0, Kind::CodePointer(values.clone())))
    }

    /// Recognises Rust's trait objects, slices and vectors.
    fn wide_pointer(&mut self, entry: &Entry) -> Option<Vec<Field>> {
        let info = self.info;
        let is_safe = is_safe_in_rust(entry.name);
        if let Some(vtable) = info.member(entry, "vtable").filter(|_| is_safe) {
            let words = info.size(info.plain(vtable.of)?.1.of?)? / 8;
            let values = self
                .values
                .entry((None, words))
                .or_insert_with(|| self.targets.of_vtable(words).into());
            return Some(vec![field(".vtable", vtable.offset?, Kind::CodePointer(values.clone()))]);
        }
        let (offset, length, element) = if entry.name.starts_with("Vec<") {
            let buffer = info.member(entry, "buf")?;
            let element = info.children(entry, dw::DW_TAG_template_type_parameter).next()?;
            (
                buffer.offset? + first_pointer(info, buffer.of, 0)?,
                info.member(entry, "len")?,
                element.of?,
            )
        } else {
            let start = info.member(entry, "data_ptr").filter(|_| is_safe)?;
            (start.offset?, info.member(entry, "length")?, info.plain(start.of)?.1.of?)
        };
        let size = info.size(element).filter(|size| (8..1 << 31).contains(size))?;
        let length = Some(length.offset?.wrapping_sub(offset) as i64);
        let flags = Item::VALID | Item::SLICE;
        Some(vec![field(
            "[]",
            offset,
            Kind::Pointer { size, target: self.list(element), flags, length },
        )])
    }

    fn structure(&mut self, entry: &Entry, depth: usize) -> Vec<Field> {
        let info = self.info;
        let mut fields = Vec::new();
        let is_wrapper = RUST_WRAPPERS.contains(&entry.name.split('<').next().unwrap_or_default());
        for member in info.children(entry, dw::DW_TAG_member) {
            let name = if is_wrapper { "" } else { member.name };
            fields.extend(self.member(name, member.of, member.offset, depth));
        }
        for part in info.children(entry, dw::DW_TAG_variant_part) {
            fields.extend(self.variants(part, depth).unwrap_or_default());
        }
        fields
    }

    fn member(&mut self, name: &str, of: Option<Id>, at: Option<u64>, depth: usize) -> Vec<Field> {
        let Some(offset) = at.filter(|offset| *offset < 1 << 31) else { return Vec::new() };
        // Rust describes a tuple's members as `__0` and so on, and C's may have no name.
        let name = match name.strip_prefix("__").filter(|rest| rest.parse::<u32>().is_ok()) {
            _ if name.is_empty() || name == "Some" => String::new(),
            index => format!(".{}", index.unwrap_or(name)),
        };
        self.fields(of, depth + 1).iter().map(|field| field.within(&name, offset)).collect()
    }

    /// Returns a field for each variant of a Rust enum.
    fn variants(&mut self, part: &Entry, depth: usize) -> Option<Vec<Field>> {
        let info = self.info;
        let variants = || info.children(part, dw::DW_TAG_variant);
        let tag = info.get(part.discriminant?)?;
        let size = info.size(tag.of?).filter(|size| (1..=8).contains(size))?;
        let tag_of = |variant: &Entry| {
            variant.number.map(|tag| tag & u64::MAX >> (64 - 8 * size)).map(|tag| tag..=tag)
        };
        let mut all = Vec::new();
        for variant in variants() {
            // The variant without a tag is the one whose own data lies where the others have theirs.
            let tags = tag_of(variant)
                .map_or_else(|| complement(variants().filter_map(tag_of)), |tag| vec![tag]);
            let members = info.children(variant, dw::DW_TAG_member);
            let fields = members
                .flat_map(|member| self.member(member.name, member.of, member.offset, depth))
                .collect();
            all.push(field("", tag.offset?, Kind::Variant { size, tags, fields }));
        }
        Some(all)
    }

    /// A union is checked only if it holds a pointer whichever member is in use.
    fn union(&mut self, union: &Entry, depth: usize) -> Vec<Field> {
        let info = self.info;
        let members = || info.children(union, dw::DW_TAG_member);
        let is_union = union.is(dw::DW_TAG_union_type) && members().next().is_some();
        if is_union && members().all(|member| function_behind(info, member.of).is_some()) {
            return vec![field("", 0, self.code_pointer(None))];
        }
        let is_pointer = |member: &Entry| {
            info.plain(member.of).is_some_and(|(_, entry)| entry.is(dw::DW_TAG_pointer_type))
        };
        let fields = Vec::from_iter(
            members().flat_map(|member| self.member(member.name, member.of, Some(0), depth)),
        );
        let is_unproven = |field: &Field| matches!(field.kind, Kind::Pointer { flags: 0, .. });
        match is_union && members().all(is_pointer) && fields.iter().all(is_unproven) {
            true => fields,
            false => vec![field("", 0, Kind::Overlay(self.add_list(fields)))],
        }
    }
}

fn field(name: &str, offset: u64, kind: Kind) -> Field {
    Field { name: name.into(), offset, kind }
}

/// Returns whether a type's name is that of a reference or a box, as opposed to a raw pointer.
fn is_safe_in_rust(name: &str) -> bool {
    name.starts_with('&') || name.starts_with("alloc::boxed::Box<")
}

/// Returns the function type that a type points to.
fn function_behind(info: &DebugInfo, id: Option<Id>) -> Option<Id> {
    let (_, pointer) = info.plain(id).filter(|(_, entry)| entry.is(dw::DW_TAG_pointer_type))?;
    let (id, target) = info.plain(pointer.of)?;
    target.is(dw::DW_TAG_subroutine_type).then_some(id)
}

/// Returns the offset of the pointer that lies somewhere among a type's nested members.
fn first_pointer(info: &DebugInfo, id: Option<Id>, depth: usize) -> Option<u64> {
    let (_, entry) = info.plain(id).filter(|_| depth < MOST_DEPTH)?;
    if entry.is(dw::DW_TAG_pointer_type) {
        return Some(0);
    }
    let mut members = info.children(entry, dw::DW_TAG_member);
    members
        .find_map(|member| member.offset?.checked_add(first_pointer(info, member.of, depth + 1)?))
}
