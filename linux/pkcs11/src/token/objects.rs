//! Makes, finds, changes and uses the token's objects.

use cryptoki_sys::*;
use hydra_token::messages::{self, Header, INPUT_BYTES, Opcode, Refusal, traits};
use hydra_vault_client::{Flags, Kind, Operation};

use super::Token;
use crate::attributes::Attributes;
use crate::error::{Error, Result, require};
use crate::{keys, template};

/// The traits that the token enforces, and the attribute that asks for each.
const TRAITS: [(CK_ATTRIBUTE_TYPE, u8); 5] = [
    (CKA_PRIVATE, traits::PRIVATE),
    (CKA_TOKEN, traits::PERSISTENT),
    (CKA_SIGN, traits::SIGN),
    (CKA_DECRYPT, traits::DECRYPT),
    (CKA_DERIVE, traits::DERIVE),
];

/// An object, as it was when it was read.
pub struct Object {
    /// The object's id, which is also its handle in every process.
    pub id: u32,
    pub attributes: Attributes,
    /// The attributes that the token stores. The others are derived from the public key.
    stored: Attributes,
}

impl Object {
    pub fn is_a(&self, class: CK_OBJECT_CLASS) -> bool {
        self.attributes.number(CKA_CLASS) == Some(class)
    }

    /// Returns the kind of key, if the object is half of a key pair.
    pub fn kind(&self) -> Option<Kind> {
        keys::kind(&self.attributes).ok()
    }
}

impl Token {
    /// Makes an object from a template, and returns its id.
    pub fn create(&mut self, template: &Attributes) -> Result<u32> {
        let class = template.number(CKA_CLASS).ok_or(CKR_TEMPLATE_INCOMPLETE)?;
        let made = match class {
            CKO_PRIVATE_KEY | CKO_PUBLIC_KEY => self.import(class, template),
            // No mechanism of this module could use an imported secret key.
            CKO_SECRET_KEY => Err(CKR_ATTRIBUTE_VALUE_INVALID.into()),
            _ => self.store(&template::complete(class, None, template)?, None),
        };
        made.map_err(|error| error.recode(CKR_KEY_SIZE_RANGE, CKR_ATTRIBUTE_VALUE_INVALID))
    }

    fn import(&mut self, class: CK_OBJECT_CLASS, template: &Attributes) -> Result<u32> {
        let kind = keys::kind(template)?;
        let key = key_attributes(class, kind, template, None)?;
        if class == CKO_PRIVATE_KEY {
            self.store(&key, Some((kind, &keys::private_key(template)?)))
        } else {
            self.store(&key.with(CKA_PUBLIC_KEY_INFO, keys::public_key_info(template)?), None)
        }
    }

    /// Generates a key pair of the kind in `public`. Returns the ids of the public and private key.
    pub fn generate_pair(&mut self, public: &Attributes, private: &Attributes) -> Result<[u32; 2]> {
        let kind = keys::kind(public)?;
        keys::check_exponent(public)?;
        let mechanism = match kind {
            Kind::P256 => CKM_EC_KEY_PAIR_GEN,
            Kind::Ed25519 => CKM_EC_EDWARDS_KEY_PAIR_GEN,
            _ => CKM_RSA_PKCS_KEY_PAIR_GEN,
        };
        let public = key_attributes(CKO_PUBLIC_KEY, kind, public, Some(mechanism))?;
        let private = key_attributes(CKO_PRIVATE_KEY, kind, private, Some(mechanism))?;
        let private = self.store(&private, Some((kind, &[])))?;
        let public = self.read(private).and_then(|made| {
            let info = made.attributes.get(CKA_PUBLIC_KEY_INFO).unwrap_or_default();
            self.store(&public.with(CKA_PUBLIC_KEY_INFO, info), None)
        });
        Ok([public.inspect_err(|_| _ = self.discard(private))?, private])
    }

    /// Stores the ECDH secret of `key` and `peer`, or its last bytes if the template wants fewer.
    pub(crate) fn derive(
        &mut self,
        key: &Object,
        peer: &[u8],
        template: &Attributes,
    ) -> Result<u32> {
        let secret = self.use_private(key, Operation::Agree, Flags::NONE, [peer, &[]]);
        let secret = secret.map_err(|error| {
            error.recode(CKR_ATTRIBUTE_VALUE_INVALID, CKR_MECHANISM_PARAM_INVALID)
        })?;
        let wanted = template.number(CKA_VALUE_LEN).filter(|length| *length != 0);
        let length = wanted.unwrap_or(secret.len() as CK_ULONG);
        let skipped = secret.len().checked_sub(length as usize).ok_or(CKR_KEY_SIZE_RANGE)?;
        let template =
            template.clone().with(CKA_VALUE, &secret[skipped..]).with_number(CKA_VALUE_LEN, length);
        let attributes = template::complete(CKO_SECRET_KEY, None, &template)?;
        self.store(&template::with_history(attributes, None), None)
    }

