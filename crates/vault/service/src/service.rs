//! Shares the vault's time fairly: each step serves the waiting party that has used the least.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use hydra_manifest::vault::Vault as Settings;
use hydra_protocol::{Command, Response};
use hydra_vault_client::{DATA_BYTES, Error};

use crate::commands::{CommandHandler, Holdings};
use crate::key_store::KeyStore;
use crate::machine::{Boot, Machine};
use crate::requests::{Account, Visit};

/// The vault, for one boot.
pub struct Vault {
    /// `None` on a device without an identity or a boot id.
    open: Option<(KeyStore, CommandHandler)>,
    accounts: Vec<Account>,
    /// The number of the request that is being worked on, for each client.
    begun: Vec<u64>,
    /// The next verifier's command, and its sender.
    order: Option<(u64, Command)>,
    /// The time that each client has used. The last entry is for all verifiers together.
    used_ns: Vec<u64>,
    /// The used time of the party served last. No party counts as lower, so idling earns no credit.
    floor_ns: u64,
    buffer: Box<[u8; DATA_BYTES]>,
}

impl Vault {
    /// Reads the store from the card, or creates one on a blank card.
    pub fn new(settings: &Settings, boot: Option<Boot>, machine: &mut dyn Machine) -> Self {
        let accounts = Vec::from_iter(settings.clients.items().iter().copied().map(Account::new));
        let open = boot
            .map(|boot| (KeyStore::new(Box::new(*settings), boot, machine), CommandHandler::new()));
        let begun = vec![0; accounts.len()];
        let used_ns = vec![0; accounts.len() + 1];
        Self { open, accounts, begun, order: None, used_ns, floor_ns: 0, buffer: Box::new([0; _]) }
    }

    /// Takes one step: a whole request or command, or a piece of generating an RSA key. Returns
    /// false if nobody is waiting.
    pub fn work(&mut self, machine: &mut dyn Machine) -> bool {
        self.order = self.order.or_else(|| machine.take_command());
        let is_waiting = |party: &usize| match self.accounts.get(*party) {
            Some(account) => {
                account.making.is_some() || machine.mailbox(*party).waiting().is_some()
            }
            None => self.order.is_some(),
        };
        let waiting = (0..self.used_ns.len()).filter(is_waiting);
        let Some(party) = waiting.min_by_key(|party| self.used_ns[*party]) else { return false };
        let start_ns = machine.now_ns();
        if let Some((key_store, _)) = &mut self.open {
            key_store.random.add_time(start_ns);
        }
        if party < self.accounts.len() {
            self.serve_client(party, machine);
        } else {
            self.serve_verifier(machine);
        }
        self.floor_ns = self.floor_ns.max(self.used_ns[party]);
        self.used_ns[party] = self.floor_ns + (machine.now_ns() - start_ns).max(1);
        true
    }

    fn serve_client(&mut self, client: usize, machine: &mut dyn Machine) {
        let account = &mut self.accounts[client];
        if account.making.is_none() {
            let Some(number) = machine.mailbox(client).waiting() else { return };
            self.begun[client] = number;
        }
        let result =
            match &mut self.open {
                None => Some(Err(Error::NoIdentity)),
                Some((key_store, _)) if account.making.is_some() => {
                    Visit::new(key_store, account, machine).go_on()
                }
                Some((key_store, _)) => {
                    let request = machine.mailbox(client).read(&mut self.buffer);
                    Some(request.and_then(|request| {
                        Visit::new(key_store, account, machine).serve(&request)
                    }))
                }
            };
        if let Some(result) = result.filter(|_| account.making.is_none()) {
            machine
                .mailbox(client)
                .answer(self.begun[client], result.as_deref().map_err(|error| *error));
            machine.notify(client);
            self.buffer.fill(0);
        }
    }

    /// Answers the next command. Attest forwards none without an identity and a boot id.
    fn serve_verifier(&mut self, machine: &mut dyn Machine) {
        if let Some(((sender, order), (key_store, command_handler))) =
            self.order.take().zip(self.open.as_mut())
        {
            let answer = command_handler
                .serve(&order, Holdings { key_store, accounts: &mut self.accounts, machine });
            let Command { session, number, .. } = order;
            let now_ns = machine.now_ns().into();
            machine.give_response(sender, Response { session, number, now_ns, answer });
        }
    }
}
