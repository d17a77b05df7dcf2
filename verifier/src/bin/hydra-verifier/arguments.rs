//! The arguments that several commands take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hydra_files::typed::Address;
use hydra_files::{DeviceFile, FileError, key};
use hydra_verifier::fleet::SignedRelease;
use hydra_verifier::fleet::model::{Filter, FleetVerdict, word};
use hydra_verifier::recovery::Timeouts;
use hydra_verifier::{Device, Error, Selection, fleet, select};
use serde::Serialize;

use crate::output::warn;

/// One device, as its file describes it.
#[derive(Args)]
pub struct DeviceArguments {
    /// The device file, such as build/qemu_virt_aarch64/device.toml
    #[arg(long = "device", id = "device", value_name = "FILE")]
    pub file: PathBuf,
    /// Reach the device at this address instead of the one in its file
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<Address>,
}

impl DeviceArguments {
    pub fn load(&self) -> Result<Device, Error> {
        load(&self.file, &self.address)
    }
}

/// Loads the device in a file. `address`, if given, replaces the one in the file.
pub fn load(path: &Path, address: &Option<Address>) -> Result<Device, Error> {
    let mut file = DeviceFile::load(path)?;
    file.address = address.clone().or(file.address);
    let device = Device::from_file(&file, path)?;
    warn_if_exposed(&file.key);
    Ok(device)
}

/// What an update or a roll-out installs.
#[derive(Args)]
pub struct ReleaseArguments {
    /// The folder of a release that `hydra-image sign` has signed
    #[arg(long, value_name = "FOLDER")]
    release: PathBuf,
    /// The folder with new per-device bytes that `hydra-image sign-data` has signed [default: each
    /// device keeps its own]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
}

impl ReleaseArguments {
    pub fn load(&self) -> Result<SignedRelease, FileError> {
        Ok(SignedRelease { data: self.data.clone(), ..SignedRelease::load(&self.release)? })
    }
}

/// One device, and which of its regions to measure.
#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    pub device: DeviceArguments,
    /// Measure only this protection domain
    #[arg(long, value_name = "NAME")]
    pub pd: Option<String>,
    /// Measure only the regions with this name
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Target {
    pub fn regions(&self, device: &Device) -> Result<Selection, Error> {
        select::regions(&device.reference, self.pd.as_deref(), self.region.as_deref())
    }
}

/// Devices of the fleet, by id or by conditions.
#[derive(Args)]
pub struct FleetArguments {
    /// The ids of devices of the fleet. Without any, all devices that meet the conditions
    #[arg(value_name = "DEVICE")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: FilterArguments,
    /// List those devices, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl FleetArguments {
    /// Returns `None` if no device is named and no condition is given.
    pub fn selection(&self) -> Option<fleet::Selection> {
        let filter = Filter::from(self.filter.clone());
        let is_given = !self.ids.is_empty() || !filter.is_empty();
        is_given.then(|| fleet::Selection { ids: self.ids.clone(), filter, skip_unfit: false })
    }
}

/// The conditions that select devices of a fleet.
#[derive(Args, Clone)]
pub struct FilterArguments {
    /// Only devices with this text in their id, group, address, release or reason
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only devices with this verdict
    #[arg(long, ignore_case = true, value_parser = one_of(&FleetVerdict::ALL, FleetVerdict::name))]
    verdict: Option<FleetVerdict>,
    /// Only devices of this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Only devices whose target is this release
    #[arg(long, value_name = "RELEASE")]
    target: Option<String>,
    /// Only devices that are not yet trusted on their target
    #[arg(long)]
    stragglers: bool,
    /// Only devices with an open finding
    #[arg(long)]
    findings: bool,
    /// Only devices that have had a hardware fault since they booted
    #[arg(long)]
    hardware: bool,
}

impl From<FilterArguments> for Filter {
    fn from(arguments: FilterArguments) -> Self {
        let FilterArguments { search, verdict, group, target, stragglers, findings, hardware } =
            arguments;
        Self { search, verdict, group, target, stragglers, findings, hardware }
    }
}

/// How long to wait for a device that has been told to do something.
#[derive(Args, Clone, Copy)]
pub struct TimeoutArguments {
    /// Give up on a device that is silent for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    /// Give a device this long to answer again after a reboot
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    boot_time: Duration,
}

impl From<TimeoutArguments> for Timeouts {
    fn from(TimeoutArguments { timeout, boot_time }: TimeoutArguments) -> Self {
        Self { silence: timeout, boot: boot_time }
    }
}

#[derive(Args)]
pub struct Soak {
    /// Let the new release run this long on trial, before it is attested and kept
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = duration_or_zero)]
    pub soak: Duration,
}

pub fn warn_if_exposed(secret: &Path) {
    if key::is_exposed(secret) {
        warn(format!("others can read {}; run chmod 600 on it", secret.display()));
    }
}

/// Parses a time above zero: a number of seconds, or a time with units.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const CENTURY: Duration = Duration::from_hours(100 * 366 * 24);
    let duration = seconds(text).ok().or_else(|| humantime::parse_duration(text.trim()).ok());
    let fits = |duration: &Duration| (Duration::from_millis(1)..=CENTURY).contains(duration);
    duration.filter(fits).ok_or("give a time above zero, such as 500ms, 10s, 5m, 2h or 90d")
}

/// Parses a time like [`duration`], but accepts zero.
pub fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    if ["0", "0s"].contains(&text.trim()) { Ok(Duration::ZERO) } else { duration(text) }
}

/// Accepts any of `values`, as JSON spells it.
pub fn word_of<T: Copy + Send + Sync + Serialize + 'static>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    one_of(values, word)
}

/// Accepts the name of any of `values`.
pub fn one_of<T: Copy + Send + Sync + 'static, N: AsRef<str> + 'static>(
    values: &'static [T],
    name: fn(T) -> N,
) -> impl TypedValueParser<Value = T> {
    let names = values.iter().map(|value| name(*value).as_ref().to_owned());
    PossibleValuesParser::new(names).try_map(move |typed| {
        let is_meant = |value: &T| name(*value).as_ref().eq_ignore_ascii_case(&typed);
        values.iter().copied().find(is_meant).ok_or("unknown name")
    })
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|d| !d.is_zero()).ok_or("give a number of seconds above zero, such as 2.5")
}
