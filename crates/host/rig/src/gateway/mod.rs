//! The gateway example with one, two or three copies, and ways to flip its bits.

pub mod campaign;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hydra_builder::Program;
use hydra_manifest::replicas::Replicas;
use hydra_verifier_core::{Attestation, Query, WriteCursor, select};
use tempfile::TempDir;

use crate::gdb::Gdb;
use crate::{COUNTING, MACHINE, Qemu, Setup, TIMEOUT, in_checkout, poll, tool};

/// A domain for the tests' sake. It outranks the others.
const PACER: &str = r#"<protection_domain name="pacer" priority="210" budget="100" period="1000">
    <program_image path="pacer.elf"/></protection_domain></system>"#;

const VOTER: &str = "hydra-voter-gateway";

/// The example's folder, in which a release has been built and a device provisioned.
pub struct Gateway {
    folder: TempDir,
    config: &'static str,
    /// The gateway's.
    pub program: Program,
    voter: Program,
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

/// One that stands still for as long as this exists.
pub struct Held<'a> {
    gdb: Gdb,
    running: &'a Running<'a>,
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
    /// Builds it as `docs/guides/replicas.md` does.
    pub fn new(kit: &Path, Recipe { copies, settings, config, prepare }: Recipe) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let example = in_checkout("examples/gateway");
        let table = if copies > 1 {
            format!("[replicate.gateway]\ncopies = {copies}")
        } else {
            String::new()
        };
        let system =
            fs::read_to_string(example.join("gateway.system"))?.replace("</system>", PACER);
        fs::write(
            folder.path().join("tested.toml"),
            format!("version = 1\nbackground = []\n{table}\n{settings}"),
        )?;
        fs::write(folder.path().join("tested.system"), system)?;
        fs::write(folder.path().join("pacer.c"), include_str!("pacer.c"))?;
        let board = MACHINE.board;
        // A breakpoint stops every domain that has code at its address, and each stop moves the guest's clock.
        let script = format!(
            r#"cp "$1"/* . && {prepare} && export BOARD={board} CONFIG={config}
            make -s gateway.elf LDFLAGS=-Ttext=0x400000 && make -s inside.elf LDFLAGS=-Ttext=0x500000 && make -s all pacer.elf
            "$0" integrate --system tested.system --attest tested.toml --board {board} --config {config} --out v1
            "$0" provision --release v1 --out fleet --id a --address 127.0.0.1:7878
            cp fleet/a/* v1 && cp -R fleet/_references ."#
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &script])
            .arg(tool("hydra-image").get_program())
            .arg(example)
            .current_dir(&folder);
        let kit = std::path::absolute(in_checkout(kit))?;
        let output = shell.env("HYDRA_KIT", &kit).env_remove("MAKEFLAGS").output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let voter =
            Program::load(&kit.join("domains").join(board).join(config).join("hydra-voter.elf"))?;
        Ok(Self {
            program: Program::load(&folder.path().join("gateway.elf"))?,
            voter,
            folder,
            config,
        })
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
            let address =
                Program::load(&self.path(&format!("{domain}.elf")))?.symbol(symbol)?.start;
            qemu.layout().physical(domain, address).context("a counter is not in the image")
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
    /// What the peers have seen so far.
    pub fn counts(&self) -> Result<Counts> {
        self.hold()?.counts()
    }

    /// The same, once the guest has run for at least so long. Each look moves its clock, so there are few.
    pub fn after(&self, milliseconds: u64) -> Result<Counts> {
        let end = self.counts()?.milliseconds + milliseconds;
        poll(|| {
            std::thread::sleep(Duration::from_millis(milliseconds));
            Ok(self.counts()?.milliseconds >= end)
        })?;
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
        self.attest_within(TIMEOUT)
    }

    fn attest_within(&self, timeout: Duration) -> Result<Attestation> {
        let device = self.qemu.device()?;
        let query = Query::new(select::regions(&device.reference, Some("gateway"), None)?);
        Ok(device.attest(query, &mut WriteCursor::default(), timeout)?)
    }

    /// Stops the guest.
    pub fn hold(&self) -> Result<Held<'_>> {
        Ok(Held { gdb: self.qemu.gdb()?, running: self })
    }

    /// Flips the bit that says to encrypt, as a copy starts on a packet. Returns the counts until then.
    pub fn flip_route(&self, copy: usize) -> Result<Counts> {
        let program = &self.gateway.program;
        let mut held = self.hold()?;
        held.run_to(&copy_name(copy), program.symbol("protected")?.start)?;
        held.flip(&copy_name(copy), program.symbol("routes")?.start)?;
        held.counts()
    }

    /// Flips a bit of the voter's settings that nothing but its own check reads.
    pub fn flip_voters_settings(&self) -> Result<()> {
        let mut held = self.hold()?;
        held.run_to_voter()?;
        let start = held.word(VOTER, self.gateway.voter.symbol("settings_vaddr")?.start)?;
        held.gdb.flip_virtual(start + size_of::<Replicas>() as u64 - 1, 0)
    }
}

impl Held<'_> {
    fn counts(&mut self) -> Result<Counts> {
        let mut words = [0; 5];
        for (word, physical) in words.iter_mut().zip(self.running.counters) {
            *word = u64::from_le_bytes(self.gdb.read(physical, 8)?.as_chunks().0[0]);
        }
        let [milliseconds, encrypted, leaked, garbled, wrong_replies] = words;
        Ok(Counts { milliseconds, encrypted, leaked, wrong: leaked + garbled + wrong_replies })
    }

    /// Runs it until a domain is about to run an instruction.
    pub fn run_to(&mut self, domain: &str, pc: u64) -> Result<()> {
        self.gdb.run_until_physical(pc, self.physical(domain, pc)?)
    }

    /// Runs it until the voter is about to vote on a page.
    fn run_to_voter(&mut self) -> Result<()> {
        let function = self
            .running
            .gateway
            .voter
            .symbols
            .iter()
            .find(|symbol| symbol.name.ends_with("::vote_on_page"));
        self.run_to(VOTER, function.context("the voter has no such function")?.start)
    }

    /// A variable of a domain's program.
    pub fn word(&mut self, domain: &str, address: u64) -> Result<u64> {
        Ok(u64::from_le_bytes(self.gdb.read(self.physical(domain, address)?, 8)?.as_chunks().0[0]))
    }

    /// Flips the lowest bit of a byte there.
    pub fn flip(&mut self, domain: &str, address: u64) -> Result<()> {
        let physical = self.physical(domain, address)?;
        let byte = self.word(domain, address)? as u8;
        self.gdb.write(physical, &[byte ^ 1])
    }

    fn physical(&self, domain: &str, address: u64) -> Result<u64> {
        self.running
            .qemu
            .layout()
            .physical(domain, address)
            .with_context(|| format!("{domain} has nothing at {address:#x}"))
    }
}
