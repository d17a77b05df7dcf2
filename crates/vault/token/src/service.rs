//! Handles Linux's messages, and decides which sender may do what.

use hydra_vault_client::{Error, Flags, Kind, Mailbox, Operation, Request};
use zerocopy::{FromBytes, IntoBytes, TryFromBytes};

use crate::messages::{
    ALL_CLIENTS, Header, INPUT_BYTES, MESSAGE_BYTES, Object, ObjectHeader, Opcode, Refusal, Result,
    Role, VERSION, traits,
};
use crate::objects::{self, Id};
use crate::pins::{self, Pins};
use crate::vault::{Bytes, Vault, concat};

/// The kinds of key that Linux can have.
const KINDS: [Kind; 5] = [Kind::P256, Kind::Ed25519, Kind::Rsa2048, Kind::Rsa3072, Kind::Rsa4096];

#[derive(Clone, Default)]
pub struct Token {
    pins: Pins,
}

/// A message's inputs, and whatever follows them.
type Inputs<'a> = [&'a [u8]; 3];

impl Token {
    /// Copies the message that waits on the link, and answers it. Returns false if none is waiting.
    pub fn serve(&mut self, link: &Mailbox, vault: &mut dyn Vault) -> bool {
        let Some(number) = link.waiting() else { return false };
        let mut copy = [0; MESSAGE_BYTES];
        let message = link.receive(&mut copy).map_err(Refusal::from);
        let answer = message.and_then(|message| self.answer(message, vault));
        match answer.and_then(|answer| Ok(concat(&[&[0], &answer])?)) {
            Ok(reply) => link.answer(number, Ok(&reply)),
            Err(refusal) => link.answer(number, Ok(&[refusal.code()])),
        }
        true
    }

    fn answer(&mut self, message: &[u8], vault: &mut dyn Vault) -> Result<Bytes> {
        let (opcode, header, inputs) = parse(message).ok_or(Refusal::Malformed)?;
        let [first, second, _] = inputs;
        let id = Id(header.object.get());
        let role = || [Role::Officer, Role::User].get(header.number.get() as usize).copied();
        let role = || role().ok_or(Refusal::Malformed);
        match opcode {
            Opcode::Ping => {}
            Opcode::Describe => return Ok(concat(&[self.pins.describe(vault)?.as_bytes()])?),
            Opcode::InitToken => self.init_token(first, second, vault)?,
            Opcode::InitPin => {
                self.pins.require_login(&header.credential, &[Role::Officer])?;
                pins::check_length(first)?;
                self.pins.set(Role::User, first, vault)?;
            }
            Opcode::SetPin => {
                pins::check_length(second)?;
                self.pins.login(role()?, first, vault)?;
                return Ok(self.pins.set(role()?, second, vault)?.into());
            }
            Opcode::Login => return Ok(self.pins.login(role()?, first, vault)?.into()),
            Opcode::Random => return Ok(vault.ask(Request::random(header.number.get() as usize))?),
            Opcode::Create => {
                return Ok(self.create(&header, inputs, vault)?.0.to_le_bytes().into());
            }
            Opcode::List => return Ok(objects::list(vault)?),
            Opcode::Read => {
                let bytes = id.load(vault)?;
                self.readable(&header, &bytes)?;
                return Ok(bytes);
            }
            Opcode::Update => {
                let bytes = id.load(vault)?;
                id.save(&Object { attributes: first, ..self.writable(&header, &bytes)? }, vault)?;
            }
            Opcode::Destroy => {
                self.writable(&header, &id.load(vault)?)?;
                id.destroy(vault)?;
            }
            Opcode::Use => return self.use_private(&header, inputs, vault),
            Opcode::UsePublic => return use_public(&header, inputs, vault),
            Opcode::Disconnect => {
                objects::destroy_session_objects(header.client.get(), vault)?;
                if header.client.get() == ALL_CLIENTS {
                    objects::destroy_orphan_keys(vault)?;
                }
            }
        }
        Ok(Bytes::new())
    }

    /// Destroys the objects before replacing the PINs, so no power cut hands them to a new officer.
    fn init_token(&mut self, pin: &[u8], label: &[u8], vault: &mut dyn Vault) -> Result<()> {
        let label = label.try_into().map_err(|_| Refusal::Malformed)?;
        pins::check_length(pin)?;
        match self.pins.login(Role::Officer, pin, vault) {
            Ok(_) | Err(Refusal::NoPin) => objects::destroy_all(vault)?,
            Err(refusal) => return Err(refusal),
        }
        self.pins.start(pin, label, vault)
    }

