//! Evidence from a device's vault, and secrets for it. `docs/guides/evidence.md` is the manual.
//!
//! ```no_run
//! use hydra_verifier_core::recovery::Patience;
//! use hydra_verifier_core::vault::{Appraiser, Wanted};
//! use hydra_verifier_core::{Device, Verdict};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let fetch = |wanted| device.fetch(&wanted, Patience::default());
//! let (key, nonce) = (fetch(Wanted::PublicKey)?.expect("it answers"), b"never used before");
//! let token = fetch(Wanted::Evidence { nonce, key: None })?.expect("it answers");
//!
//! // This part needs no secret, and no device.
//! let appraiser = Appraiser::new(&key, &device.reference)?;
//! assert_eq!(appraiser.appraise(&token, nonce, None)?.verdict, Verdict::Trusted);
//! # Ok::<(), hydra_verifier_core::Error>(())
//! ```

mod appraisal;
mod commands;
mod enrolment;
mod operations;
mod recipient;
mod wanted;

pub use appraisal::{Appraisal, Appraiser, KeyFacts, Stated};
pub use commands::VaultSession;
pub use enrolment::{EnrolmentFile, Fingerprint};
pub use hydra_evidence::envelope::SECRET_BYTES;
pub use hydra_evidence::token::NONCE_BYTES;
pub use recipient::{Recipient, VaultMismatch};
pub use wanted::{Item, Secret, Wanted};
