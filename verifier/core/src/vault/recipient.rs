//! A vault that has proved to be the enrolled one. Only such a vault can be given a secret.

use std::fmt;

use hydra_evidence::commands::{Arguments, Opcode};
use hydra_evidence::token::Claims;
use hydra_files::Reference;
use hydra_manifest::List;
use p256::ecdsa::VerifyingKey;
use zerocopy::FromZeros;

use super::appraisal::diagnosis_of;
use super::commands::VaultSession;
use super::enrolment::Fingerprint;
use super::wanted::Secret;
use crate::recovery::Stop;
use crate::transport::random_nonce;
use crate::{Diagnosis, Platform, Transport, explain};

/// The enrolled vault, in one boot.
pub struct Recipient<'a> {
    orders: VaultSession<'a>,
    fingerprint: Fingerprint,
    claims: Claims,
}

/// Why what answers for a device is not its enrolled vault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VaultMismatch {
    /// It has the key with this fingerprint.
    OtherKey(Fingerprint),
    /// It shows the enrolled key, but that key has not vouched for it.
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
        mut orders: VaultSession<'a>,
        transport: &mut impl Transport,
        enrolled: Fingerprint,
        reference: &Reference,
    ) -> Result<Result<Self, VaultMismatch>, Stop> {
        let shown = orders.fingerprint()?;
        if shown != enrolled {
            return Ok(Err(VaultMismatch::OtherKey(shown)));
        }
        let nonce = random_nonce();
        let input = List::new(&nonce).expect("a nonce is shorter than a subject");
        let arguments = Arguments { input, is_incremental: 1, ..Arguments::new_zeroed() };
        let token = orders.ask(transport, Opcode::Evidence, &arguments).await?;
        let key = VerifyingKey::from_sec1_bytes(&orders.status.evidence_key).ok();
        let claims = key.and_then(|key| Claims::verify(&token, &key).ok()).filter(|claims| {
            // A vault of an earlier release signs no boot key. Nobody can pass a later vault off as one,
            // since the claim and the release are both under the signature.
            claims.nonce == nonce
                && claims.boot_id == orders.boot_id()
                && claims.release == reference.release()
                && claims.boot_key.is_none_or(|key| key == orders.status.boot_key)
        });
        Ok(claims
            .map(|claims| Self { orders, fingerprint: shown, claims })
            .ok_or(VaultMismatch::NoProof))
    }

    /// Its fingerprint.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// Why the secret must not be delivered in this boot, by the vault's own evidence.
    pub fn objection(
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

    /// What the proof leaves open, if anything.
    pub fn limit(&self) -> Option<&'static str> {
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
        self.orders.deliver(transport, secret).await
    }
}
