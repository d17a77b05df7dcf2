//! Reads and edits the capDL spec in a finished image: every kernel object, and who holds what.
//!
//! A system description cannot say everything that HYDRA needs, so the rest is edited in here, in
//! place. The format is private to one SDK version, and only this module knows it. As a guard, what
//! the module reads must agree with the Microkit tool's own report, and what it writes must read
//! back as intended.

mod archive;
mod layout;
mod loader;
mod model;
mod report;
#[cfg(test)]
mod tests;

pub use loader::{Move, copies_of, footprint, loaded, structure, with_moves};
pub use model::{Cap, Extra, FAULT_BADGE, Kind, Mapping, Object, ObjectId, Rights, slot};

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_manifest::FRAME_TABLE_SLOT;
use hydra_protocol::PAGE;

use crate::arch::Architecture;
use archive::Archive;
use loader::Offsets;

/// The number of slots in the boot code's CNode.
pub const BOOT_SLOTS: usize = 1 << 17;

/// An upper bound on the slots that the kernel and the boot code take for their own use.
const RESERVED_SLOTS: usize = 1024;

/// A CNode with this many bits of slots takes as much RAM as a large frame, so turning one into
/// the other moves no object.
const TABLE_BITS: u8 = 16;
pub const LARGE_FRAME: usize = 2 << 20;

/// Returns a prefill that reserves room in the spec for a table's entries. The bytes are random
/// because the Microkit tool deflates a large frame's fill.
pub fn room_for_table(entries: usize) -> Vec<u8> {
    let mut bytes = vec![0; ((entries + 1) * archive::ENTRY_BYTES).min(LARGE_FRAME)];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    bytes
}

/// An image being edited. Objects change only in memory until [`Self::commit`].
#[derive(Clone)]
pub struct Image {
    bytes: Vec<u8>,
    architecture: Architecture,
    offsets: Offsets,
    objects: Vec<Object>,
    ids: HashMap<String, ObjectId>,
}

impl Image {
    /// The size of the largest file that is read as an image.
    pub const LIMIT: u64 = 1 << 30;

    /// Parses an image. Its objects have no names.
    pub fn parse(bytes: Vec<u8>, architecture: Architecture) -> Result<Self> {
        let offsets =
            Offsets::find(&bytes).context("the image's layout is not Microkit 2.3.0's")?;
        let objects = Archive(&bytes[offsets.spec.clone()], architecture).objects()?;
        Ok(Self { bytes, architecture, offsets, objects, ids: HashMap::new() })
    }

    /// Opens the image that the Microkit tool wrote, and names its objects from the tool's report.
    pub fn open(image: &Path, report: &Path, architecture: Architecture) -> Result<Self> {
        let bytes = hydra_files::read(image, Self::LIMIT, "shrink the prefilled regions")?;
        let image = Self::parse(bytes, architecture)?;
        let report = std::fs::read_to_string(report).context("cannot read Microkit's report")?;
        Ok(Self { ids: report::ids(&report, &image.objects)?, ..image })
    }

