//! A vault that has proved to be the enrolled one. Only such a vault can be given a secret.

use std::fmt;

use hydra_evidence::claims::Claims;
use hydra_evidence::commands::{Arguments, Opcode};
use hydra_files::Reference;
use hydra_manifest::List;
use p256::ecdsa::VerifyingKey;
use zerocopy::FromZeros;

use super::appraisal::diagnosis_of;
use super::commands::VaultSession;
use super::enrolment::Fingerprint;
use super::items::Secret;
use crate::recovery::Stop;
use crate::transport::random_nonce;
use crate::{Diagnosis, Platform, Transport, explain};

/// The enrolled vault of one boot, after it has proved that it holds the enrolled key.
pub struct Recipient<'a> {
    vault: VaultSession<'a>,
    fingerprint: Fingerprint,
    claims: Claims,
}

/// Why the vault that answers for a device is not accepted as the enrolled one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VaultMismatch {
    /// The vault has another key, with this fingerprint.
    OtherKey(Fingerprint),
    /// The vault shows the enrolled key, but has not given valid evidence signed with it.
    NoProof,
}

impl fmt::Display for VaultMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherKey(other) => write!(
                f,
                "another vault than the enrolled one answers; if the device has a new card or was \
                 erased, accept it with `secret --accept-vault {other}`, and if not, revoke its key"
            ),
            Self::NoProof => f.write_str(
                "what answers shows the enrolled vault's key but cannot sign with it, so another \
                 machine has the device key; revoke that key",
            ),
        }
    }
}

impl<'a> Recipient<'a> {
    /// Has the vault sign fresh evidence, and checks that the `enrolled` key vouches in it for this
    /// boot, this release and the key that secrets would be encrypted to.
    pub async fn authenticate(
        mut vault: VaultSession<'a>,
        transport: &mut impl Transport,
        enrolled: Fingerprint,
        reference: &Reference,
    ) -> Result<Result<Self, VaultMismatch>, Stop> {
        let shown = vault.fingerprint()?;
        if shown != enrolled {
            return Ok(Err(VaultMismatch::OtherKey(shown)));
        }
        let nonce = random_nonce();
        let input = List::new(&nonce).expect("a nonce is shorter than a subject");
        let arguments = Arguments { input, is_incremental: 1, ..Arguments::new_zeroed() };
        let evidence = vault.ask(transport, Opcode::Evidence, &arguments).await?;
        let key = VerifyingKey::from_sec1_bytes(&vault.status.evidence_key).ok();
        let claims = key.and_then(|key| Claims::verify(&evidence, &key).ok()).filter(|claims| {
            // A vault of release 0.1.1 signs no boot key. Nobody can pass a later vault off as such
            // a one, since the claim and the release are both under the signature.
            claims.nonce == nonce
                && claims.boot_id == vault.boot_id()
                && claims.release == reference.release()
                && claims.boot_key.is_none_or(|key| key == vault.status.boot_key)
        });
        let recipient = claims.map(|claims| Self { vault, fingerprint: shown, claims });
        Ok(recipient.ok_or(VaultMismatch::NoProof))
    }

    /// Returns the fingerprint of the key that the vault has proved to hold.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// Returns why the vault's own evidence forbids delivering `secret` in this boot, if it does.
    pub fn reason_to_withhold(
        &self,
        reference: &Reference,
        platform: Platform,
        secret: &Secret,
    ) -> Option<String> {
        if self.claims.boot_key.is_none() && !secret.allows_unsigned_key() {
            return Some(
                "its release cannot sign the key that secrets are encrypted to, so whoever has the \
                 device key and relays its traffic could read them; update the device, or give \
                 --allow-unsigned-key".into(),
            );
        }
        let pd = secret.item.pd();
        match diagnosis_of(&self.claims, reference, platform, reference.regions_used_by(pd)) {
            Diagnosis::Matches => None,
            Diagnosis::Restored | Diagnosis::Outvoted => {
                Some(format!("the memory of {pd} was written since boot, so it needs a reboot"))
            }
            other => {
                Some(format!("by its vault's evidence, {}", explain::reason(platform, &other)))
            }
        }
    }

    /// Returns a sentence about the risk that the vault's proof leaves open, if there is one.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.claims.boot_key.is_none() {
            Some(
                "its release cannot sign the key that secrets are encrypted to, so whoever has the \
                 device key and relays its traffic could read them until it is updated",
            )
        } else if !self.claims.signer_generated {
            Some("its vault's key was made without entropy, and is as secret as its identity")
        } else {
            None
        }
    }

    /// Hands over a secret, encrypted to this boot. The caller must have found that boot trusted.
    pub async fn deliver(
        &mut self,
        transport: &mut impl Transport,
        secret: &Secret,
    ) -> Result<(), Stop> {
        self.vault.deliver(transport, secret).await
    }
}
