//! Recovery's opcodes, with their arguments and results. See `docs/reference/protocol.md`.

use hydra_mac::Sha256;
use hydra_manifest::List;
pub use hydra_protocol::{CHUNK, Chunk, pack, unpack};
use hydra_protocol::{CommandClass, Nonce, PAGE, RESULT_PAYLOAD, SHORT_RESULT_PAYLOAD, Service};
use sha2::Digest;
use zerocopy::TryFromBytes;
use zerocopy::little_endian::{U16, U32, U64, U128};

use crate::card::{DamagedRelease, FailedTrial};
use crate::signed::{DataManifest, Signed};

/// The most bytes that are written to memory or to the card at once.
pub const BATCH: usize = hydra_patch::BATCH;

/// The size of the staging buffer, which holds a batch even if compressing makes it longer.
pub const STAGE: usize = hydra_patch::SEGMENT;

/// After this long, a command starts no more work on the card. Attest waits for the command, and
/// the verifier takes a long silence for an outage.
pub const WORK_NS: u64 = 1_000_000_000;

/// The unit in which the running release is searched for bytes that the next one has too.
pub const BLOCK: usize = 8 << 10;

/// The number of blocks that one [`Opcode::Survey`] covers.
pub const SURVEYED: usize = RESULT_PAYLOAD / size_of::<Fingerprint>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Opcode {
    /// Return the [`Status`], and change nothing.
    Status = 1,
    /// Put a [`Chunk`] in the staging buffer, for the next state-changing command.
    Stage = 2,
    Reset = 3,
    /// [`Heal`] with the staged pages.
    Heal = 4,
    /// Wipe all erasable memory, and return its digest as [`erasure_proof`] describes.
    Erase = 5,
    /// Postpone the watchdog's reset, counting from the command's timestamp.
    Feed = 6,
    /// [`Begin`] an update, or resume one.
    Begin = 7,
    /// Return [`Fingerprint`]s of the running release, from the block with this `U32` number on.
    Survey = 8,
    /// [`Write`] the next batch into the inactive slot.
    Write = 9,
    /// Check the next piece of the inactive slot. After the last piece, reboot into it on trial.
    Activate = 10,
    /// Make the release that is on trial the active one.
    Confirm = 11,
    /// End the trial, and return to the active release.
    Reject = 12,
    /// Read back the piece of the active slot at this `U32` offset, which is zero or
    /// [`Status::checked`]. After the last piece, read back the state too.
    Check = 13,
    /// Return the [`DataStatus`], and change nothing.
    DescribeData = 14,
    /// Write the next batch of per-device bytes, which is staged and starts at this `U32` offset.
    WriteData = 15,
    /// Open the stream with this [`hydra_protocol::StreamId`] unless it is open, and return its
    /// [`Arrivals`]. Its pieces are staged for the next state-changing command.
    Poll = 16,
    /// [`Apply`] the staged segment of a patch, to write the next batches of the inactive slot.
    Apply = 17,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum CardStatus {
    /// The release is too old to say: its status ends before this field, and it has no `Check`.
    NotReported = 0,
    Ready = 1,
    /// No card with slots holds this release, or the image offers no updates.
    Absent = 2,
    /// Reading the state has failed so far, and is being retried. This boot may be a trial.
    Unreadable = 3,
}

impl Opcode {
    /// Returns the services that use this opcode. The image must offer at least one of them.
    pub fn services(self) -> &'static [Service] {
        match self {
            Self::Status => Service::ALL,
            Self::Stage | Self::Poll => &[Service::Heal, Service::Update],
            Self::Reset => &[Service::Reset],
            Self::Heal => &[Service::Heal],
            Self::Erase => &[Service::Erase],
            Self::Feed => &[Service::Watchdog],
            _ => &[Service::Update],
        }
    }

    /// Returns how the sequencer treats commands with this opcode.
    pub fn class(self) -> CommandClass {
        match self {
            Self::Status | Self::Feed | Self::Survey | Self::DescribeData => {
                CommandClass::Replayable
            }
            Self::Stage | Self::Poll => CommandClass::Staging,
            _ => CommandClass::StateChanging,
        }
    }
}

impl From<Opcode> for u8 {
    fn from(opcode: Opcode) -> Self {
        opcode as Self
    }
}

