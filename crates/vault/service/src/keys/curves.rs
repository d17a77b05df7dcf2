//! P-256 and Ed25519. Both sign deterministically, so neither needs entropy for that.

use hydra_vault_client::{Error, Flags};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{self, Signature};
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey};
use x509_cert::AlgorithmIdentifier;
use x509_cert::der::oid::db::{rfc5912, rfc8410};

use super::{Bytes, Key, Pair, allow, digest};
use crate::random::Random;

pub struct P256(Pair<ecdsa::SigningKey, ecdsa::VerifyingKey>);

impl P256 {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let private = match <&[u8; 32]>::try_from(bytes) {
            Ok(scalar) => p256::SecretKey::from_bytes(scalar.into()).ok(),
            Err(_) => p256::SecretKey::from_pkcs8_der(bytes).ok(),
        };
        let private =
            private.or_else(|| p256::SecretKey::from_sec1_der(bytes).ok()).map(Into::into);
        Pair::new(private, |key: &ecdsa::SigningKey| *key.verifying_key(), || point(bytes))
            .map(Self)
    }
}

/// Parses a public key in DER or as a bare point, and checks that the point is on the curve.
fn point(bytes: &[u8]) -> Option<ecdsa::VerifyingKey> {
    let bare = || ecdsa::VerifyingKey::from_sec1_bytes(bytes).ok();
    ecdsa::VerifyingKey::from_public_key_der(bytes).ok().or_else(bare)
}

impl Key for P256 {
    fn is_private(&self) -> bool {
        self.0.private.is_some()
    }

    fn public_key(&self) -> Bytes {
        self.0.encode()
    }

    fn signature_algorithm(&self) -> Result<AlgorithmIdentifier, Error> {
        Ok(AlgorithmIdentifier { oid: rfc5912::ECDSA_WITH_SHA_256, parameters: None })
    }

    fn sign(&self, message: &[u8], flags: Flags, _: &mut Random) -> Bytes {
        allow(flags, Flags::DIGEST | Flags::FIXED)?;
        let signature = hydra_crypto::sign_p256(self.0.private()?, &digest(message, flags)?);
        let is_fixed = flags.has(Flags::FIXED);
        Ok(if is_fixed { signature.to_vec() } else { signature.to_der().as_bytes().into() })
    }

    fn verify(&self, message: &[u8], signature: &[u8], flags: Flags) -> Result<bool, Error> {
        allow(flags, Flags::DIGEST | Flags::FIXED)?;
        let parse =
            if flags.has(Flags::FIXED) { Signature::from_slice } else { Signature::from_der };
        let digest = digest(message, flags)?;
        let Ok(signature) = parse(signature) else { return Ok(false) };
        Ok(self.0.public.verify_prehash(&digest, &signature).is_ok())
    }

    fn agree(&self, peer: &[u8]) -> Bytes {
        let own = self.0.private()?.as_nonzero_scalar();
        let peer = point(peer).ok_or(Error::BadKey)?;
        Ok(p256::ecdh::diffie_hellman(own, peer.as_affine()).raw_secret_bytes().to_vec())
    }
}

pub struct Ed25519(Pair<ed25519_dalek::SigningKey, ed25519_dalek::VerifyingKey>);

impl Ed25519 {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        use ed25519_dalek::{SigningKey, VerifyingKey};
        let private =
            SigningKey::try_from(bytes).ok().or_else(|| SigningKey::from_pkcs8_der(bytes).ok());
        let public = || VerifyingKey::from_public_key_der(bytes).ok();
        Pair::new(private, SigningKey::verifying_key, public).map(Self)
    }
}

impl Key for Ed25519 {
    fn is_private(&self) -> bool {
        self.0.private.is_some()
    }

    fn public_key(&self) -> Bytes {
        self.0.encode()
    }

    fn signature_algorithm(&self) -> Result<AlgorithmIdentifier, Error> {
        Ok(AlgorithmIdentifier { oid: rfc8410::ID_ED_25519, parameters: None })
    }

    fn sign(&self, message: &[u8], flags: Flags, _: &mut Random) -> Bytes {
        allow(flags, Flags::NONE)?;
        Ok(self.0.private()?.sign(message).to_vec())
    }

    fn verify(&self, message: &[u8], signature: &[u8], flags: Flags) -> Result<bool, Error> {
        allow(flags, Flags::NONE)?;
        let Ok(signature) = signature.try_into() else { return Ok(false) };
        Ok(self.0.public.verify_strict(message, &signature).is_ok())
    }
}
