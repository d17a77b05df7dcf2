//! Finds the files that a description names.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::arch::Architecture;
use crate::description::{Domain, Element, System};
use crate::elf::{Program, Rights};

/// Returns the folders to search: the description's, then `folders`, then the working folder.
pub fn search_path(description: &Path, folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = vec![std::path::absolute(description)?.with_file_name("")];
    for folder in folders.iter().chain([&".".into()]) {
        let folder = std::path::absolute(folder)?;
        all.extend((!all.contains(&folder)).then_some(folder));
    }
    Ok(all)
}

/// Finds a file that `element` names.
fn find(search_path: &[PathBuf], file: &str, element: Element) -> Result<PathBuf> {
    let found = search_path.iter().map(|folder| folder.join(file)).find(|path| path.exists());
    let fix = "add its folder with --search-path";
    found.ok_or_else(|| element.error(format!("{file} is in none of {search_path:?}; {fix}")))
}

/// Returns the size of a `<memory_region>`: its `size`, or that of its prefill in whole pages.
pub fn memory_size(search_path: &[PathBuf], region: Element, page_size: u64) -> Result<u64> {
    if region.get("size").is_some() {
        return region.number("size");
    }
    let prefill = find(search_path, region.text("prefill_path")?, region)?;
    Ok(prefill.metadata()?.len().next_multiple_of(page_size))
}

/// Loads the program of each domain.
pub fn load_programs(
    system: &System,
    search_path: &[PathBuf],
    architecture: Architecture,
) -> Result<Vec<Program>> {
    let load = |Domain { element, image, .. }: &Domain| {
        let symbols = image.get("path_for_symbols").map(|file| find(search_path, file, *element));
        let is_declared = image.is_set("hydra:writable_code");
        let path = find(search_path, image.text("path")?, *element)?;
        let rights = if is_declared { Rights::AsLinked } else { Rights::Needed };
        let program = Program::load_with(&path, symbols.transpose()?.as_deref(), rights)?;
        ensure!(
            program.architecture == architecture,
            "{} is for {}, and the board is for {architecture}",
            path.display(),
            program.architecture
        );
        Ok(program)
    };
    system.domains.iter().map(load).collect()
}