hydra_layout::layouts! {
    /// The result of every opcode that has no result of its own.
    pub struct Status {
        /// The number of crashes in this boot.
        pub crashes: U32,
        /// One while a domain waits to be started.
        pub is_restarting: u8,
        /// One if the device is about to reboot.
        pub is_resetting: u8,
        /// One if the running release is on trial.
        pub is_trial: u8,
        /// Zero, or the [`crate::card::Failure`] that ended the last trial.
        pub failure: u8,
        /// The [`Begin::attempt`] of the latest update.
        pub attempt: U64,
        /// The version of the release in the active slot.
        pub version: U64,
        /// The length of the active slot's image, in bytes.
        pub size: U32,
        /// The number of bytes of the next release that are in the inactive slot.
        pub received: U32,
        /// The time at which the device will reboot by itself, or all ones.
        pub deadline_ns: U64,
        /// A [`CardStatus`].
        pub card: u8,
        /// The number of bytes of the active slot that [`Opcode::Check`] has read.
        pub checked: U32,
        /// The domains that have yet to report their health in this boot, as in `Condition`.
        pub awaited: U64,
        /// The details of the trial that `failure` refers to.
        pub failed: FailedTrial,
        /// The release that should be active, if its slot is damaged.
        pub damaged: DamagedRelease,
    }

    /// The arguments of a heal, which stops domains, overwrites their pages and restarts them.
    pub struct Heal {
        /// Bit `n` restarts the domains of region `n`, even if none of its pages is named.
        pub regions: U128,
        /// Where each staged page belongs.
        pub pages: List<PageNumber, { BATCH / PAGE }>,
    }

    pub struct PageNumber {
        pub region: u8,
        /// The page's index within the region.
        pub page: U32,
    }

    /// The arguments that start an update.
    pub struct Begin {
        /// The manifest and signature that `hydra-image sign` wrote.
        pub signed: Signed,
        /// The length of the image that the verifier has.
        pub length: U64,
        /// A number of the verifier's choice, by which it later recognises its own failed trial.
        pub attempt: U64,
        /// One if new per-device bytes come with the release. Their signed manifest is staged.
        pub has_data: u8,
    }

    /// Describes the per-device bytes in the slot that the device has booted.
    pub struct DataStatus {
        /// The most bytes that a slot can take. It is zero if the card has no room for any.
        pub room: U32,
        /// The slot's manifest, or zeros if the slot has none.
        pub held: DataManifest,
    }

    /// The arguments that write the next batch of the image.
    pub struct Write {
        /// The batch's offset in the image, which must be where the previous batch ended.
        pub offset: U32,
        /// The batch's length: a whole [`BATCH`], or the rest of the image.
        pub length: U32,
        /// The length of the staged zlib stream of the batch. Zero if `copies` supply every byte.
        pub staged: U32,
        /// If not zero, each inflated byte is a difference from the byte this far before it.
        pub stride: u8,
        /// The ranges that are then copied from the running release over the inflated bytes.
        pub copies: List<Reuse, { BATCH / BLOCK + 1 }>,
    }

    /// The arguments that apply a segment of a patch.
    pub struct Apply {
        /// The offset of the next batch in the image, which is [`Status::received`].
        pub offset: U32,
        /// The position of that batch's first record in the unpacked segment.
        pub position: U32,
        /// The segment's length.
        pub staged: U32,
        /// The first bytes of the SHA-256 of the image that the patch is for.
        pub base: [u8; 16],
    }

    /// Says which pieces of a stream have arrived.
    pub struct Arrivals {
        pub first_missing: U16,
        /// A bit for that piece and for each later one, starting with a byte's lowest bit.
        pub later: [u8; SHORT_RESULT_PAYLOAD - size_of::<U16>()],
    }

    /// A range of a batch that is copied from the running release, and so need not be sent.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Reuse {
        /// The offset in the running release's image.
        pub from: U32,
        /// The offset in the batch.
        pub to: U32,
        pub length: U32,
    }

    #[derive(PartialEq, Eq)]
    pub struct Fingerprint {
        /// The block's [`RollingSum`], with which the verifier can find it at any offset.
        pub sum: U32,
        /// The first bytes of the block's SHA-256.
        pub digest: [u8; 8],
    }
}

impl Arrivals {
    /// How many pieces `later` covers.
    pub const SPAN: usize = 8 * (size_of::<Self>() - size_of::<U16>());

    pub fn has(&self, piece: usize) -> bool {
        let is_set = |bit: usize| self.later.get(bit / 8).is_some_and(|b| b >> (bit % 8) & 1 == 1);
        piece.checked_sub(self.first_missing.get().into()).is_none_or(is_set)
    }
}

impl Fingerprint {
    pub fn of(block: &[u8]) -> Self {
        let digest = Sha256::digest(block);
        Self { sum: RollingSum::of(block).0.into(), digest: core::array::from_fn(|at| digest[at]) }
    }
}

/// A rolling hash, which takes a block's bytes as the digits of a number modulo 2³².
#[derive(Clone, Copy)]
pub struct RollingSum(pub u32);

impl RollingSum {
    const BASE: u32 = 0x0100_0193;

    pub fn of(block: &[u8]) -> Self {
        block.iter().fold(Self(0), |sum, byte| sum.roll(0, *byte))
    }

    /// Returns the sum of the block that starts one byte later.
    pub fn roll(self, leaving: u8, entering: u8) -> Self {
        const TOP: u32 = RollingSum::BASE.wrapping_pow(BLOCK as u32);
        let shifted = self.0.wrapping_mul(Self::BASE).wrapping_add(entering.into());
        Self(shifted.wrapping_sub(TOP.wrapping_mul(leaving.into())))
    }
}

/// Starts the digest that proves an erase. The caller adds all erasable bytes to it, in order.
pub fn erasure_proof(session: &Nonce, number: u32) -> Sha256 {
    Sha256::new().chain_update(session).chain_update(number.to_be_bytes())
}
