//! Keeps a device's signed per-device bytes at the end of each slot.
//!
//! A slot's bytes belong to the release in that slot, so both are tried together, and both are kept
//! or dropped together. U-Boot loads the card's `data-` file for a slot that has no such bytes.

use hydra_block::{BlockDevice, SECTOR, Sector};
use hydra_protocol::CommandError;
use zerocopy::FromZeros;

use crate::card::{Anchor, Record, SLOT_SECTORS, Slot};
use crate::commands::BATCH;
use crate::contents::{Batch, BatchWriter, ReadBack, Result, TimedCard, failed, read, require};
use crate::signed::DataManifest;

/// The end of a slot: one sector for a [`DataManifest`], and then the room for the bytes.
#[derive(Clone, Copy)]
pub struct DataArea {
    /// The sector of the manifest.
    pub record: u64,
}

impl DataArea {
    /// Returns the area of the slot that starts at `first`, on a card with `room` bytes for it.
    pub fn new(first: u64, room: u32) -> Self {
        Self { record: first + SLOT_SECTORS - u64::from(room) / SECTOR as u64 - 1 }
    }

    /// Returns `None` for a card that was made without room for per-device bytes.
    pub fn of(slot: &Slot, anchor: &Anchor) -> Option<Self> {
        let room = anchor.data_room.get();
        (room != 0).then(|| Self::new(slot.first.get().into(), room))
    }

    /// Returns the manifest, or `None` if the slot uses the card's file. U-Boot does not boot a slot
    /// for which this gives [`CommandError::Damaged`].
    pub fn manifest(self, card: &mut impl BlockDevice) -> Result<Option<DataManifest>> {
        let sector = card.read(self.record).map_err(failed)?;
        // Half of the name is enough, or one flipped bit would bring back the card's file.
        let mut words = sector.chunks(4).zip(DataManifest::HEADER.chunks(4)).take(2);
        if words.all(|(found, name)| found != name) {
            return Ok(None);
        }
        DataManifest::decode(&sector).map(Some).ok_or(CommandError::Damaged)
    }

    /// Describes the area's bytes in the way that a slot's image is described.
    pub fn contents(self, manifest: &DataManifest) -> Slot {
        Slot { size: manifest.size, digest: manifest.digest, ..Slot::empty(self.record as u32 + 1) }
    }

    fn write_record(self, card: &mut impl BlockDevice, sector: &Sector) -> Result<()> {
        card.write(self.record, sector).map_err(failed)?;
        // A worn card may acknowledge a write and drop it.
        require(card.read(self.record) == Ok(*sector), CommandError::DiskFailed)
    }
}

/// The per-device bytes that an update gives the inactive slot.
#[derive(Clone, Copy)]
pub enum Source {
    /// The slot is to use the card's file.
    File,
    /// The bytes are copied from the active slot's area.
    Active(DataArea, DataManifest),
    /// The verifier sends new bytes.
    Verifier(DataManifest),
}

impl Source {
    pub fn manifest(&self) -> Option<&DataManifest> {
        match self {
            Self::File => None,
            Self::Active(_, manifest) | Self::Verifier(manifest) => Some(manifest),
        }
    }
}

/// The filling of the inactive slot's area.
#[derive(Clone)]
pub struct DataTransfer {
    area: DataArea,
    source: Source,
    written: usize,
    writer: BatchWriter,
    check: ReadBack,
}

impl DataTransfer {
    /// Spoils the area's record, so that U-Boot never pairs one release with another's bytes.
    /// Returns `None` if the slot uses the card's file, and is to go on doing so.
    pub fn begin(
        card: &mut impl BlockDevice,
        area: DataArea,
        source: Source,
    ) -> Result<Option<Self>> {
        if matches!(source, Source::File) && matches!(area.manifest(card), Ok(None)) {
            return Ok(None);
        }
        let mut spoilt = DataManifest::new_zeroed().encode();
        spoilt[SECTOR - 1] ^= 0xff;
        area.write_record(card, &spoilt)?;
        Ok(Some(Self {
            area,
            source,
            written: 0,
            writer: BatchWriter::default(),
            check: ReadBack::default(),
        }))
    }

    /// Writes the next batch of the verifier's bytes, which starts at `offset`.
    pub fn receive(
        &mut self,
        card: &mut impl TimedCard,
        offset: usize,
        staged: &[u8],
    ) -> Result<()> {
        let Source::Verifier(manifest) = self.source else { return Err(CommandError::Overtaken) };
        require(offset == self.written, CommandError::Overtaken)?;
        self.append(card, &manifest, staged)
    }

    /// Copies or checks the next piece. Returns true once the area is complete, with its record.
    pub fn advance(&mut self, card: &mut impl TimedCard, batch: &mut Batch) -> Result<bool> {
        let Some(&manifest) = self.source.manifest() else {
            return self.area.write_record(card, &[0; SECTOR]).map(|()| true);
        };
        if self.next_length(&manifest) > 0 {
            let Source::Active(from, _) = self.source else { return Err(CommandError::Truncated) };
            let bytes = &mut batch[..self.next_length(&manifest)];
            read(card, &from.contents(&manifest), self.written, bytes)?;
            return self.append(card, &manifest, batch).map(|()| false);
        }
        match self.check.advance(card, &self.area.contents(&manifest), batch)? {
            None => Ok(false),
            Some(true) => self.area.write_record(card, &manifest.encode()).map(|()| true),
            Some(false) => Err(CommandError::DamagedData),
        }
    }

    fn next_length(&self, manifest: &DataManifest) -> usize {
        BATCH.min(manifest.size.get() as usize - self.written)
    }

    /// Writes the next batch from the start of `buffer`, which is at least a [`BATCH`] long.
    fn append(
        &mut self,
        card: &mut impl TimedCard,
        manifest: &DataManifest,
        buffer: &[u8],
    ) -> Result<()> {
        let length = self.next_length(manifest);
        require(length > 0, CommandError::Oversized)?;
        self.writer.write(card, &self.area.contents(manifest), self.written, buffer, length)?;
        self.written += length;
        Ok(())
    }
}
