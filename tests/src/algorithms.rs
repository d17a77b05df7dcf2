//! Checks each of the vault's algorithms against AWS-LC, which shares no code with it.

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der, PublicKeyX509Der};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as sig, KeyPair, UnparsedPublicKey, VerificationAlgorithm};
use aws_lc_rs::{aead, agreement, hkdf, rsa};
use hydra_vault_client::{Error, Flags, Kind, Request};
use sha2::{Digest, Sha256};

use crate::scripted_client::Answer;

const MESSAGE: &[u8] = b"open valve 7";
const CONTEXT: &[u8] = b"pump";

/// Runs the checks through a function that passes one client's requests to the vault.
pub struct Checker<'a>(pub &'a mut dyn FnMut(&Request) -> Answer);

/// A key that AWS-LC has made, in PKCS #8 and X.509 encodings, with its signature of [`MESSAGE`].
struct ForeignKey {
    private: Vec<u8>,
    public: Vec<u8>,
    signature: Vec<u8>,
}

impl Checker<'_> {
    /// Uses a generated key and an imported key of this kind, in every way that the kind allows.
    pub fn check(&mut self, kind: Kind) -> Result<()> {
        match kind {
            Kind::Aes128 => self.aes(kind, &aead::AES_128_GCM),
            Kind::Aes256 => self.aes(kind, &aead::AES_256_GCM),
            _ => self.pair(kind),
        }
        .with_context(|| kind.to_string())
    }

    fn ok(&mut self, request: Request) -> Result<Vec<u8>> {
        self.0(&request).with_context(|| request.operation.to_string())
    }

    fn gives(&mut self, request: Request, expected: &[u8]) -> Result<()> {
        ensure!(self.ok(request)? == expected, "{} gave the wrong bytes", request.operation);
        Ok(())
    }

    fn refuses(&mut self, request: Request, error: Error) -> Result<()> {
        let answer = self.0(&request);
        ensure!(answer == Err(error), "{} gave {answer:?}, and not {error:?}", request.operation);
        Ok(())
    }

    fn pair(&mut self, kind: Kind) -> Result<()> {
        let ForeignKey { private, public, signature } = foreign_key(kind)?;
        let made = self.ok(Request::generate("made", kind))?;
        self.gives(Request::public_key("made"), &made)?;
        self.gives(Request::import("given", kind, &private), &public)?;
        for (name, public) in [("made", &made), ("given", &public)] {
            for (flags, algorithm) in signatures(kind) {
                let digest = Sha256::digest(MESSAGE);
                let signed = if flags.has(Flags::DIGEST) { &digest[..] } else { MESSAGE };
                let signature = self.ok(Request::sign(name, signed).with(flags))?;
                UnparsedPublicKey::new(algorithm, public)
                    .verify(MESSAGE, &signature)
                    .context("AWS-LC refuses a signature")?;
                self.ok(Request::verify(name, signed, &signature).with(flags))?;
            }
        }
        self.ok(Request::import("half", kind, &public).with(Flags::VOLATILE))?;
        self.ok(Request::verify("half", MESSAGE, &signature))?;
        self.refuses(Request::verify("half", b"open valve 8", &signature), Error::BadSignature)?;
        self.refuses(Request::sign("half", MESSAGE), Error::WrongKind)?;
        self.refuses(Request::get("given"), Error::WrongKind)?;
        match kind {
            Kind::P256 => self.ecdh(&made)?,
            Kind::Rsa2048 | Kind::Rsa3072 | Kind::Rsa4096 => self.oaep(&made, &private)?,
            _ => self.refuses(Request::encrypt("made", MESSAGE, &[]), Error::WrongKind)?,
        }
        self.delete(&["made", "given", "half"])
    }

    fn oaep(&mut self, made: &[u8], given: &[u8]) -> Result<()> {
        let scheme = &rsa::OAEP_SHA256_MGF1SHA256;
        let mut buffer = [0; 512];
        let public = rsa::OaepPublicEncryptingKey::new(rsa::PublicEncryptingKey::from_der(made)?)?;
        let ciphertext = public.encrypt(scheme, MESSAGE, &mut buffer, Some(CONTEXT))?;
        self.gives(Request::decrypt("made", ciphertext, CONTEXT), MESSAGE)?;
        self.refuses(Request::decrypt("made", ciphertext, b"other"), Error::BadCiphertext)?;

        let private =
            rsa::OaepPrivateDecryptingKey::new(rsa::PrivateDecryptingKey::from_pkcs8(given)?)?;
        let ciphertext = self.ok(Request::encrypt("half", MESSAGE, CONTEXT))?;
        let plaintext = private.decrypt(scheme, &ciphertext, &mut buffer, Some(CONTEXT))?;
        ensure!(plaintext == MESSAGE, "it encrypts wrongly");
        Ok(())
    }

    fn ecdh(&mut self, made: &[u8]) -> Result<()> {
        let own = agreement::PrivateKey::generate(&agreement::ECDH_P256)?;
        let point = own.compute_public_key()?;
        let made = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, made);
        let refusal = anyhow::anyhow!("AWS-LC refuses the key");
        let shared = agreement::agree(&own, made, refusal, |bytes| Ok(bytes.to_vec()))?;
        self.gives(Request::agree("made", point.as_ref()), &shared)?;
        let mut off_the_curve = point.as_ref().to_vec();
        off_the_curve[64] ^= 1;
        self.refuses(Request::agree("made", &off_the_curve), Error::BadKey)?;
        self.derive("made", point.as_ref(), &shared)
    }

    fn derive(&mut self, name: &str, peer: &[u8], material: &[u8]) -> Result<()> {
        self.ok(Request::derive(name, peer, CONTEXT, "derived", Kind::Aes256))?;
        let pseudorandom = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(material);
        self.gcm("derived", pseudorandom.expand(&[CONTEXT], &aead::AES_256_GCM)?.into())?;
        self.delete(&["derived"])
    }

    fn aes(&mut self, kind: Kind, algorithm: &'static aead::Algorithm) -> Result<()> {
        let key = &Sha256::digest(kind.to_string())[..algorithm.key_len()];
        self.ok(Request::import("given", kind, key))?;
        self.gcm("given", aead::UnboundKey::new(algorithm, key)?)?;
        self.derive("given", &[], key)?;
        ensure!(self.ok(Request::generate("made", kind))?.is_empty(), "it tells of a secret key");
        let ciphertext = self.ok(Request::encrypt("made", MESSAGE, &[]))?;
        self.gives(Request::decrypt("made", &ciphertext, &[]), MESSAGE)?;
        self.refuses(Request::decrypt("given", &ciphertext, &[]), Error::BadCiphertext)?;
        self.refuses(Request::public_key("made"), Error::WrongKind)?;
        self.delete(&["made", "given"])
    }

    fn gcm(&mut self, name: &str, key: aead::UnboundKey) -> Result<()> {
        let key = aead::LessSafeKey::new(key);
        let mut sealed = self.ok(Request::encrypt(name, MESSAGE, CONTEXT))?;
        let (nonce, rest) = sealed.split_first_chunk_mut().context("it has no nonce")?;
        let nonce = aead::Nonce::assume_unique_for_key(*nonce);
        let opened = key.open_in_place(nonce, aead::Aad::from(CONTEXT), rest)?;
        ensure!(opened == MESSAGE, "it encrypts wrongly");

        let nonce = aead::Nonce::assume_unique_for_key([7; 12]);
        let mut sealed = MESSAGE.to_vec();
        key.seal_in_place_append_tag(nonce, aead::Aad::from(CONTEXT), &mut sealed)?;
        let sealed = [&[7; 12], &sealed[..]].concat();
        self.gives(Request::decrypt(name, &sealed, CONTEXT), MESSAGE)?;
        self.refuses(Request::decrypt(name, &sealed, &[]), Error::BadCiphertext)
    }

    fn delete(&mut self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.ok(Request::delete(name)).map(drop))
    }
}

