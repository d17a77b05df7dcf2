//! Reads a program's sections, and decides which of those in writable pages are safe to measure
//! without a declaration.
//!
//! Measuring a variable would condemn a healthy device. So a section counts as constant only if the
//! toolchain or a known framework says that it is.

use std::ops::Range;

use hydra_files::Symbol;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_TLS, SHF_WRITE, SHT_NOBITS};
use object::read::elf::SectionHeader;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment};

use super::Elf;

/// Sections that may be marked writable, though only a dynamic loader would write them.
const CONSTANT: [&str; 8] = [
    ".text",
    ".rodata",
    ".data.rel.ro",
    ".got",
    ".got.plt",
    ".init_array",
    ".preinit_array",
    ".fini_array",
];

/// The starts of the names of sections with ordinary variables.
const VARIABLES: [&str; 7] =
    [".data", ".bss", ".sdata", ".sbss", ".tdata", ".tm_", ".relro_padding"];

/// A symbol that only Microkit's linker script defines. That script gathers `.data.rel.local`,
/// which holds variables that start out as pointers, into `.data.rel.ro`.
const MICROKIT_SCRIPT: &str = "__data_rel_ro_start";

/// A section that takes memory.
pub struct Section {
    pub extent: Symbol,
    pub writable: bool,
    pub executable: bool,
    /// Where the section's bytes lie in the program's file, unless it starts as zeros.
    pub in_file: Option<Range<usize>>,
    /// Whether the linker script has put variables into a section whose name promises constants.
    is_mixed: bool,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.extent.start..self.extent.end
    }
}

/// Returns the sections of `elf` by address, or those of `named` if `elf` is stripped of its own.
pub fn read(elf: &Elf, named: &Elf) -> Vec<Section> {
    let is_microkits = named.symbol_by_name(MICROKIT_SCRIPT).is_some();
    let source = if elf.sections().next().is_some() { elf } else { named };
    let sections = source.sections().filter_map(|section| {
        let header = section.elf_section_header();
        let has = |flag| header.sh_flags(LittleEndian).contains(flag);
        let is_blank = header.sh_type(LittleEndian) == SHT_NOBITS;
        let name = section.name().unwrap_or("?");
        let start = section.address();
        let end = start.checked_add(section.size()).filter(|end| start < *end && *end < 1 << 48)?;
        // Blank thread-local variables take no room here, and overlap what follows.
        (has(SHF_ALLOC) && !(has(SHF_TLS) && is_blank)).then(|| Section {
            extent: Symbol { name: name.into(), start, end },
            writable: has(SHF_WRITE) || is_blank,
            executable: has(SHF_EXECINSTR) && !is_blank,
            in_file: in_file(elf, start..end).filter(|_| !is_blank),
            is_mixed: is_microkits && name == ".data.rel.ro",
        })
    });
    let mut sections: Vec<_> = sections.collect();
    sections.sort_by_key(|section| section.extent.start);
    sections
}

fn in_file(elf: &Elf, addresses: Range<u64>) -> Option<Range<usize>> {
    elf.segments().find_map(|segment| {
        let (offset, size) = segment.file_range();
        let start = offset.checked_add(addresses.start.checked_sub(segment.address())?)?;
        let end = start.checked_add(addresses.end - addresses.start)?;
        let limit = offset.saturating_add(size).min(elf.data().len() as u64);
        (end <= limit).then_some(start as usize..end as usize)
    })
}

/// Returns the constant sections among a program's data, and the sections that may hold settings.
pub fn sort<'a>(
    data: impl Iterator<Item = &'a Section>,
    file: &[u8],
) -> (Vec<Symbol>, Vec<Symbol>) {
    let mut constants = Vec::<Symbol>::new();
    let mut possible_settings = Vec::new();
    let mut follows_a_constant = false;
    for section in data {
        let Section { extent, in_file, .. } = section;
        let bytes = in_file.clone().map(|range| &file[range]);
        let is_variables = VARIABLES.iter().any(|start| extent.name.starts_with(start));
        let is_constant = !section.writable
            || (CONSTANT.contains(&&*extent.name) && !section.is_mixed)
            || (!is_variables && bytes.is_some_and(|bytes| are_settings(&extent.name, bytes)));
        if is_constant {
            // Measure the padding between two constant sections too, since an image can have only a
            // few holes.
            if let Some(last) = constants.last_mut().filter(|_| follows_a_constant)
                && extent.start.wrapping_sub(last.end) < 64
            {
                last.end = extent.start;
            }
            constants.push(extent.clone());
        } else if section.is_mixed || (!is_variables && bytes.is_some()) {
            possible_settings.push(extent.clone());
        }
        follows_a_constant = is_constant;
    }
    (constants, possible_settings)
}

/// Returns whether a section holds settings that `sdfgen` wrote for sDDF or libvmm. Neither changes
/// its settings as it runs.
fn are_settings(section: &str, bytes: &[u8]) -> bool {
    bytes.starts_with(hydra_sddf::settings::MAGIC)
        || (section == ".vmm_config" && bytes.starts_with(b"vmm"))
}
