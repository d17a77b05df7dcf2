//! `make fleet-demo`: a watched fleet of simulated devices on the host, in which a roll-out is
//! under way, one device is infected and one loses power.

use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use hydra_files::{Visibility, key};
use hydra_manifest::Profile;
use hydra_rig::{Fleet, Postgres, Qemu, Setup, Watcher};
use hydra_sim::{EXAMPLE_TABLE_PAGES, Faults, Link, Release, Server, example_release, id};

const DEVICES: usize = 9;
const INFECTED: usize = 4;
const SILENT: usize = 7;
const PAGE: &str = "127.0.0.1:7880";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (store, seconds, folder, image) = match &arguments[..] {
        [store, seconds, folder] => (store, seconds, folder, None),
        [store, seconds, folder, image] => (store, seconds, folder, Some(Path::new(image))),
        _ => bail!("usage: hydra-fleet-demo sqlite|postgres SECONDS FOLDER [IMAGE_FOLDER]"),
    };
    let seconds: u32 = seconds.parse().context("SECONDS must be a whole number")?;
    // The simulated devices are new in each run, so each run needs a new database.
    fs::create_dir_all(folder)?;
    let folder = tempfile::Builder::new().prefix("fleet-").tempdir_in(folder)?;
    let fleet = Fleet::on(store, folder.path())?;
    let run = |line: &str| show(&fleet, line);

    println!("\n== Starting {DEVICES} SIMULATED devices");
    let releases =
        [0, 1].map(|version| Release::shared(example_release(EXAMPLE_TABLE_PAGES, version)));
    let link = Link::new(Faults::default(), 0);
    let sim = Server::fleet(&fleet.folder, DEVICES, &releases[..1], Profile::PRODUCTION, link)?;
    releases[1].reference().save(&fleet.path("release-1.bin"))?;
    run("reference add release-0.bin --name pump-1.4")?;
    run("device import devices.csv --group pumps")?;
    let _qemu = image.map(|image| add_real_device(&fleet, image)).transpose()?;

    println!("\n== Watching them");
    let listen = if TcpListener::bind(PAGE).is_ok() { PAGE } else { "127.0.0.1:0" };
    let limit = format!("{}s", u64::from(seconds) + 600);
    let token = hex::encode(&key::random(&fleet.folder)?.expose()[..16]);
    hydra_files::replace(&fleet.path("demo"), token.as_bytes(), Visibility::Secret)?;
    let watch = |listen: &str| {
        let options = ["--period", "2s", "--timeout", "3s", "--operator-token-file", "demo"];
        let more = ["--listen", listen, "--stop-after", &limit];
        fleet.start_watcher(&[&options[..], &more].concat())
    };
    let watcher = watch(listen)?;
    let second = fleet.server().is_some().then(|| watch("127.0.0.1:0")).transpose()?;
    let all = DEVICES + usize::from(image.is_some());
    fleet.until(&["status"], |status| status["counts"]["trusted"] == all)?;
    println!("All {all} are trusted.");
    if let Some(second) = second {
        show_takeover(&fleet, second, all)?;
    }

    println!(
        "\n== A roll-out reaches six. Then {} is infected, and {} loses power",
        id(INFECTED),
        id(SILENT)
    );
    run("reference add release-1.bin --name pump-1.5 --group pumps")?;
    (0..6).for_each(|device| sim.device(device).update(releases[1].clone()));
    fleet.until(&["device", "show", &id(INFECTED)], |status| {
        status["release"]["name"] == "pump-1.5"
    })?;
    let payload: Vec<u64> =
        (0..6).map(|page| 0x2023_4000 + page * 0x1000).chain([0x1000_0000]).collect();
    sim.device(INFECTED).write("workload", &payload, 0).context("no such bytes")?;
    sim.device(SILENT).switch_off();
    fleet.wait_for(&id(INFECTED), "changed_memory")?;
    fleet.wait_for(&id(SILENT), "no_answer")?;
    run("status")?;
    run(&format!("device show {}", id(INFECTED)))?;

    println!(
        "\n== For {seconds} s, the page is at {}/ and this works in another terminal:",
        watcher.page
    );
    match fleet.server() {
        None => {
            println!("  cargo run --release -- --db {} history", fleet.path("fleet.db").display())
        }
        Some(server) => println!(
            "  PGPASSWORD={} cargo run --release -- --db {} --key-file {} history",
            Postgres::PASSWORD,
            server.url(),
            fleet.path("fleet.key").display()
        ),
    }
    println!("To act on the page, sign in with the API token {token}");
    thread::sleep(Duration::from_secs(seconds.into()));
    Ok(())
}

/// Runs a command of the verifier, and prints the command and its output.
fn show(fleet: &Fleet, line: &str) -> Result<()> {
    print!("$ hydra-verifier {line}\n{}", fleet.run_line(line)?);
    Ok(())
}

/// Kills the second of two watchers, and waits until the first trusts all the devices.
fn show_takeover(fleet: &Fleet, second: Watcher, all: usize) -> Result<()> {
    show(fleet, "status")?;
    println!("\n== Two watchers share them. Process {} is killed", second.child.id());
    let start = Instant::now();
    drop(second);
    fleet.until(&["status"], |status| {
        status["watchers"][0]["devices"] == all && status["counts"]["trusted"] == all
    })?;
    println!("After {:.1?} the other has taken over, and all {all} are trusted.", start.elapsed());
    Ok(())
}

fn add_real_device(fleet: &Fleet, image: &Path) -> Result<Qemu> {
    println!("\n== Booting one real device: seL4, in QEMU");
    let qemu = Qemu::boot(image, &Setup::default())?;
    let image = image.canonicalize()?;
    let image = image.to_str().context("the path is not UTF-8")?;
    let address = qemu.address().to_string();
    fleet.run(&["reference", "add", image, "--name", "motor-1.0"])?;
    let add = ["device", "add", image, "--id", "qemu", "--group", "motors", "--address", &address];
    print!("{}", fleet.run(&add)?);
    Ok(qemu)
}
