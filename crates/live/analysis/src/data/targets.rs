//! Works out where a code pointer of each type may point.

use std::collections::{BTreeMap, BTreeSet};

use gimli::constants as dw;

use super::dwarf::{DebugInfo, Entry, Id};
use crate::Binary;
use crate::intervals::Values;

/// Programs keep small numbers such as 1 and -1 in pointers, to mean things other than a function.
const SENTINELS: u64 = 0xfff;

/// The kinds of a function's result and then of its parameters. C programs cast freely between
/// pointer types, so all pointers are one kind, and so are all integers.
type Signature = Vec<Kind>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Void,
    Integer,
    Float,
    Pointer,
}

pub struct Targets<'a> {
    binary: &'a Binary<'a>,
    info: &'a DebugInfo<'a>,
    /// Each function whose address is taken, with its signature unless it may fit any pointer.
    functions: BTreeMap<u64, Option<Signature>>,
}

impl<'a> Targets<'a> {
    pub fn new(binary: &'a Binary, info: &'a DebugInfo, taken: &BTreeSet<u64>) -> Self {
        let pointer_types = info.all(dw::DW_TAG_subroutine_type);
        let pointer_types =
            BTreeSet::from_iter(pointer_types.iter().filter_map(|id| signature(info, *id)));
        let signature_at = |address: u64| {
            let described = info.functions.iter().filter(|(start, _)| *start == address);
            let described = Vec::from_iter(described.map(|(_, id)| *id));
            let signatures = BTreeSet::from_iter(described.iter().map(|id| signature(info, *id)));
            // Functions that were folded into one may have had different types.
            let is_alone =
                signatures.len() == 1 && binary.function_starting(address)?.names.len() == 1;
            // A function that fits no type of pointer must be cast wherever its address goes,
            // unless it is a method, whose address goes into a vtable.
            let is_uncast = |signature: &Signature| {
                pointer_types.contains(signature) || is_rust_method(info, described[0])
            };
            signatures.into_iter().next()?.filter(|signature| is_alone && is_uncast(signature))
        };
        Self { binary, info, functions: taken.iter().map(|at| (*at, signature_at(*at))).collect() }
    }

    /// Returns the values of a pointer to this type of function, or to any type.
    pub fn of_function(&self, of: Option<Id>) -> Values {
        // `void (*)(void)` is the type in which C keeps a function of any type.
        let wanted =
            of.and_then(|id| signature(self.info, id)).filter(|wanted| *wanted != [Kind::Void]);
        let fits = |signature: &Option<Signature>| {
            wanted.is_none() || signature.is_none() || *signature == wanted
        };
        let functions = self.functions.iter().filter(|(_, signature)| fits(signature));
        let sentinels = [0..=SENTINELS, !SENTINELS..=u64::MAX];
        functions.map(|(address, _)| *address..=*address).chain(sentinels).collect()
    }

    /// Returns the addresses of all that has the form of a Rust vtable with this many words.
    ///
    /// The standard library's vtables have no debug information, so the form must do.
    pub fn of_vtable(&self, words: u64) -> Values {
        let is_function = |word: u64| self.functions.contains_key(&word);
        let is_constant = |at: u64| {
            self.binary.function_starting(at).is_none() && !self.binary.bytes_at(at).is_empty()
        };
        self.tables_where(|word| {
            let [drop, size, alignment] = [0, 8, 16].map(word);
            // A method may be left out, or be a pointer to the vtable of a supertrait.
            let is_method = |entry: u64| entry == 0 || is_function(entry) || is_constant(entry);
            let methods = || (3..words).map(|index| word(8 * index));
            (drop == 0 || is_function(drop))
                && (alignment.is_power_of_two()
                    && alignment <= 1 << 29
                    && size.is_multiple_of(alignment))
                && methods().all(is_method)
                && (words <= 3 || methods().any(|entry| entry != 0))
        })
    }

    /// Returns the aligned addresses in the program's file that `is_table` accepts. It is given a
    /// function that reads the word at an offset from the address.
    pub fn tables_where(&self, is_table: impl Fn(&dyn Fn(u64) -> u64) -> bool) -> Values {
        let mut tables = Vec::new();
        for (start, bytes) in &self.binary.segments {
            for address in (start.next_multiple_of(8)..start + bytes.len() as u64).step_by(8) {
                let word = |offset: u64| {
                    let rest = bytes.get((address - start + offset) as usize..);
                    rest.and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
                };
                tables.extend(is_table(&word).then_some(address..=address));
            }
        }
        tables
    }
}

fn is_rust_method(info: &DebugInfo, id: Id) -> bool {
    // A function in C may call its parameter `self` too, but only C has prototypes.
    let takes_self = |function| {
        let first = info.children(function, dw::DW_TAG_formal_parameter).next();
        first.is_some_and(|parameter| parameter.name == "self")
    };
    info.origins(id).all(|function| !function.is_prototyped) && info.origins(id).any(takes_self)
}

/// Returns the signature of a function or a function type, unless it cannot be compared safely.
fn signature(info: &DebugInfo, id: Id) -> Option<Signature> {
    let kind = |of: Option<Id>| match info.plain(of).map(|(_, entry)| entry) {
        None => Some(Kind::Void),
        Some(entry) if entry.is(dw::DW_TAG_pointer_type) => Some(Kind::Pointer),
        Some(entry) if entry.is_float => Some(Kind::Float),
        Some(entry) if entry.is(dw::DW_TAG_base_type) && entry.name != "()" => Some(Kind::Integer),
        Some(entry) if entry.is(dw::DW_TAG_enumeration_type) => Some(Kind::Integer),
        // A structure may be passed like its members, and Rust's closures and shims rely on that.
        Some(_) => None,
    };
    // The last origin is the declaration, which has even the parameters that were optimised away.
    let function: &Entry = info.origins(id).last()?;
    let parameters = info
        .children(function, dw::DW_TAG_formal_parameter)
        .map(|parameter| parameter.of.and(kind(parameter.of)));
    let signature: Signature =
        [kind(function.of)].into_iter().chain(parameters).collect::<Option<_>>()?;
    let is_open = info.children(function, dw::DW_TAG_unspecified_parameters).next().is_some();
    // Code that was built with line tables alone describes every function as taking nothing.
    (!is_open && (function.is_prototyped || signature.len() > 1)).then_some(signature)
}
