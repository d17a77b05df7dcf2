//! The layout of the card: two slots for releases, and the state by which U-Boot chooses one.
//!
//! Sectors are numbered from the start of the card. Integers are little-endian, because U-Boot's
//! `itest` reads them so. See `docs/reference/formats.md`.

use core::ops::Range;

use hydra_block::layout::{COUNTER_AREA, FILES_PARTITION, MIB, SLOTS_PARTITION};
use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_protocol::{CommandError, CrashRecord, ReleaseId};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

use crate::signed::{DATA_HEADER, DataManifest, Manifest, Number};

/// The first of the boot counter's two sectors. U-Boot lies before it.
pub const COUNTER: u64 = COUNTER_AREA.start;

/// The FAT partition, with the boot script, the identity and the per-device bytes.
pub const FILES: Range<u64> = FILES_PARTITION;

/// The partition with the records and slots. It is all that recovery can reach, and has no key.
pub const AREA: Range<u64> = SLOTS_PARTITION;

const _: () = assert!(AREA.start == AREA_START && AREA.end == SLOTS[1] + SLOT_SECTORS);

/// The sector of the [`Anchor`]. Records lie far apart, as flash rewrites nearby sectors too.
pub const ANCHOR: u64 = AREA_START;

/// The sectors of the [`State`]'s two copies. The second is used only if the first is damaged.
pub const STATES: [u64; 2] = [AREA_START + 4 * MIB, AREA_START + 8 * MIB];

/// The sector to which U-Boot copies the state before a trial, so that no trial starts twice.
pub const TRIED: u64 = AREA_START + 12 * MIB;

/// The sector in which U-Boot notes that it has fallen back from the active to the inactive slot.
pub const FALLBACK_NOTE: u64 = TRIED + 1;

/// The first word of U-Boot's note. The recovery domain clears the note after reading it.
pub const FALLBACK_MARK: u32 = u32::from_le_bytes(*b"FBK1");

/// The revision of the [`State`] that this release reads.
///
/// A revision only appends fields, in which zeros mean that there is nothing to report. The
/// header's version therefore stays, and earlier releases and boot scripts can read the state.
pub const REVISION: u8 = 1;

/// The first sector of each slot.
pub const SLOTS: [u64; 2] = [AREA_START + 16 * MIB, AREA_START + 16 * MIB + SLOT_SECTORS];

pub const SLOT_SECTORS: u64 = 128 * MIB;
pub const SLOT_BYTES: u64 = SLOT_SECTORS * SECTOR as u64;

pub const HEADER: usize = 12;

/// The offset of a record's CRC-32 of all earlier bytes. It is big-endian, as U-Boot stores it.
pub const CRC: usize = SECTOR - 4;

const AREA_START: u64 = FILES.end;

hydra_layout::layouts! {
    /// Says which releases this card accepts. The anchor is written once, when the card is made.
    pub struct Anchor {
        /// The release key's modulus.
        pub key: Number,
        /// The board that a release's [`Manifest`] must name.
        pub board: [u8; 32],
        /// The layout digest of a release that takes its per-device bytes from the card's file.
        pub layout: [u8; 16],
        /// The room for per-device bytes in each slot, which is a whole number of sectors. It is
        /// zero on a card whose boot script does not look there, and so are the fields below.
        pub data_room: U32,
        /// The layout digest of a release for this card that has no per-device bytes.
        pub bare_layout: [u8; 16],
        /// The id of the card's device, padded with zeros.
        pub device: [u8; 64],
    }

    /// The contents of the slots, and the progress of any update.
    pub struct State {
        /// A counter that rises with each trial.
        pub serial: U32,
        /// A [`Phase`].
        pub phase: u8,
        /// Zero, or the [`Failure`] that ended the last trial.
        pub failure: u8,
        pub reserved: [u8; 2],
        /// The slot that boots.
        pub active: Slot,
        /// The slot that updates are written to.
        pub inactive: Slot,
        /// The number of bytes that have been written to the inactive slot.
        pub received: U32,
        /// The number that the verifier gave the latest update.
        pub attempt: U64,
        /// The active release's [`REVISION`]. A release of revision zero ignores the fields below.
        pub revision: u8,
        /// The details of the trial that `failure` refers to.
        pub failed: FailedTrial,
        /// The release that should be active, if its slot was damaged and has not been replaced.
        pub damaged: DamagedRelease,
        /// The highest version of per-device bytes that has been kept. Older ones are refused.
        pub data_version: U64,
        /// What `data_version` becomes if the inactive slot passes its trial.
        pub next_data_version: U64,
    }

    /// The details of a failed trial. Naming its domains takes the reference of its release.
    pub struct FailedTrial {
        pub release: ReleaseId,
        /// The trial's first crash, if it had one.
        pub crash: CrashRecord,
        /// The domains that had yet to report their health, as in `Condition`.
        pub awaited: U64,
    }

    /// A release whose slot has been damaged. All zeros means that there is none.
    pub struct DamagedRelease {
        pub release: ReleaseId,
        /// The lowest version that an update may have, whichever release runs meanwhile.
        pub version: U64,
    }

    /// A slot, and the release that it holds or is receiving.
    pub struct Slot {
        pub first: U32,
        pub sectors: U32,
        /// The image's length in bytes.
        pub size: U32,
        pub version: U64,
        pub release: ReleaseId,
        /// The image's SHA-256.
        pub digest: [u8; 32],
    }
}

