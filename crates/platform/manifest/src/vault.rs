//! Whom the vault serves, and what it and attest say to each other.

use hydra_protocol::{MAX_REGIONS, ReleaseId};
use zerocopy::little_endian::{U32, U64, U128};

use crate::{List, MAX_SPANS, Span};

/// The most domains that can use the vault.
pub const MAX_CLIENTS: usize = 16;

/// The longest name of one.
pub const CLIENT_NAME_BYTES: usize = 64;

/// The vault's id for its channel to the first. The others follow.
pub const FIRST_CLIENT_CHANNEL: u8 = 8;

/// How far apart the vault sees their mailboxes.
pub const MAILBOX_STRIDE: u64 = 0x1_0000;

/// Where the vault sees its copy of the regions that have per-device bytes.
pub const BOOTED_BYTES: u64 = 0x4000_0000;

/// The most bytes that their quotas can add up to, on top of each item's name.
pub const STORE_BYTES: u32 = 320 << 10;

/// The most items that their quotas can add up to.
pub const STORE_ITEMS: u32 = 1024;

hydra_layout::layouts! {
    /// For the vault.
    pub struct Vault {
        /// The release that it is part of.
        pub release: ReleaseId,
        /// One if HYDRA drives a card in this system.
        pub has_card: u8,
        /// A check of a client hashes a region anew once its digests are this old.
        pub rehash_s: U32,
        /// Bit `n` is set for each region `n`.
        pub regions: U128,
        /// What each region should hold.
        pub expected: List<Expected, MAX_REGIONS>,
        /// The measurement that evidence gives if they all do.
        pub measurement: [u8; 32],
        /// The lowest address of its own stack.
        pub stack_bottom: U64,
        /// Where it sees the first client's mailbox.
        pub mailboxes: U64,
        /// The domains that it serves.
        pub clients: List<Client, MAX_CLIENTS>,
        /// What evidence says nothing about, a line for each domain.
        pub left_out: List<u8, { 12 << 10 }>,
    }

    /// A domain that uses the vault.
    pub struct Client {
        /// Its name, by which its items are known in every release.
        pub name: List<u8, CLIENT_NAME_BYTES>,
        /// How many items it may have.
        pub items: U32,
        /// How many bytes they may have together.
        pub bytes: U32,
        /// One if every request of its demands that it is clean.
        pub is_always_checked: u8,
        /// Its own regions, and those of other domains that it maps.
        pub regions: U128,
    }

    /// What one region should hold.
    pub struct Expected {
        /// Its part of a [`CheckResult::digest`], unless `booted_pages` is set.
        pub digest: [u8; 32],
        /// Its length, if the loader puts per-device bytes into it. The vault then has a copy of the
        /// region, and works the digest out from that.
        pub booted_pages: U32,
        /// One if it has self-loaded bytes, so that its digest is a plain hash and not a tree's root.
        pub has_self_loaded: u8,
    }

    /// What the vault gets of the device's present identity.
    pub struct IdentitySecrets {
        /// Derived from the present device key, as the vault's root was from the first.
        pub key_root: [u8; 32],
        /// A secret that no verifier has. Zeros in an identity from before there was one.
        pub vault_seed: [u8; 16],
    }

    /// For attest: what it leaves out for the vault, since nothing on the device says what should be there.
    pub struct OwnBytes {
        /// The holes, and the self-loaded parts.
        pub spans: List<Span, { 2 * MAX_SPANS }>,
        /// The regions that have self-loaded parts.
        pub regions: U128,
        /// Those of them that have nothing else.
        pub whole: U128,
        /// The regions that nothing should write.
        pub never_written: U128,
    }

    /// The vault asks attest about some regions.
    pub struct CheckRequest {
        /// Bit `n` selects region `n`.
        pub regions: U128,
        /// The regions that the vault has found changed in this boot. Attest records them as written.
        pub changed: U128,
        /// Digests of this age are made again.
        pub max_age_s: U32,
        /// One if a verifier wants it, so that it counts against the profile's rate.
        pub is_paced: u8,
    }

    /// Attest's answer. It holds for one instant.
    pub struct CheckResult {
        /// The SHA-256 of a digest for each region: its tree's root or, with self-loaded bytes, as
        /// `docs/guides/evidence.md` defines it.
        pub digest: [u8; 32],
        /// Those that were written since boot though nothing should write them, or that a voter repaired.
        pub written: U128,
    }
}

/// The labels of the vault's calls to attest.
#[derive(Clone, Copy)]
pub enum VaultCall {
    /// For what it derives its keys from.
    Root = 2,
    /// For the boot id.
    BootId = 3,
    /// With a [`CheckRequest`].
    CheckRegions = 4,
    /// For the [`IdentitySecrets`].
    Identity = 5,
}

impl VaultCall {
    /// The call with this label.
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Root, Self::BootId, Self::CheckRegions, Self::Identity]
            .into_iter()
            .find(|call| *call as u64 == label)
    }
}
