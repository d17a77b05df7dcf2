//! Reads the Microkit tool's `--capdl-json` listing.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};
use crate::arch::Architecture;

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// The objects by name. Only the listing has names, since a release image drops them.
    pub ids: HashMap<String, ObjectId>,
}

pub fn read(path: &Path, architecture: Architecture) -> Result<Listing> {
    let spec: Spec = serde_json::from_slice(&read_without_prefills(path)?)?;
    let entry = |Entry { slot, cap }: Entry| {
        let (kind, fields) = cap.split(architecture)?;
        let CapFields { object, rights, word, guard_size, cached, executable } = fields;
        Ok((slot, Cap { rights, word, guard_size, cached, executable, ..Cap::new(kind, object) }))
    };
    let mut listing = Listing::default();
    for (id, Named { name, object }) in spec.objects.into_iter().enumerate() {
        let (kind, fields) = object.split(architecture)?;
        let mut object = Object::new(kind);
        match object.kind {
            Kind::CNode | Kind::Frame => object.size_bits = fields.size_bits,
            Kind::PageTable => {
                object.span_bits = architecture.span_bits(fields.level.unwrap_or_default())
            }
            _ => {}
        }
        object.slots = fields.slots.into_iter().map(entry).collect::<Result<_>>()?;
        object.physical = fields.paddr;
        object.extra = fields.extra;
        listing.ids.insert(name, id);
        listing.objects.push(object);
    }
    Ok(listing)
}

/// The listing spends a line on every prefilled byte, which would take seconds to parse.
fn read_without_prefills(path: &Path) -> Result<Vec<u8>> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut text = Vec::new();
    while file.read_until(b'[', &mut text)? > 0 {
        if text.ends_with(br#""bytes": ["#) {
            file.skip_until(b']')?;
            text.push(b']');
        }
    }
    Ok(text)
}

#[derive(Deserialize)]
struct Spec {
    objects: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    object: Tagged<ObjectFields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectFields {
    size_bits: u8,
    level: Option<u8>,
    slots: Vec<Entry>,
    paddr: Option<u64>,
    extra: Extra,
}

#[derive(Deserialize)]
struct Entry {
    slot: u32,
    cap: Tagged<CapFields>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CapFields {
    object: ObjectId,
    rights: Rights,
    #[serde(rename = "badge", alias = "guard")]
    word: u64,
    guard_size: u8,
    cached: bool,
    executable: bool,
}

/// A value written as `"Kind"` or `{"Kind": fields}`.
#[derive(Deserialize)]
#[serde(untagged)]
enum Tagged<T> {
    Bare(String),
    WithFields(HashMap<String, T>),
}

impl<T: Default> Tagged<T> {
    /// Returns the kind, and its fields or their defaults.
    fn split(self, architecture: Architecture) -> Result<(Kind, T)> {
        let (name, fields) = match self {
            Self::Bare(name) => (name, T::default()),
            Self::WithFields(map) => map.into_iter().next().context("an object has no kind")?,
        };
        let kind = Kind::from_name(&name, architecture);
        Ok((kind.with_context(|| format!("{name} is an unknown kind of object"))?, fields))
    }
}
