//! Reads certificates, certificate requests and keys from PEM files.

use std::path::Path;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, CertificateSigningRequestDer, PrivateKeyDer, SubjectPublicKeyInfoDer,
};

const FIX: &str = "give a PEM file";

/// Returns the file's certificates, of which there must be at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.with_context(|| format!("{}: it has no whole certificate; {FIX}", path.display()))
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    first(path, "private key, or only one with a passphrase")
}

/// Returns the file's first public key, as DER.
pub fn public_key(path: &Path) -> Result<Vec<u8>> {
    Ok(first::<SubjectPublicKeyInfoDer>(path, "whole public key")?.to_vec())
}

/// Returns the file's first certificate request, as DER.
pub fn certificate_request(path: &Path) -> Result<Vec<u8>> {
    Ok(first::<CertificateSigningRequestDer>(path, "whole certificate request")?.to_vec())
}

fn first<T: PemObject>(path: &Path, what: &str) -> Result<T> {
    let object = T::from_pem_slice(read(path)?.as_bytes()).ok();
    object.with_context(|| format!("{}: it has no {what}; {FIX}", path.display()))
}

/// Reads the file with each line trimmed, since pasted PEM is often indented.
fn read(path: &Path) -> Result<String> {
    Ok(hydra_files::read_text(path, FIX)?.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}
