//! The `hydra-verifier` command.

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
use hydra_verifier::{Algorithm, Device, Error, Lock, Query, Verdict, select};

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
    file.address = arguments.address.unwrap_or(file.address);
    let device = Device::from_file(&file)?;
    let pd = arguments.pd.as_deref();
    let selection = match arguments.range {
        Some(range) => select::range(&device.reference, pd, range)?,
        None => select::regions(&device.reference, pd, arguments.region.as_deref())?,
    };
    let query = Query { mac: arguments.mac, lock: Lock::None, selection };
    let attestation = device.attest(query, arguments.timeout)?;

    if key::is_exposed(&file.key) {
        eprintln!("warning: others can read {}; run chmod 600 on it", file.key.display());
    }
    let summary = Summary::new(&device, &attestation);
    let output = match arguments.json {
        true => serde_json::to_string(&summary).expect("a summary is valid JSON"),
        false => text::render(&summary),
    };
    // The exit code still carries the verdict when nobody reads the output.
    let _ = writeln!(std::io::stdout(), "{output}");
    Ok(attestation.verdict())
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
