//! A simulated card with two slots, and the boot loader's choice between them.
//!
//! A simulated image is a reference's file, followed by any bytes. Its last byte says how it runs.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_files::{Package, Reference};
use hydra_recovery::card::{
    self, ANCHOR, AREA, Anchor, Phase, Record, SLOTS, STATES, Slot, State, TRIED,
};
use hydra_recovery::signed::{HEADER, Manifest, Number};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

/// The name and the version of a card's file.
const FILE_HEADER: &[u8] = b"HYDRASIM\0\0\0\x01";

/// How a simulated release runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduct {
    /// As it should.
    Good,
    /// Its workload crashes at once.
    Crashes,
    /// It never comes up, and the watchdog resets it.
    Hangs,
    /// It boots with a changed byte.
    Infected,
}

/// A simulated release's image with `padding` in it, and the manifest to sign.
pub fn image(
    reference: &Reference,
    padding: &[u8],
    conduct: Conduct,
    version: u64,
) -> (Vec<u8>, Manifest) {
    let file = reference.encode();
    let image = [&(file.len() as u64).to_le_bytes(), &file[..], padding, &[conduct as u8]].concat();
    let manifest = Manifest {
        header: HEADER,
        board: [0; _],
        layout: [0; _],
        release: reference.release(),
        version: version.into(),
        size: (image.len() as u64).into(),
        digest: Sha256::digest(&image).into(),
    };
    (image, manifest)
}

/// A card. Its sectors are shared with its clones until they are written.
#[derive(Clone, Default)]
pub struct Card {
    sectors: BTreeMap<u64, Arc<Sector>>,
    /// The sectors written so far.
    pub writes: usize,
    /// The power fails during the write with this number, of which only so many bytes arrive.
    pub cut: Option<(usize, usize)>,
}

impl Card {
    /// A new card with a release in its first slot, for the key with this modulus.
    pub fn new(Package { signed, image }: &Package, key: Number) -> Self {
        let (manifest, mut image) = (&signed.manifest, image.clone());
        image.resize(image.len().next_multiple_of(SECTOR), 0);
        let anchor = Anchor { key, board: manifest.board, layout: manifest.layout };
        let records = STATES
            .map(|at| (at, State::new(manifest).encode()))
            .into_iter()
            .chain([(ANCHOR, anchor.encode())]);
        let all = (SLOTS[0]..).zip(image.as_chunks().0.iter().copied()).chain(records);
        Self {
            sectors: all.map(|(number, sector)| (number, sector.into())).collect(),
            ..Self::default()
        }
    }

    /// As a file: [`FILE_HEADER`], and each sector that has been written, after its number.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let sectors = self
            .sectors
            .iter()
            .flat_map(|(number, sector)| [&number.to_le_bytes()[..], &**sector].concat());
        FILE_HEADER.iter().copied().chain(sectors).collect()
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

    /// Whether the power has failed.
    pub fn is_cut(&self) -> bool {
        self.cut.is_some_and(|(write, _)| self.writes > write)
    }

    pub(crate) fn restore_power(&mut self) {
        self.cut = self.cut.filter(|_| !self.is_cut());
    }

    /// What `slots.cmd` does, again and again until an image comes up. `None` if none ever would.
    pub(crate) fn boot(&mut self) -> Option<(Reference, Conduct)> {
        let state = State::load(self).ok()??;
        let serial = card::HEADER + offset_of!(State, serial);
        let is_due = state.is(Phase::Pending)
            && !self.read(TRIED).ok()?[serial..].starts_with(state.serial.as_bytes());
        let trial =
            (is_due && self.write(TRIED, &state.encode()).is_ok()).then(|| self.load(&state.idle));
        trial.flatten().or_else(|| self.load(&state.kept))
    }

    /// Like U-Boot, it checks the image's own digest and knows nothing of the manifest's.
    fn load(&mut self, slot: &Slot) -> Option<(Reference, Conduct)> {
        let mut sectors = vec![[0; SECTOR]; slot.sectors.get() as usize];
        self.read_run(slot.first.get().into(), &mut sectors).ok()?;
        let (length, rest) =
            sectors.as_flattened()[..slot.size.get() as usize].split_first_chunk()?;
        let file = rest.get(..u64::from_le_bytes(*length) as usize)?;
        let mut all = [Conduct::Good, Conduct::Crashes, Conduct::Infected].into_iter();
        let conduct = all.find(|conduct| rest.last() == Some(&(*conduct as u8)))?;
        Some((Reference::decode(file, "slot".as_ref()).ok()?, conduct))
    }
}

impl BlockDevice for Card {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        let sector = self.sectors.get(&number).map_or([0; SECTOR], |sector| **sector);
        Some(sector).filter(|_| AREA.contains(&number) && !self.is_cut()).ok_or(DiskError)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        let mut torn = self.read(number)?;
        let arrived =
            self.cut.filter(|(write, _)| *write == self.writes).map_or(SECTOR, |(_, bytes)| bytes);
        torn[..arrived].copy_from_slice(&sector[..arrived]);
        self.sectors.insert(number, torn.into());
        self.writes += 1;
        if self.is_cut() { Err(DiskError) } else { Ok(()) }
    }
}
