//! Reads what the builder needs from a domain's ELF file, whichever linker and script made it.

mod sections;
mod symbols;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_analysis::Binary;
use hydra_files::Symbol;
use hydra_protocol::PAGE;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, SymbolKind};

use crate::arch::{Architecture, Stub};
use crate::ranges::{overlap, pages_of, runs_of_pages};
use sections::Section;

/// The most bytes in a file, and in the memory that it describes.
const LIMIT: u64 = 1 << 30;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A domain's program.
#[derive(Default)]
pub struct Program {
    /// The addresses of the read-only pages: instructions and constants.
    pub code: Vec<u64>,
    /// The addresses of the writable pages.
    pub data: Vec<u64>,
    /// The functions and objects, in order of address.
    pub symbols: Vec<Symbol>,
    /// The sections that take memory.
    pub sections: Vec<Symbol>,
    pub(crate) architecture: Architecture,
    /// The addresses of the executable pages, whether they are in `code` or in `data`.
    pub(crate) executable: BTreeSet<u64>,
    /// The symbols, and a label's or a section's name for the bytes that lie in no symbol.
    pub(crate) named_ranges: Vec<Symbol>,
    /// The sections in writable pages that the program never writes.
    pub(crate) constants: Vec<Symbol>,
    /// The sections in writable pages that may hold either settings or variables.
    pub(crate) possible_settings: Vec<Symbol>,
    pub(crate) file: Vec<u8>,
    /// The file with the symbols and the debug information, if that is another.
    symbols_file: Option<Vec<u8>>,
    functions: Vec<Symbol>,
    layout: Vec<Section>,
}

/// What becomes of a segment that is both writable and executable.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rights {
    /// Each page keeps only the rights that its sections need.
    Needed,
    /// Each page keeps both rights.
    AsLinked,
}

