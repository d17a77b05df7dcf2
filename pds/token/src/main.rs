//! The domain that serves Linux's PKCS #11 token. It polls the memory that it shares with Linux,
//! checks PINs, and passes requests on to the vault.
#![no_std]
#![no_main]

use hydra_microkit::{Channel, Domain, mapping, sleep_until_next_period, wait};
use hydra_token::Token;
use hydra_vault_client::{Error, Mailbox, Request};

hydra_microkit::domain!(TokenDomain);

struct TokenDomain;

impl Domain for TokenDomain {
    fn init() -> Self {
        let vault = hydra_vault_client::attach!(|id| Channel::new(id).notify());
        let mut vault = Vault(vault.expect("it is a client"));
        let mut token = Token::default();
        let link = Mailbox::in_words(mapping!("link").into_shared()).expect("the link has room");
        loop {
            token.serve(link, &mut vault);
            sleep_until_next_period();
        }
    }

    fn notified(&mut self, _: Channel) {}
}

struct Vault(hydra_vault_client::Vault);

impl Vault {
    fn wait_until_answered(&self) {
        while self.0.mailbox.waiting().is_some() {
            wait();
        }
    }
}

impl hydra_token::Vault for Vault {
    fn exchange(&mut self, request: &Request, answer: &mut [u8]) -> Result<usize, Error> {
        // After a restart, the last request may still be under way.
        self.wait_until_answered();
        self.0.ask(request)?;
        self.wait_until_answered();
        // An erase removes an answer from the mailbox, so there may be none.
        self.0.answer(answer).ok_or(Error::Busy)?.map(<[u8]>::len)
    }
}