/// The progress of the inactive slot's trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No trial is due, so U-Boot boots the active slot.
    Settled = 0,
    /// U-Boot is to boot the inactive slot once.
    Pending = 1,
    /// The trial has started, and waits for a verifier to confirm it.
    OnTrial = 2,
}

/// The reason that a trial ended in a return to the old release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Failure {
    /// The new release never got as far as starting its recovery domain.
    NeverStarted = 1,
    /// The new release started, and the device then rebooted for an unknown reason.
    Interrupted = 2,
    Crashed = 3,
    /// No verifier confirmed the trial in time.
    Unconfirmed = 4,
    Rejected = 5,
}

impl Failure {
    /// Returns the reason as a clause, in which "it" is the new release.
    pub fn text(self) -> &'static str {
        match self {
            Self::NeverStarted => {
                "it never started: U-Boot refused it, or it hung or lost power while booting"
            }
            Self::Interrupted => "it started, and then hung, lost power or was reset",
            Self::Crashed => "one of its domains crashed",
            Self::Unconfirmed => "no verifier confirmed it in time",
            Self::Rejected => "the verifier did not find it trusted",
        }
    }
}

/// A structure that is stored in one sector, between a header and a CRC.
pub trait Record: FromBytes + IntoBytes + Immutable + Sized {
    /// The record's name, and the version of its format.
    const HEADER: [u8; HEADER];

    fn encode(&self) -> Sector {
        let mut sector = [0; SECTOR];
        sector[..HEADER].copy_from_slice(&Self::HEADER);
        sector[HEADER..CRC][..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let crc = crc32fast::hash(&sector[..CRC]);
        sector[CRC..].copy_from_slice(&crc.to_be_bytes());
        sector
    }

    /// Returns `None` if the sector is torn or holds something else.
    fn decode(sector: &Sector) -> Option<Self> {
        let (record, _) = Self::read_from_prefix(sector.strip_prefix(&Self::HEADER)?).ok()?;
        is_whole(sector).then_some(record)
    }
}

impl Record for Anchor {
    const HEADER: [u8; HEADER] = *b"HYDRAANC\0\0\0\x01";
}

impl Record for DataManifest {
    const HEADER: [u8; HEADER] = DATA_HEADER;
}

impl Record for State {
    const HEADER: [u8; HEADER] = *b"HYDRASLT\0\0\0\x01";
}

fn is_whole(sector: &Sector) -> bool {
    sector[CRC..] == crc32fast::hash(&sector[..CRC]).to_be_bytes()
}

impl Anchor {
    pub(crate) fn load(card: &mut impl BlockDevice) -> Result<Self, CommandError> {
        let sector = card.read(ANCHOR).or(Err(CommandError::DiskFailed))?;
        Self::decode(&sector).ok_or(CommandError::NoCard)
    }
}

impl Slot {
    /// Returns the slot at sector `first` with the release of `manifest`, which must fit in a slot.
    pub fn holding(first: u32, manifest: &Manifest) -> Self {
        let size = manifest.size.get() as u32;
        Self {
            first: first.into(),
            sectors: size.div_ceil(SECTOR as u32).into(),
            size: size.into(),
            version: manifest.version,
            release: manifest.release,
            digest: manifest.digest,
        }
    }

    pub fn empty(first: u32) -> Self {
        Self { first: first.into(), ..Self::new_zeroed() }
    }
}

impl DamagedRelease {
    pub fn exists(&self) -> bool {
        self.release != ReleaseId::default()
    }
}

impl State {
    /// Returns the state of a new card, which has the same release in both slots.
    pub fn new(manifest: &Manifest) -> Self {
        let [first, second] = SLOTS.map(|sector| sector as u32);
        Self {
            active: Slot::holding(first, manifest),
            inactive: Slot::holding(second, manifest),
            ..Self::new_zeroed()
        }
    }

    pub fn is(&self, phase: Phase) -> bool {
        self.phase == phase as u8
    }

    /// Reads the copy that U-Boot would use.
    pub fn load(card: &mut impl BlockDevice) -> Result<Option<Self>, DiskError> {
        let first = card.read(STATES[0]).ok().filter(is_whole);
        Ok(Self::decode(&first.map_or_else(|| card.read(STATES[1]), Ok)?))
    }

    /// Writes the copy in use last, so that a power cut leaves either the old state or the new.
    pub fn save(&self, card: &mut impl BlockDevice) -> Result<(), DiskError> {
        let [first, second] = STATES;
        let is_first_in_use = card.read(first).is_ok_and(|sector| is_whole(&sector));
        let sectors = if is_first_in_use { [second, first] } else { [first, second] };
        let sector = self.encode();
        for number in sectors {
            card.write(number, &sector)?;
            // A worn card may acknowledge a write and drop it.
            if card.read(number).is_ok_and(|stored| stored != sector) {
                return Err(DiskError);
            }
        }
        Ok(())
    }

    /// Rewrites the copies unless both hold this state, and checks that U-Boot would read it.
    pub fn repair(&self, card: &mut impl BlockDevice) -> Result<(), DiskError> {
        let sector = self.encode();
        if STATES.iter().all(|number| card.read(*number) == Ok(sector)) {
            return Ok(());
        }
        self.save(card)?;
        Self::load(card)?.filter(|stored| stored.encode() == sector).map(drop).ok_or(DiskError)
    }
}
