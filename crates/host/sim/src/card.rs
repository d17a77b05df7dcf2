//! A simulated card with two slots, and the boot loader's choice between them.
//!
//! A simulated image holds its length, a byte that says how it behaves, a reference's file, some
//! padding, and a digest of the last three. The digest stands in for the hashes in a FIT image.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use clap::ValueEnum;
use hydra_block::backup::Backup;
use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_files::{Package, Reference};
use hydra_recovery::DataArea;
use hydra_recovery::card::{
    self, ANCHOR, AREA, Anchor, FALLBACK_MARK, FALLBACK_NOTE, Phase, Record, SLOT_BYTES, SLOTS,
    STATES, State, TRIED,
};
use hydra_recovery::signed::{HEADER, Manifest, Number};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

/// The name and the version of a card's file.
const FILE_HEADER: &[u8] = b"HYDRASIM\0\0\0\x01";

/// The room for per-device bytes in each slot of a simulated card.
pub const DATA_ROOM: u32 = 1 << 20;

/// How a simulated release behaves once it is booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Behaviour {
    /// The release runs as it should.
    Good,
    /// The workload crashes at once.
    Crashes,
    /// The release never comes up, and the watchdog resets the device.
    Hangs,
    /// The release boots with a changed byte.
    Infected,
    /// The domains never report their health.
    Unhealthy,
}

/// Builds a simulated release's image with `padding` in it, and the manifest to sign.
pub fn image(
    reference: &Reference,
    padding: &[u8],
    behaviour: Behaviour,
    version: u64,
) -> (Vec<u8>, Manifest) {
    let file = reference.encode();
    let body =
        [&[behaviour as u8][..], &(file.len() as u64).to_le_bytes(), &file, padding].concat();
    let image = [&(body.len() as u64).to_le_bytes()[..], &body, &Sha256::digest(&body)].concat();
    let manifest = Manifest {
        header: HEADER,
        board: [0; _],
        layout: layout(reference),
        release: reference.release(),
        version: version.into(),
        size: (image.len() as u64).into(),
        digest: Sha256::digest(&image).into(),
    };
    (image, manifest)
}

/// Returns the layout digest of a simulated release, which is zeros if it has no per-device bytes.
pub fn layout(reference: &Reference) -> [u8; 16] {
    let digest = reference.placed_file().map(|(name, _)| Sha256::digest(name));
    std::array::from_fn(|index| digest.map_or(0, |digest| digest[index]))
}

/// A simulated SD card. Clones share its sectors until they are written.
#[derive(Clone, Default)]
pub struct Card {
    sectors: BTreeMap<u64, Arc<Sector>>,
    /// The number of sectors written so far.
    pub writes: usize,
    /// A planned power cut: the number of the write that it hits, and how many bytes still arrive.
    pub cut: Option<(usize, usize)>,
    /// The number of reads and writes so far, including the boot loader's.
    pub operations: usize,
    /// The operations with these numbers fail, and change nothing.
    pub failing: Range<usize>,
    /// Whether a failed write is reported as a success, as on a worn card.
    pub hides_failed_writes: bool,
    /// The behaviour of the image that was last booted from the card.
    pub(crate) booted: Option<Behaviour>,
}

impl Card {
    /// Creates a card with a release in both slots, which trusts the RSA key with this modulus.
    pub fn new(Package { signed, image }: &Package, key: Number) -> Self {
        let manifest = &signed.manifest;
        let mut image = image.clone();
        image.resize(image.len().next_multiple_of(SECTOR), 0);
        let anchor = Anchor {
            key,
            board: manifest.board,
            layout: manifest.layout,
            data_room: DATA_ROOM.into(),
            ..Anchor::new_zeroed()
        };
        let records = STATES.map(|at| (at, State::new(manifest).encode())).into_iter().chain([
            (ANCHOR, anchor.encode()),
            (Backup::WITH_SLOTS.sectors().start, Backup::mark()),
        ]);
        let slots = SLOTS.map(|first| (first..).zip(image.as_chunks().0.iter().copied()));
        let all = slots.into_iter().flatten().chain(records);
        let sectors = all.map(|(number, sector)| (number, sector.into())).collect();
        Self { sectors, ..Self::default() }
    }

    /// Makes this the card of the device with this id, which then takes per-device bytes.
    pub fn for_device(mut self, id: &str) -> Self {
        let anchor = self.anchor().expect("the card is new");
        let device = hydra_identity::id_field(id).expect("the id is valid");
        self.sectors.insert(ANCHOR, Anchor { device, ..anchor }.encode().into());
        self
    }

    /// Returns what a real card's boot script has built in. This counts as no operation.
    fn anchor(&self) -> Option<Anchor> {
        Anchor::decode(self.sectors.get(&ANCHOR)?)
    }

