//! The `hydra-sim` command.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum, value_parser};
use hydra_files::{Package, Reference, terminal, typed};
use hydra_manifest::Profile;
use hydra_protocol::{DEFAULT_PORT, Remedy, Service};
use hydra_sim::{
    Behaviour, EXAMPLE_TABLE_PAGES, Faults, Link, Publisher, Release, Server, example_replicas,
    with_token, write_release,
};

const COMMANDS: &str = "Commands on standard input: flip PD ADDRESS, write PD ADDRESS, reboot, off, \
    outvote ADDRESS, disagree ADDRESS, update RELEASE, damage, \
    publish VERSION [crashes|hangs|infected|unhealthy], quit. In a fleet, put the device's number first.";

const NO_CARD: &str = "no device has a card; use --recovery update";

/// A device with a card holds its own copy of its release, so the example's table is cut down.
const TABLE_PAGES_WITH_CARDS: usize = 32;

/// How long a simulated trial waits to be confirmed. It is short, since a user watches it fail.
const TRIAL_SECONDS: u32 = 30;

/// Runs simulated HYDRA devices on loopback. This is a test rig, not seL4.
#[derive(Parser)]
#[command(name = "hydra-sim", version, after_help = COMMANDS)]
struct Arguments {
    /// Where to write the device's key, reference and device.toml
    #[arg(long, value_name = "FOLDER", default_value = "build/simulator")]
    out: PathBuf,
    /// The UDP port on 127.0.0.1; 0 takes any free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Hold the memory that this reference describes [default: the example workload's]
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Run this many devices, on free ports, and list them in devices.csv
    #[arg(long, value_name = "N", conflicts_with = "port", value_parser = value_parser!(u16).range(1..))]
    devices: Option<u16>,
    /// Number the devices from N, so that several simulators can make one fleet
    #[arg(long, value_name = "N", default_value_t = 0, requires = "devices")]
    first: u32,
    /// Spread the devices' uptimes over this long, so that their full passes come one by one
    #[arg(long, value_name = "SECONDS", default_value_t = 0, requires = "devices")]
    uptime: u32,
    /// Spread the fleet over this many releases of the example workload
    #[arg(long, value_name = "N", default_value_t = 1, requires = "devices")]
    #[arg(conflicts_with = "reference", value_parser = value_parser!(u64).range(1..=64))]
    releases: u64,
    /// Offer these services, as `hydra-image build` does. With `update` each device has a card, and
    /// signed releases are written to the folders v1 to v3
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "reference")]
    #[arg(value_parser = ["reset", "heal", "erase", "update", "watchdog"])]
    recovery: Vec<String>,
    /// Give the example a vault, with the workload as its client
    #[arg(long, conflicts_with = "reference")]
    vault: bool,
    /// Serve a PKCS #11 token at this socket. Its keys are kept in token.card, which is not safe
    #[arg(long, value_name = "SOCKET", conflicts_with_all = ["reference", "devices"])]
    token: Option<PathBuf>,
    /// Treat the example's workload as replicated, for `outvote` and `disagree`
    #[arg(long, conflicts_with = "reference")]
    replicated: bool,
    /// The devices' profile: `research` or `production`
    #[arg(long, default_value = "research")]
    profile: String,
    /// Drop this share of datagrams
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    loss: u8,
    /// Damage this share of datagrams
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    damage: u8,
    /// Follow this share of datagrams with an old one
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    replay: u8,
    /// Seed the network's faults, to make them repeatable
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Stop after this long
    #[arg(long, default_value_t = 3600)]
    seconds: u32,
}

