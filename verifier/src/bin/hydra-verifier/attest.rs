//! `attest`: one verdict.

use std::ops::Range;
use std::path::PathBuf;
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
    /// For this long after its boot, a device may still be loading its self-loaded bytes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration_or_zero)]
    load_time: Duration,
}

pub fn run(arguments: Attest) -> Result<Verdict, Error> {
    let device = arguments.target.load()?;
    let query = arguments.query(&device)?;
    let cursor_file =
        arguments.looks.unwrap_or_else(|| arguments.target.device.with_added_extension("looks"));
    let before = if arguments.incremental {
        WriteCursor::load(&cursor_file)?
    } else {
        WriteCursor::default()
    };
    let mut cursor = before.clone();
    let attestation = device.attest_with_load_time(
        query,
        &mut cursor,
        arguments.target.timeout,
        arguments.load_time,
    )?;

    // The exit code carries the verdict even if nobody reads the output, but then the look does
    // not count, and its writes are reported again.
    if print_summary(&Summary::new(&device, &attestation), arguments.target.json)
        && cursor != before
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
        (query.mac, query.lock, query.shuffle) = (self.mac, self.lock, self.shuffle);
        query.incremental = self.incremental.then_some(self.max_age);

        let hold =
            self.hold.or((self.lock == Lock::CopyWriteback).then_some(Duration::from_secs(1)));
        query.hold_ms = hold.map_or(0, |hold| hold.as_millis().clamp(1, u32::MAX.into()) as u32);
        query.pivot = self.pivot.unwrap_or_else(|| select::default_pivot(&device.reference, query));
        Ok(query)
    }
}
