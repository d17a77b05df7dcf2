//! The two slots on the card, and the state that U-Boot chooses by. `docs/reference/formats.md` describes them.
//!
//! Sectors go by their numbers on the whole card. Numbers are little-endian, as U-Boot's `setexpr`
//! reads them.

use core::ops::Range;

use hydra_block::backup::SLOTS_PARTITION;
use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_protocol::{CrashRecord, ReleaseId};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

use crate::signed::{Manifest, Number};

const MIB: u64 = (1 << 20) / SECTOR as u64;

/// The first of the boot counter's two sectors. U-Boot lies before it.
pub const COUNTER: u64 = 15 * MIB;

/// The FAT partition, with the boot script, the identity and the per-device bytes.
pub const FILES: Range<u64> = 16 * MIB..48 * MIB;

/// The partition with the records and the slots. Recovery can reach no other, and the key is not in it.
pub const AREA: Range<u64> = SLOTS_PARTITION;

const _: () = assert!(AREA.start == AREA_START && AREA.end == SLOTS[1] + SLOT_SECTORS);

/// The [`Anchor`]. These records lie far apart, since a flash card rewrites a sector's neighbours too.
pub const ANCHOR: u64 = AREA_START;

/// The two copies of the [`State`]. The second counts only if the first is damaged.
pub const STATES: [u64; 2] = [AREA_START + 4 * MIB, AREA_START + 8 * MIB];

/// Where U-Boot copies the state before it starts a trial, so that it starts none twice.
pub const TRIED: u64 = AREA_START + 12 * MIB;

/// Where U-Boot writes [`FALLBACK_MARK`] when it cannot start the kept slot, and tries the other.
pub const FALLBACK_NOTE: u64 = TRIED + 1;

/// The first word of that sector. The recovery domain clears the sector once it has read it.
pub const FALLBACK_MARK: u32 = u32::from_le_bytes(*b"FBK1");

/// The revision of the [`State`] that this release reads.
///
/// A revision only adds fields at the end, in which zeros mean nothing to report. So the version in
/// the header stays, and earlier releases and boot scripts still read the state.
pub const REVISION: u8 = 1;

/// The first sector of each slot.
pub const SLOTS: [u64; 2] = [AREA_START + 16 * MIB, AREA_START + 16 * MIB + SLOT_SECTORS];

/// The length of a slot.
pub const SLOT_SECTORS: u64 = 128 * MIB;

/// The same in bytes.
pub const SLOT_BYTES: u64 = SLOT_SECTORS * SECTOR as u64;

/// The bytes of a record that come before its fields.
pub const HEADER: usize = 12;

/// Where a record's CRC-32 of all earlier bytes lies. It is big-endian, as U-Boot's `crc32` stores it.
pub const CRC: usize = SECTOR - 4;

const AREA_START: u64 = FILES.end;

hydra_layout::layouts! {
    /// Which releases this card takes. It is written once, with the card.
    pub struct Anchor {
        /// The release key's modulus.
        pub key: Number,
        /// As in a [`Manifest`].
        pub board: [u8; 32],
        /// Likewise.
        pub layout: [u8; 16],
    }

    /// What the slots hold.
    pub struct State {
        /// Rises with each trial.
        pub serial: U32,
        /// A [`Phase`].
        pub phase: u8,
        /// Zero, or the [`Failure`] that ended the last trial.
        pub failure: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The slot that boots.
        pub active: Slot,
        /// The other, which updates go into.
        pub inactive: Slot,
        /// How many of that one's bytes have been written.
        pub received: U32,
        /// The verifier's name for the latest update.
        pub attempt: U64,
        /// The [`REVISION`] of the kept release. At zero, it reads none of the fields below.
        pub revision: u8,
        /// What is known of the trial that `failure` is about.
        pub failed: FailedTrial,
        /// The release that the card was to keep, if that has been damaged and not yet replaced.
        pub damaged: DamagedRelease,
    }

    /// What is known of a failed trial. Only the reference of its release can name the domains.
    pub struct FailedTrial {
        /// The release that was tried.
        pub release: ReleaseId,
        /// Its first crash, if it had one.
        pub crash: CrashRecord,
        /// The domains that had yet to report their health, as in `Condition`.
        pub awaited: U64,
    }

    /// A release whose slot has been damaged. All zeros means that there is none.
    pub struct DamagedRelease {
        /// Its id.
        pub release: ReleaseId,
        /// Its version. No lower one is taken, whatever release runs meanwhile.
        pub version: U64,
    }

    /// A slot, and the release that is in it or on its way there.
    pub struct Slot {
        /// Its first sector.
        pub first: U32,
        /// The sectors that the image takes.
        pub sectors: U32,
        /// The image's length.
        pub size: U32,
        /// Its version.
        pub version: U64,
        /// Its release.
        pub release: ReleaseId,
        /// Its SHA-256.
        pub digest: [u8; 32],
    }
}

