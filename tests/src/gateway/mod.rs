//! The gateway example with one, two or three copies, and ways to flip its bits.

pub mod campaign;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hydra_image::Program;
use hydra_verifier::{Attestation, Query, WriteCursor, select};
use tempfile::TempDir;

use crate::gdb::Gdb;
use crate::{COUNTING, MACHINE, PATIENCE, Qemu, Setup, in_checkout, poll, tool};

/// A domain for the tests' sake. It outranks the others.
const PACER: &str = r#"<protection_domain name="pacer" priority="210" budget="100" period="1000">
    <program_image path="pacer.elf"/></protection_domain></system>"#;

/// The example's folder, in which a release has been built and a device provisioned.
pub struct Gateway {
    folder: TempDir,
    config: &'static str,
    /// The gateway's.
    pub program: Program,
}

/// What to build.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    /// With one, it is not replicated.
    pub copies: usize,
    /// More lines for `attest.toml`, below that number.
    pub settings: &'a str,
    /// The SDK's configuration.
    pub config: &'static str,
    /// A shell command to run in the folder, before `make`.
    pub prepare: &'a str,
}

/// A running one.
pub struct Running<'a> {
    /// The machine.
    pub qemu: Qemu,
    gateway: &'a Gateway,
    /// The physical address of each of [`Counts`].
    counters: [u64; 5],
}

/// What the gateway's peers have seen.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// The guest's uptime.
    pub milliseconds: u64,
    /// Packets that were right.
    pub encrypted: u64,
    /// Those in plain text.
    pub leaked: u64,
    /// Those, and any other wrong packets or replies.
    pub wrong: u64,
}

impl Recipe<'_> {
    /// With the defaults.
    pub const fn with(copies: usize) -> Self {
        Self { copies, settings: "", config: "release", prepare: ":" }
    }
}

/// The name of a copy, from zero.
pub fn copy_name(copy: usize) -> String {
    if copy == 0 { "gateway".into() } else { format!("gateway#{}", copy + 1) }
}

impl Gateway {
    /// Builds it as `docs/replicas.md` does.
    pub fn new(kit: &Path, Recipe { copies, settings, config, prepare }: Recipe) -> Result<Self> {
        let (folder, example) = (tempfile::tempdir()?, in_checkout("examples/gateway"));
        let table = if copies > 1 { format!("[replicate.gateway]\ncopies = {copies}") } else { String::new() };
        let system = fs::read_to_string(example.join("gateway.system"))?.replace("</system>", PACER);
        fs::write(folder.path().join("tested.toml"), format!("version = 1\nbackground = []\n{table}\n{settings}"))?;
        fs::write(folder.path().join("tested.system"), system)?;
        fs::write(folder.path().join("pacer.c"), include_str!("pacer.c"))?;
        let board = MACHINE.board;
        let script = format!(
            r#"cp "$1"/* . && {prepare} && make -s BOARD={board} CONFIG={config} all pacer.elf
            "$0" integrate --system tested.system --attest tested.toml --board {board} --config {config} --out v1
            "$0" provision --release v1 --out fleet --id a
            cp fleet/a/* v1 && cp -R fleet/_references ."#
        );
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).arg(tool("hydra-image").get_program()).arg(example).current_dir(&folder);
        let output = shell.env("HYDRA_KIT", std::path::absolute(in_checkout(kit))?).env_remove("MAKEFLAGS").output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Self { program: Program::load(&folder.path().join("gateway.elf"))?, folder, config })
    }

    /// A file in its folder. The release's and the device's are in `v1`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Boots it. On one core, an instruction takes a nanosecond.
    pub fn boot(&self) -> Result<Running<'_>> {
        let setup = Setup { config: self.config, counter: false, ..Setup::default() };
        let setup = if self.config == "release" { setup.with(COUNTING) } else { setup };
        let qemu = Qemu::boot(&self.path("v1"), &setup)?;
        let place = |(domain, symbol): (&str, &str)| {
            let address = Program::load(&self.path(&format!("{domain}.elf")))?.symbol(symbol)?.start;
            qemu.layout().physical(domain, address).context("a counter is not in the image")
        };
        let names = [("pacer", "milliseconds"), ("outside", "encrypted"), ("outside", "leaked"), ("outside", "garbled"), ("inside", "wrong_replies")];
        let counters = names.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        Ok(Running { counters: std::array::from_fn(|index| counters[index]), qemu, gateway: self })
    }
}

impl Running<'_> {
    /// What the peers have seen so far.
    pub fn counts(&self) -> Result<Counts> {
        let (mut gdb, mut words) = (self.qemu.gdb()?, [0; 5]);
        for (word, physical) in words.iter_mut().zip(self.counters) {
            *word = u64::from_le_bytes(gdb.read(physical, 8)?.as_chunks().0[0]);
        }
        let [milliseconds, encrypted, leaked, garbled, wrong_replies] = words;
        Ok(Counts { milliseconds, encrypted, leaked, wrong: leaked + garbled + wrong_replies })
    }

    /// The same, once the guest has run for so long.
    pub fn after(&self, milliseconds: u64) -> Result<Counts> {
        let end = self.counts()?.milliseconds + milliseconds;
        poll(|| Ok(self.counts()?.milliseconds >= end))?;
        self.counts()
    }

    /// Waits until so many more right packets have come.
    pub fn serves(&self, packets: u64) -> Result<Counts> {
        let end = self.counts()?.encrypted + packets;
        poll(|| Ok(self.counts()?.encrypted >= end)).context("the gateway is silent")?;
        self.counts()
    }

    /// The start of the latest packet on the wire.
    pub fn overheard(&self) -> Result<Vec<u8>> {
        let symbol = Program::load(&self.gateway.path("outside.elf"))?.symbol("overheard")?.clone();
        self.qemu.tamper("outside", symbol.start..symbol.end, |bytes| bytes.to_vec())
    }

    /// Attests the gateway alone.
    pub fn attest(&self) -> Result<Attestation> {
        self.attest_within(PATIENCE)
    }

    fn attest_within(&self, timeout: Duration) -> Result<Attestation> {
        let device = self.qemu.device()?;
        let query = Query::new(select::regions(&device.reference, Some("gateway"), None)?);
        Ok(device.attest(query, &mut WriteCursor::default(), timeout)?)
    }

    /// Flips the bit that says to encrypt, as a copy starts on a packet.
    pub fn flip_route(&self, copy: usize) -> Result<()> {
        let (program, mut gdb) = (&self.gateway.program, self.qemu.gdb()?);
        self.stop_in(&mut gdb, &copy_name(copy), program.symbol("protected")?.start)?;
        gdb.flip_virtual(program.symbol("routes")?.start, 0)
    }

    /// Runs the guest until a domain is about to run an instruction.
    fn stop_in(&self, gdb: &mut Gdb, domain: &str, pc: u64) -> Result<()> {
        let wanted = self.qemu.layout().physical(domain, pc).context("the domain has no such code")?;
        gdb.run_until_physical(pc, wanted)
    }
}
