//! `make tee-bench`: measures what the vault costs Linux, by the host's clock.
//! `docs/reference/performance.md` explains what such figures can show.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hydra_rig::tee::{MODULE, PIN, RunningTee, Tee};

const SOFTHSM: &str = "/usr/lib/riscv64-linux-gnu/softhsm/libsofthsm2.so";

/// How often the TEE is made busy and idle in turn.
const ROUNDS: usize = 225;

fn main() -> Result<()> {
    let built = std::env::args().nth(1).context("usage: hydra-tee-bench FOLDER")?;
    let tee = Tee::new(built.as_ref())?;
    let mut machine = tee.boot()?;
    machine.ok("hydra-tee init")?;
    operations(&mut machine)?;
    throughput(&mut machine)
}

/// Runs `hydra-guest` in Linux, and parses the `NAME=NUMBER` that it prints on each line.
fn figures(machine: &mut RunningTee, arguments: &str) -> Result<Vec<(String, f64)>> {
    let figure = |line: &str| {
        line.split_once('=').and_then(|(name, number)| Some((name.into(), number.parse().ok()?)))
    };
    Ok(machine.ok(&format!("hydra-guest {arguments}"))?.lines().filter_map(figure).collect())
}

fn operations(machine: &mut RunningTee) -> Result<()> {
    machine.ok("mkdir tokens && echo directories.tokendir = /tmp/tokens >softhsm.conf && export SOFTHSM2_CONF=/tmp/softhsm.conf")?;
    let tool = format!("pkcs11-tool --module {SOFTHSM} --so-pin 12345678");
    machine.ok(&format!("{tool} --init-token --label soft && {tool} --token-label soft --login --init-pin --pin {PIN}"))?;
    let theirs = BTreeMap::from_iter(figures(machine, &format!("operations {SOFTHSM} {PIN}"))?);
    println!("| From Linux, in ms | HYDRA | SoftHSM |\n|---|--:|--:|");
    let empty = figures(machine, "empty")?;
    for (name, ours) in [empty, figures(machine, &format!("operations {MODULE} {PIN}"))?].concat() {
        let theirs =
            theirs.get(&name).map_or(String::new(), |time| format!("{:.1}", time / 1000.0));
        println!("| {name} | {:.1} | {theirs} |", ours / 1000.0);
    }
    Ok(())
}

/// Measures how much a busy TEE slows Linux. Each busy round is compared with the idle rounds
/// before and after it, because the host's speed drifts.
fn throughput(machine: &mut RunningTee) -> Result<()> {
    let mut idle = figures(machine, "loads")?;
    let mut losses = BTreeMap::<String, Vec<f64>>::new();
    for _ in 0..ROUNDS {
        machine.type_line(&format!("hydra-guest busy {MODULE} {PIN} &"))?;
        machine.read_until(|line| line.trim() == "busy")?;
        let busy = figures(machine, "loads")?;
        // The request for a random byte is answered only once the vault has finished its last key.
        machine.ok("kill $! && hydra-tee random 1")?;
        let before = std::mem::replace(&mut idle, figures(machine, "loads")?);
        for (((name, busy), (_, before)), (_, after)) in busy.into_iter().zip(before).zip(&idle) {
            losses.entry(name).or_default().push(100.0 - 200.0 * busy / (before + after));
        }
    }
    println!(
        "\n| Linux's work | KiB/s, with the TEE idle | Lost with it busy: median | Its 95% interval |\n|---|--:|--:|--:|"
    );
    for (name, rate) in idle {
        let lost = losses.get_mut(&name).context("a load was not measured")?;
        lost.sort_by(f64::total_cmp);
        // The true median lies within the square root of the count, in ranks, 95 times in 100.
        let middle = ROUNDS / 2;
        let spread = ROUNDS.isqrt();
        let [low, median, high] = [middle - spread, middle, middle + spread].map(|rank| lost[rank]);
        println!("| {name} | {rate:.0} | {median:.1}% | {low:.1} to {high:.1}% |");
    }
    Ok(())
}
