//! The `hydra-verifier` command.

mod explain;
mod summary;
mod text;

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser};
use hydra_files::typed::{self, Address};
use hydra_files::{DeviceFile, key};
use hydra_verifier::{Algorithm, Device, Error, Lock, Looks, Query, Verdict, select};

use summary::Summary;

const EXIT_CODES: &str =
    "Exit codes: 0 trusted, 1 compromised, 2 bad arguments or files, 3 unreachable, 4 inconclusive";

/// Asks a HYDRA device whether it runs the code and tables that were shipped.
#[derive(Parser)]
#[command(name = "hydra-verifier", version)]
enum Command {
    /// Measure a device's memory and compare it with the reference
    #[command(after_help = EXIT_CODES)]
    Attest(Attest),
}

#[derive(Args)]
struct Attest {
    /// The device file, such as build/qemu_virt_aarch64/device.toml
    #[arg(long, value_name = "FILE")]
    device: PathBuf,
    /// Measure only this protection domain
    #[arg(long, value_name = "NAME")]
    pd: Option<String>,
    /// Measure only the regions with this name
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Measure only from address A up to, but without, B. Both are hexadecimal
    #[arg(long, value_name = "A..B", conflicts_with = "region", value_parser = typed::memory_range)]
    range: Option<Range<u64>>,
    /// The measurement's algorithm
    #[arg(long, value_name = "M", default_value_t, ignore_case = true)]
    #[arg(value_parser = one_of(&Algorithm::ALL, Algorithm::name))]
    mac: Algorithm,
    /// How memory is kept consistent while it is measured
    #[arg(long, value_name = "L", default_value_t = Lock::CopyLazy, ignore_case = true)]
    #[arg(value_parser = one_of(Lock::ALL, Lock::text))]
    lock: Lock,
    /// Visit the pages in a keyed random order
    #[arg(long)]
    shuffle: bool,
    /// Keep the locks of all, inc or copy-writeback until the verdict, but at most this long
    /// [default: 1 for copy-writeback]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    hold: Option<Duration>,
    /// Have adaptive lock the rest after this many pages [default: half of them]
    #[arg(long, value_name = "PAGES")]
    pivot: Option<u32>,
    /// Rehash only written pages, and report those written since the last look
    #[arg(long, conflicts_with_all = ["range", "shuffle"])]
    incremental: bool,
    /// Rehash a whole region once its oldest digest is this old; 0 always does
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, requires = "incremental")]
    max_age: u32,
    /// Where this verifier keeps its last look [default: the device file's name with .looks]
    #[arg(long, value_name = "FILE", requires = "incremental")]
    looks: Option<PathBuf>,
    /// Reach the device here, and not where the device file says
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<Address>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let Command::Attest(arguments) = Command::parse();
    ExitCode::from(attest(arguments).map(Verdict::exit_code).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        2
    }))
}

fn attest(arguments: Attest) -> Result<Verdict, Error> {
    let mut file = DeviceFile::load(&arguments.device)?;
    file.address = arguments.address.clone().unwrap_or(file.address);
    let device = Device::from_file(&file)?;
    let query = arguments.query(&device)?;
    let looks_file =
        arguments.looks.unwrap_or_else(|| arguments.device.with_added_extension("looks"));
    let before = if arguments.incremental { Looks::load(&looks_file)? } else { Looks::default() };
    let mut looks = before.clone();
    let attestation = device.attest(query, &mut looks, arguments.timeout)?;

    if key::is_exposed(&file.key) {
        eprintln!("warning: others can read {}; run chmod 600 on it", file.key.display());
    }
    let summary = Summary::new(&device, &attestation);
    let output = match arguments.json {
        true => serde_json::to_string(&summary).expect("a summary is valid JSON"),
        false => text::render(&summary),
    };
    // The exit code carries the verdict even if nobody reads the output, but then the look does
    // not count, and its writes are reported again.
    if writeln!(std::io::stdout(), "{output}").is_ok()
        && looks != before
        && let Err(error) = looks.save(&looks_file)
    {
        eprintln!("warning: {error}, or use --looks; until then, writes are reported again");
    }
    Ok(attestation.verdict())
}

impl Attest {
    fn query(&self, device: &Device) -> Result<Query, Error> {
        let (reference, pd) = (&device.reference, self.pd.as_deref());
        let mut query = Query::new(match self.range.clone() {
            Some(range) => select::range(reference, pd, range)?,
            None => select::regions(reference, pd, self.region.as_deref())?,
        });
        (query.mac, query.lock, query.shuffle) = (self.mac, self.lock, self.shuffle);
        query.incremental = self.incremental.then_some(self.max_age);

        let hold =
            self.hold.or((self.lock == Lock::CopyWriteback).then_some(Duration::from_secs(1)));
        query.hold_ms = hold.map_or(0, |hold| hold.as_millis().clamp(1, u32::MAX.into()) as u32);
        let extents = query.selection.extents(reference.regions()).into_iter().flatten();
        let pages: usize =
            extents.map(|e| e.frames(reference.regions()[e.region].page_size).len()).sum();
        query.pivot =
            self.pivot.unwrap_or(if self.lock == Lock::Adaptive { pages as u32 / 2 } else { 0 });
        Ok(query)
    }
}

/// Accepts the name of any of `values`.
fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|value| name(*value))).try_map(move |typed| {
        let mut values = values.iter().copied();
        values.find(|value| name(*value).eq_ignore_ascii_case(&typed)).ok_or("unknown name")
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|d| !d.is_zero()).ok_or("give a number of seconds above zero, such as 2.5")
}
