//! A program as the analysis sees it: its bytes, its rights, and its functions and objects.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind, SymbolKind,
};

use crate::arch::InstructionSet;

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub struct Binary<'a> {
    /// The file that has the symbols and the debug information.
    pub(crate) named: Elf<'a>,
    pub(crate) instruction_set: &'static InstructionSet,
    pub(crate) entry: u64,
    /// Each segment's address, and its bytes in the file.
    pub(crate) segments: Vec<(u64, &'a [u8])>,
    pub(crate) executable: Vec<Range<u64>>,
    pub(crate) writable: Vec<Range<u64>>,
    /// The pieces into which the symbols cut the executable sections, in order of address.
    pub(crate) functions: Vec<Function>,
    /// The indices of the functions that are the rarely used parts of others.
    pub(crate) cold_parts: Vec<usize>,
    /// The variables and constants, by address.
    pub(crate) objects: BTreeMap<u64, Variable>,
    /// Whether static functions have symbols. Otherwise they cannot be told from constants.
    pub(crate) has_local_symbols: bool,
}

/// A function, or a piece of an executable section that lies between functions.
pub struct Function {
    pub addresses: Range<u64>,
    /// All names of the first address. A piece without any may be padding or constants.
    pub names: Vec<String>,
    /// Whether the symbol gives no end here, so that the code may run on into the next piece.
    pub is_open_ended: bool,
}

pub struct Variable {
    pub name: String,
    pub size: u64,
}

/// What the symbols say about one address in an executable section.
#[derive(Default)]
struct Mark {
    names: Vec<String>,
    size: u64,
    is_function: bool,
    is_data: bool,
}

impl<'a> Binary<'a> {
    /// Parses a program, whose symbols may be in a file of their own. The ranges are its pages.
    pub fn new(
        file: &'a [u8],
        symbols: Option<&'a [u8]>,
        [executable, writable]: [Vec<Range<u64>>; 2],
    ) -> Result<Self> {
        let elf = Elf::parse(file)?;
        let named = Elf::parse(symbols.unwrap_or(file))?;
        let segments = elf.segments().map(|segment| Ok((segment.address(), segment.data()?)));
        let objects = named.symbols().filter(|s| s.kind() == SymbolKind::Data && s.size() > 0);
        let objects =
            objects.map(|s| (s.address(), Variable { name: name_of(&s), size: s.size() }));
        let functions = functions(&named, &executable);
        let is_cold =
            |index: &usize| functions[*index].names.iter().any(|name| name.contains(".cold"));
        Ok(Self {
            cold_parts: (0..functions.len()).filter(is_cold).collect(),
            instruction_set: InstructionSet::of(elf.architecture()),
            entry: elf.entry(),
            segments: segments.collect::<Result<_>>()?,
            functions,
            objects: objects.collect(),
            has_local_symbols: named.symbols().any(|symbol| symbol.kind() == SymbolKind::File),
            executable,
            writable,
            named,
        })
    }

    /// Returns the bytes of the file from an address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let rest = |(start, bytes): &(u64, &'a [u8])| {
            bytes.get(address.checked_sub(*start)? as usize..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(rest).unwrap_or_default()
    }

    /// Returns the number of at most eight bytes with which an address starts out.
    pub(crate) fn number_at(&self, address: u64, size: u64) -> u64 {
        let bytes = self.bytes_at(address).iter().take(size as usize);
        bytes.rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// Returns the index of the function that has an address.
    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.addresses.end <= address);
        self.functions.get(index).is_some_and(|f| f.addresses.contains(&address)).then_some(index)
    }

    /// Returns the named function that starts at an address.
    pub(crate) fn function_starting(&self, address: u64) -> Option<&Function> {
        let function = &self.functions[self.function_at(address)?];
        (function.addresses.start == address && !function.names.is_empty()).then_some(function)
    }

    pub(crate) fn is_writable(&self, address: u64) -> bool {
        self.writable.iter().any(|pages| pages.contains(&address))
    }
}

fn name_of<'a>(symbol: &impl ObjectSymbol<'a>) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap_or("?")))
}

/// Cuts each executable section at its functions, and at the labels of assembly between them.
fn functions(named: &Elf, executable: &[Range<u64>]) -> Vec<Function> {
    let mut marks = BTreeMap::<u64, Mark>::new();
    for symbol in named.symbols().filter(|symbol| symbol.section_index().is_some()) {
        let name = name_of(&symbol);
        let is_function = symbol.kind() == SymbolKind::Text;
        // `$d` marks data, and `$x` the first instruction after data. `.L` starts a local label.
        let is_data = symbol.kind() == SymbolKind::Data || name.starts_with("$d");
        if symbol.kind() == SymbolKind::Section || name.starts_with(".L") || name.is_empty() {
            continue;
        }
        // A label at the end of a section, such as `_text_end`, does not name what follows it.
        let section = symbol.section_index().and_then(|index| named.section_by_index(index).ok());
        if section.is_some_and(|s| symbol.address() == s.address().saturating_add(s.size())) {
            continue;
        }
        let mark = marks.entry(symbol.address()).or_default();
        if is_function && !mark.is_function {
            *mark = Mark { is_function, ..Mark::default() };
        }
        if is_function == mark.is_function {
            mark.size = mark.size.max(symbol.size());
            mark.is_data |= is_data;
            mark.names.push(name);
        }
    }

    let is_code = |address: &u64| executable.iter().any(|pages| pages.contains(address));
    let sections = named.sections().filter(|s| s.kind() != SectionKind::Other && s.size() > 0);
    let sections = sections.filter(|section| is_code(&section.address()));
    let mut sections =
        Vec::from_iter(sections.map(|s| s.address()..s.address().saturating_add(s.size())));
    sections.sort_by_key(|section| section.start);
    let mut functions = Vec::<Function>::new();
    let mut at = 0;
    for section in sections {
        at = section.start.max(at);
        while at < section.end {
            let mark = marks.get(&at).filter(|mark| !mark.is_data);
            let declared =
                mark.filter(|mark| mark.size > 0).map(|mark| at.saturating_add(mark.size));
            // Within a function, a label is the target of a branch, and starts nothing.
            let mut later = marks.range(at + 1..section.end);
            let next = later.find(|(start, mark)| mark.is_function || Some(**start) >= declared);
            let next = next.map_or(section.end, |(start, _)| *start);
            let end = declared.map_or(next, |declared| declared.min(next));
            let names = mark.map(|mark| mark.names.clone()).unwrap_or_default();
            functions.push(Function {
                addresses: at..end,
                names,
                is_open_ended: declared != Some(end),
            });
            at = end;
        }
    }
    functions
}
