//! Plans which domains the vault serves, and how each of them reaches it.

use anyhow::{Result, ensure};
use hydra_files::{VaultClient, VaultOffer};
use hydra_manifest::vault::{CLIENT_NAME_BYTES, MAX_CLIENTS, STORE_BYTES, STORE_ITEMS};

use crate::board::Board;
use crate::description::{Element, System};
use crate::elf::Program;

/// The symbols that a client's program must define. The kit's header and crate define them.
pub const MAILBOX_SYMBOL: &str = "hydra_vault_mailbox";
pub const CHANNEL_SYMBOL: &str = "hydra_vault_channel";

/// The defaults of a client's `items` and `bytes`, and of the vault's `rehash_seconds`.
const ITEMS: u64 = 32;
const BYTES: u64 = 20 << 10;
const REHASH_SECONDS: u64 = 60;

pub struct VaultPlan {
    pub domain: usize,
    /// The index of each client's domain, and the id of its channel to the vault.
    pub clients: Vec<(usize, u8)>,
    pub offer: VaultOffer,
}

/// Returns the name of the memory region of a client's mailbox.
pub fn mailbox_region(client: usize) -> String {
    format!("hydra_mailbox_{client}")
}

impl VaultPlan {
    /// Plans the vault, or returns `None` if the system has none.
    pub fn new(system: &System, programs: &[Program], board: &Board) -> Result<Option<Self>> {
        let Some(vault) = system.vault()? else { return Ok(None) };
        let rehash_s =
            vault.number_or("rehash_seconds", REHASH_SECONDS)?.try_into().unwrap_or(u32::MAX);
        let has_card = board.has_card(system);
        let offer = VaultOffer { clients: Vec::new(), has_card, rehash_s };
        let mut plan = Self { domain: system.index_of(vault.parent()), clients: Vec::new(), offer };
        for client in system.all("hydra:vault_client") {
            plan.add(client, system, programs)?;
        }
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
        let has = |symbol: &str| programs[domain].symbol(symbol).is_ok();
        let fix = "include hydra_vault.h or use `attach!`, as in docs/guides/vault.md";
        let problem = format!("{name}'s program has no symbol {MAILBOX_SYMBOL}; {fix}");
        require(has(MAILBOX_SYMBOL) && has(CHANNEL_SYMBOL), &problem)?;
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
        // The answer that lists a client's items must fit in its mailbox.
        require(client.items <= 400, "a client has at most 400 items")?;
        let channel = system.free_channels(element.parent()).next_back();
        let channel = channel.ok_or_else(|| element.error("this domain has no channel left"))?;
        self.clients.push((domain, channel));
        self.offer.clients.push(client);
        Ok(())
    }
}