fn main() -> ExitCode {
    if let Err(error) = run(Arguments::parse()) {
        terminal::err(format_args!("error: {error:#}"));
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

impl Arguments {
    fn has_cards(&self) -> bool {
        self.recovery.iter().any(|name| name == "update")
    }

    /// Returns the reference that the devices hold, with different code for each `variant`.
    fn reference(&self, variant: u64) -> Result<Reference> {
        let mut reference = match &self.reference {
            Some(path) => Reference::load(path)?,
            None => self.example(variant),
        };
        if self.replicated {
            reference = example_replicas(reference);
        }
        Ok(if self.token.is_some() { with_token(reference) } else { reference })
    }

    fn example(&self, variant: u64) -> Reference {
        let services = self.recovery.iter().filter_map(|name| Service::from_text(name));
        let mut offers = hydra_sim::example_offers(&Vec::from_iter(services));
        let mut table_pages = EXAMPLE_TABLE_PAGES;
        if self.has_cards() {
            table_pages = TABLE_PAGES_WITH_CARDS;
            offers.trial_s = TRIAL_SECONDS;
            offers.health_reports = vec!["workload".into()];
        }
        hydra_sim::example_release(table_pages, variant)
            .with_offers(offers)
            .with_vault(self.vault.then(|| hydra_sim::example_vault(&["workload"])))
    }

    /// Signs a version of the example, from 1 on, and writes it to its folder.
    fn publish(
        &self,
        publisher: &Publisher,
        version: u64,
        behaviour: Behaviour,
    ) -> Result<Package> {
        // A release that behaves differently must have another id, even under the same version.
        let reference = self.reference((version - 1) ^ (behaviour as u64) << 56)?;
        let package = publisher.package(&reference, &[], behaviour, version);
        write_release(&self.out.join(format!("v{version}")), &reference, &package)?;
        Ok(package)
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { ref out, port, loss, damage, replay, seed, seconds, .. } = arguments;
    let profile = Profile::named(&arguments.profile).context("use research or production")?;
    let is_mixed = arguments.has_cards() && arguments.releases > 1;
    ensure!(!is_mixed, "devices that offer update all start on v1; leave out --releases");
    let releases = (0..arguments.releases).map(|n| arguments.reference(n).map(Release::shared));
    let releases: Vec<_> = releases.collect::<Result<_>>()?;
    let link = Link::new(Faults { loss, damage, replay }, seed);
    let (server, next, file) = match arguments.devices {
        None => {
            let server = Server::start(out, port, releases[0].reference().clone(), profile, link)?;
            if let Some(socket) = &arguments.token {
                server.serve_token(socket, &out.join("token.card"))?;
            }
            (server, "attest --device", "device.toml")
        }
        Some(count) => {
            let first = arguments.first as usize;
            let count = usize::from(count);
            let server =
                Server::part_of_fleet(out, first..first + count, &releases, profile, link)?;
            let step_ns = u64::from(arguments.uptime) * 1_000_000_000 / count as u64;
            (0..count).for_each(|number| server.device(number).age(step_ns * number as u64));
            (server, "device import", "devices.csv")
        }
    };
    let publisher = arguments.has_cards().then(Publisher::with_new_key);
    if let Some(publisher) = &publisher {
        let card = publisher.card(&arguments.publish(publisher, 1, Behaviour::Good)?);
        (0..server.devices()).for_each(|number| server.device(number).insert(card.clone()));
        arguments.publish(publisher, 2, Behaviour::Good)?;
        arguments.publish(publisher, 3, Behaviour::Crashes)?;
    }
    let address = server.address(0);
    terminal::out(format_args!("The SIMULATOR is ready on {address}, for {seconds} s. {COMMANDS}"));
    terminal::out(format_args!("  cargo run --release -- {next} {}", out.join(file).display()));
    if publisher.is_some() {
        let [first, good, bad] =
            ["v1", "v2", "v3"].map(|name| out.join(name).display().to_string());
        terminal::out(format_args!("It runs {first}. {good} is a good update, and {bad} crashes."));
    }

    // `sender` stays alive here, so that the end of the input does not end the simulator.
    let (sender, lines) = mpsc::channel();
    let reader = sender.clone();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|l| reader.send(l))
    });
    let end = Instant::now() + Duration::from_secs(seconds.into());
    while let Ok(line) = lines.recv_timeout(end.saturating_duration_since(Instant::now()))
        && line.trim() != "quit"
    {
        let result = match Vec::from_iter(line.split_whitespace())[..] {
            ["publish", ref words @ ..] => publish(&arguments, publisher.as_ref(), words),
            _ => execute(&server, &releases, &line),
        };
        match result {
            Ok(()) => terminal::out("ok"),
            Err(error) => terminal::out(format_args!("error: {error}")),
        }
    }
    Ok(())
}

fn publish(arguments: &Arguments, publisher: Option<&Publisher>, words: &[&str]) -> Result<()> {
    let (version, behaviour) = match words {
        [version] => (version, Behaviour::Good),
        [version, behaviour] => {
            (version, Behaviour::from_str(behaviour, true).ok().context(COMMANDS)?)
        }
        _ => bail!("{COMMANDS}"),
    };
    let version = version.parse().ok().filter(|version| *version > 0);
    let version = version.context("a version is a number from 1 on")?;
    arguments.publish(publisher.context(NO_CARD)?, version, behaviour).map(drop)
}

fn execute(server: &Server, releases: &[Release], line: &str) -> Result<()> {
    let mut words = line.split_whitespace().peekable();
    let number = words.peek().and_then(|word| word.trim_start_matches("sim-").parse().ok());
    let number = number.inspect(|_| _ = words.next()).unwrap_or(0);
    let last = server.devices() - 1;
    ensure!(number <= last, "the devices are numbered from 0 to {last}");
    let mut device = server.device(number);
    match words.collect::<Vec<_>>()[..] {
        ["flip", pd, address] => {
            let address = typed::memory_address(address)?;
            device.flip(pd, address).context("no attestable region has that byte")?;
        }
        ["write", pd, address] => {
            let address = typed::memory_address(address)?;
            device.write(pd, &[address], 0).context("no writable region has that byte")?;
        }
        [word @ ("outvote" | "disagree"), address] => {
            let remedy = if word == "outvote" { Remedy::Repaired } else { Remedy::Stopped };
            let address = typed::memory_address(address)?;
            device.diverge(address, remedy).context("no domain is replicated; use --replicated")?;
        }
        ["reboot"] => device.reboot(),
        ["damage"] => device.card().and_then(|card| card.damage_active_slot()).context(NO_CARD)?,
        ["off"] => device.switch_off(),
        ["update", release] => {
            let release = release.parse().ok().and_then(|number: usize| releases.get(number));
            device.update(release.context("releases are numbered from 0")?.clone());
        }
        _ => bail!("{COMMANDS}"),
    }
    Ok(())
}
