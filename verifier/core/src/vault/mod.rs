//! Fetches signed evidence from a device's vault, appraises it, and delivers secrets to the vault.
//! See `docs/guides/evidence.md`.

mod appraisal;
mod commands;
mod enrolment;
mod items;
mod operations;
mod recipient;

pub use appraisal::{Appraisal, Appraiser, KeyFacts, StatedClaims};
pub use commands::VaultSession;
pub use enrolment::{EnrolmentFile, Fingerprint};
pub use hydra_evidence::claims::NONCE_BYTES;
pub use hydra_evidence::envelope::SECRET_BYTES;
pub use items::{Item, Secret, VaultQuery};
pub use recipient::{Recipient, VaultMismatch};
