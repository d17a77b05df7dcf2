//! Resolves the paths in a user's rules, such as `valve.alarms[*].threshold`, and lists the numbers
//! for which a rule could be written.

use anyhow::{Context, Result, bail, ensure};
use gimli::constants as dw;

use super::dwarf::{DebugInfo, Entry, Id, MOST_DEPTH, Variable};
use crate::Binary;

/// The most fields that one path can stand for.
const MOST_PLACES: usize = 4096;

/// [`numbers`] leaves out longer arrays, which are buffers more often than settings.
const MOST_LISTED_ELEMENTS: u64 = 16;

/// A variable, or a part of one.
pub struct Place {
    pub name: String,
    pub address: u64,
    pub size: u64,
    /// The place's type, or `None` if the program has only a symbol for it.
    shape: Option<Shape>,
}

/// A type, or what is left of an array's type after some indices.
#[derive(Clone)]
struct Shape {
    dimensions: Vec<u64>,
    element: Id,
}

/// A part of a variable, before it is known where that lies.
#[derive(Clone)]
struct Part {
    name: String,
    offset: u64,
    shape: Shape,
}

/// An integer among a program's variables.
pub struct Number {
    /// The path by which a rule names the integer.
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub is_signed: bool,
}

impl Shape {
    fn of(info: &DebugInfo, id: Id) -> Self {
        let array = info.plain(Some(id)).filter(|(_, entry)| entry.is(dw::DW_TAG_array_type));
        let (dimensions, element) =
            array.and_then(|(_, array)| info.dimensions(array)).unwrap_or((Vec::new(), id));
        Self { dimensions, element }
    }

    fn size(&self, info: &DebugInfo) -> Option<u64> {
        self.dimensions.iter().copied().try_fold(info.size(self.element)?, u64::checked_mul)
    }

    fn entry<'a>(&self, info: &'a DebugInfo) -> Option<&'a Entry<'a>> {
        info.plain(Some(self.element))
            .map(|(_, entry)| entry)
            .filter(|_| self.dimensions.is_empty())
    }
}

impl Part {
    fn whole(info: &DebugInfo, variable: &Variable, name: &str) -> Self {
        Self { name: name.into(), offset: 0, shape: Shape::of(info, variable.of) }
    }

    fn element(&self, info: &DebugInfo, index: u64) -> Option<Self> {
        let (count, inner) = self.shape.dimensions.split_first()?;
        let shape = match inner {
            [] => Shape::of(info, self.shape.element),
            _ => Shape { dimensions: inner.into(), element: self.shape.element },
        };
        let offset = shape.size(info)?.checked_mul(index)?.checked_add(self.offset)?;
        (index < *count).then(|| Self { name: format!("{}[{index}]", self.name), offset, shape })
    }

    fn elements(&self, info: &DebugInfo) -> impl Iterator<Item = Self> {
        (0..).map_while(|index| self.element(info, index))
    }

    /// Returns a structure's members other than bit fields, with those of its anonymous members.
    fn members(&self, info: &DebugInfo, depth: usize) -> Vec<Self> {
        let structure =
            self.shape.entry(info).filter(|entry| entry.is_struct() && depth < MOST_DEPTH);
        let part = |member: &Entry| {
            let offset = self.offset.checked_add(member.offset?)?;
            let part = Self { name: self.name.clone(), offset, shape: Shape::of(info, member.of?) };
            let name = member.name.strip_prefix("__").filter(|index| index.parse::<u32>().is_ok());
            Some(match name.unwrap_or(member.name) {
                "" => part.members(info, depth + 1),
                name => vec![Self { name: format!("{}.{name}", self.name), ..part }],
            })
        };
        structure
            .into_iter()
            .flat_map(|entry| info.children(entry, dw::DW_TAG_member))
            .filter_map(part)
            .flatten()
            .collect()
    }

    /// Finds the part in whichever of a variable's pieces has it.
    fn place(self, info: &DebugInfo, pieces: &[&Variable]) -> Option<Place> {
        let size = self.shape.size(info)?;
        let address = pieces.iter().find_map(|piece| {
            let within = self.offset.checked_sub(piece.offset)?;
            (within.checked_add(size)? <= piece.size).then(|| piece.address + within)
        })?;
        Some(Place { name: self.name, address, size, shape: Some(self.shape) })
    }
}

impl Place {
    /// Returns whether the place is a signed integer, or `None` if it is no integer. A wrapper such
    /// as Rust's `AtomicU32` counts as the integer in it.
    pub fn signedness(&self, info: &DebugInfo, default: bool) -> Option<bool> {
        [1, 2, 4, 8].contains(&self.size).then_some(())?;
        let Some(shape) = &self.shape else { return Some(default) };
        let mut entry = shape.entry(info)?;
        for _ in 0..MOST_DEPTH {
            let inner = match &Vec::from_iter(info.children(entry, dw::DW_TAG_member))[..] {
                _ if entry.is(dw::DW_TAG_base_type) => {
                    return (!entry.is_float).then_some(entry.is_signed);
                }
                _ if entry.is(dw::DW_TAG_enumeration_type) && entry.of.is_none() => {
                    return Some(default);
                }
                _ if entry.is(dw::DW_TAG_enumeration_type) => entry.of,
                [only] if only.offset == Some(0) && info.size(only.of?) == Some(self.size) => {
                    only.of
                }
                _ => return None,
            };
            entry = info.plain(inner)?.1;
        }
        None
    }
}

