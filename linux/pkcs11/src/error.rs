//! The module's errors, and the PKCS #11 code for each.

use std::io;
use std::path::PathBuf;

use cryptoki_sys::*;
use hydra_token::messages::Refusal;
use hydra_vault_client::Error as VaultError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no token answers at {0}: {1}; is `hydra-tee serve` running?")]
    Link(PathBuf, io::Error),
    #[error(transparent)]
    Token(#[from] Refusal),
    /// The module itself has refused the call, with this PKCS #11 code.
    #[error("PKCS #11 error {0:#x}")]
    Code(CK_RV),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<CK_RV> for Error {
    fn from(code: CK_RV) -> Self {
        Self::Code(code)
    }
}

impl Error {
    pub(crate) fn code(&self) -> CK_RV {
        match self {
            Self::Link(..) => CKR_DEVICE_ERROR,
            Self::Code(code) => *code,
            Self::Token(Refusal::NoPin) => CKR_USER_PIN_NOT_INITIALIZED,
            Self::Token(Refusal::WrongPin) => CKR_PIN_INCORRECT,
            Self::Token(Refusal::PinLocked) => CKR_PIN_LOCKED,
            Self::Token(Refusal::PinLength) => CKR_PIN_LEN_RANGE,
            Self::Token(Refusal::NotLoggedIn) => CKR_USER_NOT_LOGGED_IN,
            Self::Token(Refusal::NoObject) => CKR_OBJECT_HANDLE_INVALID,
            Self::Token(Refusal::NotPermitted) => CKR_KEY_FUNCTION_NOT_PERMITTED,
            Self::Token(Refusal::Vault(VaultError::OverQuota)) => CKR_DEVICE_MEMORY,
            Self::Token(Refusal::Vault(VaultError::TooLong)) => CKR_DATA_LEN_RANGE,
            Self::Token(Refusal::Vault(VaultError::BadKey)) => CKR_ATTRIBUTE_VALUE_INVALID,
            Self::Token(Refusal::Vault(VaultError::BadSignature)) => CKR_SIGNATURE_INVALID,
            Self::Token(Refusal::Vault(VaultError::BadCiphertext)) => CKR_ENCRYPTED_DATA_INVALID,
            Self::Token(Refusal::Vault(VaultError::NoEntropy)) => CKR_RANDOM_NO_RNG,
            Self::Token(Refusal::Vault(VaultError::NoStore)) => CKR_TOKEN_WRITE_PROTECTED,
            Self::Token(Refusal::Vault(VaultError::TooOften)) => CKR_FUNCTION_FAILED,
            Self::Token(_) => CKR_DEVICE_ERROR,
        }
    }

    /// Replaces the error by the code `to` if its code is `from`.
    pub(crate) fn recode(self, from: CK_RV, to: CK_RV) -> Self {
        if self.code() == from { to.into() } else { self }
    }
}

pub fn require(condition: bool, code: CK_RV) -> Result<()> {
    if condition { Ok(()) } else { Err(code.into()) }
}
