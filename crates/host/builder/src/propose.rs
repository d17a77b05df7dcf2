//! Watches a domain's variables during a test run in QEMU, and proposes rules for them.
//!
//! A device gives out none of a domain's data, so the values come from QEMU's debugger port.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hydra_analysis::Number;
use hydra_protocol::PAGE;

use crate::integrate::quoted;
use crate::ranges::pages_of;
use crate::{Debugger, Layout, Program};

/// How long the guest runs between two samples. A prime keeps them off a periodic domain's beat.
const PAUSE: Duration = Duration::from_millis(7);

/// A number with more values than this gets a range, and not a set.
const LARGEST_SET: usize = 4;

#[derive(clap::Args)]
pub struct Proposal {
    /// The folder of the release that runs
    #[arg(long, value_name = "FOLDER")]
    release: PathBuf,
    /// The domain to watch
    #[arg(long, value_name = "NAME")]
    domain: String,
    /// The domain's program, compiled with -g
    #[arg(long, value_name = "FILE")]
    program: PathBuf,
    /// The socket of QEMU's debugger port, as in `-gdb unix:SOCKET,server=on,wait=off`
    #[arg(long, value_name = "SOCKET")]
    gdb: PathBuf,
    /// How long to watch
    #[arg(long, default_value_t = 30)]
    seconds: u32,
}

/// The values that one number has had.
#[derive(Default)]
struct History {
    values: BTreeSet<i128>,
    last: Option<i128>,
    has_fallen: bool,
}

impl Proposal {
    /// Returns the proposed part of `attest.toml`.
    pub fn run(&self) -> Result<String> {
        let program = Program::load(&self.program)?;
        let numbers = hydra_analysis::numbers(&program.binary()?)?;
        let path = self.program.display();
        ensure!(
            !numbers.is_empty(),
            "{path} describes no integer among its variables; compile it with -g"
        );
        let layout = hydra_files::read_text(
            &self.release.join("layout.json"),
            "name the folder of a release",
        )?;
        let layout: Layout =
            serde_json::from_str(&layout).context("the release's layout.json is damaged")?;
        let pages = numbers
            .iter()
            .flat_map(|number| pages_of(number.address..number.address + number.size));
        let physical = |page| {
            let problem = || format!("the release has no domain {} that runs {path}", self.domain);
            Ok((page, layout.physical(&self.domain, page).with_context(problem)?))
        };
        let pages: BTreeMap<_, _> = pages.map(physical).collect::<Result<_>>()?;

        // Another build of the program has its variables elsewhere, and would get wrong rules.
        let code = program.code.iter().copied().map(physical).collect::<Result<_>>()?;
        let binary = program.binary()?;
        let is_same = |(page, bytes): (&u64, &Vec<u8>)| {
            binary.bytes_at(*page).iter().zip(bytes).all(|(built, running)| built == running)
        };
        ensure!(
            self.sample(&code)?.iter().all(is_same),
            "{} does not run the code of {path}; wait until QEMU has booted the release, and name \
             the file that it was built from",
            self.domain
        );

        let mut histories = Vec::from_iter(numbers.iter().map(|_| History::default()));
        let end = Instant::now() + Duration::from_secs(self.seconds.into());
        let mut samples = 0;
        while samples == 0 || Instant::now() < end {
            let memory = self.sample(&pages)?;
            histories
                .iter_mut()
                .zip(&numbers)
                .for_each(|(history, number)| history.add(value_of(number, &memory)));
            samples += 1;
            std::thread::sleep(PAUSE);
        }
        Ok(propose(&self.domain, samples, numbers.iter().zip(&histories)))
    }

    /// Pauses the guest, and reads the pages at their physical addresses.
    fn sample(&self, pages: &BTreeMap<u64, u64>) -> Result<BTreeMap<u64, Vec<u8>>> {
        let problem = || format!("cannot reach QEMU's debugger port at {}", self.gdb.display());
        let stream = UnixStream::connect(&self.gdb).with_context(problem)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut debugger = Debugger::attach(stream).with_context(problem)?;
        pages.iter().map(|(page, physical)| Ok((*page, debugger.read(*physical, PAGE)?))).collect()
    }
}

fn value_of(number: &Number, memory: &BTreeMap<u64, Vec<u8>>) -> i128 {
    let byte = |address: u64| memory[&crate::ranges::page_of(address)][address as usize % PAGE];
    let bytes = (number.address..number.address + number.size).rev().map(byte);
    let value = bytes.fold(0, |value, byte| value << 8 | i128::from(byte));
    let unused_bits = 128 - 8 * number.size;
    if number.is_signed { value << unused_bits >> unused_bits } else { value }
}

impl History {
    fn add(&mut self, value: i128) {
        self.has_fallen |= self.last > Some(value);
        self.last = Some(value);
        self.values.insert(value);
    }
}

fn propose<'a>(
    domain: &str,
    samples: usize,
    seen: impl Iterator<Item = (&'a Number, &'a History)>,
) -> String {
    let mut sets = String::new();
    let mut ranges = String::new();
    let mut left_out = String::new();
    for (number, History { values, has_fallen, .. }) in seen {
        let name = quoted(&number.name);
        let values = Vec::from_iter(values.iter().copied());
        match values[..] {
            [0] => {
                left_out += &format!("#   {name} stayed zero, so the run may not have used it\n")
            }
            [_, _, ..] if !has_fallen => {
                left_out += &format!("#   {name} only rose, as a counter does\n")
            }
            [.., most] if most > i64::MAX.into() => {
                left_out += &format!("#   {name} is too large for TOML\n")
            }
            [least, .., most] if values.len() > LARGEST_SET => {
                ranges += &format!("{name} = [{least}, {most}]\n")
            }
            _ => sets += &format!("{name} = {values:?}\n"),
        }
    }
    let domain = quoted(domain);
    format!(
        "# These rules held in {samples} samples. A healthy device that breaks one is `compromised`, so keep\n\
         # only those that the program guarantees, and widen each range to what it allows. A value that\n\
         # `init` sets for each device belongs under `constant`.\n\
         [live.{domain}.sets]\n{sets}\n[live.{domain}.ranges]\n{ranges}\n# No rule is proposed for these:\n{left_out}"
    )
}
