//! What the vault needs from the machine that it runs on.

use hkdf::Hkdf;
use hydra_block::{DiskError, Sector};
use hydra_manifest::vault::{CheckRequest, CheckResult, IdentitySecrets};
use hydra_protocol::{BootId, Command, Platform, Response};
use hydra_vault_client::Mailbox;
use sha2::Sha256;

/// The inputs that the vault gets once, when it starts.
pub struct Boot {
    /// The root key, which attest gives only to the vault. It survives updates and new device keys.
    pub root: [u8; 32],
    /// The secrets from attest that change with the device key.
    pub identity: IdentitySecrets,
    pub id: BootId,
    /// Random bytes from the hardware, if it has a working generator.
    pub entropy: Option<[u8; 32]>,
    pub platform: Platform,
}

impl Boot {
    /// Returns whether the device key has been replaced since the root was derived from it.
    pub(crate) fn is_rotated(&self) -> bool {
        self.identity.key_root != self.root
    }

    pub(crate) fn derive(&self, salt: &[u8], purpose: &[&[u8]]) -> [u8; 32] {
        let hkdf = Hkdf::<Sha256>::new(Some(salt), &self.root);
        let mut key = [0; 32];
        hkdf.expand_multi_info(purpose, &mut key).expect("HKDF can give up to 8,160 bytes");
        key
    }
}

/// The machine. A client is named by its index in the settings.
pub trait Machine {
    /// Returns the time on the clock that commands' timestamps refer to.
    fn now_ns(&self) -> u64;

    fn mailbox(&self, client: usize) -> &Mailbox;

    fn notify(&mut self, client: usize);

    /// Returns the next command that attest has authenticated, with a number for its sender.
    fn take_command(&mut self) -> Option<(u64, Command)>;

    /// Has attest seal a response, and send it to `sender`.
    fn give_response(&mut self, sender: u64, response: Response);

    /// Has attest measure some regions. Returns `None` if attest cannot do that now.
    fn check_regions(&mut self, check_request: CheckRequest) -> Option<CheckResult>;

    /// Returns the regions that have per-device bytes, one after another, as the loader left them.
    /// Bytes that attest does not measure are zeros.
    fn booted_bytes(&self) -> &[u8];

    /// Reads some of the vault's own sectors, which are numbered from zero.
    fn read(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError>;

    /// Writes sectors, and returns once they are durable. A power cut may corrupt any of them.
    fn write(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError>;
}
