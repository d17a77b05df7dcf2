//! Judges evidence, with nothing but a public key and a reference.

use std::time::Duration;

use hydra_evidence::token::{Claims, Flaw};
use hydra_files::Reference;
use hydra_protocol::RegionSet;
use p256::ecdsa::VerifyingKey;
use p256::pkcs8::DecodePublicKey;
use serde::Serialize;
use x509_cert::der::{Decode, Encode};
use x509_cert::request::CertReq;

use super::wanted::check_nonce;
use crate::policy::{self, Evidence, Measurement, Settings};
use crate::{Diagnosis, Error, Platform, Verdict, explain};

/// Judges one device's evidence.
pub struct Appraiser<'a> {
    key: VerifyingKey,
    reference: &'a Reference,
    /// What the evidence must come from. It starts as seL4.
    pub platform: Platform,
}

/// What evidence shows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Appraisal {
    /// In a word.
    pub verdict: Verdict,
    /// In a sentence.
    pub reason: String,
    /// What it says, if the device has signed it for this nonce.
    #[serde(flatten)]
    pub stated: Option<Stated>,
}

/// Its claims, for people and for JSON.
#[derive(Debug, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "docs/guides/evidence.md describes each")]
pub struct Stated {
    pub platform: String,
    pub release: String,
    pub boot_id: String,
    pub uptime_s: u64,
    pub measurement: String,
    pub written: Vec<String>,
    pub left_out: Vec<String>,
    pub signer_generated: bool,
    pub store_writes: u64,
    pub key: Option<KeyFacts>,
}

/// Those about a key in the vault.
#[derive(Debug, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "docs/guides/evidence.md describes each")]
pub struct KeyFacts {
    pub domain: String,
    pub name: String,
    pub public_key: String,
    pub generated: bool,
    pub clean: bool,
}

impl<'a> Appraiser<'a> {
    /// For the device whose key this is, as a `SubjectPublicKeyInfo` in DER.
    pub fn new(public_key: &[u8], reference: &'a Reference) -> Result<Self, Error> {
        let problem = "that is no P-256 key; give the one that `evidence --public-key` prints";
        let key = VerifyingKey::from_public_key_der(public_key)
            .map_err(|_| Error::Query(problem.into()))?;
        Ok(Self { key, reference, platform: Platform::Sel4 })
    }

    /// With a certificate request in DER, the evidence must also show that its key was made in the vault.
    pub fn appraise(
        &self,
        token: &[u8],
        nonce: &[u8],
        request: Option<&[u8]>,
    ) -> Result<Appraisal, Error> {
        check_nonce(nonce)?;
        let requested = request.map(requested_key).transpose()?;
        let doubt = |reason: &str| Appraisal {
            verdict: Verdict::Inconclusive,
            reason: reason.into(),
            stated: None,
        };
        let claims = match Claims::verify(token, &self.key) {
            Ok(claims) if claims.nonce == nonce => claims,
            Ok(_) => return Ok(doubt("it answers another nonce, so it may be old")),
            Err(Flaw::WrongSignature) => {
                return Ok(doubt("it was changed, or that key has not signed it"));
            }
            Err(Flaw::OtherProfile) => {
                return Ok(doubt(
                    "its claims are of a kind or a version that this verifier does not know",
                ));
            }
            Err(Flaw::Malformed) => {
                return Err(Error::Query(
                    "the evidence is no COSE_Sign1; give a file from `evidence --out`".into(),
                ));
            }
        };
        let (verdict, reason) = self.judge(&claims, requested.as_deref());
        Ok(Appraisal { verdict, reason, stated: Some(self.state(claims)) })
    }

    fn judge(&self, claims: &Claims, requested: Option<&[u8]>) -> (Verdict, String) {
        let doubt = |reason: &str| (Verdict::Inconclusive, reason.to_owned());
        let finding = diagnosis_of(claims, self.reference, self.platform, RegionSet(u128::MAX));
        let reason = match finding {
            Diagnosis::WrongPlatform(_) => {
                format!("it comes from {}, and not from {}", claims.platform, self.platform)
            }
            Diagnosis::OtherRelease => "it runs another release than the reference's".into(),
            Diagnosis::Differs => "its memory differs from the release".into(),
            Diagnosis::Restored | Diagnosis::Outvoted => {
                "its memory is what was shipped, but was written since boot".into()
            }
            Diagnosis::Matches => "its memory is what was shipped".into(),
            _ => explain::reason(self.platform, &finding),
        };
        if !claims.signer_generated {
            return doubt(&format!(
                "its signing key was made without entropy, so others could have signed that {reason}"
            ));
        }
        match (requested, &claims.key) {
            (None, _) => (finding.verdict(), reason),
            _ if finding != Diagnosis::Matches => (finding.verdict(), reason),
            (Some(requested), Some(key)) if key.public_key == requested && key.generated => {
                (Verdict::Trusted, format!("{reason}, and its vault made the requested key"))
            }
            (Some(requested), Some(key)) if key.public_key == requested => {
                doubt("the key in the certificate request was imported, so others may have it")
            }
            _ => doubt("it does not describe the key in the certificate request"),
        }
    }

    fn state(&self, claims: Claims) -> Stated {
        let regions =
            if claims.release == self.reference.release() { self.reference.regions() } else { &[] };
        let name = |number: &u8| match regions.get(usize::from(*number)) {
            Some(region) => format!("{}/{}", region.pd, region.name),
            None => format!("region {number}"),
        };
        Stated {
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

/// What the policy makes of authentic, fresh claims. Only writes to the regions in `counted` count.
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
    // The device leaves expected writes out. So it lists a region where writes are expected only if a
    // voter or the vault has found that changed, which counts wherever it happens.
    let expected = reference.regions_where(|region| region.writes_expected);
    evidence.outvoted = RegionSet(evidence.written.0 & expected.0);
    policy::appraise(&evidence, reference, &Settings::new(platform))
}

fn requested_key(request: &[u8]) -> Result<Vec<u8>, Error> {
    let key = CertReq::from_der(request).and_then(|request| request.info.public_key.to_der());
    key.map_err(|error| Error::Query(format!("the certificate request is malformed: {error}")))
}
