//! Measures how many bytes an update moves, and how fast, on seL4 in QEMU. The systems are users'
//! own, and the commands are the ones that users type.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hydra_recovery::commands::Opcode;
use hydra_rig::publisher::noise;
use hydra_rig::third_party::{self, HYDRA_IP};
use hydra_rig::{MACHINE, Qemu, Relay, Setup, UpdateRig, in_checkout, opcode_of, stdout_of, tool};
use hydra_sim::{Faults, Link};
use serde_json::Value;

/// Each change to `examples/pump`, and the shell command that makes it.
const CHANGES: [(&str, &str); 4] = [
    ("one constant", "sed -i 's/max_flow = 400/max_flow = 350/' pump.c"),
    ("one more line of code", "sed -i '/^    dosed +=/i rate &= ~1u;' pump.c"),
    (
        "64 KiB of new data",
        r#"head -c 65536 noise >data
           printf '%s\n' '__asm__(".section .rodata; .incbin \"data\"; .text");' >>pump.c"#,
    ),
    ("a vault is added", "echo '[vault]' >>attest.toml"),
];

/// How many bytes of the last updates are new to the device and cannot be compressed.
const NEW_BYTES: usize = 1 << 20;

const ROUND_TRIP: Duration = Duration::from_millis(200);

/// The lowest rate at which new bytes must arrive over the bad link, in KiB a second.
const LEAST_RATE: f64 = 100.0;

/// A user's folder, with a system's files and each release that was built from them.
struct Project {
    update_rig: UpdateRig,
    kit: PathBuf,
    version: u64,
    /// The rows that have missed their limits.
    missed: Vec<String>,
}

