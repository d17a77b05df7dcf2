//! The `evidence` and `appraise` commands, which fetch and check a vault's signed evidence.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args};
use hydra_files::{Reference, Visibility};
use hydra_verifier::fleet::model::word;
use hydra_verifier::fleet::pem;
use hydra_verifier::recovery::Outcome;
use hydra_verifier::vault::{
    Appraisal, Appraiser, EnrolmentFile, Fingerprint, Item, KeyFacts, VaultMismatch, VaultQuery,
};
use hydra_verifier::{Device, Platform, Verdict};
use x509_cert::der::pem::{LineEnding, encode_string};

use crate::arguments::DeviceArguments;
use crate::output::{self, Format, Table};
use crate::targets::OperationOptions;

pub const EXIT_CODES: &str =
    "Exit codes: 0 fetched, whatever it shows, 2 bad arguments or files, 3 unreachable, 4 refused";

/// The size limit for an evidence file, which is far above that of any real evidence.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["nonce", "public_key"]))]
pub struct Evidence {
    #[command(flatten)]
    device: DeviceArguments,
    /// Print the key that signs the device's evidence, as PEM
    #[arg(long, conflicts_with_all = ["key", "request", "json"])]
    public_key: bool,
    /// 8 to 64 fresh bytes, chosen by whoever will appraise the evidence. 32 is a good size
    #[arg(long, value_name = "HEX", value_parser = nonce, requires = "out")]
    nonce: Option<Nonce>,
    /// Write the evidence, or the public key, to this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Have the evidence describe this key in the vault
    #[arg(long, value_name = "NAME", requires = "pd")]
    key: Option<String>,
    /// The domain that owns that key
    #[arg(long, value_name = "NAME", requires = "key")]
    pd: Option<String>,
    /// Also write a certificate request for that key, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["key", "subject"])]
    request: Option<PathBuf>,
    /// The request's subject, such as CN=pump-7,O=Acme
    #[arg(long, value_name = "NAME", requires = "request")]
    subject: Option<String>,
    #[command(flatten)]
    options: OperationOptions,
}

#[derive(Args)]
pub struct Appraise {
    /// The evidence, from `evidence --out` or from a domain on the device
    #[arg(long, value_name = "FILE", required_unless_present = "expected")]
    evidence: Option<PathBuf>,
    /// The device's public key, from `evidence --public-key`
    #[arg(long, value_name = "FILE", required_unless_present = "expected")]
    public_key: Option<PathBuf>,
    /// The reference.bin of the release that the device should run
    #[arg(long, value_name = "FILE")]
    reference: PathBuf,
    /// The nonce that you chose
    #[arg(long, value_name = "HEX", value_parser = nonce, required_unless_present = "expected")]
    nonce: Option<Nonce>,
    /// Only print the claims that trusted evidence has, for an appraiser of your own
    #[arg(long, conflicts_with_all = ["evidence", "public_key", "nonce", "request"])]
    expected: bool,
    /// Also demand that the key in this certificate request was made in the vault
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    /// Expect evidence from the simulator, and not from seL4
    #[arg(long)]
    simulator: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone)]
struct Nonce(Vec<u8>);

/// Parses hex digits as tools print them: with `0x` in front, or with colons or spaces between.
fn nonce(text: &str) -> Result<Nonce, &'static str> {
    let digits = text.trim().trim_start_matches("0x").replace([':', ' ', '\n', '\r'], "");
    hex::decode(digits)
        .map(Nonce)
        .map_err(|_| "give pairs of hex digits, as `openssl rand -hex 32` does")
}

impl Evidence {
    pub fn run(self) -> Result<u8> {
        let device = self.device.load()?;
        match self.fetch_all(&device)? {
            Ok(()) => Ok(0),
            // A script expects a key on standard output, so the reason goes to standard error.
            Err(outcome) if self.public_key => {
                output::complain(format!("{}: {}", outcome.effect, outcome.reason));
                Ok(outcome.effect.exit_code())
            }
            Err(outcome) => self.options.report(&outcome),
        }
    }

