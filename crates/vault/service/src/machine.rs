//! What the vault needs from the machine that it runs on.

use hkdf::Hkdf;
use hydra_block::{DiskError, Sector};
use hydra_manifest::vault::{CheckRequest, CheckResult, IdentitySecrets};
use hydra_protocol::{BootId, Command, Platform, Response};
use hydra_vault_client::Mailbox;
use sha2::Sha256;

/// What it is given once, as it starts.
pub struct Boot {
    /// From attest, for the vault alone. It outlasts updates and new device keys.
    pub root: [u8; 32],
    /// From attest too. These change with the device key.
    pub identity: IdentitySecrets,
    /// This boot's id.
    pub id: BootId,
    /// From the hardware, if that has a generator which works.
    pub entropy: Option<[u8; 32]>,
    /// Goes into evidence.
    pub platform: Platform,
}

impl Boot {
    /// Whether the device key has been replaced since the root was derived from it.
    pub(crate) fn is_rotated(&self) -> bool {
        self.identity.key_root != self.root
    }

    /// The key for one purpose.
    pub(crate) fn derive(&self, salt: &[u8], purpose: &[&[u8]]) -> [u8; 32] {
        let hkdf = Hkdf::<Sha256>::new(Some(salt), &self.root);
        let mut key = [0; 32];
        hkdf.expand_multi_info(purpose, &mut key).expect("HKDF can give up to 8,160 bytes");
        key
    }
}

/// The machine. Clients go by their places in the settings.
pub trait Machine {
    /// The clock that orders are stamped by.
    fn now_ns(&self) -> u64;

    /// A client's mailbox.
    fn mailbox(&self, client: usize) -> &Mailbox;

    /// Wakes a client.
    fn notify(&mut self, client: usize);

    /// The next order that attest has found authentic, and a number for its sender.
    fn take_command(&mut self) -> Option<(u64, Command)>;

    /// Has attest seal a receipt, and send it there.
    fn give_response(&mut self, sender: u64, response: Response);

    /// Has attest measure. `None` if it cannot now.
    fn check_regions(&mut self, check_request: CheckRequest) -> Option<CheckResult>;

    /// The regions that have per-device bytes, one after another, as the loader left them. Bytes that
    /// attest leaves out are zeros.
    fn booted_bytes(&self) -> &[u8];

    /// Reads some of the vault's own sectors, which are numbered from zero.
    fn read(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError>;

    /// Writes some, and returns once they are durable. A power cut may spoil any of them.
    fn write(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError>;
}
