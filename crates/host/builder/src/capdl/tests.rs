//! Holds what is read from an image and its report to the Microkit tool's `--capdl-json` listing.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};
use super::{Image, report};
use crate::arch::Architecture;
use crate::board::Board;

/// A system with every kind of object and capability. Only AArch64 has the parts in braces.
const SYSTEM: &str = r#"<system>
    <memory_region name="it's @ small" size="0x2000" phys_addr="0xb0000000"/>
    <memory_region name="large" size="0x200000" page_size="0x200000"/>
    <protection_domain name="parent" priority="9" budget="300" period="1000" {firmware}>
        <program_image path="ticker.elf"/>
        <map mr="it's @ small" vaddr="0x2000000" perms="rw" cached="false"/>
        <map mr="large" vaddr="0x4000000" perms="rx"/>
        <irq irq="40" id="3"/>
        <protection_domain name="child" id="1" priority="5"><program_image path="ticker.elf"/></protection_domain>
        {guest}
    </protection_domain>
    <protection_domain name="server" priority="20" passive="true"><program_image path="ticker.elf"/></protection_domain>
    <channel><end pd="parent" id="1" pp="true"/><end pd="server" id="2"/></channel>
</system>"#;

#[test]
#[ignore = "needs seL4"]
fn an_image_and_its_report_read_as_the_tools_listing_and_a_difference_is_refused() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let [board, sdk] = ["VIRT", "MICROKIT_SDK"].map(|name| std::env::var(name).unwrap());
    let architecture = Board::load(&checkout.join("board").join(&board)).unwrap().architecture;
    let guest = r#"<virtual_machine name="guest" priority="1"><vcpu id="0"/></virtual_machine>"#;
    let has_both = architecture.firmware_kind().is_some();
    let [firmware, guest] = if has_both { [r#"smc="true""#, guest] } else { ["", ""] };
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let system = SYSTEM.replace("{firmware}", firmware).replace("{guest}", guest);
    fs::write(path("all.system"), system).unwrap();
    let mut tool = Command::new(checkout.join(sdk).join("bin/microkit"));
    tool.current_dir(&folder).args(["all.system", "--board", &board, "--config", "release"]);
    tool.args(["--image-type", "binary", "--capdl-json", "capdl.json", "--search-path"]);
    let output = tool.arg(checkout.join("build/test").join(&board).join("release")).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");

    let image = Image::open(&path("loader.img"), &path("report.txt"), architecture).unwrap();
    let listing = read(&path("capdl.json"), architecture).unwrap();
    assert_eq!(image.objects, listing.objects);
    assert_eq!(image.ids, listing.ids);

    let report = fs::read_to_string(path("report.txt")).unwrap();
    for (from, to) in [("Page(2 MiB)", "Page(4 KiB)"), ("Slot: 1\n", "Slot: 9\n"), ("0x4", "0x5")] {
        assert!(report::ids(&report.replace(from, to), &image.objects).is_err(), "{from}");
    }
}

#[derive(Default)]
struct Listing {
    objects: Vec<Object>,
    ids: HashMap<String, ObjectId>,
}

fn read(path: &Path, architecture: Architecture) -> Result<Listing> {
    let spec: Spec = serde_json::from_slice(&fs::read(path)?)?;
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
