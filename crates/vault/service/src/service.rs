//! Shares the vault's time fairly: each step serves the waiting party that has used the least.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use hydra_manifest::vault::Vault as Settings;
use hydra_protocol::{Command, Response};
use hydra_vault_client::{DATA_BYTES, Error, Request};

use crate::commands::{CommandHandler, Resources};
use crate::key_store::KeyStore;
use crate::machine::{Boot, Machine};
use crate::requests::{Account, RequestHandler};

pub struct Vault {
    /// `None` on a device without an identity or a boot id.
    open: Option<(KeyStore, CommandHandler)>,
    accounts: Vec<Account>,
    /// The number of the request that is being worked on, for each client.
    request_numbers: Vec<u64>,
    /// The next verifier's command, and its sender.
    command: Option<(u64, Command)>,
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
        let request_numbers = vec![0; accounts.len()];
        let used_ns = vec![0; accounts.len() + 1];
        let buffer = Box::new([0; _]);
        Self { open, accounts, request_numbers, command: None, used_ns, floor_ns: 0, buffer }
    }

    /// Takes one step: a whole request or command, or a piece of generating an RSA key. Returns
    /// false if nobody is waiting.
    pub fn work(&mut self, machine: &mut dyn Machine) -> bool {
        self.command = self.command.or_else(|| machine.take_command());
        let is_waiting = |party: &usize| match self.accounts.get(*party) {
            Some(account) => {
                account.keygen.is_some() || machine.mailbox(*party).waiting().is_some()
            }
            None => self.command.is_some(),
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
        if account.keygen.is_none() {
            let Some(number) = machine.mailbox(client).waiting() else { return };
            self.request_numbers[client] = number;
        }
        let mut used = 0;
        let result = match &mut self.open {
            None => Some(Err(Error::NoIdentity)),
            Some((key_store, _)) if account.keygen.is_some() => {
                RequestHandler::new(key_store, account, machine).continue_keygen()
            }
            Some((key_store, _)) => {
                let request = machine.mailbox(client).read(&mut self.buffer);
                let length = |request: &Request| request.inputs.iter().map(|it| it.len()).sum();
                used = request.as_ref().map_or(DATA_BYTES, length);
                let mut handler = RequestHandler::new(key_store, account, machine);
                Some(request.and_then(|request| handler.serve(&request)))
            }
        };
        if let Some(result) = result.filter(|_| account.keygen.is_none()) {
            let answer = result.as_deref().map_err(|error| *error);
            machine.mailbox(client).answer(self.request_numbers[client], answer);
            machine.notify(client);
        }
        self.buffer[..used].fill(0);
    }

    /// Answers the next command. Attest forwards none without an identity and a boot id.
    fn serve_verifier(&mut self, machine: &mut dyn Machine) {
        let Some((sender, command)) = self.command.take() else { return };
        let Some((key_store, handler)) = &mut self.open else { return };
        let resources = Resources { key_store, accounts: &mut self.accounts, machine };
        let answer = handler.serve(&command, resources);
        let Command { session, number, .. } = command;
        let now_ns = machine.now_ns().into();
        machine.give_response(sender, Response { session, number, now_ns, result: answer });
    }
}
