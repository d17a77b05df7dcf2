//! Signs an update's manifest, and reads the public key, with the `openssl` command.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hydra_recovery::signed::{HEADER, Manifest, Number, Signed};
use zerocopy::{FromZeros, IntoBytes};

/// Signs with an RSA-2048 private key in PEM.
pub fn sign_manifest(manifest: Manifest, key: &Path) -> Result<Signed> {
    let modulus = private_key(key)?;
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(manifest.as_bytes())?;
    let signature = openssl(&["dgst", "-sha256", "-sign"], key, &[file.path().as_os_str()])?;
    let signed = Signed { manifest, signature: signature[..].try_into()? };
    let problem =
        "its public exponent is not 65537, or it is only for PSS, so no device could check it";
    ensure!(signed.is_signed_by(&modulus), "{}: {problem}", key.display());
    Ok(signed)
}

/// Returns the modulus of a private key, if U-Boot and the recovery domain can check what it signs.
pub fn check_key(key: &Path) -> Result<Number> {
    sign_manifest(Manifest { header: HEADER, ..Manifest::new_zeroed() }, key)?;
    private_key(key)
}

fn private_key(key: &Path) -> Result<Number> {
    modulus(&openssl(&["rsa", "-noout", "-modulus", "-in"], key, &[])?, key)
}

/// The modulus of the key that a certificate is for.
pub fn public_key(certificate: &Path) -> Result<Number> {
    modulus(&openssl(&["x509", "-noout", "-modulus", "-in"], certificate, &[])?, certificate)
}

fn modulus(said: &[u8], file: &Path) -> Result<Number> {
    let mut modulus: Number = [0; _];
    let digits = said.strip_prefix(b"Modulus=").unwrap_or_default();
    let decoded = hex::decode_to_slice(digits.trim_ascii(), &mut modulus).ok();
    // A modulus of 2,041 to 2,047 bits has as many digits, and U-Boot refuses it.
    decoded
        .filter(|()| modulus[0] >= 0x80)
        .with_context(|| format!("{}: its key is not RSA-2048", file.display()))?;
    Ok(modulus)
}

fn openssl(before: &[&str], file: &Path, after: &[&OsStr]) -> Result<Vec<u8>> {
    let output = Command::new("openssl").args(before).arg(file).args(after).output();
    let output = output.context("cannot run openssl; install it")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next().unwrap_or_default();
    ensure!(output.status.success(), "openssl cannot use {}: {complaint}", file.display());
    Ok(output.stdout)
}
