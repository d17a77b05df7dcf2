//! Reads the release key and its certificate, and signs manifests with the key.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hydra_recovery::signed::{HEADER, Manifest, Number, Signed};
use rsa::pkcs1::{ALGORITHM_OID, RsaPrivateKeyRef, RsaPublicKeyRef, UintRef};
use rsa::pkcs8::PrivateKeyInfoRef;
use rsa::{BoxedUint, PrivateKey};
use sha2::{Digest, Sha256};
use x509_cert::Certificate;
use x509_cert::der::{Decode, SliceReader};
use zerocopy::{FromZeros, IntoBytes};
use zeroize::Zeroizing;

const FIX: &str = "make a key and its certificate as in docs/guides/verified-boot.md";

/// An RSA-2048 private key, whose signatures U-Boot and the recovery domain can check.
pub struct ReleaseKey {
    key: PrivateKey,
    pub(super) modulus: Number,
}

/// Returns the modulus of the key that a certificate is for. The certificate is in PEM or DER.
pub fn public_key(path: &Path) -> Result<Number> {
    let file = hydra_files::read(path, 1 << 20, FIX)?;
    let pem = pem_block(&file, "CERTIFICATE");
    // A `TRUSTED CERTIFICATE` block has more data after the certificate, which `decode` ignores.
    let certificate = Certificate::decode(&mut SliceReader::new(pem.as_deref().unwrap_or(&file))?);
    let certificate =
        certificate.ok().with_context(|| format!("{}: it holds no certificate", path.display()))?;
    let key = &certificate.tbs_certificate().subject_public_key_info().subject_public_key;
    let key = RsaPublicKeyRef::from_der(key.raw_bytes()).ok();
    key.and_then(|key| modulus(key.modulus)).with_context(|| not_rsa_2048(path))
}

impl ReleaseKey {
    /// Reads a key in PEM, and refuses one that no device could use.
    pub fn load(path: &Path) -> Result<Self> {
        let der = read_private_key(path)?;
        // PKCS #8 wraps the key's PKCS #1 form, and names the algorithm that the key is for.
        let pkcs8 = PrivateKeyInfoRef::from_der(&der).ok();
        let pkcs1 = pkcs8.as_ref().map_or(&der[..], |info| info.private_key.as_bytes());
        let key = RsaPrivateKeyRef::from_der(pkcs1).ok().with_context(|| not_rsa_2048(path))?;
        let modulus = modulus(key.modulus).with_context(|| not_rsa_2048(path))?;
        let is_only_for_pss = pkcs8.is_some_and(|info| info.algorithm.oid != ALGORITHM_OID);
        let problem =
            "its public exponent is not 65537, or it is only for PSS, so no device could check it";
        let is_usable = !is_only_for_pss && key.public_exponent.as_bytes() == [1, 0, 1];
        ensure!(is_usable, "{}: {problem}", path.display());

        let key = signing_key(&key).with_context(|| format!("{} is damaged", path.display()))?;
        let key = Self { key, modulus };
        let trial = key.sign_manifest(Manifest { header: HEADER, ..Manifest::new_zeroed() })?;
        ensure!(
            trial.is_signed_by(&modulus),
            "no device would accept what {} signs",
            path.display()
        );
        Ok(key)
    }

    pub fn sign_manifest(&self, manifest: Manifest) -> Result<Signed> {
        Ok(Signed { manifest, signature: self.sign(manifest.as_bytes())? })
    }

    pub(super) fn sign(&self, message: &[u8]) -> Result<Number> {
        let digest = Sha256::digest(message);
        let signature = self
            .key
            .pkcs1v15_sign_prehash_with_rng::<Sha256, _>(&mut getrandom::SysRng, &digest)?;
        Ok(signature[..].try_into()?)
    }
}

/// Converts a parsed key. The `rsa` crate's own conversion would refuse one with over two primes.
fn signing_key(key: &RsaPrivateKeyRef) -> rsa::Result<PrivateKey> {
    let number = |number: UintRef| BoxedUint::from_be_slice_vartime(number.as_bytes());
    let further = key.other_prime_infos.iter().flatten().map(|info| info.prime);
    let primes = [key.prime1, key.prime2].into_iter().chain(further).map(number).collect();
    let e = number(key.public_exponent);
    PrivateKey::from_components(number(key.modulus), e, number(key.private_exponent), primes)
}

/// Returns the DER bytes of the private key in a PEM file.
fn read_private_key(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let mut file = Zeroizing::new(hydra_files::read(path, 1 << 20, FIX)?);
    // `openssl` knows every cipher that may protect a key, and asks for the passphrase itself.
    let marks = [&b"BEGIN ENCRYPTED"[..], b"4,ENCRYPTED"];
    if marks.iter().any(|mark| file.windows(mark.len()).any(|bytes| bytes == *mark)) {
        let output = Command::new("openssl").args(["pkey", "-in"]).arg(path).output();
        let output = output.context("cannot run openssl; install it")?;
        ensure!(output.status.success(), "openssl cannot decrypt {}", path.display());
        file = Zeroizing::new(output.stdout);
    }
    let key = pem_block(&file, "PRIVATE KEY");
    key.with_context(|| format!("{}: it holds no private key", path.display()))
}

/// Decodes the first PEM block whose label ends in `label`. Like OpenSSL, and unlike the `rsa`
/// crate, this accepts other blocks and text around the block, and lines of any length.
fn pem_block(file: &[u8], label: &str) -> Option<Zeroizing<Vec<u8>>> {
    let text = Zeroizing::new(String::from_utf8_lossy(file).into_owned());
    let mut blocks = text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));
    let (_, rest) = blocks.find(|(found, _)| found.ends_with(label))?;
    let digits =
        Zeroizing::new(String::from_iter(rest.split_once("-----END ")?.0.split_whitespace()));
    BASE64_STANDARD.decode(digits.as_bytes()).ok().map(Zeroizing::new)
}

/// Returns the bytes of a modulus that has exactly 2,048 bits. U-Boot refuses even 2,047.
fn modulus(number: UintRef) -> Option<Number> {
    Number::try_from(number.as_bytes()).ok().filter(|modulus| modulus[0] >= 0x80)
}

fn not_rsa_2048(path: &Path) -> String {
    format!("{}: its key is not RSA-2048", path.display())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pem_block_is_found_among_text_and_other_blocks() {
        let file = b"Bag Attributes \xff\r\n-----BEGIN CERTIFICATE-----\r\nYQ==\r\n\
            -----END CERTIFICATE-----\r\n-----BEGIN RSA PRIVATE KEY----- \r\na2\r\nV5 \r\n\
            -----END RSA PRIVATE KEY-----\r\nmore text";
        assert_eq!(*super::pem_block(file, "PRIVATE KEY").unwrap(), b"key");
        assert_eq!(*super::pem_block(file, "CERTIFICATE").unwrap(), b"a");
        assert!(super::pem_block(file, "PUBLIC KEY").is_none());
    }
}
