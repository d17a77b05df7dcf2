//! Builds and boots the gateway example with one, two or three copies, and flips its bits.

pub mod campaign;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_builder::Program;
use hydra_manifest::replicas::Replicas;
use hydra_verifier_core::{Attestation, Query, WriteCursor, select};
use tempfile::TempDir;

use crate::gdb::Gdb;
use crate::{COUNTING, MACHINE, Qemu, Setup, TIMEOUT, image_script, in_checkout, poll, stdout_of};

/// An extra domain that counts the guest's milliseconds. Its priority is above the example's.
const PACER: &str = r#"<protection_domain name="pacer" priority="210" budget="100" period="1000">
    <program_image path="pacer.elf"/></protection_domain></system>"#;

const VOTER: &str = "hydra-voter-gateway";

/// A copy of the example's folder, in which a release has been built and a device provisioned.
pub struct Gateway {
    folder: TempDir,
    config: &'static str,
    /// The program of the domain `gateway`.
    pub program: Program,
    voter: Program,
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// With one copy, the gateway is not replicated.
    pub copies: usize,
    /// More lines for `attest.toml`, which follow the `copies` line.
    pub settings: &'a str,
    /// The SDK's configuration.
    pub config: &'static str,
    /// A shell command to run in the folder, before `make`.
    pub prepare: &'a str,
}

pub struct Running<'a> {
    pub qemu: Qemu,
    gateway: &'a Gateway,
    /// The physical addresses of the variables from which [`Counts`] is read.
    counters: [u64; 5],
}

/// A running gateway whose guest is paused for as long as this value exists.
pub struct Paused<'a> {
    gdb: Gdb,
    running: &'a Running<'a>,
}

/// What the gateway's peers have seen.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// The guest's uptime.
    pub milliseconds: u64,
    /// Packets that were encrypted correctly.
    pub encrypted: u64,
    /// Packets that were sent in plain text.
    pub leaked: u64,
    /// Leaked packets, garbled packets and wrong replies, together.
    pub wrong: u64,
}

impl Options<'_> {
    pub const fn with_copies(copies: usize) -> Self {
        Self { copies, settings: "", config: "release", prepare: ":" }
    }
}

/// Returns the name of a copy's domain. Copies count from zero.
pub fn copy_name(copy: usize) -> String {
    if copy == 0 { "gateway".into() } else { format!("gateway#{}", copy + 1) }
}

