//! The ways in which a command can fail.

use hydra_protocol::CommandError;

use crate::Error;

/// Why a command was not carried out, or was not confirmed.
#[derive(Debug)]
pub enum Stop {
    /// The device answered with the code of this [`CommandError`].
    CommandError(u8),
    /// The vault answered with the code of this [`hydra_vault_client::Error`].
    VaultError(u8),
    /// The device has rebooted since the session began.
    Rebooted,
    /// The device did not answer in time, and may or may not have acted.
    Silent,
    /// The verifier's own host has failed.
    Failed(Error),
}

impl Stop {
    /// Returns whether the device answered with this error.
    pub fn is(&self, error: CommandError) -> bool {
        matches!(self, Self::CommandError(code) if *code == error as u8)
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const UNKNOWN: &str = "it gave a reason that this verifier does not know";
        match self {
            Self::CommandError(code) => {
                f.write_str(CommandError::from_code(*code).map_or(UNKNOWN, CommandError::text))
            }
            Self::VaultError(code) => match hydra_vault_client::Error::from_code((*code).into()) {
                Some(error) => write!(f, "its vault says that {error}"),
                None => f.write_str(UNKNOWN),
            },
            Self::Rebooted => f.write_str("it rebooted meanwhile"),
            Self::Silent => f.write_str("it stopped answering; it may have done part of this"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
