//! Handles verifiers' commands. A verifier can use a client's key only for a certificate request.

use alloc::vec;
use alloc::vec::Vec;

use hydra_evidence::commands::{Arguments, Opcode, Outcome, SECRETS_PER_DOMAIN, Status};
use hydra_evidence::envelope::{Addressee, ENVELOPE_BYTES};
use hydra_protocol::{
    Chunk, Command, CommandError, CommandResult, Nonce, RESULT_PAYLOAD, Sequencer, unpack,
};
use hydra_vault_client::{Error, Request, is_name};
use sha2::{Digest, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{IntoBytes, TryFromBytes};

use crate::attestation::{self, Pass};
use crate::key_store::KeyStore;
use crate::keys::Bytes;
use crate::machine::Machine;
use crate::requests::{Account, RequestHandler};

pub struct CommandHandler {
    sequencer: Sequencer,
    staged: Vec<u8>,
    /// The session and the output of the last state-changing command.
    result: (Nonce, Vec<u8>),
}

/// The parts of the vault that a command works on.
pub struct Resources<'a> {
    pub key_store: &'a mut KeyStore,
    pub accounts: &'a mut [Account],
    pub machine: &'a mut dyn Machine,
}

impl CommandHandler {
    pub fn new() -> Self {
        let staged = vec![0; ENVELOPE_BYTES];
        Self { sequencer: Sequencer::default(), staged, result: Default::default() }
    }

    /// Answers a command that attest has found authentic and fresh.
    pub fn serve(&mut self, command: &Command, resources: Resources) -> CommandResult {
        let opcode =
            Opcode::try_read_from_bytes(&[command.opcode]).map_err(|_| CommandError::Malformed);
        let mut sequencer = self.sequencer;
        let class = opcode.map(Opcode::class);
        let answer = sequencer.serve(command, class, || self.execute(opcode?, command, resources));
        self.sequencer = sequencer;
        answer
    }

    fn execute(
        &mut self,
        opcode: Opcode,
        command: &Command,
        resources: Resources,
    ) -> Result<CommandResult, CommandError> {
        let result = match opcode {
            Opcode::Status => return Ok(CommandResult::with(&Self::status(resources.key_store))),
            Opcode::Stage => {
                unpack::<Chunk, _>(&command.payload).place(&mut self.staged)?;
                return Ok(CommandResult::with(&()));
            }
            Opcode::Fetch => return self.fetch(command),
            Opcode::Evidence => resources.evidence(&unpack(&command.payload)),
            Opcode::CertificateRequest => resources.certificate_request(&unpack(&command.payload)),
            Opcode::Deliver => {
                self.deliver(&unpack(&command.payload), resources).map(|()| Vec::new())
            }
            Opcode::Erase => resources.erase(command),
        };
        let error = result.as_ref().err().map_or(0, |error| *error as u8);
        self.result = (command.session, result.unwrap_or_default());
        Ok(CommandResult::with(&Outcome { error, length: (self.result.1.len() as u32).into() }))
    }

    fn status(key_store: &KeyStore) -> Status {
        let mut status =
            Status { error: 0, evidence_key: [0; _], boot_key: key_store.boot_key.public() };
        match key_store.signer() {
            Ok(key) => {
                let point = key.verifying_key().to_sec1_point(false);
                status.evidence_key.copy_from_slice(point.as_bytes());
            }
            Err(error) => status.error = error as u8,
        }
        status
    }

    fn fetch(&self, command: &Command) -> Result<CommandResult, CommandError> {
        let offset = unpack::<U32, _>(&command.payload).get();
        let (session, bytes) = &self.result;
        if *session != command.session {
            return Err(CommandError::Overtaken);
        }
        let rest = bytes.get(offset as usize..).ok_or(CommandError::Malformed)?;
        let mut piece = [0; RESULT_PAYLOAD];
        piece.iter_mut().zip(rest).for_each(|(to, byte)| *to = *byte);
        Ok(CommandResult::with(&piece))
    }

    fn deliver(&self, arguments: &Arguments, resources: Resources) -> Result<(), Error> {
        let domain = arguments.domain.items();
        let name = arguments.name.items();
        let client = resources.client(arguments)?;
        let envelope = self.staged.get(..arguments.staged.get() as usize);
        let envelope = envelope.filter(|_| is_name(name)).ok_or(Error::BadRequest)?;
        let addressee = Addressee { boot_id: resources.key_store.boot.id, domain, name };
        let secret =
            addressee.open(&resources.key_store.boot_key, envelope).ok_or(Error::BadCiphertext)?;
        let secrets = &mut resources.accounts[client].secrets;
        if secrets.len() == SECRETS_PER_DOMAIN && !secrets.contains_key(name) {
            return Err(Error::OverQuota);
        }
        secrets.insert(name.into(), secret);
        resources.machine.notify(client);
        Ok(())
    }
}

impl Resources<'_> {
    fn client(&self, arguments: &Arguments) -> Result<usize, Error> {
        let is_named = |account: &Account| account.client.name.items() == arguments.domain.items();
        self.accounts.iter().position(is_named).ok_or(Error::NotFound)
    }

    fn evidence(self, arguments: &Arguments) -> Bytes {
        let name = Some(arguments.name.items()).filter(|name| !name.is_empty());
        let client = name.map(|_| self.client(arguments)).transpose()?;
        let key = client.map(|client| &self.accounts[client].client).zip(name);
        let pass = if arguments.is_incremental != 0 { Pass::Incremental } else { Pass::Full };
        attestation::evidence(self.key_store, arguments.input.items(), key, pass, self.machine)
    }

    /// Acts as the key's own domain, which must therefore be clean if the key requires that.
    fn certificate_request(self, arguments: &Arguments) -> Bytes {
        let request = Request::certificate_request(arguments.name.text(), arguments.input.text());
        let client = self.client(arguments)?;
        RequestHandler::new(self.key_store, &mut self.accounts[client], self.machine)
            .serve(&request)
    }

    /// Destroys all secrets and items. Returns the erase's proof, or no bytes if there is no card.
    fn erase(self, command: &Command) -> Bytes {
        for (client, account) in self.accounts.iter_mut().enumerate() {
            account.secrets.clear();
            self.machine.mailbox(client).wipe();
        }
        let proof =
            Sha256::new().chain_update(command.session).chain_update(command.number.as_bytes());
        Ok(self.key_store.erase(proof, self.machine)?.map(Vec::from).unwrap_or_default())
    }
}
