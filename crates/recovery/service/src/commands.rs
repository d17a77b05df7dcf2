//! The verbs of orders, with their arguments and results. `docs/reference/protocol.md` is the specification.

use hydra_mac::Sha256;
use hydra_manifest::List;
use hydra_protocol::{ANSWER_PAYLOAD, CommandClass, Nonce, PAGE, Service};
pub use hydra_protocol::{CHUNK, Chunk, pack, unpack};
use sha2::Digest;
use zerocopy::TryFromBytes;
use zerocopy::little_endian::{U32, U64, U128};

use crate::card::{DamagedRelease, FailedTrial};
use crate::signed::Signed;

/// The most bytes that one order writes, to memory or to the card. It bounds attest's wait.
pub const BATCH: usize = 256 << 10;

/// The room for staged bytes: a batch, even one that grows when it is deflated.
pub const STAGE: usize = BATCH + PAGE;

/// The unit in which the running release is searched for bytes that the next one has too.
pub const BLOCK: usize = 8 << 10;

/// The blocks that one order surveys.
pub const SURVEYED: usize = ANSWER_PAYLOAD / size_of::<Fingerprint>();

/// What an order asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Opcode {
    /// Only give the [`Status`].
    Status = 1,
    /// Put a [`Chunk`] among the staged bytes, for the command that ends this turn.
    Stage = 2,
    /// Reboot.
    Reset = 3,
    /// [`Heal`] with the staged pages.
    Heal = 4,
    /// Wipe all that is erasable, and give its digest by [`erasure_proof`].
    Erase = 5,
    /// Put the watchdog's reset off, counting from the order's timestamp.
    Feed = 6,
    /// [`Begin`] an update, or go on with it.
    Begin = 7,
    /// Give the [`Fingerprint`]s of the running release's blocks, from the one with this `U32` on.
    Survey = 8,
    /// [`Write`] the next batch into the idle slot.
    Write = 9,
    /// Check the next piece of the idle slot. After the last, reboot into it on trial.
    Activate = 10,
    /// Keep the release that is on trial.
    Confirm = 11,
    /// Fall back from it.
    Reject = 12,
    /// Read back the piece of the kept slot at this `U32` offset, which is zero or
    /// [`Status::checked`]. After the last piece, read back the state too.
    Check = 13,
}

/// What the recovery domain has found of its card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum CardStatus {
    /// The release is too old to say. It has no [`Opcode::Check`], and its status ends before this field.
    NotReported = 0,
    /// It has read the state.
    Ready = 1,
    /// It has found no card with slots that holds this release, or offers no updates.
    Absent = 2,
    /// It has yet to read the state, and keeps trying. This boot may be a trial.
    Unreadable = 3,
}

impl Opcode {
    /// The services of which the image must offer one.
    pub fn services(self) -> &'static [Service] {
        match self {
            Self::Status => Service::ALL,
            Self::Stage => &[Service::Heal, Service::Update],
            Self::Reset => &[Service::Reset],
            Self::Heal => &[Service::Heal],
            Self::Erase => &[Service::Erase],
            Self::Feed => &[Service::Watchdog],
            _ => &[Service::Update],
        }
    }

    /// How it bears on the turn.
    pub fn sort(self) -> CommandClass {
        match self {
            Self::Status | Self::Feed | Self::Survey => CommandClass::Question,
            Self::Stage => CommandClass::Stage,
            _ => CommandClass::Command,
        }
    }
}

impl From<Opcode> for u8 {
    fn from(opcode: Opcode) -> Self {
        opcode as Self
    }
}

hydra_layout::layouts! {
    /// The result of every verb that has no other.
    pub struct Status {
        /// The crashes in this boot.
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
        /// The version in the slot that is kept.
        pub version: U64,
        /// The length of its image.
        pub size: U32,
        /// How many bytes of the next release are in the idle slot.
        pub received: U32,
        /// The time at which the device will reboot by itself, or all ones.
        pub deadline_ns: U64,
        /// A [`CardStatus`].
        pub card: u8,
        /// How many bytes of the kept slot [`Opcode::Check`] has passed.
        pub checked: U32,
        /// The domains that have yet to report their health in this boot, as in `Condition`.
        pub awaited: U64,
        /// What is known of the trial that `failure` is about.
        pub failed: FailedTrial,
        /// The release that the card was to keep, if its slot is damaged.
        pub damaged: DamagedRelease,
    }

    /// Stops some domains, overwrites pages of theirs, and starts them afresh.
    pub struct Heal {
        /// Bit `n` restarts the domains of region `n`, even if none of its pages is named.
        pub regions: U128,
        /// Where each staged page belongs.
        pub pages: List<PageNumber, { BATCH / PAGE }>,
    }

    /// A page of an attestable region.
    pub struct PageNumber {
        /// The region's number.
        pub region: u8,
        /// Counted from its start.
        pub page: U32,
    }

    /// Offers a release.
    pub struct Begin {
        /// As `hydra-image sign` wrote it.
        pub signed: Signed,
        /// The length of the image that the verifier has.
        pub length: U64,
        /// Any number. With it, a verifier that starts again can tell whose trial has failed.
        pub attempt: U64,
    }

    /// The next bytes of the image.
    pub struct Write {
        /// Where they start, which is where the last ones ended.
        pub offset: U32,
        /// How many there are: a [`BATCH`], or the rest of the image.
        pub length: U32,
        /// How many staged bytes inflate to them, by zlib. Zero if the copies give them all.
        pub staged: U32,
        /// If not zero, each inflated byte is only its difference from the byte this far before it.
        pub stride: u8,
        /// What is then laid over them.
        pub copies: List<Reuse, { BATCH / BLOCK + 1 }>,
    }

    /// Bytes that the running release has already.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Reuse {
        /// Their offset in its image.
        pub from: U32,
        /// Their offset in the batch.
        pub to: U32,
        /// Their length.
        pub length: U32,
    }

    /// Tells a block from others.
    #[derive(PartialEq, Eq)]
    pub struct Fingerprint {
        /// Its [`RollingSum`], with which it can be found at any offset.
        pub sum: U32,
        /// The start of its SHA-256.
        pub digest: [u8; 8],
    }
}

impl Fingerprint {
    /// That of a block.
    pub fn of(block: &[u8]) -> Self {
        let digest = Sha256::digest(block);
        Self { sum: RollingSum::of(block).0.into(), digest: core::array::from_fn(|at| digest[at]) }
    }
}

/// A block's bytes as the digits of a number, modulo 2³².
#[derive(Clone, Copy)]
pub struct RollingSum(pub u32);

impl RollingSum {
    const BASE: u32 = 0x0100_0193;

    /// That of a block.
    pub fn of(block: &[u8]) -> Self {
        block.iter().fold(Self(0), |sum, byte| sum.roll(0, *byte))
    }

    /// That of the block which starts one byte later.
    pub fn roll(self, leaving: u8, entering: u8) -> Self {
        const TOP: u32 = RollingSum::BASE.wrapping_pow(BLOCK as u32);
        let shifted = self.0.wrapping_mul(Self::BASE).wrapping_add(entering.into());
        Self(shifted.wrapping_sub(TOP.wrapping_mul(leaving.into())))
    }
}

/// Starts the measurement that follows an erase. All erasable bytes go in after this, in order.
pub fn erasure_proof(session: &Nonce, number: u32) -> Sha256 {
    Sha256::new().chain_update(session).chain_update(number.to_be_bytes())
}
