//! Reads the API tokens that visitors present, and the secret that signs alerts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::model::name;

/// With fewer characters, a secret could be guessed.
const SHORTEST_SECRET: usize = 16;
const SHORTEST_KEY: usize = SHORTEST_SECRET / 4 * 3;

const FIX: &str = "make one with `openssl rand -hex 32`";

/// Who may use the page and the API.
#[derive(Default)]
pub struct ApiTokens {
    /// If there is a reader's token, reading needs either that or an operator's.
    reader: Option<String>,
    /// Each operator's name and token.
    operators: Vec<(String, String)>,
}

#[derive(Clone, PartialEq)]
pub enum Role {
    Reader,
    /// The holder may read, and act under this name.
    Operator(String),
}

/// The key that signs alerts, as Standard Webhooks describes.
pub struct WebhookSecret(hmac::Key);

fn checked(secret: &str, place: impl std::fmt::Display) -> Result<String> {
    let fits =
        secret.len() >= SHORTEST_SECRET && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        fits,
        "{place}: a secret is one word of {SHORTEST_SECRET} or more ASCII characters; {FIX}"
    );
    Ok(secret.into())
}

fn read_secret(path: &Path) -> Result<String> {
    checked(hydra_files::read_text(path, FIX)?.trim(), path.display())
}

impl ApiTokens {
    /// Reads the token files. Each line of an operators' file has a name and then a token. A token
    /// without a name takes the file's name.
    pub fn load(reader: Option<&Path>, operators: &[PathBuf]) -> Result<Self> {
        let mut tokens = Self { reader: reader.map(read_secret).transpose()?, ..Self::default() };
        for path in operators {
            let text = hydra_files::read_text(path, "give it a line of a name and a token")?;
            let lines = (1..).zip(text.lines().map(str::trim));
            for (number, line) in
                lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            {
                let place = format!("{}: line {number}", path.display());
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                let (who, token) = line.rsplit_once(char::is_whitespace).unwrap_or((&stem, line));
                let token = checked(token, &place)?;
                ensure!(
                    tokens.role(token.as_bytes()).is_none(),
                    "{place}: someone has that token already"
                );
                let who = name(who.trim_end_matches([' ', '\t', ':', '='])).context(place)?;
                tokens.operators.push((who, token));
            }
        }
        Ok(tokens)
    }

    pub fn is_needed_to_read(&self) -> bool {
        self.reader.is_some()
    }

    pub fn have_operators(&self) -> bool {
        !self.operators.is_empty()
    }

    /// Returns the role of a presented token, which is compared in constant time.
    pub fn role(&self, presented: &[u8]) -> Option<Role> {
        let is = |token: &String| bool::from(presented.ct_eq(token.as_bytes()));
        let operator = self.operators.iter().find(|(_, token)| is(token));
        let operator = operator.map(|(name, _)| Role::Operator(name.clone()));
        operator.or(self.reader.iter().any(is).then_some(Role::Reader))
    }
}

impl WebhookSecret {
    /// Reads the secret as the standard's libraries do: as Base64, after any prefix `whsec_`.
    pub fn load(path: &Path) -> Result<Self> {
        let secret = read_secret(path)?;
        let name = path.display();
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => decode(encoded)
                .filter(|_| encoded.trim_end_matches('=').chars().all(is_base64_digit))
                .with_context(|| format!("{name}: what follows `whsec_` is not Base64; {FIX}"))?,
            None => decode(&secret).filter(|key| key.len() >= SHORTEST_KEY).with_context(|| {
                format!(
                    "{name}: Standard Webhooks libraries cannot read it, because it is not Base64; \
                     {FIX}, or keep the key by writing it as `whsec_` and its Base64"
                )
            })?,
        };
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    /// Returns the value of the header `webhook-signature`.
    pub(crate) fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag = hmac::sign(&self.0, format!("{id}.{timestamp}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }
}

fn is_base64_digit(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '+' || c == '/'
}

/// Decodes Base64 as the standard's Python library does, which skips all other characters.
fn decode(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let digits = text.trim_end_matches('=').replace(|c: char| !is_base64_digit(c) && c != '=', "");
    GeneralPurpose::new(&alphabet::STANDARD, config)
        .decode(digits)
        .ok()
        .filter(|bytes| !bytes.is_empty())
}
