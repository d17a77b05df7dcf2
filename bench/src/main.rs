//! `make bench`: counts instructions on seL4 in QEMU, and fails if a figure is past its limit. This
//! program runs on the host. `docs/reference/performance.md` gives the method.
//!
//! Under `-icount shift=0`, one nanosecond of the device's clock is one instruction.

mod arch;
mod chart;
mod cycles;
mod inspector;
mod integrated;
mod locks;
mod peers;
mod replicas;
mod requests;
mod rig;
mod sizes;
mod stores;
mod table;
mod vault;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hydra_rig::{MACHINE, in_checkout};

use chart::Chart;
use table::Table;

#[derive(Default)]
struct Results {
    table: Table,
    charts: Vec<Chart>,
}

type Stage = fn(&Path, &mut Results) -> Result<()>;

const STAGES: [(&str, Stage); 15] = [
    ("OpenSSL", peers::openssl),
    ("the MACs", sizes::by_mac),
    ("the model of cycles", cycles::model),
    ("the cost of a request", requests::measure),
    ("the mechanisms", locks::by_mechanism),
    ("96 MiB under a busy control loop", locks::under_load),
    ("stores beside tracked symbols", stores::measure),
    ("a busy core", integrated::busy_core),
    ("echo_server", integrated::echo_server),
    ("the inspector", inspector::measure),
    ("the vault's requests from C", vault::from_c),
    ("the vault's checks and RSA keys", vault::measure),
    ("the replicas", replicas::measure),
    ("sizes", sizes::by_size),
    ("domains", sizes::by_domains),
];

fn main() -> Result<()> {
    let folder: PathBuf = std::env::args_os().nth(1).context("usage: hydra-bench FOLDER")?.into();
    let mut results = Results::default();
    let only = std::env::var("ONLY").unwrap_or_default();
    for (number, (name, stage)) in
        (1..).zip(STAGES).filter(|(_, (name, _))| only.split(',').any(|only| name.contains(only)))
    {
        eprintln!("[{number}/{}] Measuring {name}", STAGES.len());
        stage(&folder, &mut results).with_context(|| format!("measuring {name}"))?;
    }

    fs::write(folder.join("summary.csv"), results.table.csv())?;
    for chart in &results.charts {
        fs::write(folder.join(chart.name).with_extension("csv"), chart.csv())?;
        chart.draw(&folder)?;
    }
    let table = results.table.markdown();
    println!("\nEmulated instructions in QEMU, not cycles on silicon.\n\n{table}");
    println!("The CSV files and plots are in {}.", folder.display());
    if only.is_empty() && std::env::var_os("UPDATE_DOCS").is_some() {
        update_docs(&results)?;
    }
    ensure!(results.table.is_within_limit(), "a figure is past its limit");
    Ok(())
}

fn update_docs(results: &Results) -> Result<()> {
    let path = in_checkout("docs/reference/performance.md");
    let text = fs::read_to_string(&path)?;
    let start = format!("<!-- figures of {} -->\n", MACHINE.board);
    let parts = text
        .split_once(&start)
        .and_then(|(before, rest)| Some((before, rest.split_once("<!-- end of figures")?.1)));
    let (before, after) = parts.context("docs/reference/performance.md has lost its markers")?;
    let table = results.table.markdown();
    fs::write(path, format!("{before}{start}{table}<!-- end of figures{after}"))?;
    let mut plots = results.charts.iter().filter(|_| arch::limits().is_modelled);
    plots.try_for_each(|chart| chart.draw(&in_checkout("docs/plots")))
}
