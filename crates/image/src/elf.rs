//! What the tool needs from a domain's ELF file.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_files::Symbol;
use hydra_protocol::PAGE;
use object::read::elf::ElfFile64;
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind,
};

/// The most bytes in a file, and in the memory that it describes.
const LIMIT: u64 = 1 << 30;

/// A domain's program.
pub struct Program {
    /// The addresses of the pages that it cannot write: its instructions and constants.
    pub code: Vec<u64>,
    /// The addresses of the pages that it can write.
    pub data: Vec<u64>,
    /// Its functions and objects, in order of address.
    pub symbols: Vec<Symbol>,
    /// Its sections that take memory.
    pub sections: Vec<Symbol>,
}

impl Program {
    /// Reads an ELF file.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = hydra_files::read(path, LIMIT, "name a program that was built for Microkit")?;
        Self::parse(&bytes).with_context(|| format!("{} is not a usable program", path.display()))
    }

    /// The function or object with this name.
    pub fn symbol(&self, name: &str) -> Result<&Symbol> {
        let found = self.symbols.iter().find(|symbol| symbol.name == name);
        found.with_context(|| format!("the program has no symbol {name}"))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let elf = ElfFile64::<LittleEndian>::parse(bytes)?;
        ensure!(elf.architecture() == Architecture::Aarch64, "it is not for AArch64");
        let (mut code, mut data) = (Vec::new(), Vec::new());
        let size = elf.segments().map(|segment| segment.size()).fold(0, u64::saturating_add);
        ensure!(size <= LIMIT, "its segments take over 1 GiB");
        for segment in elf.segments().filter(|segment| segment.size() > 0) {
            let start = segment.address();
            let pages = if segment.permissions().writable() { &mut data } else { &mut code };
            pages.extend(pages_of(start..start.saturating_add(segment.size())));
        }
        let mut symbols: Vec<_> = elf
            .symbols()
            .filter(|s| s.size() > 0 && matches!(s.kind(), SymbolKind::Text | SymbolKind::Data))
            .map(|symbol| Symbol {
                name: format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap_or("?"))),
                start: symbol.address(),
                end: symbol.address().saturating_add(symbol.size()),
            })
            .collect();
        symbols.sort_by(|a, b| (a.start, &a.name).cmp(&(b.start, &b.name)));
        let loaded = elf.sections().filter(|section| section.address() != 0 && section.size() > 0);
        let sections = loaded.map(|section| Symbol {
            name: section.name().unwrap_or("?").into(),
            start: section.address(),
            end: section.address().saturating_add(section.size()),
        });
        Ok(Self { code, data, symbols, sections: sections.collect() })
    }
}

/// The address of each page that `range` touches.
pub fn pages_of(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start - range.start % PAGE as u64..range.end).step_by(PAGE)
}
