//! Defines `claims.json`, which is what an audit needs besides the image: the names of things, and
//! what the description declares.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use hydra_files::FileError;
use hydra_protocol::MAX_REGIONS;
use serde::{Deserialize, Serialize};

use crate::capdl::ObjectId;

/// The contents of `claims.json`. Domains and guests go by their names in the description.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub version: u32,
    /// How many objects the image has.
    pub objects: usize,
    /// The name of each thread, and of the first frame of each piece of memory.
    pub names: BTreeMap<ObjectId, String>,
    pub attest: String,
    pub fault_handler: String,
    pub trusted: BTreeSet<String>,
    /// The domains that may hold any device's registers.
    pub drivers: BTreeSet<String>,
    /// Pairs of a domain and a device of the board that it may hold.
    pub devices: BTreeSet<(String, String)>,
    /// Pairs of a domain and memory that it may both write and run.
    pub writable_code: BTreeSet<(String, String)>,
    /// The virtual addresses of attest's instructions and constants.
    pub code: Vec<Range<u64>>,
    /// The virtual addresses of attest's data, stack, IPC buffer and hash trees.
    pub state: Vec<Range<u64>>,
    /// The attestable regions by number, each as a domain and its virtual addresses.
    #[serde(rename = "targets")]
    pub regions: Vec<(String, Range<u64>)>,
    /// The kernel's RAM. A frame outside both this and the board's RAM is a device's registers.
    pub ram: Vec<Range<u64>>,
    /// The numbers of the attestable regions that are writable and not locked.
    #[serde(default)]
    pub unlocked: BTreeSet<usize>,
    /// Pairs of a domain and memory that it may run though it is not measured.
    #[serde(default)]
    pub unmeasured_code: BTreeSet<(String, String)>,
    /// The domains that tell a driver where to do DMA, and so are trusted.
    #[serde(default)]
    pub steer_dma: BTreeSet<String>,
    /// The domains whose priority and budget the user has chosen, even if they starve attest.
    #[serde(default)]
    pub own_timing: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<RecoveryClaims>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vault: Option<VaultClaims>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub voters: Vec<VoterClaims>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspector: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VoterClaims {
    pub domain: String,
    pub copies: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultClaims {
    pub domain: String,
    /// Pairs of a client and the memory region of its mailbox.
    pub mailboxes: BTreeSet<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecoveryClaims {
    pub domain: String,
    /// The memory that the domain can heal or erase, each piece as its owner and its addresses.
    pub writes: Vec<(String, Range<u64>)>,
}

impl Claims {
    /// Under version 1, only declared regions were measured.
    pub const VERSION: u32 = 2;
    pub const FILE: &str = "claims.json";

    pub fn load(release: &Path) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = release.join(Self::FILE);
        let fix = "build the release again";
        let text = hydra_files::read_text(&path, fix)?;
        let malformed = |error: serde_json::Error| FileError::new(&path, error, fix);
        let claims: Self = match serde_json::from_str(&text).map_err(malformed)? {
            Versioned { version: 1..=Self::VERSION } => {
                serde_json::from_str(&text).map_err(malformed)?
            }
            Versioned { version } => return Err(FileError::version(&path, version)),
        };
        if claims.regions.len() > MAX_REGIONS {
            return Err(FileError::new(&path, "it is damaged", fix));
        }
        Ok(claims)
    }

    /// Returns whether the release was built to measure all code that is not declared otherwise.
    pub fn measures_all_code(&self) -> bool {
        self.version >= 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_claims_and_board_open() {
        let release = Path::new("../../../tests/first-release/release");
        let claims = Claims::load(release).unwrap();
        assert_eq!((claims.objects, &claims.regions[1].0[..]), (506, "pump"));
        assert!(claims.trusted.contains("hydra-driver") && !claims.measures_all_code());
        assert_eq!(crate::board::Board::load(release).unwrap().counter_sector(), Some(0));
    }
}
