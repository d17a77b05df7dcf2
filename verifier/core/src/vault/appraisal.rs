//! Appraises a vault's signed evidence, with nothing but a public key and a reference.

use std::time::Duration;

use hydra_evidence::claims::{Claims, ClaimsError};
use hydra_files::Reference;
use hydra_protocol::RegionSet;
use p256::ecdsa::VerifyingKey;
use p256::pkcs8::DecodePublicKey;
use serde::Serialize;
use x509_cert::der::{Decode, Encode};
use x509_cert::request::CertReq;

use super::items::check_nonce;
use crate::policy::{self, Evidence, Measurement, Settings};
use crate::{Diagnosis, Error, Platform, Verdict, explain};

/// Appraises the signed evidence of one device.
pub struct Appraiser<'a> {
    key: VerifyingKey,
    reference: &'a Reference,
    /// The platform that the evidence must come from. The default is seL4.
    pub platform: Platform,
}

/// The result of appraising signed evidence.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Appraisal {
    /// The result, for programs to test.
    pub verdict: Verdict,
    /// The verdict's cause, as a sentence for people.
    pub reason: String,
    /// The evidence's claims, if the device has signed them for this nonce.
    #[serde(flatten)]
    pub stated: Option<StatedClaims>,
}

/// The claims of signed evidence, in the form that people and JSON readers get.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct StatedClaims {
    /// The platform that made the evidence: `sel4` or `simulator`.
    pub platform: String,
    /// The id of the release that the device booted, in hexadecimal.
    pub release: String,
    /// The id of the device's boot, in hexadecimal.
    pub boot_id: String,
    /// How long the device had been up when it signed.
    pub uptime_s: u64,
    /// The digest over all regions, without per-device bytes, in hexadecimal.
    pub measurement: String,
    /// The regions, as `pd/region`, with an unexpected write or a repaired change in this boot.
    pub written: Vec<String>,
    /// What the measurement does not cover, a line for each domain.
    pub left_out: Vec<String>,
    /// Whether entropy went into the signing key. If not, the identity's holder can sign too.
    pub signer_generated: bool,
    /// A counter that rises with each change to the vault's store.
    pub store_writes: u64,
    /// The key that the evidence was asked to describe, if any.
    pub key: Option<KeyFacts>,
}

/// The claims about one key in the vault.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KeyFacts {
    /// The protection domain that owns the key.
    pub domain: String,
    /// The name by which that domain uses the key.
    pub name: String,
    /// The public half of the key, as a `SubjectPublicKeyInfo` in hexadecimal DER.
    pub public_key: String,
    /// Whether the vault made the key itself. Others may hold a copy of an imported key.
    pub generated: bool,
    /// Whether the key works only while its domain's memory is unchanged.
    pub clean: bool,
}

impl<'a> Appraiser<'a> {
    /// Creates an appraiser for the device with this key, a `SubjectPublicKeyInfo` in DER.
    pub fn new(public_key: &[u8], reference: &'a Reference) -> Result<Self, Error> {
        let problem = "that is no P-256 key; give the one that `evidence --public-key` prints";
        let key = VerifyingKey::from_public_key_der(public_key)
            .map_err(|_| Error::Query(problem.into()))?;
        Ok(Self { key, reference, platform: Platform::Sel4 })
    }

    /// Checks the signature and the nonce of `evidence`, and compares its claims with the
    /// reference. Given a certificate request in DER, also checks that the vault made its key.
    pub fn appraise(
        &self,
        evidence: &[u8],
        nonce: &[u8],
        request: Option<&[u8]>,
    ) -> Result<Appraisal, Error> {
        check_nonce(nonce)?;
        let requested = request.map(requested_key).transpose()?;
        let inconclusive = |reason: &str| Appraisal {
            verdict: Verdict::Inconclusive,
            reason: reason.into(),
            stated: None,
        };
        let claims = match Claims::verify(evidence, &self.key) {
            Ok(claims) if claims.nonce == nonce => claims,
            Ok(_) => return Ok(inconclusive("it answers another nonce, so it may be old")),
            Err(ClaimsError::WrongSignature) => {
                return Ok(inconclusive("it was changed, or that key has not signed it"));
            }
            Err(ClaimsError::OtherProfile) => {
                let why = "its claims are of a kind or a version that this verifier does not know";
                return Ok(inconclusive(why));
            }
            Err(ClaimsError::Malformed) => {
                let problem = "the evidence is no COSE_Sign1; give a file from `evidence --out`";
                return Err(Error::Query(problem.into()));
            }
        };
        let (verdict, reason) = self.judge(&claims, requested.as_deref());
        Ok(Appraisal { verdict, reason, stated: Some(self.state(claims)) })
    }

