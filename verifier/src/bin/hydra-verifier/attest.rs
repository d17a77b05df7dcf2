//! The `attest` command, which gives one verdict on one device.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use hydra_files::typed;
use hydra_verifier::summary::Summary;
use hydra_verifier::{Algorithm, Device, Error, Lock, Query, Verdict, WriteCursor, select};

use crate::arguments::{Target, duration_or_zero, one_of, seconds};
use crate::output::{print_summary, warn};

#[derive(Args)]
pub struct Attest {
    #[command(flatten)]
    target: Target,
    /// Measure only from address A up to, but not including, B. Both are hexadecimal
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
    /// With --lock adaptive, lock the rest after this many pages [default: half of them]
    #[arg(long, value_name = "PAGES")]
    pivot: Option<u32>,
    /// Rehash only written pages, and also list the expected writes since the last such run
    #[arg(long, conflicts_with_all = ["range", "shuffle"])]
    incremental: bool,
    /// Rehash a whole region once its oldest digest is this old; 0 always does
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, requires = "incremental")]
    max_age: u32,
    /// Acknowledge the unexpected writes that this verdict lists, so that later ones ignore them
    #[arg(long, conflicts_with = "range")]
    ack: bool,
    /// Do not read the device's record of writes, so that a write that was put back is missed
    #[arg(long, conflicts_with_all = ["incremental", "ack", "looks"])]
    ignore_writes: bool,
    /// Name each region that was measured or left out, and do not just count them
    #[arg(long)]
    details: bool,
    #[command(flatten)]
    appraisal: AppraisalArguments,
}

/// What a verdict depends on besides the device file. Every command that attests takes these.
#[derive(Args)]
pub struct AppraisalArguments {
    /// The file that records the last incremental attestation and the acknowledged writes [default:
    /// the device file's name with .looks]
    #[arg(long, value_name = "FILE", requires = "device")]
    looks: Option<PathBuf>,
    /// For this long after its boot, a device may still be loading its self-loaded bytes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration_or_zero)]
    #[arg(requires = "device")]
    pub load_time: Duration,
}

impl AppraisalArguments {
    pub fn cursor_file(&self, device_file: &Path) -> PathBuf {
        self.looks.clone().unwrap_or_else(|| device_file.with_added_extension("looks"))
    }
}

pub fn run(arguments: Attest) -> Result<Verdict, Error> {
    let Attest { target, appraisal, .. } = &arguments;
    let device = target.device.load()?;
    let query = arguments.query(&device)?;
    let cursor_file = appraisal.cursor_file(&target.device.file);
    let before = (!arguments.ignore_writes).then(|| WriteCursor::load(&cursor_file)).transpose()?;
    let mut cursor = before.clone();
    let attestation =
        device.attest_with(query, cursor.as_mut(), target.timeout, appraisal.load_time)?;
    if let Some(cursor) = cursor.as_mut().filter(|_| arguments.ack) {
        attestation.acknowledge(cursor);
    }
    let damage = device.slot_damage(&attestation, target.timeout);
    let summary = Summary::new(&device, &attestation).with_damaged_slot(damage);

    // If nobody has read the output, the cursor is not saved, so that the same writes are reported
    // again. The exit code still carries the verdict.
    if print_summary(&summary, target.json, arguments.details)
        && cursor != before
        && let Some(cursor) = cursor
        && let Err(error) = cursor.save(&cursor_file)
    {
        warn(format!("{error}, or use --looks; until then, writes are reported again"));
    }
    Ok(attestation.verdict())
}

impl Attest {
    fn query(&self, device: &Device) -> Result<Query, Error> {
        let mut query = Query::new(match self.range.clone() {
            Some(range) => select::range(&device.reference, self.target.pd.as_deref(), range)?,
            None => self.target.regions(device)?,
        });
        query.mac = self.mac;
        query.lock = self.lock;
        query.shuffle = self.shuffle;
        query.incremental = self.incremental.then_some(self.max_age);

        let hold =
            self.hold.or((self.lock == Lock::CopyWriteback).then_some(Duration::from_secs(1)));
        query.hold_ms = hold.map_or(0, |hold| hold.as_millis().clamp(1, u32::MAX.into()) as u32);
        query.pivot = self.pivot.unwrap_or_else(|| select::default_pivot(&device.reference, query));
        Ok(query)
    }
}