/// How far the idle slot has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is not to be booted.
    Settled = 0,
    /// U-Boot is to boot it, once.
    Pending = 1,
    /// It has started, and waits to be confirmed.
    OnTrial = 2,
}

/// Why a trial has ended in the old release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Failure {
    /// It never got as far as its recovery domain.
    NeverStarted = 1,
    /// It started, and the next thing known is a reboot.
    Interrupted = 2,
    /// One of its domains crashed.
    Crashed = 3,
    /// Its time ran out.
    Unconfirmed = 4,
    /// A verifier ended it.
    Rejected = 5,
}

impl Failure {
    /// The end of a sentence about the new release.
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

/// What a sector can hold.
pub trait Record: FromBytes + IntoBytes + Immutable + Sized {
    /// Its name, and the version of its format.
    const HEADER: [u8; HEADER];

    /// The sector that holds it.
    fn encode(&self) -> Sector {
        let mut sector = [0; SECTOR];
        sector[..HEADER].copy_from_slice(&Self::HEADER);
        sector[HEADER..CRC][..size_of::<Self>()].copy_from_slice(self.as_bytes());
        let crc = crc32fast::hash(&sector[..CRC]);
        sector[CRC..].copy_from_slice(&crc.to_be_bytes());
        sector
    }

    /// `None` if it is torn, or is something else.
    fn decode(sector: &Sector) -> Option<Self> {
        let (record, _) = Self::read_from_prefix(sector.strip_prefix(&Self::HEADER)?).ok()?;
        is_whole(sector).then_some(record)
    }
}

impl Record for Anchor {
    const HEADER: [u8; HEADER] = *b"HYDRAANC\0\0\0\x01";
}

impl Record for State {
    const HEADER: [u8; HEADER] = *b"HYDRASLT\0\0\0\x01";
}

fn is_whole(sector: &Sector) -> bool {
    sector[CRC..] == crc32fast::hash(&sector[..CRC]).to_be_bytes()
}

impl Slot {
    /// The slot at `first`, with the release that `manifest` describes. That must fit in a slot.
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

    /// One that holds nothing.
    pub fn empty(first: u32) -> Self {
        Self { first: first.into(), ..Self::new_zeroed() }
    }
}

impl DamagedRelease {
    /// Whether this names a release.
    pub fn exists(&self) -> bool {
        self.release != ReleaseId::default()
    }
}

impl State {
    /// That of a new card, with a release in both slots.
    pub fn new(manifest: &Manifest) -> Self {
        let [first, second] = SLOTS.map(|sector| sector as u32);
        Self {
            active: Slot::holding(first, manifest),
            inactive: Slot::holding(second, manifest),
            ..Self::new_zeroed()
        }
    }

    /// Whether it is in this phase.
    pub fn is(&self, phase: Phase) -> bool {
        self.phase == phase as u8
    }

    /// Reads the copy that U-Boot goes by.
    pub fn load(card: &mut impl BlockDevice) -> Result<Option<Self>, DiskError> {
        let first = card.read(STATES[0]).ok().filter(is_whole);
        Ok(Self::decode(&first.map_or_else(|| card.read(STATES[1]), Ok)?))
    }

    /// Writes both copies, and last the one that counts now. So a cut leaves the old state or the new.
    pub fn save(&self, card: &mut impl BlockDevice) -> Result<(), DiskError> {
        let [first, second] = STATES;
        let counts = card.read(first).is_ok_and(|sector| is_whole(&sector));
        let order = if counts { [second, first] } else { [first, second] };
        let sector = self.encode();
        for number in order {
            card.write(number, &sector)?;
            // A worn card may acknowledge a write and drop it.
            if card.read(number).is_ok_and(|stored| stored != sector) {
                return Err(DiskError);
            }
        }
        Ok(())
    }

    /// Writes the copies again unless both hold this state, and checks that U-Boot would read it.
    pub fn mend(&self, card: &mut impl BlockDevice) -> Result<(), DiskError> {
        let sector = self.encode();
        if STATES.iter().all(|number| card.read(*number) == Ok(sector)) {
            return Ok(());
        }
        self.save(card)?;
        Self::load(card)?.filter(|stored| stored.encode() == sector).map(drop).ok_or(DiskError)
    }
}
