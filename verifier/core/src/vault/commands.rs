//! A run of orders to one boot's vault.

use std::time::Duration;

use getrandom::SysRng;
use hydra_evidence::commands::{Arguments, COPY_SECTORS, EMPTY_SECTORS, Opcode, Outcome, Status};
use hydra_evidence::envelope::Addressee;
use hydra_protocol::{ANSWER_PAYLOAD, BootId, CommandError, Keys, Nonce, Welcome, pack, unpack};
use hydra_vault_client::{DATA_BYTES, Error as VaultError};
use p256::pkcs8::EncodePublicKey;
use rand_core::UnwrapErr;
use sha2::{Digest, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use super::enrolment::Fingerprint;
use super::wanted::Secret;
use crate::Transport;
use crate::recovery::{CommandSession, Stop};

/// The pieces of a result that are asked for at once.
const WINDOW: usize = 8;

/// No result is longer, so a vault that has gone wrong cannot keep its verifier fetching.
const LONGEST_RESULT: usize = 2 * DATA_BYTES;

const MALFORMED: Stop = Stop::Objected(CommandError::Malformed as u8);

/// A run of orders to one boot's vault.
pub struct VaultSession<'a> {
    orders: CommandSession<'a>,
    pub(super) status: Status,
}

impl<'a> VaultSession<'a> {
    /// Starts from a fresh welcome.
    pub async fn open(
        transport: &mut impl Transport,
        keys: &'a Keys,
        welcome: &Welcome,
        patience: Duration,
    ) -> Result<Self, Stop> {
        let mut orders = CommandSession::new(keys, welcome, patience);
        let status = unpack(&orders.give(transport, Opcode::Status, &()).await?.payload);
        Ok(Self { orders, status })
    }

    /// The key that signs evidence, in DER.
    pub fn public_key(&self) -> Result<Vec<u8>, Stop> {
        accept(self.status.error)?;
        let key = p256::PublicKey::from_sec1_bytes(&self.status.evidence_key).ok();
        Ok(key.and_then(|key| key.to_public_key_der().ok()).ok_or(MALFORMED)?.into_vec())
    }

    /// The fingerprint of that key.
    pub fn fingerprint(&self) -> Result<Fingerprint, Stop> {
        Ok(Fingerprint::of(&self.public_key()?))
    }

    /// Whether another try may get further. Another verifier may have come between, or hold locks, or
    /// have used up the profile's rate.
    pub fn is_temporary(stop: &Stop) -> bool {
        stop.is(CommandError::Overtaken)
            || matches!(stop, Stop::Declined(code) if *code == VaultError::CannotCheck as u8)
    }

    pub(super) fn boot_id(&self) -> BootId {
        self.orders.boot_id
    }

    /// Hands over a secret, encrypted to the key in the status.
    pub(super) async fn deliver(
        &mut self,
        transport: &mut impl Transport,
        secret: &Secret,
    ) -> Result<(), Stop> {
        let domain = secret.item.pd().as_bytes();
        let name = secret.item.name().as_bytes();
        let addressee = Addressee { boot_id: self.orders.boot_id, domain, name };
        let envelope =
            addressee.seal(&self.status.boot_key, secret.expose(), &mut UnwrapErr(SysRng));
        let envelope = envelope.ok_or(MALFORMED)?;
        let arguments =
            Arguments { staged: (envelope.len() as u32).into(), ..secret.item.arguments() };
        self.command(transport, &envelope, Opcode::Deliver, &arguments).await.map(drop)
    }

    /// Destroys every item. Returns how many of the card's bytes then read as zeros, or `None` unless all did.
    pub(super) async fn erase(
        &mut self,
        transport: &mut impl Transport,
        once: Option<Nonce>,
    ) -> Result<Option<u64>, Stop> {
        if let Some(session) = once {
            self.orders = self.orders.once(session);
        }
        let length = self.command(transport, &[], Opcode::Erase, &Arguments::new_zeroed()).await?;
        let CommandSession { session, number, .. } = self.orders;
        let bytes = 2 * (COPY_SECTORS - EMPTY_SECTORS) * 512;
        let named = Sha256::new().chain_update(session).chain_update(number.to_be_bytes());
        let zeros = named.chain_update(vec![0; bytes as usize]).finalize();
        Ok((self.fetch(transport, length).await? == zeros.as_bytes()).then_some(bytes))
    }

    /// Gives a command, and fetches its result.
    pub(super) async fn ask(
        &mut self,
        transport: &mut impl Transport,
        opcode: Opcode,
        arguments: &Arguments,
    ) -> Result<Vec<u8>, Stop> {
        let length = self.command(transport, &[], opcode, arguments).await?;
        self.fetch(transport, length).await
    }

    /// Returns the length of its result.
    async fn command(
        &mut self,
        transport: &mut impl Transport,
        staged: &[u8],
        opcode: Opcode,
        arguments: &Arguments,
    ) -> Result<usize, Stop> {
        let answer = self.orders.command(transport, staged, opcode, arguments).await?;
        let Outcome { error, length } = unpack(&answer.payload);
        accept(error)?;
        Some(length.get() as usize).filter(|length| *length <= LONGEST_RESULT).ok_or(MALFORMED)
    }

    async fn fetch(
        &mut self,
        transport: &mut impl Transport,
        length: usize,
    ) -> Result<Vec<u8>, Stop> {
        let offsets =
            (0..length as u32).step_by(ANSWER_PAYLOAD).map(|offset| pack(&U32::new(offset)));
        let pieces = self
            .orders
            .give_all(transport, Opcode::Fetch, &Vec::from_iter(offsets), WINDOW)
            .await?;
        Ok(pieces.iter().flat_map(|piece| piece.payload).take(length).collect())
    }
}

fn accept(error: u8) -> Result<(), Stop> {
    if error == 0 { Ok(()) } else { Err(Stop::Declined(error)) }
}
