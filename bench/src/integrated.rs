//! Measures systems that `integrate` has added HYDRA to: what HYDRA costs the system, and how much
//! the system slows a verdict.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_builder::deploy::Identity;
use hydra_builder::integrate::{Init, Integration};
use hydra_rig::third_party::{self, HYDRA_IP};
use hydra_rig::{COUNTING, MACHINE, Qemu, Setup};
use hydra_verifier_core::{Query, Selection};
use tempfile::TempDir;

use crate::Results;
use crate::rig::{MIB, attest};
use crate::table::Unit;

pub const ECHO_SERVER: &str = "echo_server-release";
const ROUND_TRIPS: u32 = 200;

/// The pause between datagrams, in which sDDF's driver gets its budget back. Without it, the wait
/// for budget would hide what HYDRA adds.
const PAUSE: Duration = Duration::from_millis(30);

pub fn busy_core(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let system = folder.path().join("busy.system");
    fs::write(folder.path().join("table.bin"), vec![1; 10 * MIB as usize])?;
    fs::write(
        &system,
        r#"<system><memory_region name="table" prefill_path="table.bin"/>
        <protection_domain name="spinner"><program_image path="spinner.elf"/>
        <map mr="table" vaddr="0x1000_0000" perms="r" setvar_vaddr="config_vaddr" setvar_size="config_size"/>
        <map mr="table" vaddr="0x2000_0000" perms="r" setvar_vaddr="tables_vaddr" setvar_size="tables_size"/>
        </protection_domain></system>"#,
    )?;
    let files = integrate(programs, &system, hydra_rig::identity())?;
    let qemu = Qemu::boot(files.path(), &Setup::default().with(COUNTING))?;
    let mut per_kib = Vec::new();
    let mut spent_ns = 0;
    while spent_ns < 2_500_000_000 {
        let report = attest(&qemu.device()?, everything(&qemu)?)?;
        spent_ns += report.device_time_ns.get();
        per_kib.push(1024.0 * report.device_time_ns.get() as f64 / report.bytes.get() as f64);
    }
    per_kib.sort_by(f64::total_cmp);
    let median = per_kib[per_kib.len() / 2];
    let limit = crate::arch::limits().busy_core;
    let measure =
        "A verdict on a core that is never idle, with the default budget, instructions per KiB";
    table.add(measure, median, Unit::Count, Some(limit));
    table.add("The slowest of those", per_kib[per_kib.len() - 1], Unit::Count, Some(2.0 * limit));
    Ok(())
}

pub fn echo_server(programs: &Path, Results { table, .. }: &mut Results) -> Result<()> {
    let Some(system) = third_party::description(ECHO_SERVER) else {
        eprintln!("NOT RUN: echo_server, because HYDRA_THIRD_PARTY has no {ECHO_SERVER}.");
        return Ok(());
    };
    let setup = Setup { ready: "DHCP request finished", counter: false, ..Setup::default() };
    let setup = setup.with(COUNTING);

    let stock = tempfile::tempdir()?;
    fs::copy(system.with_file_name("loader.img"), stock.path().join("loader.img"))?;
    fs::write(stock.path().join("layout.json"), "{}")?;
    let without_identity = Setup { environment: vec![("IDENTITY", "".into())], ..setup.clone() };
    let stock = Echo::boot(stock.path(), &without_identity, &system)?.round_trip(None)?;

    let identity = Identity { ip: HYDRA_IP.parse().ok(), ..hydra_rig::identity() };
    let files = integrate(programs, &system, identity)?;
    let echo = Echo::boot(files.path(), &setup, &system)?;
    third_party::reach_hydra(&echo.qemu)?;
    let device = echo.qemu.device()?;
    let query = everything(&echo.qemu)?;
    attest(&device, query)?;
    let idle = echo.round_trip(None)?;
    let is_done = AtomicBool::new(false);
    let attesting = std::thread::scope(|scope| {
        let verifier = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                attest(&device, query)?;
            }
            anyhow::Ok(())
        });
        let time = echo.round_trip(Some("hydra-attest"));
        is_done.store(true, Relaxed);
        verifier.join().expect("the verifier does not panic").and(time)
    })?;

    table.count("sDDF's echo_server, round trip without HYDRA, instructions", stock);
    let share = 100.0 * idle / stock;
    table.add("With HYDRA idle, as a share of that", share, Unit::Percent, Some(120.0));
    table.add("While attesting", 100.0 * attesting / stock, Unit::Percent, Some(150.0));
    Ok(())
}

/// Integrates `system` as `init` advises, and returns the files of a device that runs it.
fn integrate(programs: &Path, system: &Path, identity: Identity) -> Result<TempDir> {
    let files = tempfile::tempdir()?;
    let init = Init {
        system: system.into(),
        board: MACHINE.board.into(),
        kit: Some(programs.join("kit")),
        search_path: vec![programs.into()],
        out: files.path().join("attest.toml"),
    };
    init.run()?;
    let integration = Integration {
        system: init.system,
        attest: init.out,
        kit: programs.join("kit"),
        board: init.board,
        sdk: hydra_rig::sdk()?,
        config: "release".into(),
        search_path: init.search_path,
        profile: None,
    };
    integration.run()?.release.write_device(&identity, files.path())?;
    Ok(files)
}

fn everything(qemu: &Qemu) -> Result<Query> {
    let count = qemu.device()?.reference.regions().len();
    Ok(Query::new(Selection::Regions((0..count).collect())))
}

/// A running echo_server.
struct Echo {
    qemu: Qemu,
    socket: UdpSocket,
    /// The virtual address at which sDDF's driver maps the network card.
    registers: u64,
}

impl Echo {
    fn boot(folder: &Path, setup: &Setup, system: &Path) -> Result<Self> {
        let text = fs::read_to_string(system)?;
        let document = roxmltree::Document::parse(&text)?;
        let find = |key: &str, value: &str, wanted: &str| {
            let element = document.descendants().find(|node| node.attribute(key) == Some(value));
            element.and_then(|node| node.attribute(wanted)).context("nothing maps the card")
        };
        let card = format!("{:#x}", MACHINE.virtio[0]);
        let address = find("mr", find("phys_addr", &card, "name")?, "vaddr")?;
        let registers = u64::from_str_radix(address.trim_start_matches("0x"), 16)?;
        let mut qemu = Qemu::boot(folder, setup)?;
        let socket = third_party::reach_echo(&mut qemu)?;
        third_party::echo(&socket, b"this one waits for ARP")?;
        Ok(Self { qemu, socket, registers })
    }

    /// Returns the mean time to echo a datagram that arrives while the domain `interrupting` runs.
    /// A lost datagram is an error.
    fn round_trip(&self, interrupting: Option<&str>) -> Result<f64> {
        let mut total = 0;
        for number in 0..ROUND_TRIPS {
            std::thread::sleep(PAUSE);
            let datagram = [number as u8; 64];
            total += self.qemu.time_to_answer(self.registers, interrupting, || {
                self.socket.send(&datagram).map(drop)
            })?;
            third_party::wait_for_echo(&self.socket, &datagram)?;
        }
        Ok(total as f64 / f64::from(ROUND_TRIPS))
    }
}