/// Returns the pieces of the one variable with this name, as its symbol or its source has it.
fn pieces_of<'a>(
    binary: &Binary,
    info: &'a DebugInfo,
    name: &str,
) -> Result<Vec<&'a Variable<'a>>> {
    let is_named = |variable: &&Variable| {
        variable.name == name || binary.objects[&variable.address].name == name
    };
    let pieces = Vec::from_iter(info.variables.iter().filter(is_named));
    let is_one =
        |piece: &&Variable| pieces.iter().filter(|other| other.offset == piece.offset).count() == 1;
    ensure!(
        pieces.iter().all(is_one),
        "the program has several variables named {name}; rename one"
    );
    Ok(pieces)
}

/// Returns the places that a path stands for.
pub fn resolve(binary: &Binary, info: &DebugInfo, path: &str) -> Result<Vec<Place>> {
    ensure!(!path.contains("->"), "a rule cannot reach through a pointer, as {path} does");
    let (name, mut rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    let pieces = pieces_of(binary, info, name)?;
    let Some(variable) = pieces.first() else {
        let mut symbols = binary.objects.iter().filter(|(_, object)| object.name == name);
        let (Some((address, object)), None) = (symbols.next(), symbols.next()) else {
            bail!("the program has no one variable named {name}; the compiler may have removed it");
        };
        ensure!(
            rest.is_empty(),
            "only debug information says where the parts of {name} lie; compile with -g"
        );
        return Ok(vec![Place {
            name: name.into(),
            address: *address,
            size: object.size,
            shape: None,
        }]);
    };

    let mut parts = vec![Part::whole(info, variable, name)];
    while !rest.is_empty() {
        let next = rest.char_indices().skip(1).find(|(_, letter)| matches!(letter, '.' | '['));
        let step;
        (step, rest) = rest.split_at(next.map_or(rest.len(), |(at, _)| at));
        let inner = |part: &Part| -> Vec<Part> {
            match step.strip_prefix('[').and_then(|index| index.strip_suffix(']')) {
                Some("*") => part.elements(info).take(MOST_PLACES + 1).collect(),
                Some(index) => {
                    Vec::from_iter(index.parse().ok().and_then(|index| part.element(info, index)))
                }
                None => {
                    let is_it = |member: &Part| member.name[part.name.len()..] == *step;
                    part.members(info, 0).into_iter().filter(is_it).collect()
                }
            }
        };
        let outer = parts[0].name.clone();
        parts = parts.iter().flat_map(inner).take(MOST_PLACES + 1).collect();
        let hint = if step.starts_with('[') {
            "an index is `*` or a decimal number below the array's length"
        } else {
            "a rule cannot name a bit field, or reach into a union or through a pointer"
        };
        ensure!(!parts.is_empty(), "{outer} has no {step}; {hint}");
        ensure!(parts.len() <= MOST_PLACES, "{path} stands for over {MOST_PLACES} fields");
    }
    let places = parts.into_iter().map(|part| part.place(info, &pieces)).collect::<Option<_>>();
    places.with_context(|| {
        format!("the compiler has split or removed {path}; name its members, or make it volatile")
    })
}

/// Lists the integers among a program's variables, other than libmicrokit's.
pub fn numbers(binary: &Binary) -> Result<Vec<Number>> {
    let info = DebugInfo::load(binary)?;
    let mut numbers = Vec::new();
    for variable in info.variables.iter().filter(|variable| binary.is_writable(variable.address)) {
        let symbol = &binary.objects[&variable.address].name;
        let name = if symbol.contains("::") { symbol } else { variable.name };
        if name.starts_with("microkit_")
            || name.contains(['.', '['])
            || pieces_of(binary, &info, name).is_err()
        {
            continue;
        }
        let mut waiting = vec![(Part::whole(&info, variable, name), 0)];
        while let Some((part, depth)) = waiting.pop() {
            let place = part.clone().place(&info, &[variable]);
            if let Some((is_signed, place)) =
                place.and_then(|place| Some((place.signedness(&info, false)?, place)))
            {
                numbers.push(Number {
                    name: place.name,
                    address: place.address,
                    size: place.size,
                    is_signed,
                });
            } else if depth < MOST_DEPTH {
                let is_short = part.shape.dimensions.first() <= Some(&MOST_LISTED_ELEMENTS);
                let elements = part.elements(&info).take_while(|_| is_short);
                waiting.extend(
                    part.members(&info, 0)
                        .into_iter()
                        .chain(elements)
                        .map(|part| (part, depth + 1)),
                );
            }
        }
    }
    numbers.sort_by_key(|number| number.address);
    Ok(numbers)
}
