//! Attestation results: a verdict as an EAR (draft-ietf-rats-ear), signed as a JWT with ES256.
//!
//! Earlier drafts spell the claims with dots, and Veraison's libraries from before 2026 read only
//! those. A result therefore has its claims in both spellings.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Cause, DeviceStatus, Time};

/// The lifetime of a result whose status is not `affirming`.
const DENIAL_MS: i64 = 60_000;

// Trustworthiness claims, from draft-ietf-rats-ar4si.
const RECOGNISED: u8 = 2;
const RECOGNISED_AT_BOOT: u8 = 3;
const UNSAFE: u8 = 32;
const UNRECOGNISED: u8 = 33;
const CONTRAINDICATED: u8 = 96;

/// What a relying party asks to have in an attestation result.
#[derive(Clone, Default)]
pub struct ResultRequest {
    /// A nonce that [`nonce`] has checked.
    pub nonce: Option<String>,
    pub profile: Profile,
}

/// The profile that a result's `eat_profile` names. The other claims are the same for both.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Ietf,
    /// The profile of Veraison's libraries from before 2026.
    Veraison,
}

/// Signs attestation results with the fleet's key.
pub struct Signer(EcdsaKeyPair);

/// Checks a relying party's nonce against the lengths that EAT allows.
pub fn nonce(text: &str) -> Result<String> {
    ensure!((8..=88).contains(&text.len()), "a nonce has 8 to 88 characters");
    Ok(text.into())
}

impl Signer {
    /// Returns a new signing key, in PKCS #8.
    pub fn generate() -> Result<Vec<u8>> {
        let key = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new());
        Ok(key.ok().context("the host gave no randomness for a key")?.as_ref().into())
    }

    pub fn new(pkcs8: &[u8]) -> Result<Self> {
        let key = EcdsaKeyPair::from_pkcs8(&ES256, pkcs8);
        key.ok().map(Self).context("the signing key is damaged; restore a backup")
    }

    /// Returns the public key, as a JSON Web Key Set.
    pub fn public_keys(&self) -> Value {
        let mut key = self.jwk();
        key["kid"] = self.key_id().into();
        key["alg"] = "ES256".into();
        key["use"] = "sig".into();
        json!({ "keys": [key] })
    }

    /// Returns the signed attestation result for a status that was worked out at `now`.
    pub fn sign(
        &self,
        device: &DeviceStatus,
        request: &ResultRequest,
        now: Time,
    ) -> Result<String> {
        let appraisal = appraisal(device);
        let build = concat!("hydra-verifier ", env!("CARGO_PKG_VERSION"));
        let verifier = json!({ "developer": "HYDRA", "build": build });
        let is_affirming = appraisal["ear_status"] == "affirming";
        let lasts_ms = if is_affirming { device.expires_in_ms.unwrap_or(0) } else { DENIAL_MS };
        let mut claims = json!({
            "eat_profile": match request.profile {
                Profile::Ietf => "tag:ietf.org,2026:rats/ear#04",
                Profile::Veraison => "tag:github.com,2023:veraison/ear",
            },
            "iat": now.seconds(),
            "exp": Time(now.0.saturating_add(lasts_ms)).seconds(),
            "ear_verifier_id": verifier,
            "ear.verifier-id": verifier,
            "submods": { &device.id: appraisal },
        });
        if let Some(nonce) = &request.nonce {
            claims["eat_nonce"] = nonce.as_str().into();
        }

        let header = json!({ "alg": "ES256", "typ": "JWT", "kid": self.key_id() });
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes());
        let signature = signature.ok().context("the attestation result could not be signed")?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// Returns the public key as a JWK, with its members in the order that a thumbprint needs.
    fn jwk(&self) -> Value {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        json!({ "crv": "P-256", "kty": "EC", "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    /// Returns the key's thumbprint (RFC 7638).
    fn key_id(&self) -> String {
        BASE64.encode(digest(&SHA256, self.jwk().to_string().as_bytes()))
    }
}

fn appraisal(device: &DeviceStatus) -> Value {
    let vector =
        |executables: u8| json!({ "instance-identity": RECOGNISED, "executables": executables });
    // Release 0.1.0 could leave whole domains unmeasured, and with them their code.
    let leaves_code_out = !device.unmeasured_code.is_empty()
        || device.not_measured.iter().any(|memory| memory.what == "everything");
    let (status, vector) = match device.cause {
        Cause::Matches if leaves_code_out => ("affirming", Some(vector(RECOGNISED_AT_BOOT))),
        Cause::Matches => ("affirming", Some(vector(RECOGNISED))),
        Cause::RetiredRelease | Cause::UnassignedRelease => ("warning", Some(vector(UNSAFE))),
        Cause::UnknownRelease | Cause::RestoredWrite => ("warning", Some(vector(UNRECOGNISED))),
        Cause::ChangedMemory => ("contraindicated", Some(vector(CONTRAINDICATED))),
        Cause::Revoked => {
            ("contraindicated", Some(json!({ "instance-identity": CONTRAINDICATED })))
        }
        _ => ("none", None),
    };
    let mut appraisal = json!({
        "hydra_verdict": device.verdict,
        "hydra_cause": device.cause,
        "hydra_platform": device.platform,
        "hydra_release": device.release.as_ref().map(|release| &release.id),
        "hydra_not_measured": device.not_measured,
        "hydra_assumptions": device.assumptions,
    });
    if !device.unmeasured_code.is_empty() {
        appraisal["hydra_unmeasured_code"] = json!(device.unmeasured_code);
    }
    let own_claims = appraisal.clone();
    appraisal["ear_verifier_claims"] = own_claims.clone();
    appraisal["ear.veraison.policy-claims"] = own_claims;
    appraisal["ear_status"] = status.into();
    appraisal["ear.status"] = status.into();
    if let Some(vector) = vector {
        appraisal["ear_trustworthiness_vector"] = vector.clone();
        appraisal["ear.trustworthiness-vector"] = vector;
    }
    appraisal
}