impl Gateway {
    /// Builds the example as `docs/guides/replicas.md` does.
    pub fn new(kit: &Path, Options { copies, settings, config, prepare }: Options) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let example = in_checkout("examples/gateway");
        let table = format!("[replicate.gateway]\ncopies = {copies}");
        let table = if copies > 1 { &table } else { "" };
        let system =
            fs::read_to_string(example.join("gateway.system"))?.replace("</system>", PACER);
        let attest = format!("version = 1\nbackground = []\n{table}\n{settings}");
        fs::write(folder.path().join("tested.toml"), attest)?;
        fs::write(folder.path().join("tested.system"), system)?;
        fs::write(folder.path().join("pacer.c"), include_str!("pacer.c"))?;
        let board = MACHINE.board;
        // The programs are linked at different addresses, because a breakpoint stops every domain
        // that has code at its address, and each stop moves the guest's clock.
        let script = format!(
            r#"cp "$1"/* . && {prepare} && export BOARD={board} CONFIG={config}
            make -s gateway.elf LDFLAGS=-Ttext=0x400000 && make -s inside.elf LDFLAGS=-Ttext=0x500000 && make -s all pacer.elf
            "$0" integrate --system tested.system --attest tested.toml --board {board} --config {config} --out v1
            "$0" provision --release v1 --out fleet --id a --address 127.0.0.1:7878
            cp fleet/a/* v1 && cp -R fleet/_references ."#
        );
        let kit = std::path::absolute(in_checkout(kit))?;
        stdout_of(image_script(&script, folder.path(), &kit).arg(example).env_remove("MAKEFLAGS"))?;
        let voter =
            Program::load(&kit.join("domains").join(board).join(config).join("hydra-voter.elf"))?;
        let program = Program::load(&folder.path().join("gateway.elf"))?;
        Ok(Self { program, voter, folder, config })
    }

    /// Returns a path in the folder. The files of the release and of the device are in `v1`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Boots the release. With one core, each instruction takes a nanosecond of the guest's time.
    pub fn boot(&self) -> Result<Running<'_>> {
        let setup = Setup { config: self.config, counter: false, ..Setup::default() };
        let setup = if self.config == "release" { setup.with(COUNTING) } else { setup };
        let qemu = Qemu::boot(&self.path("v1"), &setup)?;
        let place = |(domain, symbol): (&str, &str)| {
            let program = Program::load(&self.path(&format!("{domain}.elf")))?;
            qemu.physical(domain, program.symbol(symbol)?.start)
        };
        let names = [
            ("pacer", "milliseconds"),
            ("outside", "encrypted"),
            ("outside", "leaked"),
            ("outside", "garbled"),
            ("inside", "wrong_replies"),
        ];
        let counters = names.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        Ok(Running { counters: std::array::from_fn(|index| counters[index]), qemu, gateway: self })
    }
}

impl Running<'_> {
    pub fn counts(&self) -> Result<Counts> {
        self.pause()?.counts()
    }

    /// Returns the counts once the guest has run for at least `milliseconds` more. Each reading
    /// moves the guest's clock, so this reads seldom.
    pub fn after(&self, milliseconds: u64) -> Result<Counts> {
        let end = self.counts()?.milliseconds + milliseconds;
        poll(|| {
            std::thread::sleep(Duration::from_millis(milliseconds));
            Ok(self.counts()?.milliseconds >= end)
        })?;
        self.counts()
    }

    /// Waits until `packets` more packets have been encrypted correctly.
    pub fn serves(&self, packets: u64) -> Result<Counts> {
        let end = self.counts()?.encrypted + packets;
        poll(|| Ok(self.counts()?.encrypted >= end)).context("the gateway is silent")?;
        self.counts()
    }

    /// Returns the start of the latest packet on the wire.
    pub fn overheard(&self) -> Result<Vec<u8>> {
        let outside = Program::load(&self.gateway.path("outside.elf"))?;
        self.qemu.bytes("outside", outside.symbol("overheard")?)
    }

    /// Attests the gateway alone.
    pub fn attest(&self) -> Result<Attestation> {
        self.attest_within(TIMEOUT)
    }

    fn attest_within(&self, timeout: Duration) -> Result<Attestation> {
        let device = self.qemu.device()?;
        let query = Query::new(select::regions(&device.reference, Some("gateway"), None)?);
        Ok(device.attest(query, &mut WriteCursor::default(), timeout)?)
    }

    pub fn pause(&self) -> Result<Paused<'_>> {
        Ok(Paused { gdb: self.qemu.gdb()?, running: self })
    }

    /// Flips the bit that selects encryption, just as a copy starts on a packet. Returns the counts
    /// at that moment.
    pub fn flip_route(&self, copy: usize) -> Result<Counts> {
        let program = &self.gateway.program;
        let mut paused = self.pause()?;
        paused.run_to(&copy_name(copy), program.symbol("protected")?.start)?;
        paused.flip(&copy_name(copy), program.symbol("routes")?.start)?;
        paused.counts()
    }

    /// Flips a bit of the voter's settings that only the voter's own integrity check reads.
    pub fn flip_voters_settings(&self) -> Result<()> {
        let mut paused = self.pause()?;
        paused.run_to_voter()?;
        let start = paused.word(VOTER, self.gateway.voter.symbol("settings_vaddr")?.start)?;
        paused.gdb.flip_virtual(start + size_of::<Replicas>() as u64 - 1, 0)
    }
}

impl Paused<'_> {
    fn counts(&mut self) -> Result<Counts> {
        let mut words = [0; 5];
        for (word, physical) in words.iter_mut().zip(self.running.counters) {
            *word = self.gdb.word(physical)?;
        }
        let [milliseconds, encrypted, leaked, garbled, wrong_replies] = words;
        Ok(Counts { milliseconds, encrypted, leaked, wrong: leaked + garbled + wrong_replies })
    }

    /// Runs the guest until `domain` is about to run the instruction at `pc`.
    pub fn run_to(&mut self, domain: &str, pc: u64) -> Result<()> {
        self.gdb.run_until_physical(pc, self.physical(domain, pc)?)
    }

    /// Runs the guest until the voter is about to vote on a page.
    fn run_to_voter(&mut self) -> Result<()> {
        let mut symbols = self.running.gateway.voter.symbols.iter();
        let function = symbols.find(|symbol| symbol.name.ends_with("::vote_on_page"));
        self.run_to(VOTER, function.context("the voter has no such function")?.start)
    }

    /// Reads the word at a virtual address of a domain.
    pub fn word(&mut self, domain: &str, address: u64) -> Result<u64> {
        self.gdb.word(self.physical(domain, address)?)
    }

    /// Flips the lowest bit of the byte at a virtual address of a domain.
    pub fn flip(&mut self, domain: &str, address: u64) -> Result<()> {
        let physical = self.physical(domain, address)?;
        let byte = self.word(domain, address)? as u8;
        self.gdb.write(physical, &[byte ^ 1])
    }

    fn physical(&self, domain: &str, address: u64) -> Result<u64> {
        self.running.qemu.physical(domain, address)
    }
}
