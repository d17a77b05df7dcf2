//! The vault's mailboxes and rings, and its calls to attest and the driver.
#![allow(unsafe_code, reason = "maps regions")]

use hydra_block::{BlockDevice, DiskError, ENTROPY, Sector};
use hydra_manifest::vault::{
    CheckRequest, CheckResult, FIRST_CLIENT_CHANNEL, MAILBOX_STRIDE, Vault as Settings, VaultCall,
};
use hydra_microkit::{BorrowedDisk, Channel, Clock, Mapping, Message, Stack, mapping};
use hydra_protocol::{Command, Platform, Response};
use hydra_ring::DatagramRing;
use hydra_vault::{Boot, Machine};
use hydra_vault_client::Mailbox;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::channels;

pub struct Sel4 {
    settings: &'static Settings,
    clock: Clock,
    commands: DatagramRing<'static>,
    responses: DatagramRing<'static>,
    /// The card, or `None` in a system without HYDRA's driver.
    card: Option<BorrowedDisk>,
    booted_bytes: &'static [u8],
    pub stack: Stack,
}

impl Sel4 {
    pub fn take(settings: &'static Settings) -> Self {
        let card = mapping!(optional "vault_sectors").map(|shared| BorrowedDisk {
            channel: channels::VAULT_DEVICES,
            shared: shared.into_window(),
        });
        Self {
            settings,
            clock: Clock::default(),
            commands: DatagramRing::new(mapping!("vault_orders").into_shared()),
            responses: DatagramRing::new(mapping!("vault_answers").into_shared()),
            card,
            booted_bytes: mapping!(optional "booted").map_or(&[], Mapping::into_constants),
            // SAFETY: `hydra-image` reads the address from the thread that it builds.
            stack: unsafe { Stack::new(settings.stack_bottom.get()) },
        }
    }

    /// Fetches the vault's secrets. Returns `None` on a device without an identity or a boot id.
    pub fn boot(&self) -> Option<Boot> {
        let ask_driver = |card: &BorrowedDisk| card.channel.call(Message::with_words(ENTROPY, []));
        Some(Boot {
            root: ask_attest(VaultCall::Root, &())?,
            identity: ask_attest(VaultCall::Identity, &())?,
            id: ask_attest(VaultCall::BootId, &())?,
            entropy: self.card.as_ref().and_then(|card| ask_driver(card).value()),
            platform: Platform::Sel4,
        })
    }
}

fn ask_attest<T: FromBytes>(
    call: VaultCall,
    arguments: &(impl IntoBytes + Immutable),
) -> Option<T> {
    channels::VAULT.call(Message { label: call as u64, ..Message::with_value(arguments) }).value()
}

impl Machine for Sel4 {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    fn mailbox(&self, client: usize) -> &Mailbox {
        assert!(client < self.settings.clients.items().len());
        let address = self.settings.mailboxes.get() + client as u64 * MAILBOX_STRIDE;
        // SAFETY: `hydra-image` maps one there for each client, and a mailbox is all atomics.
        unsafe { &*(address as *const Mailbox) }
    }

    fn notify(&mut self, client: usize) {
        Channel::new(FIRST_CLIENT_CHANNEL + client as u8).notify();
    }

    fn take_command(&mut self) -> Option<(u64, Command)> {
        let mut buffer = [0; _];
        let (sender, bytes) = self.commands.pop(&mut buffer)?;
        Some((sender, Command::read_from_bytes(bytes).ok()?))
    }

    fn give_response(&mut self, sender: u64, response: Response) {
        self.responses.push(sender, response.as_bytes());
        channels::VAULT.notify();
    }

    fn check_regions(&mut self, request: CheckRequest) -> Option<CheckResult> {
        ask_attest(VaultCall::CheckRegions, &request)
    }

    fn booted_bytes(&self) -> &[u8] {
        self.booted_bytes
    }

    fn read(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.card.read_run(first, sectors)
    }

    fn write(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.card.write_run(first, sectors)
    }
}
