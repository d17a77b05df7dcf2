//! Measures how many bytes an update of the demo sends, and how fast, on seL4 in QEMU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hydra_builder::Release;
use hydra_files::{Package, Reference};
use hydra_rig::publisher::noise;
use hydra_rig::{MACHINE, Qemu, Relay, Setup, UpdateRig, Variant, in_checkout, stdout_of};
use hydra_sim::{Faults, Link};
use hydra_verifier_core::recovery::{Effect, Operation, Progress, Timeouts, Update};

/// The line of `Controller::step` that is changed, and its file.
const SOURCE: &str = "examples/motor/src/lib.rs";
const LINE: &str = "let error = i64::from(config.target_rpm) - i64::from(at.rpm);";

/// The name of each change, and the code that it adds after `LINE`.
const CHANGES: [(&str, &str); 2] = [
    ("one function gets a dead band", "let error = if error.abs() < 3 { 0 } else { error };"),
    (
        "it grows by a page, so all behind it moves",
        "static TRIM: [u8; 4096] = *include_bytes!(\"trim.bin\");
         let error = error + i64::from(TRIM[usize::from(at.rpm) % 4096] % 2);",
    ),
];

/// How many bytes of an update are new to the device and cannot be compressed.
const NEW_BYTES: usize = 1 << 20;

const ROUND_TRIP: Duration = Duration::from_millis(200);

/// Prints the table. `programs` must contain the demo's programs.
pub fn run(programs: &Path) -> Result<()> {
    let update_rig = UpdateRig::with_device(&build(programs, "tables.bin")?)?;
    let qemu = update_rig.boot(Setup::default())?;
    let board = MACHINE.board;
    println!("\n| On {board} | Image, KiB | Moved, KiB | Share | Transfer, s | In all, s |");
    println!("|---|---|---|---|---|---|");
    let copy = update_rig.path("checkout");
    for (version, (name, addition)) in (2..).zip(CHANGES) {
        let changed = rebuild(&copy, programs, addition)?;
        let folder = update_rig.publish(&build(&changed, "tables.bin")?, version)?;
        let (share, _) = update(&qemu, None, &folder, name)?;
        ensure!(share < 2.0, "a change to one function must move under 2% of the image");
    }

    let mut table = fs::read(programs.join("tables.bin"))?;
    let file = update_rig.path("new.bin");
    let mut rates = Vec::new();
    for (version, loss, name) in
        [(4, 0, "over loopback"), (5, 10, "with 10% loss each way and a 200 ms round trip")]
    {
        table[..NEW_BYTES].copy_from_slice(&noise(NEW_BYTES, version));
        fs::write(&file, &table)?;
        let release = build(&copy.join("programs"), &file.to_string_lossy())?;
        let mut link = Link::new(Faults { loss, ..Faults::default() }, 0);
        let delay = if loss == 0 { Duration::ZERO } else { ROUND_TRIP / 2 };
        let relay = Relay::delaying(qemu.address(), delay, move |datagram| link.carry(datagram))?;
        let folder = update_rig.publish(&release, version)?;
        let (_, seconds) =
            update(&qemu, Some(&relay), &folder, &format!("1 MiB of new bytes, {name}"))?;
        rates.push(format!("{:.0} KiB/s {name}", (NEW_BYTES >> 10) as f64 / seconds));
    }
    println!("\nNew bytes arrive at {}.", rates.join(", and at "));
    Ok(())
}

fn build(programs: &Path, table: &str) -> Result<Release> {
    let variant = Variant::shipped().replace("tables.bin", table).offering("reset heal update", "");
    variant.with_programs(programs).build()
}

/// Compiles the domains in `copy`, with an addition to the source, and returns their folder.
fn rebuild(copy: &Path, programs: &Path, addition: &str) -> Result<PathBuf> {
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, "sh"]).args([in_checkout(""), in_checkout(programs)]);
        stdout_of(shell.current_dir(copy).env_remove("MAKEFLAGS"))
    };
    fs::create_dir_all(copy)?;
    shell(r#"tar -C "$1" --exclude target --exclude ./build --exclude .git -cf - . | tar -xf -"#)?;
    let source = fs::read_to_string(copy.join(SOURCE))?;
    ensure!(source.contains(LINE), "{SOURCE} no longer has the line that is to be changed");
    fs::write(copy.join(SOURCE), source.replace(LINE, &format!("{LINE}{addition}")))?;
    fs::write(copy.join(SOURCE).with_file_name("trim.bin"), noise(4096, 0))?;
    shell(r#"make domains BUILD=programs && cp "$2"/*.bin programs"#)?;
    Ok(copy.join("programs"))
}

/// Updates the device, and prints a row. Returns the percentage of the image that was sent, and the
/// seconds that sending took.
fn update(qemu: &Qemu, relay: Option<&Relay>, folder: &Path, name: &str) -> Result<(f64, f64)> {
    let mut device = qemu.device()?;
    device.address = relay.map_or(qemu.address(), Relay::address).into();
    let reference = Reference::load(&folder.join("reference.bin"))?;
    let package = Package::load(folder, &reference)?;
    let size = package.image.len() as u64;
    let expected = std::sync::Arc::new(reference).into();
    let attempt = fastrand::u64(1..);
    let soak = Duration::from_secs(3);
    let operation =
        Operation::Update(Update { package: package.into(), data: None, expected, attempt, soak });

    let start = Instant::now();
    let mut transfer = None;
    let outcome = device.recover(&operation, Timeouts::default(), &mut |progress| {
        if progress == Progress::Written(size, size) {
            transfer = Some(start.elapsed());
        }
    })?;
    ensure!(outcome.effect == Effect::Done, "{outcome:?}");
    let transfer = transfer.context("nothing was written")?.as_secs_f64();
    let share = 100.0 * outcome.bytes as f64 / size as f64;
    let all = start.elapsed().as_secs_f64();
    let [image_kib, moved_kib] = [size, outcome.bytes].map(|bytes| bytes >> 10);
    println!("| {name} | {image_kib} | {moved_kib} | {share:.2}% | {transfer:.1} | {all:.1} |");
    Ok((share, transfer))
}