    fn create(
        &self,
        header: &Header,
        [attributes, key, _]: Inputs,
        vault: &mut dyn Vault,
    ) -> Result<Id> {
        let Header { client, kind, mut traits, .. } = *header;
        if kind != 0 {
            kind_of(header)?;
            traits |= traits::PRIVATE;
        }
        if attributes.len() > INPUT_BYTES {
            return Err(Error::TooLong.into());
        }
        let object = Object {
            header: ObjectHeader { version: VERSION, traits, kind, client, public_key: 0.into() },
            public_key: &[],
            attributes,
        };
        self.require_writer(header, &object)?;
        Pins::require_set_up(vault)?;
        objects::create(object, key, vault)
    }

    fn use_private(
        &self,
        header: &Header,
        [first, second, _]: Inputs,
        vault: &mut dyn Vault,
    ) -> Result<Bytes> {
        let id = Id(header.object.get());
        let bytes = id.load(vault)?;
        let name = id.key();
        let object = self.readable(header, &bytes)?;
        let (is_permitted, request) = match Operation::from_code(header.operation.into()) {
            Some(Operation::Sign) => (object.is(traits::SIGN), Request::sign(&name, first)),
            Some(Operation::Decrypt) => {
                (object.is(traits::DECRYPT), Request::decrypt(&name, first, second))
            }
            Some(Operation::Agree) => (object.is(traits::DERIVE), Request::agree(&name, first)),
            Some(Operation::Evidence) => (true, Request::evidence(&name, first)),
            _ => return Err(Refusal::Malformed),
        };
        if !is_permitted || object.header.kind == 0 {
            return Err(Refusal::NotPermitted);
        }
        Ok(vault.ask(request.with(Flags(header.number.into())))?)
    }

    /// Parses an object, and fails unless the sender may see it.
    fn readable<'b>(&self, header: &Header, bytes: &'b [u8]) -> Result<Object<'b>> {
        let is_visible = |object: &Object| {
            object.is(traits::PERSISTENT) || object.header.client == header.client
        };
        let object = Object::parse(bytes).filter(is_visible).ok_or(Refusal::NoObject)?;
        if object.is(traits::PRIVATE) {
            self.pins.require_login(&header.credential, &[Role::User])?;
        }
        Ok(object)
    }

    fn writable<'b>(&self, header: &Header, bytes: &'b [u8]) -> Result<Object<'b>> {
        let object = self.readable(header, bytes)?;
        self.require_writer(header, &object).map(|()| object)
    }

    /// Fails unless the sender may change `object`. Private and persistent objects need a login.
    fn require_writer(&self, header: &Header, object: &Object) -> Result<()> {
        match (object.is(traits::PRIVATE), object.is(traits::PERSISTENT)) {
            (true, _) => self.pins.require_login(&header.credential, &[Role::User]),
            (false, true) => {
                self.pins.require_login(&header.credential, &[Role::User, Role::Officer])
            }
            (false, false) => Ok(()),
        }
    }
}

fn parse(message: &[u8]) -> Option<(Opcode, Header, Inputs<'_>)> {
    let (header, mut rest) = Header::read_from_prefix(message).ok()?;
    let opcode =
        Opcode::try_read_from_bytes(&[header.opcode]).ok().filter(|_| header.version == VERSION)?;
    let [first, second] = header.lengths.map(|length| rest.split_off(..usize::from(length)));
    Some((opcode, header, [first?, second?, rest]))
}

fn kind_of(header: &Header) -> Result<Kind> {
    KINDS.into_iter().find(|kind| *kind as u8 == header.kind).ok_or(Refusal::Malformed)
}

fn use_public(
    header: &Header,
    [first, second, key]: Inputs,
    vault: &mut dyn Vault,
) -> Result<Bytes> {
    let request = match Operation::from_code(header.operation.into()) {
        Some(Operation::Verify) => Request::verify("", first, second),
        Some(Operation::Encrypt) => Request::encrypt("", first, second),
        _ => return Err(Refusal::Malformed),
    };
    Ok(vault.ask(request.by_public_key(kind_of(header)?, key).with(Flags(header.number.into())))?)
}
