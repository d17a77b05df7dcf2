//! ML-DSA of FIPS 204: pure, hedged, and with an empty context. A private key is stored as a seed.

use hydra_vault_client::{Error, Flags};
use ml_dsa::pkcs8::der::AnyRef;
use ml_dsa::pkcs8::spki::AssociatedAlgorithmIdentifier;
use ml_dsa::pkcs8::{DecodePrivateKey, DecodePublicKey};
use ml_dsa::{Keypair, MlDsaParams, Signature, SigningKey, VerifyingKey};
use x509_cert::AlgorithmIdentifier;

use super::{Bytes, Key, Pair, allow};
use crate::random::Random;

pub trait Level: MlDsaParams + AssociatedAlgorithmIdentifier<Params = AnyRef<'static>> {}

impl<P: MlDsaParams + AssociatedAlgorithmIdentifier<Params = AnyRef<'static>>> Level for P {}

pub struct MlDsa<P: Level>(Pair<SigningKey<P>, VerifyingKey<P>>);

impl<P: Level> MlDsa<P> {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let private = match bytes.try_into() {
            Ok(seed) => Some(SigningKey::from_seed(seed)),
            Err(_) => SigningKey::from_pkcs8_der(bytes).ok(),
        };
        let public = || VerifyingKey::from_public_key_der(bytes).ok();
        Pair::new(private, SigningKey::verifying_key, public).map(Self)
    }
}

impl<P: Level> Key for MlDsa<P>
where
    Self: Send + Sync,
{
    fn is_private(&self) -> bool {
        self.0.private.is_some()
    }

    fn public_key(&self) -> Bytes {
        self.0.encode()
    }

    fn signature_algorithm(&self) -> Result<AlgorithmIdentifier, Error> {
        Ok(AlgorithmIdentifier { oid: P::ALGORITHM_IDENTIFIER.oid, parameters: None })
    }

    fn sign(&self, message: &[u8], flags: Flags, random: &mut Random) -> Bytes {
        allow(flags, Flags::NONE)?;
        let signature = self.0.private()?.expanded_key().sign_randomized(message, &[], random);
        Ok(signature.map_err(|_| Error::BadRequest)?.encode().to_vec())
    }

    fn verify(&self, message: &[u8], signature: &[u8], flags: Flags) -> Result<bool, Error> {
        allow(flags, Flags::NONE)?;
        let is_right =
            |parsed: Signature<P>| self.0.public.verify_with_context(message, &[], &parsed);
        Ok(signature.try_into().is_ok_and(is_right))
    }
}
