//! What a domain can ask of the vault, and what it gets back.

use crate::{Flags, Kind, NAME_BYTES, Operation};

/// A request. Each function says what its answer is.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// What to do.
    pub operation: Operation,
    /// A [`Kind`]'s code, or a length.
    pub number: u64,
    /// Its options.
    pub flags: Flags,
    /// An item's name, and then whatever else the operation takes.
    pub inputs: [&'a [u8]; 4],
}

impl<'a> Request<'a> {
    fn new<const N: usize>(operation: Operation, name: &'a str, rest: [&'a [u8]; N]) -> Self {
        let mut inputs = [name.as_bytes(), &[], &[], &[]];
        inputs[1..=N].copy_from_slice(&rest);
        Self { operation, number: 0, flags: Flags::NONE, inputs }
    }

    /// The same with these options too.
    pub fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// For [`Self::verify`] and [`Self::encrypt`]: with this public key in DER, in place of a named one.
    pub fn by_public_key(self, kind: Kind, key: &'a [u8]) -> Self {
        let [_, first, second, _] = self.inputs;
        Self { number: kind as u64, inputs: [&[], first, second, key], ..self }
    }

    /// So many random bytes.
    pub fn random(length: usize) -> Self {
        Self { number: length as u64, ..Self::new(Operation::Random, "", []) }
    }

    /// Makes a key. The answer is its public half, as for [`Self::public_key`], or empty for AES.
    pub fn generate(name: &'a str, kind: Kind) -> Self {
        Self { number: kind as u64, ..Self::new(Operation::Generate, name, []) }
    }

    /// Takes a private or a public key in DER, or the raw bytes of any private key but RSA's.
    pub fn import(name: &'a str, kind: Kind, key: &'a [u8]) -> Self {
        Self { number: kind as u64, ..Self::new(Operation::Import, name, [key]) }
    }

    /// A key's public half, as a `SubjectPublicKeyInfo` in DER.
    pub fn public_key(name: &'a str) -> Self {
        Self::new(Operation::PublicKey, name, [])
    }

    /// This domain's items, for [`Entry::all`].
    pub fn list() -> Self {
        Self::new(Operation::List, "", [])
    }

    /// Destroys an item.
    pub fn delete(name: &'a str) -> Self {
        Self::new(Operation::Delete, name, [])
    }

    /// A signature.
    pub fn sign(name: &'a str, message: &'a [u8]) -> Self {
        Self::new(Operation::Sign, name, [message])
    }

    /// An empty answer, if the signature is right.
    pub fn verify(name: &'a str, message: &'a [u8], signature: &'a [u8]) -> Self {
        Self::new(Operation::Verify, name, [message, signature])
    }

    /// With AES, GCM's nonce, ciphertext and tag. With RSA, OAEP's ciphertext; `context` is its label.
    pub fn encrypt(name: &'a str, plaintext: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Encrypt, name, [plaintext, context])
    }

    /// Undoes [`Self::encrypt`].
    pub fn decrypt(name: &'a str, ciphertext: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Decrypt, name, [ciphertext, context])
    }

    /// The 32 bytes that ECDH gives for a P-256 key and a peer's, in DER or as a point.
    pub fn agree(name: &'a str, peer: &'a [u8]) -> Self {
        Self::new(Operation::Agree, name, [peer])
    }

    /// Makes the AES key `new` by HKDF-SHA-256: from an AES key, or from a P-256 key and `peer`.
    pub fn derive(name: &'a str, peer: &'a [u8], info: &'a [u8], new: &'a str, kind: Kind) -> Self {
        let request = Self::new(Operation::Derive, name, [peer, info, new.as_bytes()]);
        Self { number: kind as u64, ..request }
    }

    /// Bytes that only this domain on this device can unseal, to keep wherever it likes.
    pub fn seal(data: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Seal, "", [data, context])
    }

    /// Undoes [`Self::seal`].
    pub fn unseal(sealed: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Unseal, "", [sealed, context])
    }

    /// Keeps some data, in place of any under that name.
    pub fn put(name: &'a str, data: &'a [u8]) -> Self {
        Self::new(Operation::Put, name, [data])
    }

    /// What [`Self::put`] has kept.
    pub fn get(name: &'a str) -> Self {
        Self::new(Operation::Get, name, [])
    }

    /// A secret that the verifier has delivered in this boot.
    pub fn secret(name: &'a str) -> Self {
        Self::new(Operation::Secret, name, [])
    }

    /// A PKCS #10 request in DER, for a subject such as `CN=pump-7,O=Acme`.
    pub fn certificate_request(name: &'a str, subject: &'a str) -> Self {
        Self::new(Operation::CertificateRequest, name, [subject.as_bytes()])
    }

    /// The device's signed evidence. Unless `name` is empty, that describes the key too.
    pub fn evidence(name: &'a str, nonce: &'a [u8]) -> Self {
        Self::new(Operation::Evidence, name, [nonce])
    }
}

/// An item, in the answer to [`Request::list`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Its name.
    pub name: &'a str,
    /// What it is.
    pub kind: Kind,
    /// Its traits.
    pub flags: Flags,
    /// What it counts for in the domain's quota.
    pub bytes: u16,
}

impl<'a> Entry<'a> {
    /// The length of one in an answer: the name and at least one zero, the kind, the flags and the size.
    pub const BYTES: usize = NAME_BYTES + 6;

    /// Those of an answer.
    pub fn all(answer: &'a [u8]) -> impl Iterator<Item = Self> {
        answer.as_chunks::<{ Entry::BYTES }>().0.iter().filter_map(|entry| {
            let [name @ .., kind, flags, low, high] = entry;
            Some(Self {
                name: str::from_utf8(name).ok()?.trim_end_matches('\0'),
                kind: Kind::from_code((*kind).into())?,
                flags: Flags((*flags).into()),
                bytes: u16::from_le_bytes([*low, *high]),
            })
        })
    }

    /// As it stands in an answer.
    pub fn encode(&self) -> [u8; Entry::BYTES] {
        let mut entry = [0; _];
        let [low, high] = self.bytes.to_le_bytes();
        entry.iter_mut().zip(self.name.bytes()).for_each(|(to, byte)| *to = byte);
        entry[Self::BYTES - 4..].copy_from_slice(&[self.kind as u8, self.flags.0 as u8, low, high]);
        entry
    }
}
