//! Reads the line table, by which a verifier gives a call stack by file and line.

use std::collections::BTreeMap;

use anyhow::Result;
use hydra_files::Lines;

use super::dwarf;
use crate::Binary;

pub fn read(binary: &Binary) -> Result<Lines> {
    let dwarf = dwarf::sections(binary)?;
    let mut places = BTreeMap::new();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
            continue;
        };
        // The linker moves the lines of a function that it has dropped to an address without code.
        let mut is_kept = None;
        while let Some((header, row)) = rows.next_row()? {
            let address = row.address();
            let is_wanted = is_kept.unwrap_or_else(|| binary.function_at(address).is_some());
            is_kept = (!row.end_sequence()).then_some(is_wanted);
            if is_wanted && row.end_sequence() {
                places.entry(address).or_insert(None);
            } else if let Some((file, line)) =
                row.file(header).zip(row.line()).filter(|_| is_wanted)
            {
                // The folders are left out, so that a release is the same wherever it is built.
                let path = dwarf.attr_string(&unit, file.path_name())?.to_string()?;
                places.insert(address, path.rsplit('/').next().map(|name| (name, line.get())));
            }
        }
    }
    Ok(Lines::new(places))
}
