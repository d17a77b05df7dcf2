//! Whom the vault is to serve, and how each client reaches it.

use anyhow::{Result, ensure};
use hydra_files::{VaultClient, VaultOffer};
use hydra_manifest::vault::{CLIENT_NAME_BYTES, MAX_CLIENTS, STORE_BYTES, STORE_ITEMS};

use crate::board::Board;
use crate::description::{Element, System};
use crate::elf::Program;

/// What a client's program must define. The kit's header and crate do.
pub const MAILBOX_SYMBOL: &str = "hydra_vault_mailbox";
pub const CHANNEL_SYMBOL: &str = "hydra_vault_channel";

/// What applies unless the description says otherwise.
const ITEMS: u64 = 32;
const BYTES: u64 = 20 << 10;
const REHASH_SECONDS: u64 = 60;

/// Domains are named by their index, as in [`System::name`].
pub struct VaultPlan {
    pub domain: usize,
    /// Each client, and its id for its channel to the vault.
    pub clients: Vec<(usize, u8)>,
    pub offer: VaultOffer,
}

/// The region of a client's mailbox.
pub fn mailbox_region(client: usize) -> String {
    format!("hydra_mailbox_{client}")
}

impl VaultPlan {
    /// `None` if the system has no vault.
    pub fn new(system: &System, programs: &[Program], board: &Board) -> Result<Option<Self>> {
        let Some(vault) = system.vault()? else { return Ok(None) };
        let is_card = |e: Element| {
            e.is("hydra:device")
                && ["disk", "card"].contains(&e.name())
                && board.devices.contains_key(e.name())
        };
        let rehash_s =
            vault.number_or("rehash_seconds", REHASH_SECONDS)?.try_into().unwrap_or(u32::MAX);
        let offer = VaultOffer {
            clients: Vec::new(),
            has_card: system.root.descendants().any(is_card),
            rehash_s,
        };
        let mut plan = Self { domain: system.index_of(vault.parent()), clients: Vec::new(), offer };
        system.vault_clients().try_for_each(|client| plan.add(client, system, programs))?;
        Ok(Some(plan))
    }

    fn add(&mut self, element: Element, system: &System, programs: &[Program]) -> Result<()> {
        let domain = system.index_of(element.parent());
        let name = element.parent().name();
        let require = |condition: bool, problem: &str| {
            ensure!(condition, element.error(problem));
            Ok(())
        };
        require(!self.offer.serves(name), "this domain is a client already")?;
        require(self.clients.len() < MAX_CLIENTS, "the vault serves at most 16 domains")?;
        require(name.len() <= CLIENT_NAME_BYTES, "a client's name has at most 64 bytes")?;
        require(
            [MAILBOX_SYMBOL, CHANNEL_SYMBOL]
                .iter()
                .all(|symbol| programs[domain].symbol(symbol).is_ok()),
            &format!(
                "{name}'s program has no symbol {MAILBOX_SYMBOL}; include hydra_vault.h or use `attach!`, as in docs/guides/vault.md"
            ),
        )?;
        let quota = |attribute: &str, default: u64, of: fn(&VaultClient) -> u32, most: u32| {
            let asked = element.number_or(attribute, default)?;
            let left = most - self.offer.clients.iter().map(of).sum::<u32>();
            let problem = format!(
                "the vault has room for {left} more {attribute}, of {most} for all clients"
            );
            require(asked <= left.into(), &problem).map(|()| asked as u32)
        };
        let client = VaultClient {
            pd: name.into(),
            items: quota("items", ITEMS, |client| client.items, STORE_ITEMS)?,
            bytes: quota("bytes", BYTES, |client| client.bytes, STORE_BYTES)?,
            clean: element.get("clean") != Some("false"),
        };
        // All of a client's items must fit in one list.
        require(client.items <= 400, "a client has at most 400 items")?;
        let free = (0..62).rev().find(|id| system.user_of_channel(element.parent(), *id).is_none());
        self.clients
            .push((domain, free.ok_or_else(|| element.error("this domain has no channel left"))?));
        self.offer.clients.push(client);
        Ok(())
    }
}
