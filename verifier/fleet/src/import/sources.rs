//! Reads devices from device files, folders of them, and spreadsheets.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hydra_files::sheet::{self, Row};
use hydra_files::typed::Address;
use hydra_files::{DeviceFile, key};
use hydra_identity::{ID_RULE, is_id};
use hydra_protocol::DeviceKey;

use crate::model::name;
use hydra_verifier_core::Platform;
use hydra_verifier_core::vault::{EnrolmentFile, Fingerprint};

const COLUMNS: &[&str] = &["id", "group", "address", "key", "reference", "platform", "generation"];

/// The columns that `hydra-image provision` reads from the same sheet. They cause no warning.
const PROVISIONING: [&str; 4] = ["mac", "ip", "gateway", "check-in"];

pub struct Sources {
    /// Device files, folders from `hydra-image provision`, or CSV files.
    pub paths: Vec<PathBuf>,
    /// The folder with `ID/device.toml` for a row without a key. The default is the sheet's folder.
    pub from: Option<PathBuf>,
}

/// Something that the operator should hear of, though the import goes on.
pub enum Warning<'a> {
    /// Other users can read this file, which holds a key.
    Exposed(&'a Path),
    /// The sheet has a column with this heading, which the import does not know.
    IgnoredColumn(&'a Path, &'a str),
}

type Warn<'a> = &'a mut dyn FnMut(Warning);

/// One device, as it was read.
pub struct Entry {
    /// The file, and the line if it is a sheet.
    pub(super) origin: String,
    pub(super) id: Option<String>,
    pub(super) group: Option<String>,
    pub(super) platform: Platform,
    pub(super) address: Option<Address>,
    pub(super) generation: u32,
    pub(super) key: DeviceKey,
    /// The path of a reference, and what was typed, which may be a release's name instead.
    pub(super) reference: Option<(PathBuf, Option<String>)>,
    /// The path of the device file, and the file for each per-device byte range.
    pub(super) data: Option<(PathBuf, BTreeMap<String, PathBuf>)>,
    /// The vault that is enrolled beside the device file.
    pub(super) vault: Option<Fingerprint>,
}

impl Sources {
    pub fn read(&self, warn: &mut dyn FnMut(Warning)) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for path in &self.paths {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            match extension.to_str() {
                _ if path.is_dir() => {
                    for file in DeviceFile::find(path)? {
                        entries.push(from_file(&file, warn)?);
                    }
                }
                Some("csv" | "tsv" | "txt") => entries.extend(self.read_sheet(path, warn)?),
                Some("xls" | "xlsx" | "ods" | "numbers") => {
                    bail!("{}: it is a workbook; save the sheet as CSV", path.display())
                }
                _ => entries.push(from_file(path, warn)?),
            }
        }
        Ok(entries)
    }

    fn read_sheet(&self, path: &Path, warn: Warn) -> Result<Vec<Entry>> {
        let (rows, ignored) = sheet::read(path, &[COLUMNS, &PROVISIONING].concat())?;
        for heading in ignored.iter().filter(|heading| !key::could_be_in(heading)) {
            warn(Warning::IgnoredColumn(path, heading));
        }
        if rows.iter().any(|row| row.get("key").is_some_and(key::could_be_in)) {
            warn_if_exposed(path, warn);
        }
        let folder = self.from.clone().unwrap_or_else(|| path.with_file_name(""));
        let read = |row: &Row| {
            let origin = format!("{}: line {}", path.display(), row.line);
            let entry = from_row(row, path, &folder, warn).with_context(|| origin.clone())?;
            Ok(Entry { origin, ..entry })
        };
        rows.iter().map(read).collect()
    }
}

fn from_file(path: &Path, warn: Warn) -> Result<Entry> {
    let DeviceFile { id, generation, platform, address, key, reference, data } =
        DeviceFile::load(path)?;
    warn_if_exposed(&key, warn);
    Ok(Entry {
        origin: path.display().to_string(),
        id,
        group: None,
        platform,
        address,
        generation,
        key: key::load(&key)?,
        reference: Some((reference, None)),
        data: Some((path.into(), data)),
        vault: EnrolmentFile::beside(path).load()?,
    })
}

fn from_row(row: &Row, sheet: &Path, folder: &Path, warn: Warn) -> Result<Entry> {
    // Errors and tables repeat the other cells, so first make sure that none of them holds a key.
    for column in COLUMNS.iter().filter(|column| **column != "key") {
        ensure!(!row.get(column).is_some_and(key::could_be_in), "its `{column}` looks like a key");
    }
    let id = row.get("id").context("it has no id")?;
    ensure!(is_id(id), "{ID_RULE}");
    let mut entry = match row.get("key") {
        None => {
            let entry = from_file(&folder.join(id).join(DeviceFile::NAME), warn);
            let entry =
                entry.context("it has no `key`, so its device file is needed (see --from)")?;
            let is_its_own = entry.id.as_ref().is_none_or(|other| other.eq_ignore_ascii_case(id));
            ensure!(is_its_own, "{} is another device's", entry.origin);
            entry
        }
        Some(cell) => Entry {
            origin: String::new(),
            id: None,
            group: None,
            platform: Platform::Sel4,
            address: None,
            generation: 1,
            key: key_in(cell, sheet, warn)?,
            reference: None,
            data: None,
            vault: None,
        },
    };
    entry.id = Some(id.into());
    entry.group = row.get("group").map(name).transpose().context("group")?;
    entry.address =
        row.get("address").map(str::parse).transpose().context("address")?.or(entry.address);
    if let Some(cell) = row.get("platform") {
        entry.platform =
            Platform::from_text(cell).context("its platform must be sel4 or simulator")?;
    }
    if let Some(cell) = row.get("generation") {
        let generation = cell.trim_end_matches(".0").trim_end_matches(",0").parse::<NonZeroU32>();
        entry.generation =
            generation.ok().context("its generation must be a whole number from 1")?.get();
    }
    if let Some(cell) = row.get("reference") {
        entry.reference = Some((sheet.with_file_name(cell), Some(cell.into())));
    }
    Ok(entry)
}

/// Reads a key from a cell, or from the file that the cell names. The cell may be a damaged key, so
/// no error repeats it.
fn key_in(cell: &str, sheet: &Path, warn: Warn) -> Result<DeviceKey> {
    let file = sheet.with_file_name(cell);
    if file.is_file() {
        warn_if_exposed(&file, warn);
        return Ok(key::load(&file)?);
    }
    let key = key::parse(cell, sheet).ok();
    key.context("its `key` is neither a file's name nor a key's 64 hex digits")
}

fn warn_if_exposed(secret: &Path, warn: Warn) {
    if key::is_exposed(secret) {
        warn(Warning::Exposed(secret));
    }
}
