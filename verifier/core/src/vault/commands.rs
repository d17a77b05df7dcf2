//! Sends commands to a device's vault, and fetches their results.

use std::time::Duration;

use getrandom::SysRng;
use hydra_evidence::commands::{Arguments, COPY_SECTORS, EMPTY_SECTORS, Opcode, Outcome, Status};
use hydra_evidence::envelope::Addressee;
use hydra_protocol::{BootId, CommandError, Keys, Nonce, RESULT_PAYLOAD, Welcome, pack, unpack};
use hydra_vault_client::{DATA_BYTES, Error as VaultError};
use p256::pkcs8::EncodePublicKey;
use rand_core::UnwrapErr;
use sha2::{Digest, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use super::enrolment::Fingerprint;
use super::items::Secret;
use crate::Transport;
use crate::recovery::{CommandSession, Stop};

/// The most pieces of a result that are asked for at once.
const WINDOW: usize = 8;

/// The longest valid result. The limit stops a faulty vault from keeping its verifier fetching.
const LONGEST_RESULT: usize = 2 * DATA_BYTES;

const MALFORMED: Stop = Stop::CommandError(CommandError::Malformed as u8);

/// A series of commands to the vault of one boot.
pub struct VaultSession<'a> {
    commands: CommandSession<'a>,
    pub(super) status: Status,
}

impl<'a> VaultSession<'a> {
    /// Starts a session from a fresh welcome, and fetches the vault's status.
    pub async fn open(
        transport: &mut impl Transport,
        keys: &'a Keys,
        welcome: &Welcome,
        timeout: Duration,
    ) -> Result<Self, Stop> {
        let mut commands = CommandSession::new(keys, welcome, timeout);
        let status = unpack(&commands.send(transport, Opcode::Status, &()).await?.payload);
        Ok(Self { commands, status })
    }

    /// Returns the public key that signs evidence, in DER.
    pub fn public_key(&self) -> Result<Vec<u8>, Stop> {
        accept(self.status.error)?;
        let key = p256::PublicKey::from_sec1_bytes(&self.status.evidence_key).ok();
        Ok(key.and_then(|key| key.to_public_key_der().ok()).ok_or(MALFORMED)?.into_vec())
    }

    /// Returns the fingerprint of the key that signs evidence.
    pub fn fingerprint(&self) -> Result<Fingerprint, Stop> {
        Ok(Fingerprint::of(&self.public_key()?))
    }

    /// Returns whether a retry may succeed. Another verifier may have used the sequence number, may
    /// hold locks, or may have used up the profile's request rate.
    pub fn is_temporary(stop: &Stop) -> bool {
        stop.is(CommandError::Overtaken)
            || matches!(stop, Stop::VaultError(code) if *code == VaultError::CannotCheck as u8)
    }

    pub(super) fn boot_id(&self) -> BootId {
        self.commands.boot_id
    }

    /// Hands over a secret, encrypted to the key in the status.
    pub(super) async fn deliver(
        &mut self,
        transport: &mut impl Transport,
        secret: &Secret,
    ) -> Result<(), Stop> {
        let domain = secret.item.pd().as_bytes();
        let name = secret.item.name().as_bytes();
        let addressee = Addressee { boot_id: self.commands.boot_id, domain, name };
        let envelope =
            addressee.seal(&self.status.boot_key, secret.expose(), &mut UnwrapErr(SysRng));
        let envelope = envelope.ok_or(MALFORMED)?;
        let arguments =
            Arguments { staged: (envelope.len() as u32).into(), ..secret.item.arguments() };
        self.execute(transport, &envelope, Opcode::Deliver, &arguments).await.map(drop)
    }

    /// Destroys every item. Returns the size of the wiped area, or `None` unless it reads as zeros.
    pub(super) async fn erase(
        &mut self,
        transport: &mut impl Transport,
        once: Option<Nonce>,
    ) -> Result<Option<u64>, Stop> {
        if let Some(session) = once {
            self.commands = self.commands.once(session);
        }
        let length = self.execute(transport, &[], Opcode::Erase, &Arguments::new_zeroed()).await?;
        let CommandSession { session, number, .. } = self.commands;
        let bytes = 2 * (COPY_SECTORS - EMPTY_SECTORS) * 512;
        let named = Sha256::new().chain_update(session).chain_update(number.to_be_bytes());
        let zeros = named.chain_update(vec![0; bytes as usize]).finalize();
        Ok((self.fetch(transport, length).await? == zeros.as_bytes()).then_some(bytes))
    }

    /// Sends a command, and fetches its result.
    pub(super) async fn ask(
        &mut self,
        transport: &mut impl Transport,
        opcode: Opcode,
        arguments: &Arguments,
    ) -> Result<Vec<u8>, Stop> {
        let length = self.execute(transport, &[], opcode, arguments).await?;
        self.fetch(transport, length).await
    }

    /// Sends a command, and returns the length of the result that waits to be fetched.
    async fn execute(
        &mut self,
        transport: &mut impl Transport,
        staged: &[u8],
        opcode: Opcode,
        arguments: &Arguments,
    ) -> Result<usize, Stop> {
        let answer = self.commands.execute(transport, staged, opcode, arguments).await?;
        let Outcome { error, length } = unpack(&answer.payload);
        accept(error)?;
        Some(length.get() as usize).filter(|length| *length <= LONGEST_RESULT).ok_or(MALFORMED)
    }

    async fn fetch(
        &mut self,
        transport: &mut impl Transport,
        length: usize,
    ) -> Result<Vec<u8>, Stop> {
        let offsets = (0..length as u32).step_by(RESULT_PAYLOAD);
        let payloads = Vec::from_iter(offsets.map(|offset| pack(&U32::new(offset))));
        let pieces = self.commands.send_all(transport, Opcode::Fetch, &payloads, WINDOW).await?;
        Ok(pieces.iter().flat_map(|piece| piece.payload).take(length).collect())
    }
}

fn accept(error: u8) -> Result<(), Stop> {
    if error == 0 { Ok(()) } else { Err(Stop::VaultError(error)) }
}
