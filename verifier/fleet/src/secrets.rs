//! The tokens that visitors present, and the secret that signs alerts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::model::name;

/// With fewer characters, a secret could be guessed.
const SHORTEST_SECRET: usize = 16;

const FIX: &str = "make one with `openssl rand -hex 32`";

/// Who may use the page and the API.
#[derive(Default)]
pub struct ApiTokens {
    /// If there is one, reading needs it or an operator's.
    reader: Option<String>,
    /// Each operator's name and token.
    operators: Vec<(String, String)>,
}

/// What a token lets its holder do.
#[derive(Clone, PartialEq)]
pub enum Role {
    /// Read.
    Reader,
    /// Read and act, under this name.
    Operator(String),
}

/// What alerts are signed with, as Standard Webhooks describes.
pub struct WebhookSecret {
    keys: Vec<hmac::Key>,
    /// Why that standard's libraries cannot take it as it is written, if they cannot.
    pub flaw: Option<String>,
}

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
    /// Each line of an operators' file has a name and then a token. A token alone takes the file's name.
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

    /// Whether reading needs a token.
    pub fn guard_reading(&self) -> bool {
        self.reader.is_some()
    }

    /// Whether anyone can act.
    pub fn have_operators(&self) -> bool {
        !self.operators.is_empty()
    }

    /// The role of whoever presents this.
    pub fn role(&self, presented: &[u8]) -> Option<Role> {
        let is = |token: &String| bool::from(presented.ct_eq(token.as_bytes()));
        let operator = self.operators.iter().find(|(_, token)| is(token));
        let operator = operator.map(|(name, _)| Role::Operator(name.clone()));
        operator.or(self.reader.iter().any(is).then_some(Role::Reader))
    }
}

impl WebhookSecret {
    /// The standard's libraries take any secret for Base64, with or without `whsec_` before it. The
    /// first release took one without as plain bytes. So such a secret signs in both ways.
    pub fn load(path: &Path) -> Result<Self> {
        let secret = read_secret(path)?;
        let name = path.display();
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        if let Some(encoded) = secret.strip_prefix("whsec_") {
            let decoded =
                decode(encoded).filter(|_| encoded.trim_end_matches('=').chars().all(is_digit));
            let decoded =
                decoded.with_context(|| format!("{name}: what follows `whsec_` is not Base64"))?;
            return Ok(Self { keys: vec![key(&decoded)], flaw: None });
        }
        let decoded = decode(&secret).filter(|bytes| bytes.len() >= SHORTEST_SECRET / 4 * 3);
        let flaw = decoded.is_none().then(|| {
            format!(
                "{name}: Standard Webhooks libraries cannot read it, because it is not Base64; {FIX}, \
                 or keep the key by writing it as `whsec_` and its Base64"
            )
        });
        let keys = [secret.as_bytes()].into_iter().chain(decoded.as_deref()).map(key).collect();
        Ok(Self { keys, flaw })
    }

    /// The value of the header `webhook-signature`.
    pub(super) fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let signed = format!("{id}.{timestamp}.{body}");
        let tags =
            self.keys.iter().map(|key| BASE64_STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        tags.map(|tag| format!("v1,{tag}")).collect::<Vec<_>>().join(" ")
    }
}

fn is_digit(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '+' || c == '/'
}

/// As the standard's Python library does, which passes over what is not Base64.
fn decode(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let digits = text.trim_end_matches('=').replace(|c: char| !is_digit(c) && c != '=', "");
    GeneralPurpose::new(&alphabet::STANDARD, config)
        .decode(digits)
        .ok()
        .filter(|bytes| !bytes.is_empty())
}
