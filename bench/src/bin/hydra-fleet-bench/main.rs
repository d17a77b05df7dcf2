//! `make fleet-bench`: measures what `watch` costs, against `hydra-sim` on loopback.
//!
//! With an argument, only the columns whose heading contains that text are measured. The
//! argument `imports` chooses the table of imports.

mod devices;
mod imports;
mod proc;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use devices::Devices;
use hydra_rig::{Fleet, Watcher};
use rustix::process::Signal;

const PERIOD: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(40);
const INFECTIONS: usize = 50;
const TRUSTED: &str = r#"hydra_devices{verdict="trusted"}"#;

const PAGES: [&str; 5] = [
    "/",
    "/?page=7",
    "/?search=sim-009&verdict=trusted&group=default",
    "/api/v1/status?search=127.0.0.1:4&per_page=50",
    "/devices/sim-00000",
];

/// The heading, the store, the devices, the releases and the watchers.
const COLUMNS: [(&str, &str, usize, usize, usize); 5] = [
    ("SQLite 10,000", "sqlite", 10_000, 3, 1),
    ("SQLite 100,000", "sqlite", 100_000, 3, 1),
    ("PostgreSQL 10,000", "postgres", 10_000, 3, 2),
    ("PostgreSQL 100,000", "postgres", 100_000, 3, 2),
    ("SQLite, 50 releases", "sqlite", 10_000, 50, 1),
];