impl Program {
    /// Reads an ELF file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with(path, None, Rights::Needed)
    }

    /// Reads an ELF file whose symbols may be in the separate file `symbols`.
    pub(crate) fn load_with(path: &Path, symbols: Option<&Path>, rights: Rights) -> Result<Self> {
        let read =
            |path| hydra_files::read(path, LIMIT, "name a program that was built for Microkit");
        let unusable = |path: &Path| format!("{} is not a usable program", path.display());
        let file = read(path)?;
        let other = symbols.map(read).transpose()?;
        let (elf, architecture) = parse(&file).with_context(|| unusable(path))?;
        let named = parse(other.as_ref().unwrap_or(&file));
        let (named, _) = named.with_context(|| unusable(symbols.unwrap_or(path)))?;

        let layout = sections::read(&elf, &named);
        let symbols = symbols::read(&named, &[SymbolKind::Text, SymbolKind::Data]);
        let mut program = Self {
            architecture,
            sections: layout.iter().map(|section| section.extent.clone()).collect(),
            named_ranges: symbols::named_ranges(&named, &symbols, &layout),
            symbols,
            functions: symbols::read(&named, &[SymbolKind::Text]),
            layout,
            ..Self::default()
        };
        program.sort_pages(&elf, rights);
        let data = program.layout.iter().filter(|section| {
            pages_of(section.addresses()).next().is_some_and(|page| program.can_write(page))
        });
        (program.constants, program.possible_settings) = sections::sort(data, &file);
        Ok(Self { file, symbols_file: other, ..program })
    }

    /// Returns the program in the form that the analysis of its live state reads.
    pub fn binary(&self) -> Result<Binary<'_>> {
        let executable = Vec::from_iter(self.executable.iter().copied());
        let pages = [&executable, &self.data].map(|pages| runs_of_pages(pages));
        Binary::new(&self.file, self.symbols_file.as_deref(), pages)
    }

    /// Returns the function or object with this name.
    pub fn symbol(&self, name: &str) -> Result<&Symbol> {
        let found = self.symbols.iter().find(|symbol| symbol.name == name);
        found.with_context(|| format!("the program has no symbol {name}"))
    }

    /// Returns the function and the address of each wanted instruction.
    pub(crate) fn functions_with(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<(&str, u64)> {
        let Ok(elf) = Elf::parse(&self.file) else { return Vec::new() };
        let mut found = Vec::new();
        for Symbol { name, start, end } in &self.functions {
            let code =
                elf.segments().find_map(|segment| segment.data_range(*start, end - start).ok()?);
            let instructions = self.architecture.instructions(*start, code.unwrap_or_default());
            let wanted = instructions.filter(|(_, instruction)| is_wanted(*instruction));
            found.extend(wanted.map(|(address, _)| (&**name, address)));
        }
        found
    }

    /// Returns the addresses and the stub of each instruction that can write memory, in order.
    pub(crate) fn stores(&self) -> Vec<(Range<u64>, Stub)> {
        let functions = BTreeSet::from_iter(self.functions.iter().map(|function| function.start));
        let objects = self.symbols.iter().filter(|symbol| !functions.contains(&symbol.start));
        let objects = BTreeSet::from_iter(objects.map(|object| object.start));
        // Restart decoding at the edge of each symbol, since constants may lie among the code.
        let edges = BTreeSet::from_iter(self.symbols.iter().flat_map(|s| [s.start, s.end]));
        let mut stores = Vec::new();
        for section in self.layout.iter().filter(|section| section.executable) {
            let Some(bytes) = section.in_file.clone().map(|at| &self.file[at]) else { continue };
            let Range { start, end } = section.addresses();
            let inner = || edges.range(start + 1..end).copied();
            let pieces = [start].into_iter().chain(inner()).zip(inner().chain([end]));
            for (from, until) in pieces.filter(|(from, _)| !objects.contains(from)) {
                let mut at = from;
                let rest = |at: u64| &bytes[(at - start) as usize..(until - start) as usize];
                while let Some((length, stub)) = self.architecture.store_stub(rest(at)) {
                    stores.extend(stub.map(|stub| (at..at + length as u64, stub)));
                    at += length as u64;
                }
            }
        }
        stores
    }

    /// Returns a section's address, and where its bytes lie in [`Self::file`].
    pub(crate) fn section(&self, name: &str) -> Option<(u64, Range<usize>)> {
        let section = self.layout.iter().find(|section| section.extent.name == name)?;
        Some((section.extent.start, section.in_file.clone()?))
    }

    /// Returns whether the program has a page that it can both write and run.
    pub(crate) fn has_writable_code(&self) -> bool {
        self.executable.iter().any(|page| self.can_write(*page))
    }

    fn can_write(&self, page: u64) -> bool {
        self.data.binary_search(&page).is_ok()
    }

    /// Sorts the pages into code and data. Linkers give a segment the rights of all its sections
    /// together, even of empty ones, so a page may need fewer rights than its segment has.
    fn sort_pages(&mut self, elf: &Elf, rights: Rights) {
        for segment in elf.segments().filter(|segment| segment.size() > 0) {
            let linked = (segment.permissions().writable(), segment.permissions().executable());
            let may_narrow =
                linked == (true, true) && rights == Rights::Needed && !self.layout.is_empty();
            let start = segment.address();
            for page in pages_of(start..start.saturating_add(segment.size())) {
                let (writable, executable) = if may_narrow { self.needs(page) } else { linked };
                let list = if writable { &mut self.data } else { &mut self.code };
                list.push(page);
                self.executable.extend(executable.then_some(page));
            }
        }
        self.code.sort_unstable();
        self.data.sort_unstable();
    }

    /// Returns whether a page must be writable, and whether it must be executable. A page in no
    /// section may be a heap, so it stays writable.
    fn needs(&self, page: u64) -> (bool, bool) {
        let page = page..page.saturating_add(PAGE as u64);
        let inside = || self.layout.iter().filter(|section| overlap(&section.addresses(), &page));
        let writable = inside().next().is_none() || inside().any(|section| section.writable);
        (writable, inside().any(|section| section.executable))
    }
}

fn parse(bytes: &[u8]) -> Result<(Elf<'_>, Architecture)> {
    let elf = Elf::parse(bytes)?;
    let architecture = Architecture::of_elf(elf.architecture());
    let known = || Architecture::ALL.map(|known| known.to_string()).join(" or ");
    let architecture = architecture.with_context(|| format!("it is not for {}", known()))?;
    let size = elf.segments().map(|segment| segment.size()).fold(0, u64::saturating_add);
    ensure!(size <= LIMIT, "its segments take over 1 GiB");
    let ends = elf.segments().map(|segment| segment.address().saturating_add(segment.size()));
    ensure!(ends.max().unwrap_or(0) < 1 << 48, "a segment lies past any address space");
    Ok((elf, architecture))
}
