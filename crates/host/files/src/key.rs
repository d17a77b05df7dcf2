//! Reads and makes key files. No error message quotes any part of a key.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hydra_protocol::DeviceKey;
use zeroize::Zeroizing;

use crate::{FileError, Visibility};

const PREFIX: &str = "hydra-key-v";
const FIX: &str = "restore the key file that the device was provisioned with";

pub fn load(path: &Path) -> Result<DeviceKey, FileError> {
    parse(&crate::read_text(path, FIX)?, path)
}

/// Returns whether `text` contains what could be a key, and so must not be shown to anyone.
pub fn could_be_in(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() == 64)
}

/// Removes keys from `text`: any with a key file's prefix, and bare digits that `is_key` accepts.
pub fn hide<E>(
    text: &str,
    mut is_key: impl FnMut(&DeviceKey) -> Result<bool, E>,
) -> Result<String, E> {
    const HIDDEN: &str = "[key removed]";
    let mut shown = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        let mut bytes = Zeroizing::new([0; 32]);
        let digits = rest.get(..64).is_some_and(|d| hex::decode_to_slice(d, &mut *bytes).is_ok());
        if digits && (shown.ends_with(&format!("{PREFIX}1:")) || is_key(&DeviceKey::new(*bytes))?) {
            shown.push_str(HIDDEN);
            rest = &rest[64..];
        } else {
            let mut chars = rest.chars();
            shown.extend(chars.next());
            rest = chars.as_str();
        }
    }
    Ok(shown)
}

/// Parses the text of a key file. `path` is only for error messages.
pub fn parse(text: &str, path: &Path) -> Result<DeviceKey, FileError> {
    let text = Zeroizing::new(text.to_ascii_lowercase());
    let digits = match text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once(':')) {
        Some(("1", digits)) => digits,
        Some((version, _)) if version.parse::<u8>().is_ok() => {
            return Err(FileError::version(path, version));
        }
        // A key may also be bare digits, as `openssl rand -hex 32` prints them.
        _ => &text,
    };
    let mut bytes = Zeroizing::new([0; 32]);
    if hex::decode_to_slice(digits.trim(), &mut *bytes).is_err() {
        let problem = format!("it is not a key, which is `{PREFIX}1:` and 64 hex digits");
        return Err(FileError::new(path, problem, FIX));
    }
    if *bytes == [0; 32] {
        return Err(FileError::new(path, "the key is all zeros", FIX));
    }
    Ok(DeviceKey::new(*bytes))
}

/// Reads a key file, after creating it with a random key if it does not exist.
pub fn load_or_create(path: &Path) -> Result<DeviceKey, FileError> {
    load_or_save(path, &random(path)?)
}

/// Generates a key. `path` is the file that it is meant for, and is only for error messages.
pub fn random(path: &Path) -> Result<DeviceKey, FileError> {
    let mut bytes = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *bytes).map_err(|error| {
        FileError::new(path, format!("no randomness for a key: {error}"), "check the host")
    })?;
    Ok(DeviceKey::new(*bytes))
}

/// Reads a key file, after creating it with `key` if it does not exist.
pub fn load_or_save(path: &Path, key: &DeviceKey) -> Result<DeviceKey, FileError> {
    if !path.exists() {
        let digits = Zeroizing::new(hex::encode(key.expose()));
        let text = Zeroizing::new([PREFIX, "1:", &digits, "\n"].concat());
        crate::create(path, text.as_bytes(), Visibility::Secret)?;
    }
    load(path)
}

/// Returns whether anyone but its owner can read the file.
pub fn is_exposed(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o044 != 0)
}