/// Returns each way in which a kind of key signs, with AWS-LC's algorithm for verifying it.
fn signatures(kind: Kind) -> Vec<(Flags, &'static dyn VerificationAlgorithm)> {
    match kind {
        Kind::P256 => vec![
            (Flags::NONE, &sig::ECDSA_P256_SHA256_ASN1),
            (Flags::FIXED | Flags::DIGEST, &sig::ECDSA_P256_SHA256_FIXED),
        ],
        Kind::Ed25519 => vec![(Flags::NONE, &sig::ED25519)],
        Kind::MlDsa44 => vec![(Flags::NONE, &sig::ML_DSA_44)],
        Kind::MlDsa65 => vec![(Flags::NONE, &sig::ML_DSA_65)],
        Kind::MlDsa87 => vec![(Flags::NONE, &sig::ML_DSA_87)],
        _ => vec![
            (Flags::NONE, &sig::RSA_PKCS1_2048_8192_SHA256),
            (Flags::PSS | Flags::DIGEST, &sig::RSA_PSS_2048_8192_SHA256),
        ],
    }
}

fn foreign_key(kind: Kind) -> Result<ForeignKey> {
    fn of(
        private: &[u8],
        public: &impl AsDer<PublicKeyX509Der<'static>>,
        signature: &[u8],
    ) -> Result<ForeignKey> {
        let public = public.as_der()?.as_ref().into();
        Ok(ForeignKey { private: private.into(), public, signature: signature.into() })
    }
    let rng = SystemRandom::new();
    let rsa = |size: rsa::KeySize| {
        let pair = rsa::KeyPair::generate(size)?;
        let private: Pkcs8V1Der = pair.as_der()?;
        let mut signature = vec![0; size.len()];
        pair.sign(&sig::RSA_PKCS1_SHA256, &rng, MESSAGE, &mut signature)?;
        of(private.as_ref(), pair.public_key(), &signature)
    };
    let lattice = |algorithm: &'static sig::PqdsaSigningAlgorithm| {
        let pair = sig::PqdsaKeyPair::generate(algorithm)?;
        let mut signature = vec![0; algorithm.signature_len()];
        pair.sign(MESSAGE, &mut signature)?;
        of(pair.to_pkcs8v1()?.as_ref(), pair.public_key(), &signature)
    };
    match kind {
        Kind::P256 => {
            let pair = sig::EcdsaKeyPair::generate(&sig::ECDSA_P256_SHA256_ASN1_SIGNING)?;
            of(pair.to_pkcs8v1()?.as_ref(), pair.public_key(), pair.sign(&rng, MESSAGE)?.as_ref())
        }
        Kind::Ed25519 => {
            let pair = sig::Ed25519KeyPair::generate()?;
            of(pair.to_pkcs8v1()?.as_ref(), pair.public_key(), pair.sign(MESSAGE).as_ref())
        }
        Kind::Rsa2048 => rsa(rsa::KeySize::Rsa2048),
        Kind::Rsa3072 => rsa(rsa::KeySize::Rsa3072),
        Kind::Rsa4096 => rsa(rsa::KeySize::Rsa4096),
        Kind::MlDsa44 => lattice(&sig::ML_DSA_44_SIGNING),
        Kind::MlDsa65 => lattice(&sig::ML_DSA_65_SIGNING),
        Kind::MlDsa87 => lattice(&sig::ML_DSA_87_SIGNING),
        _ => bail!("nothing checks this kind"),
    }
}