    /// Encodes the card as [`FILE_HEADER`], and then each written sector after its number.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let entry = |(number, sector): (&u64, &Arc<Sector>)| {
            [&number.to_le_bytes()[..], &**sector].concat()
        };
        FILE_HEADER.iter().copied().chain(self.sectors.iter().flat_map(entry)).collect()
    }

    pub(crate) fn decode(file: &[u8]) -> Option<Self> {
        let (entries, []) = file.strip_prefix(FILE_HEADER)?.as_chunks::<{ 8 + SECTOR }>() else {
            return None;
        };
        let entry = |entry: &[u8; _]| {
            Some((u64::from_le_bytes(*entry.first_chunk()?), Arc::new(*entry.last_chunk()?)))
        };
        Some(Self { sectors: entries.iter().map(entry).collect::<Option<_>>()?, ..Self::default() })
    }

    /// Returns whether the planned power cut has happened.
    pub fn is_cut(&self) -> bool {
        self.cut.is_some_and(|(write, _)| self.writes > write)
    }

    pub(crate) fn restore_power(&mut self) {
        self.cut = self.cut.filter(|_| !self.is_cut());
    }

    /// Flips one bit of the image in the active slot. Returns `None` if the card has no state.
    pub fn damage_active_slot(&mut self) -> Option<()> {
        let active = State::load(self).ok()??.active;
        let number = u64::from(active.first.get() + active.sectors.get() / 2);
        Arc::make_mut(self.sectors.get_mut(&number)?)[0] ^= 1;
        Some(())
    }

    /// Repeats the boot script until an image comes up. Returns `None` if none ever would.
    pub(crate) fn boot(&mut self) -> Option<(Reference, Behaviour)> {
        /// A card that fails for more resets than this counts as dead.
        const MOST_RESETS: usize = 100;
        let booted = (0..MOST_RESETS).find_map(|_| self.run_script());
        self.booted = booted.as_ref().map(|(_, behaviour)| *behaviour);
        booted
    }

    /// Does what the boot script `slots.cmd` does. `None` stands for a reset.
    fn run_script(&mut self) -> Option<(Reference, Behaviour)> {
        let state = State::load(self).ok().flatten();
        if let Some(state) = state.filter(|state| self.start_trial(state)) {
            return self.load(state.inactive.first.get().into()).filter(comes_up);
        }
        let active = state.map(|state| u64::from(state.active.first.get()));
        let booted = active.and_then(|active| self.load(active).or_else(|| self.load(active)));
        let booted = booted.or_else(|| {
            let mut note = [0; SECTOR];
            note[..4].copy_from_slice(&FALLBACK_MARK.to_le_bytes());
            let _ = self.write(FALLBACK_NOTE, &note);
            SLOTS.into_iter().filter(|slot| Some(*slot) != active).find_map(|slot| self.load(slot))
        });
        booted.filter(comes_up)
    }

    /// Returns whether a trial is due, and has now been noted on the card.
    fn start_trial(&mut self, state: &State) -> bool {
        let serial = card::HEADER + offset_of!(State, serial);
        let is_new = |tried: Sector| !tried[serial..].starts_with(state.serial.as_bytes());
        state.is(Phase::Pending)
            && self.read(TRIED).is_ok_and(is_new)
            && self.write(TRIED, &state.encode()).is_ok()
    }

    /// Loads a slot's image. Like U-Boot, this checks the image's own digest, not the manifest's.
    fn load(&mut self, first: u64) -> Option<(Reference, Behaviour)> {
        let length = u64::from_le_bytes(*self.read(first).ok()?.first_chunk()?);
        let length = Some(length).filter(|length| *length < SLOT_BYTES)? as usize;
        let mut sectors = vec![[0; SECTOR]; (8 + length + 32).div_ceil(SECTOR)];
        self.read_run(first, &mut sectors).ok()?;
        let (body, digest) = sectors.as_flattened()[8..].split_at(length);
        digest.starts_with(&Sha256::digest(body)).then_some(())?;

        let (code, rest) = body.split_first()?;
        let behaviour =
            *Behaviour::value_variants().iter().find(|behaviour| **behaviour as u8 == *code)?;
        let (file_length, rest) = rest.split_first_chunk()?;
        let file = rest.get(..u64::from_le_bytes(*file_length) as usize)?;
        let reference = Reference::decode(file, "slot".as_ref()).ok()?;
        Some((self.place_data(first, reference)?, behaviour))
    }

    /// Puts a slot's per-device bytes in place. The reference's own stand in for the card's file.
    fn place_data(&mut self, first: u64, reference: Reference) -> Option<Reference> {
        let room = self.anchor()?.data_room.get();
        let area = DataArea::new(first, room);
        if room == 0 || area.manifest(self).ok()?.is_none() {
            return Some(reference);
        }
        let size = reference.placed_file().map_or(0, |(_, size)| size);
        let mut sectors = vec![[0; SECTOR]; size.div_ceil(SECTOR)];
        self.read_run(area.record + 1, &mut sectors).ok()?;
        reference.personalised(&reference.split_placed(sectors.as_flattened()))
    }

    /// Counts an operation, and returns whether it is one that fails.
    fn next_operation_fails(&mut self) -> bool {
        self.operations += 1;
        self.failing.contains(&(self.operations - 1))
    }

    fn stored(&self, number: u64) -> Result<Sector, DiskError> {
        let sector = self.sectors.get(&number).map_or([0; SECTOR], |sector| **sector);
        Some(sector).filter(|_| AREA.contains(&number) && !self.is_cut()).ok_or(DiskError)
    }
}

fn comes_up((_, behaviour): &(Reference, Behaviour)) -> bool {
    *behaviour != Behaviour::Hangs
}

impl BlockDevice for Card {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        if self.next_operation_fails() { Err(DiskError) } else { self.stored(number) }
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        if self.next_operation_fails() {
            return if self.hides_failed_writes { Ok(()) } else { Err(DiskError) };
        }
        let mut torn = self.stored(number)?;
        let arrived =
            self.cut.filter(|(write, _)| *write == self.writes).map_or(SECTOR, |(_, bytes)| bytes);
        torn[..arrived].copy_from_slice(&sector[..arrived]);
        self.sectors.insert(number, torn.into());
        self.writes += 1;
        if self.is_cut() { Err(DiskError) } else { Ok(()) }
    }
}
