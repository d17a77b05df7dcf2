//! The subcommands of `hydra-tee` that use the PKCS #11 token.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use clap::{Subcommand, ValueEnum, value_parser};
use cryptoki_sys::*;
use hydra_pkcs11::{Attributes, Object, Token, padded, template_for};
use hydra_token::messages::{KeyName, PIN_BYTES, Refusal, Role};
use hydra_vault_client::Kind;
use spki::der::pem::{self, LineEnding};

/// The most bytes that `put` accepts, which leaves room for the object's other attributes.
const DATA_BYTES: usize = 14 << 10;

const LABEL_BYTES: usize = 255;

#[derive(Subcommand)]
pub enum Service {
    /// Sets up a new PKCS #11 token, with the officer's and the user's PIN
    Init {
        /// The name by which applications know the token
        #[arg(long, default_value = "hydra")]
        label: String,
    },
    /// Writes random bytes, in hexadecimal
    Random {
        /// How many bytes to write
        #[arg(value_parser = value_parser!(u32).range(..=1 << 20))]
        bytes: u32,
        /// Write raw bytes instead of hexadecimal
        #[arg(long)]
        raw: bool,
    },
    /// Stores standard input under a label, and replaces any data with that label
    Put { label: String },
    /// Writes the data that is stored under a label
    Get { label: String },
    /// Makes a key pair, and writes its public half as PEM
    Generate {
        label: String,
        /// The kind of key pair
        #[arg(long, default_value = "p256", ignore_case = true)]
        kind: KeyKind,
    },
    /// Lists all objects, with the vault's name for each private key
    List,
    /// Destroys every object with a label
    Delete { label: String },
    /// Writes the device's signed evidence, which says that a key is in its vault
    Evidence {
        label: String,
        /// The nonce from the party that will check the evidence: 8 to 64 bytes
        #[arg(long, value_name = "HEX")]
        nonce: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum KeyKind {
    P256,
    Ed25519,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl Service {
    pub fn run(self, token: &mut Token) -> Result<()> {
        if !matches!(self, Self::Init { .. } | Self::Random { .. }) {
            token.login(Role::User, &pin("HYDRA_PIN")?)?;
        }
        let output = match self {
            Self::Init { label } => init(&label, token).map(|()| Vec::new())?,
            Self::Random { bytes, raw } => {
                let mut bytes = vec![0; bytes as usize];
                token.random(&mut bytes)?;
                if raw { bytes } else { (hex::encode(bytes) + "\n").into() }
            }
            Self::Put { label } => put(&label, token).map(|()| Vec::new())?,
            Self::Get { label } => {
                only(CKO_DATA, &label, token)?.attributes.get(CKA_VALUE).unwrap_or_default().into()
            }
            Self::Generate { label, kind } => generate(&label, kind, token)?.into(),
            Self::List => {
                String::from_iter(token.find(&Attributes::default())?.iter().map(line)).into()
            }
            Self::Delete { label } => {
                let found = token.find(&labelled(&label)?)?;
                ensure!(!found.is_empty(), "nothing has the label {label:?}");
                found.iter().try_for_each(|object| token.discard(object.id)).map(|()| Vec::new())?
            }
            Self::Evidence { label, nonce } => {
                let nonce =
                    hex::decode(nonce.trim()).ok().filter(|nonce| (8..=64).contains(&nonce.len()));
                let key = only(CKO_PRIVATE_KEY, &label, token)?;
                let nonce = nonce.context("give a nonce of 8 to 64 bytes, in hexadecimal")?;
                token.evidence(&key, &nonce)?
            }
        };
        let mut out = io::stdout();
        out.write_all(&output).and_then(|()| out.flush()).context("cannot write the result")
    }
}

/// Reads a PIN from the environment, because any user could read a command-line argument.
fn pin(variable: &str) -> Result<Vec<u8>> {
    Ok(std::env::var_os(variable).with_context(|| format!("put the PIN in {variable}"))?.into_vec())
}

fn init(label: &str, token: &mut Token) -> Result<()> {
    let officer = pin("HYDRA_SO_PIN")?;
    let user = pin("HYDRA_PIN")?;
    ensure!(PIN_BYTES.contains(&user.len()), Refusal::PinLength);
    ensure!((1..=32).contains(&label.len()), "a token's label has 1 to 32 bytes");
    ensure!(
        token.describe()?.pins[Role::User as usize].is_set == 0,
        "the token is set up already; `pkcs11-tool --init-token` would destroy all that it holds"
    );
    token.init(&officer, &padded(label))?;
    token.login(Role::Officer, &officer)?;
    Ok(token.init_pin(&user)?)
}

fn labelled(label: &str) -> Result<Attributes> {
    ensure!((1..=LABEL_BYTES).contains(&label.len()), "a label has 1 to {LABEL_BYTES} bytes");
    Ok(Attributes::default().with(CKA_LABEL, label).with_flag(CKA_TOKEN, true))
}

fn only(class: CK_OBJECT_CLASS, label: &str, token: &mut Token) -> Result<Object> {
    let mut found = token.find(&labelled(label)?.with_number(CKA_CLASS, class))?;
    let what = name(class);
    ensure!(found.len() < 2, "more than one {what} object has the label {label:?}");
    found.pop().with_context(|| format!("no {what} has the label {label:?}"))
}

fn put(label: &str, token: &mut Token) -> Result<()> {
    let template = labelled(label)?.with_number(CKA_CLASS, CKO_DATA);
    let mut data = Vec::new();
    let mut input = io::stdin().take(DATA_BYTES as u64 + 1);
    input.read_to_end(&mut data).context("cannot read the data")?;
    ensure!(data.len() <= DATA_BYTES, "the data has over 14 KiB");
    match &token.find(&template)?[..] {
        [] => _ = token.create(&template.with_flag(CKA_PRIVATE, true).with(CKA_VALUE, data))?,
        [old] if old.attributes.is(CKA_PRIVATE) => {
            token.change(old, &Attributes::default().with(CKA_VALUE, data))?
        }
        _ => bail!(
            "data that needs no PIN, or more than one object, has the label {label:?}; delete that first"
        ),
    }
    Ok(())
}

fn generate(label: &str, kind: KeyKind, token: &mut Token) -> Result<String> {
    let kind =
        [Kind::P256, Kind::Ed25519, Kind::Rsa2048, Kind::Rsa3072, Kind::Rsa4096][kind as usize];
    let private = labelled(label)?.with_number(CKA_CLASS, CKO_PRIVATE_KEY);
    ensure!(token.find(&private)?.is_empty(), "a key has the label {label:?} already");
    // Applications match the two halves of a key pair by their common `CKA_ID`.
    let mut id = [0; 8];
    token.random(&mut id)?;
    let public =
        template_for(kind).with(CKA_LABEL, label).with_flag(CKA_TOKEN, true).with(CKA_ID, id);
    let [public, _] = token.generate_pair(&public, &private.with(CKA_ID, id))?;
    let public = token.read(public)?;
    let info = public.attributes.get(CKA_PUBLIC_KEY_INFO).unwrap_or_default();
    Ok(pem::encode_string("PUBLIC KEY", LineEnding::LF, info).map_err(spki::der::Error::from)?)
}

fn name(class: CK_OBJECT_CLASS) -> &'static str {
    match class {
        CKO_DATA => "data",
        CKO_CERTIFICATE => "certificate",
        CKO_PUBLIC_KEY => "public key",
        CKO_PRIVATE_KEY => "private key",
        CKO_SECRET_KEY => "secret",
        _ => "unknown",
    }
}

fn line(object: &Object) -> String {
    let class = name(object.attributes.number(CKA_CLASS).unwrap_or(CK_UNAVAILABLE_INFORMATION));
    let kind = object.kind().map(|kind| kind.to_string()).unwrap_or_default();
    let key =
        if object.is_a(CKO_PRIVATE_KEY) { KeyName(object.id).to_string() } else { String::new() };
    let label = String::from_utf8_lossy(object.attributes.get(CKA_LABEL).unwrap_or_default());
    format!("{class:12} {kind:9} {key:13} {label:?}\n")
}