/// One column's fleet, and what has been measured of it.
struct Bench {
    watchers: Vec<Watcher>,
    devices: Devices,
    fleet: Fleet,
    full_pass: Duration,
    figures: Vec<(&'static str, String)>,
    is_within_limits: bool,
    _folder: tempfile::TempDir,
}

fn main() -> Result<()> {
    let only = Vec::from_iter(std::env::args().skip(1)).join(" ");
    let mut columns = Vec::new();
    let mut is_within_limits = !"imports".contains(&only) || imports::run()?;
    if only == "imports" {
        ensure!(is_within_limits, "a figure is past its limit");
        return Ok(());
    }
    for (heading, store, devices, releases, watchers) in COLUMNS {
        if heading.contains(&only) {
            eprintln!("{heading}");
            let mut bench = Bench::start(store, devices, releases)?;
            bench.measure(watchers, if releases > 3 { 150.0 } else { 300.0 })?;
            is_within_limits &= bench.is_within_limits;
            columns.push((heading, bench.figures));
        }
    }
    let row = |first: &str, cells: Vec<&str>| println!("| {first} | {} |", cells.join(" | "));
    println!(
        "Simulated devices on loopback. The simulators and the server share this host's cores.\n"
    );
    row("", columns.iter().map(|(heading, _)| *heading).collect());
    row("---", vec!["--:"; columns.len()]);
    let longest = columns.iter().map(|(_, figures)| figures).max_by_key(|figures| figures.len());
    for (name, _) in longest.context("no column has that in its heading")? {
        let cells = columns.iter().map(|(_, figures)| figures.iter().find(|(own, _)| own == name));
        row(name, cells.map(|cell| cell.map_or("", |(_, value)| value)).collect());
    }
    ensure!(is_within_limits, "a figure is past its limit");
    Ok(())
}

impl Bench {
    fn start(store: &str, devices: usize, releases: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            watchers: Vec::new(),
            devices: Devices::start(folder.path(), devices, releases)?,
            fleet: Fleet::on(store, folder.path())?,
            full_pass: Duration::from_hours(1),
            figures: Vec::new(),
            is_within_limits: true,
            _folder: folder,
        })
    }

    /// Records a figure, and whether it is within its limit.
    fn note(&mut self, name: &'static str, value: String, is_within_limit: bool) {
        eprintln!("  {name}: {value}{}", if is_within_limit { "" } else { ", PAST ITS LIMIT" });
        self.figures.push((name, value));
        self.is_within_limits &= is_within_limit;
    }

    fn measure(&mut self, watchers: usize, most_mib: f64) -> Result<()> {
        let start = Instant::now();
        let sheets = self.devices.sheets.iter().map(String::as_str);
        self.fleet.run(&Vec::from_iter(["device", "import"].into_iter().chain(sheets)))?;
        self.note("Import", format!("{:.1?}", start.elapsed()), true);
        // Lengthen the interval, so that no full pass comes due until all devices are watched.
        self.full_pass += start.elapsed() + 6 * PERIOD;
        (0..watchers).try_for_each(|_| self.add_watcher())?;
        self.note("Watchers", watchers.to_string(), true);
        self.wait_until_trusted(self.devices.count)?;
        sleep(2 * PERIOD);

        self.measure_load()?;
        self.measure_pages()?;
        self.measure_changes()?;
        if watchers > 1 {
            self.take_over("Takeover from a watcher that is killed", Signal::KILL)?;
            self.add_watcher()?;
            sleep(3 * PERIOD);
            self.take_over("Takeover from one that hangs", Signal::STOP)?;
        }
        let memory = proc::peak_mib(self.watchers[0].child.id())?;
        let figure = format!("{memory:.0} MiB");
        self.note("A watcher's peak memory, with all devices", figure, memory <= most_mib);
        Ok(())
    }

    fn add_watcher(&mut self) -> Result<()> {
        let full_pass = format!("{}s", self.full_pass.as_secs());
        let options =
            ["--period", &format!("{PERIOD:?}"), "--full-pass", &full_pass, "--log", "error"];
        self.watchers.push(Watcher::start(&mut self.fleet.watch_command(&options))?);
        Ok(())
    }

    fn wait_until_trusted(&self, devices: usize) -> Result<()> {
        let start = Instant::now();
        let watcher = &self.watchers[0];
        while watcher.metric(TRUSTED)? < devices as f64 {
            ensure!(start.elapsed() < 12 * PERIOD, "not all became trusted: {}", watcher.log());
            sleep(Duration::from_millis(500));
        }
        Ok(())
    }

    fn sum(&self, each: impl Fn(&Watcher) -> Result<f64>) -> Result<f64> {
        self.watchers.iter().map(each).sum()
    }

    /// Reads five running totals: attestations, the watchers' CPU seconds, the server's CPU
    /// seconds, rows written and bytes written.
    fn counters(&self) -> Result<[f64; 5]> {
        let attestations = self.sum(|watcher| watcher.metric("hydra_attestations_total"))?;
        let seconds = self.sum(|watcher| proc::cpu_seconds(watcher.child.id()))?;
        let Some(server) = self.fleet.server() else {
            let bytes = self.sum(|watcher| proc::bytes_written(watcher.child.id()))?;
            return Ok([attestations, seconds, 0.0, 0.0, bytes]);
        };
        let [rows, bytes] = [
            "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables",
            "SELECT pg_current_wal_lsn() - '0/0'",
        ]
        .map(|query| anyhow::Ok(server.sql(query)?.parse::<f64>()?));
        Ok([attestations, seconds, proc::cpu_seconds(server.process()?)?, rows?, bytes?])
    }

    /// Measures the steady load, over one `WINDOW`.
    fn measure_load(&mut self) -> Result<()> {
        let time = |watcher: &Watcher| {
            let status = watcher.get("/api/v1/status?per_page=1")?;
            anyhow::Ok(serde_json::from_str::<serde_json::Value>(&status)?["time"].take())
        };
        let from = time(&self.watchers[0])?;
        let before = self.counters()?;
        let start = Instant::now();
        let mut fewest = f64::MAX;
        while start.elapsed() < WINDOW {
            fewest = fewest.min(self.watchers[0].metric(TRUSTED)?);
            sleep(Duration::from_secs(2));
        }
        let after = self.counters()?;
        let seconds = start.elapsed().as_secs_f64();
        let until = time(&self.watchers[0])?;
        let [rate, cores, server, rows, bytes] =
            std::array::from_fn(|n| (after[n] - before[n]) / seconds);
        let all = self.devices.count as f64;
        let status = self.fleet.json(&["status"])?;
        let devices = status["devices"].as_array().context("no devices")?.iter();
        let window = from.as_str()..=until.as_str();
        let passes =
            devices.filter(|device| window.contains(&device["last_full_pass"].as_str())).count();

        let keeps_up = rate * PERIOD.as_secs_f64() >= all;
        self.note("Attestations a second", format!("{rate:.0}"), keeps_up);
        self.note("Full passes in the window", passes.to_string(), passes > 0);
        let pass_seconds = self.sum(|watcher| watcher.metric("hydra_quick_pass_seconds_sum"))?;
        let all_passes = self.sum(|watcher| watcher.metric("hydra_quick_pass_seconds_count"))?;
        let each = format!("{:.1} ms", 1000.0 * pass_seconds / all_passes);
        self.note("A watcher's time for each", each, all_passes > 0.0);
        let untrusted = all - fewest;
        self.note("The most devices not trusted at once", untrusted.to_string(), untrusted == 0.0);
        self.note("The watchers' cores", format!("{cores:.2}"), true);
        if self.fleet.server().is_some() {
            self.note("The server's cores", format!("{server:.2}"), true);
            self.note("Rows written per attestation", format!("{:.2}", rows / rate), true);
        }
        self.note("Bytes logged or written per attestation", format!("{:.0}", bytes / rate), true);
        Ok(())
    }

    fn measure_pages(&mut self) -> Result<()> {
        let mut times = Vec::new();
        for path in PAGES.repeat(8) {
            let start = Instant::now();
            self.watchers[0].get(path)?;
            times.push(start.elapsed());
            sleep(Duration::from_millis(130));
        }
        times.sort();
        let median = times[times.len() / 2];
        let slowest = times[times.len() - 1];
        let figure = format!("{} and {} ms", median.as_millis(), slowest.as_millis());
        let is_quick = slowest < Duration::from_millis(200);
        self.note("A page or search: median and slowest", figure, is_quick);
        Ok(())
    }

    /// Infects devices at one instant, and waits until the API shows them all.
    fn measure_changes(&mut self) -> Result<()> {
        let all = self.devices.count;
        let start = Instant::now();
        let victims = (0..all).step_by(all / INFECTIONS);
        victims.clone().try_for_each(|victim| self.devices.infect(victim))?;
        for path in victims.map(|victim| format!("/api/v1/devices/{}", hydra_sim::id(victim))) {
            while !self.watchers[0].get(&path)?.contains(r#""verdict":"compromised""#) {
                ensure!(start.elapsed() < 6 * PERIOD, "{path} never showed the change");
                sleep(Duration::from_millis(50));
            }
        }
        let time = start.elapsed();
        let is_quick = time <= PERIOD + PERIOD / 10;
        self.note("Slowest report of a change", format!("{time:.1?}"), is_quick);
        Ok(())
    }

    /// Signals the second watcher, and measures the time until the first is the only one and has
    /// attested every device.
    fn take_over(&mut self, name: &'static str, signal: Signal) -> Result<()> {
        let other = self.watchers.pop().context("no second watcher")?;
        let start = Instant::now();
        other.signal(signal)?;
        while self.watchers[0].metric("hydra_watchers")? > 1.0 {
            ensure!(start.elapsed() < 6 * PERIOD, "its lease never ran out");
            sleep(Duration::from_millis(500));
        }
        self.wait_until_trusted(self.devices.count - INFECTIONS)?;
        self.note(name, format!("{:.1?}", start.elapsed()), start.elapsed() <= 3 * PERIOD);
        Ok(())
    }
}
