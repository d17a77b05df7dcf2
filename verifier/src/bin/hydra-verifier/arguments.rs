//! The arguments that several commands take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hydra_files::typed::Address;
use hydra_files::{DeviceFile, key};
use hydra_verifier::fleet::model::{Filter, FleetVerdict, word};
use hydra_verifier::recovery::Timeouts;
use hydra_verifier::{Device, Error, Selection, select};
use serde::Serialize;

use crate::output::warn;

/// One device, and what to measure in it.
#[derive(Args)]
pub struct Target {
    /// The device file, such as build/qemu_virt_aarch64/device.toml
    #[arg(long, value_name = "FILE")]
    pub device: PathBuf,
    /// Measure only this protection domain
    #[arg(long, value_name = "NAME")]
    pub pd: Option<String>,
    /// Measure only the regions with this name
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// Reach the device here, and not where the device file says
    #[arg(long, value_name = "HOST:PORT")]
    pub address: Option<Address>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Target {
    pub fn load(&self) -> Result<Device, Error> {
        let mut file = DeviceFile::load(&self.device)?;
        file.address = self.address.clone().or(file.address);
        let device = Device::from_file(&file, &self.device)?;
        warn_if_exposed(&file.key);
        Ok(device)
    }

    pub fn regions(&self, device: &Device) -> Result<Selection, Error> {
        select::regions(&device.reference, self.pd.as_deref(), self.region.as_deref())
    }
}

/// Which of a fleet's devices.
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
    /// Give it this long to be back after a reboot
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

/// Seconds, or a time with units.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const CENTURY: Duration = Duration::from_hours(100 * 366 * 24);
    let duration = seconds(text).ok().or_else(|| humantime::parse_duration(text.trim()).ok());
    let fits = |duration: &Duration| (Duration::from_millis(1)..=CENTURY).contains(duration);
    duration.filter(fits).ok_or("give a time above zero, such as 500ms, 10s, 5m, 2h or 90d")
}

/// The same, or zero.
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
    PossibleValuesParser::new(values.iter().map(|value| name(*value).as_ref().to_owned())).try_map(
        move |typed| {
            let mut values = values.iter().copied();
            values
                .find(|value| name(*value).as_ref().eq_ignore_ascii_case(&typed))
                .ok_or("unknown name")
        },
    )
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let duration = number.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|d| !d.is_zero()).ok_or("give a number of seconds above zero, such as 2.5")
}