    fn store(&mut self, attributes: &Attributes, key: Option<(Kind, &[u8])>) -> Result<u32> {
        let traits =
            TRAITS.into_iter().filter(|(which, _)| attributes.is(*which)).map(|(_, bit)| bit).sum();
        let (kind, key) = key.map_or((0, &[][..]), |(kind, key)| (kind as u8, key));
        let header = Header { traits, kind, ..Header::new(Opcode::Create) };
        self.call_for(header, [&encoded(attributes)?, key, &[]]).map(u32::from_le_bytes)
    }

    pub fn read(&mut self, id: u32) -> Result<Object> {
        let bytes = self.call(header_for(Opcode::Read, id), [&[]; _])?;
        let object = messages::Object::parse(&bytes).ok_or(Refusal::Malformed)?;
        let stored = Attributes::decode(object.attributes);
        let mut attributes = stored.clone();
        let info = match stored.number(CKA_CLASS) {
            Some(CKO_PUBLIC_KEY) => stored.get(CKA_PUBLIC_KEY_INFO),
            _ => Some(object.public_key),
        };
        // Ignore a missing or invalid public key, so that the object can be found and destroyed.
        info.and_then(|info| keys::describe(&mut attributes, info).ok());
        Ok(Object { id, attributes, stored })
    }

    /// Returns every object that is visible now and matches `template`.
    pub fn find(&mut self, template: &Attributes) -> Result<Vec<Object>> {
        let ids = self.call(Header::new(Opcode::List), [&[]; _])?;
        let mut found = Vec::new();
        for id in ids.as_chunks().0 {
            match self.read(u32::from_le_bytes(*id)) {
                Err(Error::Token(Refusal::NoObject | Refusal::NotLoggedIn)) => {}
                object => {
                    found.extend(Some(object?).filter(|object| object.attributes.matches(template)))
                }
            }
        }
        Ok(found)
    }

    /// Changes some of an object's attributes, all or none.
    pub fn change(&mut self, object: &Object, changes: &Attributes) -> Result<()> {
        template::check_changes(&object.attributes, changes)?;
        let changed = changes.iter().filter(|(which, _)| object.stored.get(*which).is_some());
        let stored =
            changed.fold(object.stored.clone(), |all, (which, value)| all.with(which, value));
        self.call(header_for(Opcode::Update, object.id), [&encoded(&stored)?, &[], &[]]).map(drop)
    }

    /// Destroys an object, whatever its attributes say.
    pub fn discard(&mut self, id: u32) -> Result<()> {
        self.call(header_for(Opcode::Destroy, id), [&[]; _]).map(drop)
    }

    /// Returns the device's signed evidence, which also describes the private key `key`.
    pub fn evidence(&mut self, key: &Object, nonce: &[u8]) -> Result<Vec<u8>> {
        self.use_private(key, Operation::Evidence, Flags::NONE, [nonce, &[]])
    }

    pub(crate) fn use_private(
        &mut self,
        key: &Object,
        operation: Operation,
        flags: Flags,
        [first, second]: [&[u8]; 2],
    ) -> Result<Vec<u8>> {
        let number = (flags.0 as u32).into();
        let header =
            Header { operation: operation as u8, number, ..header_for(Opcode::Use, key.id) };
        self.call(header, [first, second, &[]])
            .map_err(|error| error.recode(CKR_OBJECT_HANDLE_INVALID, CKR_KEY_HANDLE_INVALID))
    }

    pub(crate) fn use_public(
        &mut self,
        key: &Object,
        operation: Operation,
        flags: Flags,
        [first, second]: [&[u8]; 2],
    ) -> Result<Vec<u8>> {
        let operation = operation as u8;
        let number = (flags.0 as u32).into();
        let kind = keys::kind(&key.attributes)? as u8;
        let header = Header { operation, number, kind, ..Header::new(Opcode::UsePublic) };
        let public_key = key.attributes.get(CKA_PUBLIC_KEY_INFO).unwrap_or_default();
        self.call(header, [first, second, public_key])
    }
}

fn key_attributes(
    class: CK_OBJECT_CLASS,
    kind: Kind,
    template: &Attributes,
    made_by: Option<CK_MECHANISM_TYPE>,
) -> Result<Attributes> {
    let attributes = template::complete(class, Some(kind), &keys::without_key(template))?;
    Ok(template::with_history(attributes, made_by))
}

fn header_for(opcode: Opcode, id: u32) -> Header {
    Header { object: id.into(), ..Header::new(opcode) }
}

fn encoded(attributes: &Attributes) -> Result<Vec<u8>> {
    let bytes = attributes.encode();
    require(bytes.len() <= INPUT_BYTES, CKR_DEVICE_MEMORY).map(|()| bytes)
}
