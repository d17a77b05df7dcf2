//! The vault's settings, and its calls to attest.

use hydra_protocol::{MAX_REGIONS, ReleaseId};
use zerocopy::little_endian::{U32, U64, U128};

use crate::{List, MAX_SPANS, Span};

pub const MAX_CLIENTS: usize = 16;

pub const CLIENT_NAME_BYTES: usize = 64;

/// The vault's id for its channel to the first client. The other clients' channels follow.
pub const FIRST_CLIENT_CHANNEL: u8 = 8;

/// The distance between two clients' mailboxes in the vault's address space.
pub const MAILBOX_STRIDE: u64 = 0x1_0000;

/// The vault's address for its copy of the regions that have per-device bytes.
pub const BOOTED_BYTES: u64 = 0x4000_0000;

/// The most bytes that the clients' quotas can add up to, not counting the items' names.
pub const STORE_BYTES: u32 = 320 << 10;

/// The most items that the clients' quotas can add up to.
pub const STORE_ITEMS: u32 = 1024;

hydra_layout::layouts! {
    /// The vault's settings.
    pub struct Vault {
        pub release: ReleaseId,
        pub has_card: u8,
        /// The age of digests at which a check of a client makes a full pass over a region.
        pub rehash_s: U32,
        /// The set of all attestable regions.
        pub regions: U128,
        pub expected: List<Expected, MAX_REGIONS>,
        /// The measurement that evidence gives if every region is as expected.
        pub measurement: [u8; 32],
        pub stack_bottom: U64,
        /// The vault's address for the first client's mailbox.
        pub mailboxes: U64,
        pub clients: List<Client, MAX_CLIENTS>,
        /// What the vault's evidence does not cover, as a line of text for each domain.
        pub left_out: List<u8, { 12 << 10 }>,
    }

    /// A domain that uses the vault.
    pub struct Client {
        /// The name by which the client's items are known in every release.
        pub name: List<u8, CLIENT_NAME_BYTES>,
        /// How many items the client may have.
        pub items: U32,
        /// How many bytes the client's items may have together.
        pub bytes: U32,
        /// Whether every request needs the client to be clean.
        pub is_always_checked: u8,
        /// The client's own regions, and the regions of other domains that it maps.
        pub regions: U128,
    }

    pub struct Expected {
        /// The region's part of a [`CheckResult::digest`], unless `booted_pages` is set.
        pub digest: [u8; 32],
        /// The region's length, if the loader puts per-device bytes into it. The vault then has a
        /// copy of the region, and computes the digest from that copy.
        pub booted_pages: U32,
        /// Whether the region has self-loaded bytes. Its digest is then a plain hash, not a root.
        pub has_self_loaded: u8,
    }

    /// The secrets that the vault gets from the device's present identity.
    pub struct IdentitySecrets {
        /// A secret derived from the present device key, in the same way as the vault's root.
        pub key_root: [u8; 32],
        /// A secret that no verifier has. It is zeros in old identities.
        pub vault_seed: [u8; 16],
    }

    /// The bytes that attest leaves out when it measures for the vault, because nothing on the
    /// device says what they should be.
    pub struct ExcludedBytes {
        pub spans: List<Span, { 2 * MAX_SPANS }>,
        /// The regions that have self-loaded bytes.
        pub regions: U128,
        /// The regions that have self-loaded bytes and nothing else to measure.
        pub whole: U128,
        pub never_written: U128,
    }

    /// Vault to attest: asks for a measurement of a set of regions.
    pub struct CheckRequest {
        pub regions: U128,
        /// The regions that the vault has found changed in this boot. Attest marks them written.
        pub changed: U128,
        /// The age of digests at which a region needs a full pass.
        pub max_age_s: U32,
        /// Whether a verifier caused the check, which then counts against the profile's rate.
        pub is_paced: u8,
    }

    /// Attest to vault: the state of the regions at one instant.
    pub struct CheckResult {
        /// The SHA-256 of a digest for each region: its tree's root or, with self-loaded bytes, as
        /// `docs/guides/evidence.md` defines it.
        pub digest: [u8; 32],
        /// The regions that were written though nothing should write them, or that were repaired.
        pub written: U128,
    }
}

/// The labels of the vault's calls to attest.
#[derive(Clone, Copy)]
pub enum VaultCall {
    /// Asks for the secret from which the vault derives its keys.
    Root = 2,
    BootId = 3,
    CheckRegions = 4,
    Identity = 5,
}

impl VaultCall {
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Root, Self::BootId, Self::CheckRegions, Self::Identity]
            .into_iter()
            .find(|call| *call as u64 == label)
    }
}
