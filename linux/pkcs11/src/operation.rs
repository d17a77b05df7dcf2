//! Carries out a signature, an encryption or a digest that a session has begun.

use cryptoki_sys::*;
use hydra_vault_client::{Flags, Operation as VaultOperation};

use crate::error::{Result, require};
use crate::keys;
use crate::mechanism::{Input, Mechanism, Scheme};
use crate::token::{Object, Token};

/// A use of a key or a mechanism. A session can have one active operation for each function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    Sign,
    Verify,
    Encrypt,
    Decrypt,
    Derive,
    Digest,
}

impl Function {
    /// Every function, indexed by its number.
    pub const ALL: [Self; 6] =
        [Self::Sign, Self::Verify, Self::Encrypt, Self::Decrypt, Self::Derive, Self::Digest];

    /// Returns the key, if the function needs one. Fails unless key and mechanism allow this use.
    pub fn key(
        self,
        mechanism: &Mechanism,
        handle: CK_OBJECT_HANDLE,
        token: &mut Token,
    ) -> Result<Option<Object>> {
        let (offered, needs) = match self {
            Self::Sign => (CKF_SIGN, Some((CKO_PRIVATE_KEY, CKA_SIGN))),
            Self::Verify => (CKF_VERIFY, Some((CKO_PUBLIC_KEY, CKA_VERIFY))),
            Self::Encrypt => (CKF_ENCRYPT, Some((CKO_PUBLIC_KEY, CKA_ENCRYPT))),
            Self::Decrypt => (CKF_DECRYPT, Some((CKO_PRIVATE_KEY, CKA_DECRYPT))),
            Self::Derive => (CKF_DERIVE, Some((CKO_PRIVATE_KEY, CKA_DERIVE))),
            Self::Digest => (CKF_DIGEST, None),
        };
        require(mechanism.scheme.info().flags & offered != 0, CKR_MECHANISM_INVALID)?;
        let Some((class, permission)) = needs else { return Ok(None) };
        let key = token.read(handle.try_into().map_err(|_| CKR_KEY_HANDLE_INVALID)?);
        let key =
            key.map_err(|error| error.recode(CKR_OBJECT_HANDLE_INVALID, CKR_KEY_HANDLE_INVALID))?;
        let key_type = key.attributes.number(CKA_KEY_TYPE).ok_or(CKR_KEY_HANDLE_INVALID)?;
        let is_suitable = key.is_a(class) && Some(key_type) == mechanism.scheme.key_type();
        require(is_suitable, CKR_KEY_TYPE_INCONSISTENT)?;
        require(key.attributes.is(permission), CKR_KEY_FUNCTION_NOT_PERMITTED).map(|()| Some(key))
    }
}

pub struct Operation {
    pub function: Function,
    pub mechanism: Mechanism,
    /// The key, or `None` for a digest.
    pub key: Option<Object>,
    pub input: Input,
}

impl Operation {
    /// Returns the length of the result in bytes. A decryption's result may be shorter.
    pub fn most_bytes(&self) -> usize {
        match self.key.as_ref().and_then(Object::kind) {
            None => self.mechanism.hash.map_or(0, |hash| hash.bytes()),
            Some(kind) => keys::modulus_bits(kind).map_or(64, |bits| bits as usize / 8),
        }
    }

    /// Returns the result, with `last` as the end of the input. The operation is left unchanged, so
    /// that a caller whose buffer was too small can ask again.
    pub fn result(&self, last: &[u8], token: &mut Token) -> Result<Vec<u8>> {
        let input = self.input_with(last)?;
        let label = &self.mechanism.parameter[..];
        let Some(key) = &self.key else { return Ok(input) };
        match self.function {
            Function::Encrypt => {
                token.use_public(key, VaultOperation::Encrypt, Flags::NONE, [&input, label])
            }
            Function::Decrypt => {
                require(input.len() == self.most_bytes(), CKR_ENCRYPTED_DATA_LEN_RANGE)?;
                token.use_private(key, VaultOperation::Decrypt, Flags::NONE, [&input, label])
            }
            _ => {
                let (signed, flags) = self.signed(input)?;
                token.use_private(key, VaultOperation::Sign, flags, [&signed, &[]])
            }
        }
    }

    pub fn verify(&self, last: &[u8], signature: &[u8], token: &mut Token) -> Result<()> {
        let key = self.key.as_ref().ok_or(CKR_GENERAL_ERROR)?;
        let (signed, flags) = self.signed(self.input_with(last)?)?;
        require(signature.len() == self.most_bytes(), CKR_SIGNATURE_LEN_RANGE)?;
        token.use_public(key, VaultOperation::Verify, flags, [&signed, signature]).map(drop)
    }

    fn input_with(&self, last: &[u8]) -> Result<Vec<u8>> {
        let mut input = self.input.clone();
        input.add(last).map(|()| input.finish())
    }

    /// Returns the bytes that the vault is to sign or verify, and the flags for that request.
    fn signed(&self, input: Vec<u8>) -> Result<(Vec<u8>, Flags)> {
        Ok(match (self.mechanism.scheme, self.mechanism.hash) {
            (Scheme::Pkcs1, Some(hash)) => (hash.digest_info(&input)?, Flags::DIGEST_INFO),
            (Scheme::Pkcs1, None) => (input, Flags::DIGEST_INFO),
            (Scheme::Pss, _) => {
                require(Some(input.len()) == self.mechanism.digest_bytes, CKR_DATA_LEN_RANGE)?;
                (input, Flags::PSS | Flags::DIGEST)
            }
            // ECDSA takes the first 256 bits of a digest as a number.
            (Scheme::Ecdsa, _) => {
                (keys::left_padded(&input[..input.len().min(32)], 32), Flags::DIGEST | Flags::FIXED)
            }
            _ => (input, Flags::NONE),
        })
    }
}
