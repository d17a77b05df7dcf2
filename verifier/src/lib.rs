//! Asks a HYDRA device whether it runs what was shipped.
//!
//! ```no_run
//! use std::time::Duration;
//! use hydra_verifier::{Device, WriteCursor, Query, Verdict, select};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let query = Query::new(select::regions(&device.reference, None, None)?);
//! let attestation = device.attest(query, &mut WriteCursor::default(), Duration::from_secs(10))?;
//! assert_eq!(attestation.verdict(), Verdict::Trusted);
//! # Ok::<(), hydra_verifier::Error>(())
//! ```
//!
//! This crate runs on the operator's host. [`Device`] blocks until it has an answer. [`Session`] is
//! the same exchange without I/O, for a program with its own sockets. [`Examiner`] attests many
//! devices at once, over any asynchronous [`Transport`].
//!
//! [`policy::appraise`] is the one function that turns evidence into a verdict, for all of these.
//!
//! [`recovery`] acts on a verdict: it resets, heals, erases and updates a device. [`vault`] fetches
//! and appraises signed evidence, and delivers secrets.
//!
//! ```no_run
//! use hydra_verifier::recovery::{Effect, Operation, Timeouts};
//! use hydra_verifier::vault::{Appraiser, VaultQuery};
//! use hydra_verifier::{Device, Verdict};
//!
//! let device = Device::load("build/qemu_virt_aarch64/device.toml".as_ref())?;
//! let outcome = device.recover(&Operation::Reset, Timeouts::default(), &mut |_| ())?;
//! assert_eq!(outcome.effect, Effect::Done);
//!
//! let nonce = b"never used before";
//! let fetch = |query| device.fetch(&query, Timeouts::default());
//! let key = fetch(VaultQuery::PublicKey)?.expect("the device answers");
//! let evidence = fetch(VaultQuery::Evidence { nonce, key: None })?.expect("the device answers");
//!
//! // Appraising signed evidence needs no secret, and no device.
//! let appraiser = Appraiser::new(&key, &device.reference)?;
//! assert_eq!(appraiser.appraise(&evidence, nonce, None)?.verdict, Verdict::Trusted);
//! # Ok::<(), hydra_verifier::Error>(())
//! ```
//!
//! With the feature `fleet`, the module of that name watches many devices and keeps their history.

#![warn(missing_docs)]

#[cfg(feature = "fleet")]
#[doc(inline)]
pub use hydra_fleet as fleet;
#[doc(inline)]
pub use hydra_verifier_core::*;