/// Prints the table. `programs` must contain a kit.
pub fn run(programs: &Path) -> Result<()> {
    println!(
        "\n| On {} | Image, KiB | Moved | `bsdiff` | `zstd` | Limit | Transfer, s | In all, s |",
        MACHINE.board
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut missed = echo_server(Project::new(programs)?)?;
    missed.extend(pump(Project::new(programs)?)?);
    ensure!(missed.is_empty(), "these have missed their limits: {}", missed.join("; "));
    Ok(())
}

fn echo_server(mut project: Project) -> Result<Vec<String>> {
    let [Some(old), Some(new)] =
        ["echo_server-release", "echo_server-changed"].map(third_party::description)
    else {
        eprintln!("NOT RUN: echo_server, because HYDRA_THIRD_PARTY lacks one of its two builds.");
        return Ok(Vec::new());
    };
    let copy = |system: &Path| {
        format!(r#"cp '{0}' app.system; cp "$(dirname '{0}')"/*.elf ."#, system.display())
    };
    project.shell(&copy(&old))?;
    // This system never idles, so HYDRA's driver has only 100 µs at a time. On the host's clock,
    // QEMU would spend most of that on emulating the switch. Here an instruction takes 1 ns.
    let setup = Setup { ready: "DHCP request finished", ..Setup::default() };
    let setup = setup.with(&["-icount", "shift=0"]);
    let qemu = project.start("", &format!("--ip {HYDRA_IP}"), setup)?;
    third_party::reach_hydra(&qemu)?;
    project.shell(&copy(&new))?;
    project.update(&qemu, "sDDF's echo_server: one more line of code", 0)?;
    Ok(project.missed)
}

fn pump(mut project: Project) -> Result<Vec<String>> {
    let example = in_checkout("examples/pump");
    project.shell(&format!(
        "cp '{}'/* .; mv pump.system app.system; rm attest.toml; make",
        example.display()
    ))?;
    let qemu = project.start("[attest.pump]\nfixed = [\"max_flow\"]", "", Setup::default())?;
    std::fs::write(project.update_rig.path("noise"), noise(NEW_BYTES, 0))?;
    for (name, change) in CHANGES {
        project.shell(&format!("{change}\nmake -B"))?;
        project.update(&qemu, &format!("pump: {name}"), 0)?;
    }

    let mut rates = Vec::new();
    for (loss, link) in
        [(0, "over loopback"), (10, "with 10% loss each way and a 200 ms round trip")]
    {
        std::fs::write(project.update_rig.path("data"), noise(NEW_BYTES, project.version))?;
        project.shell("make -B")?;
        let rate = project.update(&qemu, &format!("pump: 1 MiB of new data, {link}"), loss)?;
        rates.push(format!("{rate:.0} KiB/s {link}"));
        project.missed.extend((rate < LEAST_RATE).then(|| format!("the rate {link}")));
    }
    println!("\nNew bytes arrive at {}.", rates.join(", and at "));
    Ok(project.missed)
}

impl Project {
    fn new(programs: &Path) -> Result<Self> {
        let kit = in_checkout(programs).join("kit");
        Ok(Self { update_rig: UpdateRig::new()?, kit, version: 0, missed: Vec::new() })
    }

    /// Runs a script in the folder, with `$IMAGE` as `hydra-image`, and returns its output.
    fn shell(&self, script: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.update_rig.path("")).env_remove("MAKEFLAGS");
        shell.env("IMAGE", tool("hydra-image").get_program()).env("HYDRA_KIT", &self.kit);
        stdout_of(shell.env("MICROKIT_SDK", hydra_rig::sdk()?))
    }

    /// Builds the first release with these more `settings`, and boots a device from its card.
    fn start(&mut self, settings: &str, provisioning: &str, setup: Setup) -> Result<Qemu> {
        let board = MACHINE.board;
        self.shell(&format!(
            r#""$IMAGE" init --system app.system --board {board}
               printf '%s\n' '{settings}' '[recovery]' 'update = true' >>attest.toml"#
        ))?;
        self.publish()?;
        self.shell(&format!(
            r#""$IMAGE" provision --release v1 --out fleet --id a --address 127.0.0.1 {provisioning}"#
        ))?;
        self.update_rig.make_card("v1", "fleet/a")?;
        self.update_rig.boot(setup)
    }

    fn publish(&mut self) -> Result<String> {
        self.version += 1;
        let folder = format!("v{}", self.version);
        let files = "--system app.system --attest attest.toml";
        let board = MACHINE.board;
        self.shell(&format!(r#""$IMAGE" integrate {files} --board {board} --out {folder}"#))?;
        self.update_rig.sign(&folder, "owner", self.version).map(|()| folder)
    }

    /// Publishes what the folder now holds, updates the device over a link that loses `loss` in a
    /// hundred datagrams, and prints a row. Returns the KiB of new bytes that reached the card in a
    /// second, where the new bytes are as many as the better peer's patch has.
    fn update(&mut self, qemu: &Qemu, name: &str, loss: u8) -> Result<f64> {
        let old = format!("v{}/release.itb", self.version);
        let folder = self.publish()?;
        let size = |script: &str| -> Result<u64> { Ok(self.shell(script)?.trim().parse()?) };
        let new = format!("{folder}/release.itb");
        let image_kib = size(&format!("wc -c <{new}"))? >> 10;
        let bsdiff = size(&format!("bsdiff {old} {new} patch; wc -c <patch"))
            .context("the peers are Debian's bsdiff and zstd")?;
        let zstd = size(&format!("zstd -qf -19 --patch-from {old} {new} -o patch; wc -c <patch"))?;

        let mut link = Link::new(Faults { loss, ..Faults::default() }, 0);
        let (note, activations) = mpsc::channel();
        let carry = move |datagram: &[u8]| {
            if opcode_of(datagram) == Some(Opcode::Activate as u8) {
                let _ = note.send(Instant::now());
            }
            link.carry(datagram)
        };
        let delay = if loss == 0 { Duration::ZERO } else { ROUND_TRIP / 2 };
        let relay = Relay::delaying(qemu.address(), delay, carry)?;
        let mut command = relay.verifier_command("update", &self.update_rig.path("fleet/a"));
        command.args(["--json", "--release"]).arg(self.update_rig.path(&folder));
        let start = Instant::now();
        let outcome: Value = serde_json::from_slice(&command.output()?.stdout)?;
        let all = start.elapsed().as_secs_f64();
        ensure!(outcome["result"] == "done", "{outcome}");

        let transfer = (activations.try_recv()? - start).as_secs_f64();
        let moved = outcome["bytes"].as_u64().context("the outcome has no count of bytes")?;
        let limit = (loss == 0).then(|| bsdiff.min(zstd) * 115 / 100 + (12 << 10));
        self.missed.extend(limit.filter(|limit| moved > *limit).map(|_| name.to_owned()));
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        let sizes = format!("{image_kib} | {moved} | {bsdiff} | {zstd} | {limit}");
        println!("| {name} | {sizes} | {transfer:.1} | {all:.1} |");
        Ok(bsdiff.min(zstd) as f64 / 1024.0 / transfer)
    }
}