    /// Writes the changed objects into the image, and checks that it can boot.
    pub fn commit(&mut self) -> Result<()> {
        let spec = &mut self.bytes[self.offsets.spec.clone()];
        for (id, before) in Archive(&*spec, self.architecture).objects()?.iter().enumerate() {
            if *before != self.objects[id] {
                Archive(&mut *spec, self.architecture).store(id, &self.objects[id])?;
            }
        }
        let written = Archive(&*spec, self.architecture).objects()?;
        ensure!(written == self.objects, "the edited capDL spec reads back wrong");

        // Past this limit the Microkit tool succeeds, and the image hangs without a message.
        let embedded = self.offsets.frames.len() / PAGE;
        let needed = RESERVED_SLOTS + self.offsets.boot_pages + self.objects.len() - embedded
            + self.table_entries().filter(|cap| cap.kind == Kind::Frame).count();
        ensure!(
            needed <= BOOT_SLOTS,
            "booting this system needs {needed} capability slots, and Microkit has {BOOT_SLOTS}; \
             give the largest regions page_size=\"0x20_0000\""
        );
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Returns the Microkit tool's name for each object.
    pub fn names(&self) -> BTreeMap<ObjectId, &str> {
        self.ids.iter().map(|(name, id)| (*id, name.as_str())).collect()
    }

    /// Returns a frame's physical addresses, unless the boot code chooses them.
    pub fn place(&self, frame: ObjectId) -> Option<Range<u64>> {
        let object = self.objects.get(frame).filter(|object| object.kind == Kind::Frame)?;
        let embedded = || {
            let offset = self.embedded(frame).ok()??.start - self.offsets.frames.start;
            self.offsets.frames_physical.checked_add(offset as u64)
        };
        let start = object.physical.or_else(embedded)?;
        Some(start..start.saturating_add(object.size()))
    }

    fn id(&self, name: &str) -> Result<ObjectId> {
        self.ids.get(name).copied().with_context(|| format!("the image has no object {name}"))
    }

    /// Returns how a domain's thread starts.
    pub fn thread(&self, domain: &str) -> Result<Extra> {
        Ok(self.objects[self.id(&format!("tcb_{domain}"))?].extra)
    }

    /// Returns the capabilities in a domain's Microkit slots.
    pub fn slots_mut(&mut self, domain: &str) -> Result<&mut BTreeMap<u32, Cap>> {
        let id = self.id(&format!("cnode_{domain}"))?;
        Ok(&mut self.objects[id].slots)
    }

    /// Returns a capability to a domain's thread, and the capabilities bound to that thread.
    pub fn thread_slots_mut(&mut self, domain: &str) -> Result<(Cap, &mut BTreeMap<u32, Cap>)> {
        let id = self.id(&format!("tcb_{domain}"))?;
        Ok((Cap::new(Kind::Tcb, id), &mut self.objects[id].slots))
    }

    /// Returns the size that the Microkit tool gave a `<memory_region>`.
    pub fn region_size(&self, region: &str) -> u64 {
        let frames = (0..).map_while(|n| self.ids.get(&format!("frame_mr_{region}_{n:09}")));
        frames.map(|frame| self.objects[*frame].size()).sum()
    }

    /// Finds the frame that a domain sees at an address, as the MMU would.
    pub fn mapping(&self, domain: &str, address: u64) -> Result<Mapping> {
        let unmapped = || format!("{domain} maps nothing at {address:#x}");
        let tcb = &self.objects[self.id(&format!("tcb_{domain}"))?];
        let mut table = tcb.slots.get(&slot::VSPACE).with_context(unmapped)?.object;
        let mut rest = address;
        loop {
            let bits = self.objects[table].span_bits;
            let slot = (rest >> bits) as u32;
            let cap = *self.objects[table].slots.get(&slot).with_context(unmapped)?;
            if cap.kind == Kind::Frame {
                return Ok(Mapping { table, slot, cap, size: 1 << bits });
            }
            table = cap.object;
            rest %= 1 << bits;
        }
    }

    fn table_entries(&self) -> impl Iterator<Item = &Cap> {
        let tables = self.objects.iter().filter(|object| object.kind == Kind::PageTable);
        tables.flat_map(|table| table.slots.values())
    }

    /// Returns the frames that any domain can run.
    pub fn executable_frames(&self) -> HashSet<ObjectId> {
        self.table_entries().filter(|cap| cap.executable).map(|cap| cap.object).collect()
    }

    fn replace(&mut self, mapping: Mapping, cap: Cap) {
        self.objects[mapping.table].slots.insert(mapping.slot, cap);
    }

    /// Makes a mapping show another frame of the same size, with the rights that it had.
    pub fn retarget(&mut self, window: Mapping, onto: Mapping) -> Result<()> {
        ensure!(window.size == onto.size, "a window's pages differ in size from its region's");
        self.replace(window, Cap { object: onto.cap.object, ..window.cap });
        Ok(())
    }

    /// Makes the consecutive pages from `at` in `viewer` show the given pages of `owner`.
    pub fn open_window(&mut self, viewer: &str, at: u64, owner: &str, pages: &[u64]) -> Result<()> {
        for (window, page) in (at..).step_by(PAGE).zip(pages) {
            self.retarget(self.mapping(viewer, window)?, self.mapping(owner, *page)?)?;
        }
        Ok(())
    }

    pub fn forbid_writes(&mut self, mapping: Mapping) {
        let rights = Rights { write: false, ..mapping.cap.rights };
        self.replace(mapping, Cap { rights, ..mapping.cap });
    }

    /// Leaves a mapping for the domain's parent to make, without the right to write.
    pub fn defer(&mut self, mapping: Mapping) {
        let rights = Rights { read: true, ..Rights::default() };
        self.replace(mapping, Cap { rights, deferred: true, ..mapping.cap });
    }

    pub fn forbid_execution(&mut self, mapping: Mapping) {
        self.replace(mapping, Cap { executable: false, ..mapping.cap });
    }

    /// Makes a mapping show the frame that starts at a physical address.
    pub fn retarget_to_address(&mut self, window: Mapping, physical: u64) -> Result<()> {
        let fits = |frame: &Object| frame.physical == Some(physical) && frame.size() == window.size;
        let fix = "needs page_size=\"0x1000\", so that HYDRA can share it";
        let object = self.objects.iter().position(fits);
        let object = object.with_context(|| format!("the region at {physical:#x} {fix}"))?;
        self.replace(window, Cap { object, ..window.cap });
        Ok(())
    }

    /// Turns the one frame of the memory region `mr` into a CNode with these capabilities. The
    /// CNode replaces the placeholder in the holder's [`FRAME_TABLE_SLOT`].
    pub fn make_table(&mut self, mr: &str, slots: BTreeMap<u32, Cap>, holder: &str) -> Result<()> {
        const ROOT_BITS: u8 = 6;
        let object = self.id(&format!("frame_mr_{mr}_{:09}", 0))?;
        self.objects[object] = Object { size_bits: TABLE_BITS, slots, ..Object::new(Kind::CNode) };
        let guard_size = u64::BITS as u8 - ROOT_BITS - TABLE_BITS;
        let cap = Cap { guard_size, ..Cap::new(Kind::CNode, object) };
        let root = self.id(&format!("cnode_{holder}_root"))?;
        self.objects[root].slots.insert(FRAME_TABLE_SLOT.into(), cap);
        Ok(())
    }

    /// Makes whoever could notify one domain notify another, with the same badge.
    pub fn redirect_notifications(&mut self, from: &str, to: &str) -> Result<()> {
        let from = self.id(&format!("ntfn_{from}"))?;
        let to = self.id(&format!("ntfn_{to}"))?;
        let cnodes = self.objects.iter_mut().filter(|object| object.kind == Kind::CNode);
        let caps = cnodes.flat_map(|cnode| cnode.slots.values_mut());
        caps.filter(|cap| cap.object == from && !cap.rights.read).for_each(|cap| cap.object = to);
        Ok(())
    }

    /// Returns the bytes that a domain sees at these addresses when it starts.
    pub fn read(&self, domain: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let at = range.start + bytes.len() as u64
            && at < range.end
        {
            let Mapping { cap, size, .. } = self.mapping(domain, at)?;
            let part = (at % size) as usize..size.min(at % size + range.end - at) as usize;
            match self.embedded(cap.object)? {
                Some(place) => bytes.extend(&self.bytes[place][part]),
                None => {
                    bytes.extend(&self.archive().filled_frame(cap.object, size as usize)?[part])
                }
            }
        }
        Ok(bytes)
    }

    /// Overwrites bytes of a program, or of a prefilled region of small pages.
    pub fn write(&mut self, domain: &str, mut address: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let place = self.embedded(self.mapping(domain, address)?.cap.object)?;
            let place = place
                .with_context(|| format!("{domain}'s page {address:#x} is not in the image"))?;
            let room = &mut self.bytes[place][address as usize % PAGE..];
            let (chunk, rest) = bytes.split_at(room.len().min(bytes.len()));
            room[..chunk.len()].copy_from_slice(chunk);
            address += chunk.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Returns the physical address of a small page, if its bytes are stored in the image. The boot
    /// code uses such a frame where the loader has put it.
    pub fn physical(&self, domain: &str, page: u64) -> Result<Option<u64>> {
        let frame = self.mapping(domain, page)?.cap.object;
        Ok(self.embedded(frame)?.and(self.place(frame)).map(|place| place.start))
    }

    fn embedded(&self, frame: ObjectId) -> Result<Option<Range<usize>>> {
        let Some(index) = self.archive().embedded_index(frame)? else { return Ok(None) };
        ensure!(index < self.offsets.frames.len() / PAGE, "a frame lies outside the image");
        let start = self.offsets.frames.start + index * PAGE;
        Ok(Some(start..start + PAGE))
    }

    fn archive(&self) -> Archive<&[u8]> {
        Archive(&self.bytes[self.offsets.spec.clone()], self.architecture)
    }
}
