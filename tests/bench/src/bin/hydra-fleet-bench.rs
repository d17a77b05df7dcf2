//! `make fleet-bench`: what `watch` costs, against `hydra-sim` on loopback. It reads Linux's /proc.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hydra_tests::{Fleet, Watcher, tool};

const PERIOD: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(30);
const LARGE: usize = 10_000;
const INFECTIONS: usize = 50;

/// Periods for the large fleet, in milliseconds, until one is not held.
const FASTER: [u64; 7] = [2000, 1000, 700, 500, 400, 300, 200];

/// A simulated fleet on three releases, and its database.
struct Bench {
    sim: Child,
    fleet: Fleet,
    devices: usize,
    _folder: tempfile::TempDir,
}

/// What was counted over a stretch of time.
struct Load {
    per_second: f64,
    cores: f64,
    written_per_second: f64,
    /// Whether every device stayed trusted, and the rate was at least one each in a period.
    held: bool,
}

fn main() -> Result<()> {
    println!("Simulated devices on loopback. The simulator shares this host's cores.\n");
    println!(
        "| Devices | Attestations a second | Cores | Peak memory | Disk writes | Slowest report of a change | Slowest page |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut within_limits = Bench::start(1000)?.cost()?;
    within_limits &= Bench::start(LARGE)?.cost()?;

    println!(
        "\n| Period, for {LARGE} devices | Attestations a second | Cores | Peak memory | Held |\n|---|---|---|---|---|"
    );
    let bench = Bench::start(LARGE)?;
    for period in FASTER.map(Duration::from_millis) {
        let watcher = bench.watch(period)?;
        let Load { per_second, cores, held, .. } = bench.load(&watcher, period, WINDOW / 3)?;
        let (memory, answer) = (peak_mib(&watcher)?, if held { "yes" } else { "no" });
        println!("| {period:?} | {per_second:.0} | {cores:.2} | {memory:.0} MiB | {answer} |");
        if !held {
            break;
        }
    }
    ensure!(within_limits, "a figure is past its limit");
    Ok(())
}

impl Bench {
    fn start(devices: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut sim = tool("hydra-sim");
        sim.args([
            "--releases",
            "3",
            "--seconds",
            "900",
            "--devices",
            &devices.to_string(),
            "--out",
        ]);
        let mut sim =
            sim.arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut ready = BufReader::new(sim.stdout.as_mut().context("no pipe")?).lines();
        ready.nth(1).context("the simulator did not start")??;
        let bench = Self { sim, fleet: Fleet(folder.path().into()), devices, _folder: folder };
        bench.fleet.run(&["device", "import", "devices.csv"])?;
        Ok(bench)
    }

    fn watch(&self, period: Duration) -> Result<Watcher> {
        let options = ["--period", &format!("{}ms", period.as_millis()), "--log", "error"];
        let watcher = Watcher::start(&mut self.fleet.watch_command(&options))?;
        while watcher.metric("hydra_attestations_total")? < self.devices as f64 {
            sleep(Duration::from_millis(500));
        }
        sleep(Duration::from_secs(2));
        Ok(watcher)
    }

    /// Prints a row, and returns whether it is within the limits.
    fn cost(&mut self) -> Result<bool> {
        let watcher = self.watch(PERIOD)?;
        let Load { per_second, cores, written_per_second, held } =
            self.load(&watcher, PERIOD, WINDOW)?;
        let (report, mut page) = (self.slowest_report(&watcher)?, Duration::ZERO);
        for path in ["/", "/?page=7", "/?search=sim-009", "/devices/sim-00000"].repeat(5) {
            let start = Instant::now();
            watcher.get(path)?;
            page = page.max(start.elapsed());
        }
        let (memory, disk) = (peak_mib(&watcher)?, written_per_second / 1024.0);
        println!(
            "| {} | {per_second:.0} | {cores:.2} | {memory:.0} MiB | {disk:.0} KiB/s | {report:.1?} | {page:.0?} |",
            self.devices
        );
        Ok(held
            && cores < 1.0
            && memory < 200.0
            && report <= PERIOD
            && page < Duration::from_secs(1))
    }

    fn load(&self, watcher: &Watcher, period: Duration, window: Duration) -> Result<Load> {
        let sample = || -> Result<[f64; 4]> {
            let all = watcher.metric("hydra_attestations_total")?;
            let missed = watcher.metric(r#"hydra_attestations_total{result="unreachable"}"#)?;
            Ok([all, missed, cpu_seconds(watcher)?, proc_field(watcher, "io", "wchar:")?])
        };
        let (before, start) = (sample()?, Instant::now());
        sleep(window);
        let (after, seconds) = (sample()?, start.elapsed().as_secs_f64());
        let [per_second, missed, cores, written_per_second] =
            std::array::from_fn(|index| (after[index] - before[index]) / seconds);
        let held = missed == 0.0
            && per_second * period.as_secs_f64() >= self.devices as f64
            && watcher.metric(r#"hydra_devices{verdict="trusted"}"#)? == self.devices as f64;
        Ok(Load { per_second, cores, written_per_second, held })
    }

    /// Infects devices at one instant, and waits until the API shows them all.
    fn slowest_report(&mut self, watcher: &Watcher) -> Result<Duration> {
        let (victims, start) =
            ((0..self.devices).step_by(self.devices / INFECTIONS), Instant::now());
        for victim in victims.clone() {
            writeln!(
                self.sim.stdin.as_mut().context("no pipe")?,
                "{victim} write workload 0x20001000"
            )?;
        }
        for path in victims.map(|victim| format!("/api/v1/devices/{}", hydra_sim::id(victim))) {
            while !watcher.get(&path)?.contains(r#""verdict":"compromised""#) {
                ensure!(start.elapsed() < 6 * PERIOD, "{path} never showed the change");
                sleep(Duration::from_millis(10));
            }
        }
        Ok(start.elapsed())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = (self.sim.kill(), self.sim.wait());
    }
}

fn proc_file(watcher: &Watcher, name: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{}/{name}", watcher.child.id()))
        .context("this needs Linux's /proc")
}

fn proc_field(watcher: &Watcher, file: &str, name: &str) -> Result<f64> {
    let text = proc_file(watcher, file)?;
    let value = text.split_whitespace().skip_while(|word| *word != name).nth(1);
    Ok(value.with_context(|| format!("{file} has no {name}"))?.parse()?)
}

fn peak_mib(watcher: &Watcher) -> Result<f64> {
    Ok(proc_field(watcher, "status", "VmHWM:")? / 1024.0)
}

/// User and system time, which Linux gives in hundredths of a second.
fn cpu_seconds(watcher: &Watcher) -> Result<f64> {
    let stat = proc_file(watcher, "stat")?;
    stat.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}
