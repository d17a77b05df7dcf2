//! Reads the Microkit tool's `--capdl-json` listing. The listing spells out every prefilled byte,
//! so it is read as a stream.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};
use crate::arch::Architecture;

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// The objects by name. Only the listing has names, since a release image drops them.
    pub ids: HashMap<String, ObjectId>,
}

pub fn read(path: &Path, architecture: Architecture) -> Result<Listing> {
    let spec: Spec = serde_json::from_reader(BufReader::with_capacity(1 << 20, File::open(path)?))?;
    let kind = |name: &str| {
        Kind::from_name(name, architecture)
            .with_context(|| format!("{name} is an unknown kind of object"))
    };
    let entry = |Entry { slot, cap: Tagged(name, fields) }: Entry| {
        let CapFields { object, rights, word, guard_size, cached, executable } = fields;
        let cap = Cap::new(kind(&name)?, object);
        Ok((slot, Cap { rights, word, guard_size, cached, executable, ..cap }))
    };
    let mut listing = Listing::default();
    for (id, Named { name, object: Tagged(tag, fields) }) in spec.objects.into_iter().enumerate() {
        let mut object = Object::new(kind(&tag)?);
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

/// A value written as `"Kind"` or `{"Kind": fields}`. serde's untagged enums could read both forms,
/// but would buffer all the prefilled bytes.
struct Tagged<T>(String, T);

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Tagged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TaggedVisitor(PhantomData))
    }
}

struct TaggedVisitor<T>(PhantomData<T>);

impl<'de, T: Default + Deserialize<'de>> Visitor<'de> for TaggedVisitor<T> {
    type Value = Tagged<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a kind of object")
    }

    fn visit_str<E: de::Error>(self, kind: &str) -> Result<Tagged<T>, E> {
        Ok(Tagged(kind.into(), T::default()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tagged<T>, A::Error> {
        let (kind, fields) = map.next_entry()?.ok_or_else(|| de::Error::missing_field("kind"))?;
        Ok(Tagged(kind, fields))
    }
}
