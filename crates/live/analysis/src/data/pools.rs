//! Finds the untyped memory from which a program may allocate objects.
//!
//! A C pointer says nothing certain of what it points to. It may have been cast, or its object may
//! have been freed and the memory filled from the network. So such a pointer is followed only into
//! a pool whose objects all have one size, or into memory that the program never frees.

use std::ops::Range;

use gimli::constants as dw;
use hydra_manifest::live::Pool;

use super::dwarf::{DebugInfo, Id, MOST_DEPTH, Variable};
use crate::Binary;
use crate::code::Code;

/// Returns whether the program has a function whose name says that it gives memory back.
pub fn frees_memory(code: &Code) -> bool {
    let frees = |name: &str| {
        let name = name.split('.').next().unwrap_or_default().to_ascii_lowercase();
        ["free", "dealloc", "deallocate", "realloc"].iter().any(|end| name.ends_with(end))
    };
    code.has_function(frees)
}

/// Returns lwIP's pools, each of which holds one type of object.
pub fn of_lwip(binary: &Binary, info: &DebugInfo) -> Vec<Pool> {
    let pool = |variable: &Variable| {
        let (_, descriptor) =
            info.plain(Some(variable.of)).filter(|(_, of)| of.name == "memp_desc")?;
        let read = |name| {
            let member = info.member(descriptor, name)?;
            let size = info.size(member.of?).filter(|size| *size <= 8)?;
            Some(binary.number_at(variable.address.checked_add(member.offset?)?, size))
        };
        let stride = read("size").filter(|size| *size > 0)?;
        let bytes = stride.checked_mul(read("num")?)?;
        let base = read("base").filter(|base| binary.is_writable(*base))?;
        // The array has just enough spare bytes to align its start, unless lwIP adds guard bytes.
        let spare =
            binary.objects.get(&base)?.size.checked_sub(bytes).filter(|spare| *spare < 16)?;
        let start = base.next_multiple_of(spare + 1);
        Some(Pool { start, end: start.checked_add(bytes)?, stride })
    };
    info.variables.iter().filter_map(pool).collect()
}

/// Returns the arrays of integers among the variables, from which a program can carve objects.
pub fn arenas(binary: &Binary, info: &DebugInfo) -> Vec<Range<u64>> {
    let mut arenas = Vec::new();
    for variable in info.variables.iter().filter(|v| binary.is_writable(v.address) && v.offset == 0)
    {
        if info.size(variable.of) == Some(variable.size) {
            add_arenas(info, variable.of, variable.address, 0, &mut arenas);
        }
    }
    arenas
}

fn add_arenas(
    info: &DebugInfo,
    id: Id,
    start: u64,
    depth: usize,
    arenas: &mut Vec<Range<u64>>,
) -> Option<()> {
    let (_, entry) = info.plain(Some(id)).filter(|_| depth < MOST_DEPTH)?;
    let size = info.size(id).filter(|size| *size > 8)?;
    if entry.is_struct() {
        for member in info.children(entry, dw::DW_TAG_member) {
            let place = member.of.zip(member.offset.and_then(|offset| start.checked_add(offset)));
            place.and_then(|(id, start)| add_arenas(info, id, start, depth + 1, arenas));
        }
    } else if is_untyped(info, Some(id), depth) {
        arenas.push(start..start.checked_add(size)?);
    }
    Some(())
}

/// Returns whether a type is made of numbers alone. A union of those only aligns its bytes.
fn is_untyped(info: &DebugInfo, id: Option<Id>, depth: usize) -> bool {
    info.plain(id).filter(|_| depth < MOST_DEPTH).is_some_and(|(_, entry)| {
        let mut members = info.children(entry, dw::DW_TAG_member);
        entry.is(dw::DW_TAG_base_type)
            || (entry.is(dw::DW_TAG_array_type) && is_untyped(info, entry.of, depth + 1))
            || (entry.is(dw::DW_TAG_union_type)
                && members.all(|member| is_untyped(info, member.of, depth + 1)))
    })
}
