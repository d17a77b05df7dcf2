//! The requests that a domain can make of the vault, and the entries of a list of items.

use crate::{Flags, Kind, NAME_BYTES, Operation};

/// A request to the vault. Each constructor describes the answer that its request gets.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The operation to perform.
    pub operation: Operation,
    /// A [`Kind`]'s code, or a length.
    pub number: u64,
    /// The options of the request.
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

    /// Adds `flags` to the request.
    pub fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Makes [`Self::verify`] or [`Self::encrypt`] use a public key in DER instead of a stored key.
    pub fn by_public_key(self, kind: Kind, key: &'a [u8]) -> Self {
        let [_, first, second, _] = self.inputs;
        Self { number: kind as u64, inputs: [&[], first, second, key], ..self }
    }

    /// Asks for `length` random bytes.
    pub fn random(length: usize) -> Self {
        Self { number: length as u64, ..Self::new(Operation::Random, "", []) }
    }

    /// Generates a key. The answer is as for [`Self::public_key`], or empty for AES.
    pub fn generate(name: &'a str, kind: Kind) -> Self {
        Self { number: kind as u64, ..Self::new(Operation::Generate, name, []) }
    }

    /// Imports a private or a public key in DER, or the raw bytes of any private key but RSA's.
    pub fn import(name: &'a str, kind: Kind, key: &'a [u8]) -> Self {
        Self { number: kind as u64, ..Self::new(Operation::Import, name, [key]) }
    }

    /// Asks for a key's public half, as a `SubjectPublicKeyInfo` in DER.
    pub fn public_key(name: &'a str) -> Self {
        Self::new(Operation::PublicKey, name, [])
    }

    /// Lists this domain's items. [`Entry::all`] parses the answer.
    pub fn list() -> Self {
        Self::new(Operation::List, "", [])
    }

    /// Destroys an item.
    pub fn delete(name: &'a str) -> Self {
        Self::new(Operation::Delete, name, [])
    }

    /// Signs `message`. The answer is the signature.
    pub fn sign(name: &'a str, message: &'a [u8]) -> Self {
        Self::new(Operation::Sign, name, [message])
    }

    /// Verifies a signature. The answer is empty, or [`crate::Error::BadSignature`].
    pub fn verify(name: &'a str, message: &'a [u8], signature: &'a [u8]) -> Self {
        Self::new(Operation::Verify, name, [message, signature])
    }

    /// Encrypts `plaintext`. With AES, the answer is GCM's nonce, ciphertext and tag. With RSA, the
    /// answer is OAEP's ciphertext, and `context` is the label.
    pub fn encrypt(name: &'a str, plaintext: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Encrypt, name, [plaintext, context])
    }

    /// Decrypts the answer to [`Self::encrypt`], given the same `context`.
    pub fn decrypt(name: &'a str, ciphertext: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Decrypt, name, [ciphertext, context])
    }

    /// Asks for the 32-byte ECDH secret of a P-256 key and a peer's key, in DER or as a point.
    pub fn agree(name: &'a str, peer: &'a [u8]) -> Self {
        Self::new(Operation::Agree, name, [peer])
    }

    /// Makes the AES key `new` by HKDF-SHA-256: from an AES key, or from a P-256 key and `peer`.
    pub fn derive(name: &'a str, peer: &'a [u8], info: &'a [u8], new: &'a str, kind: Kind) -> Self {
        let request = Self::new(Operation::Derive, name, [peer, info, new.as_bytes()]);
        Self { number: kind as u64, ..request }
    }

    /// Encrypts `data` so that only this domain on this device can unseal the answer.
    pub fn seal(data: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Seal, "", [data, context])
    }

    /// Decrypts the answer to [`Self::seal`], given the same `context`.
    pub fn unseal(sealed: &'a [u8], context: &'a [u8]) -> Self {
        Self::new(Operation::Unseal, "", [sealed, context])
    }

    /// Stores `data`, and replaces any data that has this name.
    pub fn put(name: &'a str, data: &'a [u8]) -> Self {
        Self::new(Operation::Put, name, [data])
    }

    /// Asks for the data that [`Self::put`] has stored.
    pub fn get(name: &'a str) -> Self {
        Self::new(Operation::Get, name, [])
    }

    /// Asks for a secret that the verifier has delivered in this boot.
    pub fn secret(name: &'a str) -> Self {
        Self::new(Operation::Secret, name, [])
    }

    /// Asks for a PKCS #10 request in DER, for a subject such as `CN=pump-7,O=Acme`.
    pub fn certificate_request(name: &'a str, subject: &'a str) -> Self {
        Self::new(Operation::CertificateRequest, name, [subject.as_bytes()])
    }

    /// Asks for the device's signed evidence, which also describes the key unless `name` is empty.
    pub fn evidence(name: &'a str, nonce: &'a [u8]) -> Self {
        Self::new(Operation::Evidence, name, [nonce])
    }
}

/// An item, in the answer to [`Request::list`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The item's name.
    pub name: &'a str,
    /// The item's kind.
    pub kind: Kind,
    /// The item's properties.
    pub flags: Flags,
    /// The number of bytes that the item takes from the domain's quota.
    pub bytes: u16,
}

impl<'a> Entry<'a> {
    /// The length of an encoded entry: the name and at least one zero, the kind, flags and size.
    pub const BYTES: usize = NAME_BYTES + 6;

    /// Parses the entries in the answer to [`Request::list`].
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

    /// Encodes the entry as the vault does in an answer.
    pub fn encode(&self) -> [u8; Entry::BYTES] {
        let mut entry = [0; _];
        let [low, high] = self.bytes.to_le_bytes();
        entry.iter_mut().zip(self.name.bytes()).for_each(|(to, byte)| *to = byte);
        entry[Self::BYTES - 4..].copy_from_slice(&[self.kind as u8, self.flags.0 as u8, low, high]);
        entry
    }
}
