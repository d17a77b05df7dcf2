//! The Microkit tool's `--capdl-json` listing. It spells out every prefill byte, so it is streamed.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{self, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// A release image has no names, so these come from the listing alone.
    pub ids: HashMap<String, ObjectId>,
}

pub fn read(path: &Path) -> anyhow::Result<Listing> {
    let spec: Spec = serde_json::from_reader(BufReader::with_capacity(1 << 20, File::open(path)?))?;
    let mut listing = Listing::default();
    for (id, Named { name, object: Tagged(kind, fields) }) in spec.objects.into_iter().enumerate() {
        listing.ids.insert(name, id);
        listing.objects.push(Object {
            kind,
            size_bits: if matches!(kind, Kind::CNode | Kind::Frame) { fields.size_bits } else { 0 },
            level: fields.level.unwrap_or_default(),
            slots: fields.slots.into_iter().map(|entry| (entry.slot, entry.cap.into())).collect(),
            physical: fields.paddr,
            extra: fields.extra,
        });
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

impl From<Tagged<CapFields>> for Cap {
    fn from(Tagged(kind, fields): Tagged<CapFields>) -> Self {
        let CapFields { object, rights, word, guard_size, cached, executable } = fields;
        Self { kind, object, rights, word, guard_size, cached, executable }
    }
}

/// `"Kind"` or `{"Kind": fields}`. serde's own untagged enums would buffer the prefill bytes.
struct Tagged<T>(Kind, T);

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
        Ok(Tagged(Kind::deserialize(kind.into_deserializer())?, T::default()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tagged<T>, A::Error> {
        let (kind, fields) = map.next_entry()?.ok_or_else(|| de::Error::missing_field("kind"))?;
        Ok(Tagged(kind, fields))
    }
}