    fn judge(&self, claims: &Claims, requested: Option<&[u8]>) -> (Verdict, String) {
        let inconclusive = |reason: &str| (Verdict::Inconclusive, reason.to_owned());
        let diagnosis = diagnosis_of(claims, self.reference, self.platform, RegionSet(u128::MAX));
        let reason = match diagnosis {
            Diagnosis::WrongPlatform(_) => {
                format!("it comes from {}, and not from {}", claims.platform, self.platform)
            }
            Diagnosis::OtherRelease => "it runs another release than the reference's".into(),
            Diagnosis::Differs => {
                "its memory differs from the release, or a domain was hijacked".into()
            }
            Diagnosis::Restored | Diagnosis::Outvoted => {
                "its memory is what was shipped, but was written since boot".into()
            }
            Diagnosis::Matches => "its memory is what was shipped".into(),
            _ => explain::reason(self.platform, &diagnosis),
        };
        if !claims.signer_generated {
            return inconclusive(&format!(
                "its signing key was made without entropy, so others could have signed that {reason}"
            ));
        }
        match (requested, &claims.key) {
            (None, _) => (diagnosis.verdict(), reason),
            _ if diagnosis != Diagnosis::Matches => (diagnosis.verdict(), reason),
            (Some(requested), Some(key)) if key.public_key == requested && key.generated => {
                (Verdict::Trusted, format!("{reason}, and its vault made the requested key"))
            }
            (Some(requested), Some(key)) if key.public_key == requested => inconclusive(
                "the key in the certificate request was imported, so others may have it",
            ),
            _ => inconclusive("it does not describe the key in the certificate request"),
        }
    }

    fn state(&self, claims: Claims) -> StatedClaims {
        let regions =
            if claims.release == self.reference.release() { self.reference.regions() } else { &[] };
        let name = |&number: &u8| {
            regions.get(usize::from(number)).map_or(format!("region {number}"), ToString::to_string)
        };
        StatedClaims {
            platform: claims.platform,
            release: hex::encode(claims.release),
            boot_id: claims.boot_id.to_string(),
            uptime_s: claims.uptime_s,
            measurement: hex::encode(claims.measurement),
            written: claims.written.iter().map(name).collect(),
            left_out: claims.left_out,
            signer_generated: claims.signer_generated,
            store_writes: claims.store_writes,
            key: claims.key.map(|key| KeyFacts {
                domain: key.domain,
                name: key.name,
                public_key: hex::encode(key.public_key),
                generated: key.generated,
                clean: key.clean,
            }),
        }
    }
}

/// Applies the policy to authentic, fresh claims. Only writes to the regions in `counted` count.
pub(super) fn diagnosis_of(
    claims: &Claims,
    reference: &Reference,
    platform: Platform,
    counted: RegionSet,
) -> Diagnosis {
    let measurement = match claims.measurement == reference.released_measurement() {
        true => Measurement::Matches,
        false => Measurement::Differs,
    };
    let code = Platform::from_text(&claims.platform).map_or(0, |platform| platform as u8);
    let uptime = Duration::from_secs(claims.uptime_s);
    let mut evidence = Evidence::new(code, claims.release, uptime, measurement);
    let written = RegionSet::from_iter(claims.written.iter().copied().map(usize::from));
    evidence.written = RegionSet(written.0 & counted.0);
    // The device leaves expected writes out. It lists a region with expected writes only if a voter
    // or the vault has found it changed, and such a change counts in any region.
    let expected = reference.regions_where(|region| region.writes_expected);
    evidence.outvoted = RegionSet(evidence.written.0 & expected.0);
    policy::appraise(&evidence, reference, &Settings::new(platform))
}

fn requested_key(request: &[u8]) -> Result<Vec<u8>, Error> {
    let key = CertReq::from_der(request).and_then(|request| request.info.public_key.to_der());
    key.map_err(|error| Error::Query(format!("the certificate request is malformed: {error}")))
}
