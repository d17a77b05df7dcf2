//! Handles Linux's messages, and decides which sender may do what.

use hydra_vault_client::{Error, Flags, Kind, Mailbox, Operation, Request};
use zerocopy::{FromBytes, IntoBytes, TryFromBytes};

use crate::messages::{
    EVERYONE, Header, INPUT_BYTES, MESSAGE_BYTES, Object, ObjectHeader, Opcode, Refusal, Role,
    VERSION, traits,
};
use crate::objects::{self, Id};
use crate::pins::{self, Pins};
use crate::vault::{Bytes, Vault, joined};

/// The kinds of key that Linux can have.
const KINDS: [Kind; 5] = [Kind::P256, Kind::Ed25519, Kind::Rsa2048, Kind::Rsa3072, Kind::Rsa4096];

/// The token, for one boot.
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
        match answer.and_then(|answer| Ok(joined(&[&[0], &answer])?)) {
            Ok(reply) => link.answer(number, Ok(&reply)),
            Err(refusal) => link.answer(number, Ok(&[refusal.code()])),
        }
        true
    }

    fn answer(&mut self, message: &[u8], vault: &mut dyn Vault) -> Result<Bytes, Refusal> {
        let (opcode, header, inputs) = parse(message).ok_or(Refusal::Malformed)?;
        let [first, second, _] = inputs;
        let id = Id(header.object.get());
        let role = || [Role::Officer, Role::User].get(header.number.get() as usize).copied();
        let role = || role().ok_or(Refusal::Malformed);
        match opcode {
            Opcode::Ping => {}
            Opcode::Describe => return Ok(joined(&[self.pins.describe(vault)?.as_bytes()])?),
            Opcode::InitToken => self.init_token(first, second, vault)?,
            Opcode::InitPin => {
                self.pins.admit(&header.pass, &[Role::Officer])?;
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
                return self.to_read(&header, &bytes).map(drop).map(|()| bytes);
            }
            Opcode::Update => {
                let bytes = id.load(vault)?;
                id.save(&Object { attributes: first, ..self.to_change(&header, &bytes)? }, vault)?;
            }
            Opcode::Destroy => {
                self.to_change(&header, &id.load(vault)?)?;
                id.destroy(vault)?;
            }
            Opcode::Use => return self.use_private(&header, inputs, vault),
            Opcode::UsePublic => return use_public(&header, inputs, vault),
            Opcode::Leave => {
                objects::leave(header.client.get(), vault)?;
                if header.client.get() == EVERYONE {
                    objects::tidy(vault)?;
                }
            }
        }
        Ok(Bytes::new())
    }

    /// Destroys the objects before replacing the PINs, so no power cut hands them to a new officer.
    fn init_token(
        &mut self,
        pin: &[u8],
        label: &[u8],
        vault: &mut dyn Vault,
    ) -> Result<(), Refusal> {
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
    ) -> Result<Id, Refusal> {
        let Header { client, kind, mut traits, .. } = *header;
        if kind != 0 {
            kind_of(header)?;
            traits |= traits::PRIVATE;
        }
        (attributes.len() <= INPUT_BYTES).then_some(()).ok_or(Error::TooLong)?;
        let object = Object {
            header: ObjectHeader { version: VERSION, traits, kind, client, public_key: 0.into() },
            public_key: &[],
            attributes,
        };
        self.admit_writer(header, &object)?;
        Pins::demand_set_up(vault)?;
        objects::create(object, key, vault)
    }

    fn use_private(
        &self,
        header: &Header,
        [first, second, _]: Inputs,
        vault: &mut dyn Vault,
    ) -> Result<Bytes, Refusal> {
        let id = Id(header.object.get());
        let bytes = id.load(vault)?;
        let name = id.key();
        let object = self.to_read(header, &bytes)?;
        let (is_permitted, request) = match Operation::from_code(header.operation.into()) {
            Some(Operation::Sign) => (object.is(traits::SIGN), Request::sign(&name, first)),
            Some(Operation::Decrypt) => {
                (object.is(traits::DECRYPT), Request::decrypt(&name, first, second))
            }
            Some(Operation::Agree) => (object.is(traits::DERIVE), Request::agree(&name, first)),
            Some(Operation::Evidence) => (true, Request::evidence(&name, first)),
            _ => return Err(Refusal::Malformed),
        };
        (is_permitted && object.header.kind != 0).then_some(()).ok_or(Refusal::NotPermitted)?;
        Ok(vault.ask(request.with(Flags(header.number.into())))?)
    }

    /// Parses an object, and fails unless the sender may see it.
    fn to_read<'b>(&self, header: &Header, bytes: &'b [u8]) -> Result<Object<'b>, Refusal> {
        let is_visible =
            |object: &Object| object.is(traits::LASTING) || object.header.client == header.client;
        let object = Object::parse(bytes).filter(is_visible).ok_or(Refusal::NoObject)?;
        if object.is(traits::PRIVATE) {
            self.pins.admit(&header.pass, &[Role::User])?;
        }
        Ok(object)
    }

    fn to_change<'b>(&self, header: &Header, bytes: &'b [u8]) -> Result<Object<'b>, Refusal> {
        let object = self.to_read(header, bytes)?;
        self.admit_writer(header, &object).map(|()| object)
    }

    /// Fails unless the sender may change `object`. Private and persistent objects need a login.
    fn admit_writer(&self, header: &Header, object: &Object) -> Result<(), Refusal> {
        match (object.is(traits::PRIVATE), object.is(traits::LASTING)) {
            (true, _) => self.pins.admit(&header.pass, &[Role::User]),
            (false, true) => self.pins.admit(&header.pass, &[Role::User, Role::Officer]),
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

fn kind_of(header: &Header) -> Result<Kind, Refusal> {
    KINDS.into_iter().find(|kind| *kind as u8 == header.kind).ok_or(Refusal::Malformed)
}

fn use_public(
    header: &Header,
    [first, second, key]: Inputs,
    vault: &mut dyn Vault,
) -> Result<Bytes, Refusal> {
    let request = match Operation::from_code(header.operation.into()) {
        Some(Operation::Verify) => Request::verify("", first, second),
        Some(Operation::Encrypt) => Request::encrypt("", first, second),
        _ => return Err(Refusal::Malformed),
    };
    Ok(vault.ask(request.by_public_key(kind_of(header)?, key).with(Flags(header.number.into())))?)
}
