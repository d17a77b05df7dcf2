//! The real vault, on the model's attester and a simulated card.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hydra_block::{BlockDevice, DiskError, Sector};
use hydra_files::Reference;
use hydra_manifest::vault::{CheckRequest, CheckResult, ExcludedBytes};
use hydra_protocol::{Command, Response};
use hydra_recovery::card::AREA;
use hydra_vault::{Boot, Vault};
use hydra_vault_client::Mailbox;

use crate::card::Card;
use crate::lock;

/// What a device's vault has that outlasts a boot.
#[derive(Clone, Default)]
pub struct VaultHardware {
    /// The card that holds the vault's store.
    pub card: Card,
    /// Whether the entropy source is broken, from the next boot on.
    pub lacks_entropy: bool,
    /// The secret that the device's identity holds for the vault, besides the device key.
    pub seed: [u8; 16],
}

/// One boot's vault. The clones of a device share it until they boot again.
#[derive(Clone)]
pub struct Running {
    vault: Arc<Mutex<Option<Vault>>>,
    pub mailboxes: Arc<[Mailbox]>,
    pub own_bytes: Arc<ExcludedBytes>,
    booted_bytes: Arc<[u8]>,
    pub commands: VecDeque<Command>,
    pub responses: VecDeque<Response>,
}

/// The machine as the vault sees it.
pub struct View<'a> {
    pub running: &'a mut Running,
    pub card: &'a mut Card,
    pub now_ns: u64,
    pub check: &'a mut dyn FnMut(CheckRequest) -> Option<CheckResult>,
}

impl Running {
    /// Returns `None` for a release without a vault.
    pub fn new(reference: &Reference) -> Option<Self> {
        let mailboxes = reference.vault()?.clients.iter().map(|_| Mailbox::new()).collect();
        Some(Self {
            vault: Arc::default(),
            mailboxes,
            own_bytes: reference.own_bytes()?.into(),
            booted_bytes: reference.booted_bytes().into(),
            commands: VecDeque::new(),
            responses: VecDeque::new(),
        })
    }
}

impl View<'_> {
    /// Takes a step, after starting the vault if need be. Returns false if nobody is waiting.
    pub fn work(&mut self, reference: &Reference, boot: impl FnOnce() -> Option<Boot>) -> bool {
        let vault = self.running.vault.clone();
        let start =
            || Vault::new(&reference.vault_settings().expect("it has a vault"), boot(), self);
        lock(&vault).get_or_insert_with(start).work(self)
    }
}

impl hydra_vault::Machine for View<'_> {
    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn mailbox(&self, client: usize) -> &Mailbox {
        &self.running.mailboxes[client]
    }

    fn notify(&mut self, _: usize) {}

    fn take_command(&mut self) -> Option<(u64, Command)> {
        Some((0, self.running.commands.pop_front()?))
    }

    fn give_response(&mut self, _: u64, response: Response) {
        self.running.responses.push_back(response);
    }

    fn check_regions(&mut self, request: CheckRequest) -> Option<CheckResult> {
        (self.check)(request)
    }

    fn booted_bytes(&self) -> &[u8] {
        &self.running.booted_bytes
    }

    fn read(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.card.read_run(AREA.start + first, sectors)
    }

    fn write(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.card.write_run(AREA.start + first, sectors)
    }
}