    /// Fetches all that was asked for, and writes files only if all of it has arrived.
    fn fetch_all(&self, device: &Device) -> Result<Result<(), Outcome>> {
        let names = self.pd.as_ref().zip(self.key.as_ref());
        let key = names.map(|(pd, name)| Item::new(pd, name)).transpose()?;
        let key = key.as_ref();
        let request = key.zip(self.subject.as_deref());
        let wanted = [
            self.nonce.as_ref().map(|Nonce(nonce)| VaultQuery::Evidence { nonce, key }),
            request.map(|(key, subject)| VaultQuery::CertificateRequest { key, subject }),
            Some(VaultQuery::PublicKey),
        ];
        let mut fetched = <[Vec<u8>; 3]>::default();
        for (wanted, bytes) in wanted.iter().zip(&mut fetched) {
            let Some(wanted) = wanted else { continue };
            match device.fetch(wanted, self.options.timeouts.into())? {
                Ok(result) => *bytes = result,
                Err(outcome) => return Ok(Err(outcome)),
            }
        }
        let [evidence, request, public_key] = fetched;
        let mismatch = self.enrol(Fingerprint::of(&public_key))?;
        match (&self.nonce, &self.out) {
            (Some(Nonce(nonce)), Some(out)) => {
                let mut appraiser = Appraiser::new(&public_key, &device.reference)?;
                appraiser.platform = device.platform;
                let requested = self.request.is_some().then_some(&*request);
                let mut appraisal = appraiser.appraise(&evidence, nonce, requested)?;
                if let Some(mismatch) = mismatch {
                    appraisal.verdict = Verdict::Inconclusive;
                    appraisal.reason = mismatch.to_string();
                }
                save(out, &evidence)?;
                if let Some(path) = &self.request {
                    save(path, &as_pem("CERTIFICATE REQUEST", &request)?)?;
                }
                self.options.format.print(&appraisal, show)
            }
            (_, Some(out)) => save(out, &as_pem("PUBLIC KEY", &public_key)?),
            (_, None) => output::write(&as_pem("PUBLIC KEY", &public_key)?),
        }
        .map(Ok)
    }

    /// Enrols the vault that has answered, if the device has none yet. Warns if it has another.
    fn enrol(&self, shown: Fingerprint) -> Result<Option<VaultMismatch>> {
        let file = EnrolmentFile::beside(&self.device.file);
        match file.load()? {
            Some(enrolled) if enrolled != shown => {
                output::warn(VaultMismatch::OtherKey(shown).to_string());
                return Ok(Some(VaultMismatch::OtherKey(shown)));
            }
            Some(_) => {}
            // No secret is at stake here, so a folder that cannot be written stops nothing.
            None => file.save(shown).unwrap_or_else(|error| {
                output::warn(format!("the device's vault was not enrolled: {error}"))
            }),
        }
        Ok(None)
    }
}

impl Appraise {
    pub fn run(self) -> Result<u8> {
        let reference = Reference::load(&self.reference)?;
        let platform = if self.simulator { Platform::Simulator } else { Platform::Sel4 };
        let (Some(evidence), Some(key), Some(Nonce(nonce))) =
            (self.evidence, self.public_key, self.nonce)
        else {
            let claims = BTreeMap::from([
                ("platform", platform.to_string()),
                ("release", hex::encode(reference.release())),
                ("measurement", hex::encode(reference.released_measurement())),
            ]);
            let show = |table: &mut Table, claims: &BTreeMap<_, _>| {
                claims.iter().for_each(|(name, value)| table.row(&[name, value]))
            };
            return self.format.print(&claims, show).map(|()| 0);
        };
        let evidence =
            hydra_files::read(&evidence, LARGEST_FILE, "give a file from `evidence --out`")?;
        let request = self.request.as_deref().map(pem::certificate_request).transpose()?;
        let mut appraiser = Appraiser::new(&pem::public_key(&key)?, &reference)?;
        appraiser.platform = platform;
        let appraisal = appraiser.appraise(&evidence, &nonce, request.as_deref())?;
        self.format.print(&appraisal, show).map(|()| appraisal.verdict.exit_code())
    }
}

fn as_pem(label: &str, der: &[u8]) -> Result<Vec<u8>> {
    let text = encode_string(label, LineEnding::LF, der);
    text.map(Vec::from).map_err(|error| anyhow!("cannot write that as PEM: {error}"))
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(hydra_files::replace(path, bytes, Visibility::Public)?)
}

fn show(table: &mut Table, Appraisal { verdict, reason, stated, .. }: &Appraisal) {
    table.row(&[&format!("{}: {reason}", word(verdict))]);
    let Some(stated) = stated else { return };
    table.row(&[&"  release", &stated.release]);
    table.row(&[&"  boot id", &format!("{}, {} s ago", stated.boot_id, stated.uptime_s)]);
    stated.written.iter().for_each(|region| table.row(&[&"  written", region]));
    stated.left_out.iter().for_each(|line| table.row(&[&"  left out", line]));
    if !stated.signer_generated {
        let risk = "made without entropy, so whoever has the device's identity could sign too";
        table.row(&[&"  signer", &risk]);
    }
    if let Some(KeyFacts { domain, name, generated, clean, .. }) = &stated.key {
        let origin = if *generated { "made in the vault" } else { "imported" };
        let demand =
            if *clean { "only while its domain is clean" } else { "whatever its domain runs" };
        table.row(&[&"  key", &format!("{name} of {domain}: {origin}, and works {demand}")]);
    }
}
