//! `evidence` and `appraise`: a device's signed word, and what it shows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use hydra_files::typed::Address;
use hydra_files::{Reference, Visibility};
use hydra_verifier::fleet::model::word;
use hydra_verifier::fleet::pem;
use hydra_verifier::recovery::Outcome;
use hydra_verifier::vault::{
    Appraisal, Appraiser, EnrolmentFile, Fingerprint, Item, KeyFacts, VaultMismatch, Wanted,
};
use hydra_verifier::{Device, Platform, Verdict};
use x509_cert::der::pem::{LineEnding, encode_string};

use crate::output::{self, Format, Table};
use crate::targets::{How, load};

pub const EXIT_CODES: &str =
    "Exit codes: 0 fetched, whatever it shows, 2 bad arguments or files, 3 unreachable, 4 refused";

/// Far more than any evidence takes.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["nonce", "public_key"]))]
pub struct Evidence {
    /// The device file
    #[arg(long, value_name = "FILE")]
    device: PathBuf,
    /// Reach the device here, and not where the device file says
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<Address>,
    /// Print the key that signs its evidence, as PEM
    #[arg(long, conflicts_with_all = ["key", "request", "json"])]
    public_key: bool,
    /// 8 to 64 fresh bytes from whoever is to be convinced. Take 32
    #[arg(long, value_name = "HEX", value_parser = nonce, requires = "out")]
    nonce: Option<Nonce>,
    /// Where the evidence goes, or the public key
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Have the evidence describe this key in the vault
    #[arg(long, value_name = "NAME", requires = "pd")]
    key: Option<String>,
    /// The domain whose key that is
    #[arg(long, value_name = "NAME", requires = "key")]
    pd: Option<String>,
    /// Also write a certificate request for that key, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["key", "subject"])]
    request: Option<PathBuf>,
    /// The request's subject, such as CN=pump-7,O=Acme
    #[arg(long, value_name = "NAME", requires = "request")]
    subject: Option<String>,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
pub struct Appraise {
    /// From `evidence --out`, or from a domain on the device
    #[arg(long, value_name = "FILE", required_unless_present = "expected")]
    evidence: Option<PathBuf>,
    /// The device's, from `evidence --public-key`
    #[arg(long, value_name = "FILE", required_unless_present = "expected")]
    public_key: Option<PathBuf>,
    /// The reference.bin of the release that it should run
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

/// As tools print them: with `0x` in front, or with colons or spaces between.
fn nonce(text: &str) -> Result<Nonce, &'static str> {
    let digits = text.trim().trim_start_matches("0x").replace([':', ' ', '\n', '\r'], "");
    hex::decode(digits)
        .map(Nonce)
        .map_err(|_| "give pairs of hex digits, as `openssl rand -hex 32` does")
}

impl Evidence {
    pub fn run(self) -> Result<u8> {
        let device = load(&self.device, &self.address, None)?;
        match self.fetch_all(&device)? {
            Ok(()) => Ok(0),
            // Where a key is expected, a script must not find a sentence.
            Err(outcome) if self.public_key => {
                output::complain(format!("{}: {}", outcome.effect, outcome.reason));
                Ok(outcome.effect.exit_code())
            }
            Err(outcome) => self.how.report(&outcome),
        }
    }

    /// No file is written unless all was fetched.
    fn fetch_all(&self, device: &Device) -> Result<Result<(), Outcome>> {
        let key = self
            .pd
            .as_ref()
            .zip(self.key.as_ref())
            .map(|(pd, name)| Item::new(pd, name))
            .transpose()?;
        let request = key.as_ref().zip(self.subject.as_deref());
        let wanted = [
            self.nonce.as_ref().map(|Nonce(nonce)| Wanted::Evidence { nonce, key: key.as_ref() }),
            request.map(|(key, subject)| Wanted::CertificateRequest { key, subject }),
            Some(Wanted::PublicKey),
        ];
        let mut fetched = <[Vec<u8>; 3]>::default();
        for (wanted, bytes) in wanted.iter().zip(&mut fetched) {
            match wanted
                .map(|wanted| device.fetch(&wanted, self.how.timeouts.into()))
                .transpose()?
            {
                Some(Err(outcome)) => return Ok(Err(outcome)),
                result => *bytes = result.and_then(Result::ok).unwrap_or_default(),
            }
        }
        let [token, request, public_key] = fetched;
        let stranger = self.enrol(Fingerprint::of(&public_key))?;
        match (&self.nonce, &self.out) {
            (Some(Nonce(nonce)), Some(out)) => {
                let mut appraiser = Appraiser::new(&public_key, &device.reference)?;
                appraiser.platform = device.platform;
                let mut appraisal =
                    appraiser.appraise(&token, nonce, self.request.as_ref().map(|_| &*request))?;
                if let Some(stranger) = stranger {
                    appraisal.verdict = Verdict::Inconclusive;
                    appraisal.reason = stranger.to_string();
                }
                save(out, &token)?;
                if let Some(path) = &self.request {
                    save(path, &as_pem("CERTIFICATE REQUEST", &request)?)?;
                }
                self.how.format.print(&appraisal, show)
            }
            (_, Some(out)) => save(out, &as_pem("PUBLIC KEY", &public_key)?),
            (_, None) => output::write(&as_pem("PUBLIC KEY", &public_key)?),
        }
        .map(Ok)
    }

    /// Enrols the vault that has answered, if the device has none yet. Warns if it has another.
    fn enrol(&self, shown: Fingerprint) -> Result<Option<VaultMismatch>> {
        let file = EnrolmentFile::beside(&self.device);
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
        let token =
            hydra_files::read(&evidence, LARGEST_FILE, "give a file from `evidence --out`")?;
        let request = self.request.as_deref().map(pem::certificate_request).transpose()?;
        let mut appraiser = Appraiser::new(&pem::public_key(&key)?, &reference)?;
        appraiser.platform = platform;
        let appraisal = appraiser.appraise(&token, &nonce, request.as_deref())?;
        self.format.print(&appraisal, show).map(|()| appraisal.verdict.exit_code())
    }
}

fn as_pem(label: &str, der: &[u8]) -> Result<Vec<u8>> {
    match encode_string(label, LineEnding::LF, der) {
        Ok(text) => Ok(text.into()),
        Err(error) => bail!("cannot write that as PEM: {error}"),
    }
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
        table.row(&[
            &"  signer",
            &"made without entropy, so whoever has the device's identity could sign too",
        ]);
    }
    if let Some(KeyFacts { domain, name, generated, clean, .. }) = &stated.key {
        let origin = if *generated { "made in the vault" } else { "imported" };
        let demand =
            if *clean { "only while its domain is clean" } else { "whatever its domain runs" };
        table.row(&[&"  key", &format!("{name} of {domain}: {origin}, and works {demand}")]);
    }
}
