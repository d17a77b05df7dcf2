//! Builds and boots variants of `system.xml`.

use std::sync::LazyLock;
use std::time::Instant;

use hydra_builder::{Program, Release};
use hydra_tests::malware::{DETERMINISTIC, Malware, Write};
pub use hydra_tests::{MACHINE, Variant, identity, provision, short_or_long};
use hydra_tests::{Probe, Qemu, Secrets, Setup, TIMEOUT, programs};
use hydra_verifier::{Algorithm, Lock, Query, Selection};
use serde_json::Value;
use tempfile::TempDir;

pub const CODE: u64 = 0x20_0000;
pub const CONFIG: u64 = 0x1000_0000;
pub const TABLES: u64 = 0x2000_0000;

/// The shipped system, exactly as `make image` builds it.
pub static SHIPPED: LazyLock<Release> = LazyLock::new(|| Variant::shipped().build().unwrap());

/// The first word of the last page that is measured, where the malware starts out.
pub const HOME: u64 = TABLES + (10 << 20) - 4096;

/// The shipped system with the malware as its workload.
pub static INFECTED: LazyLock<Release> = LazyLock::new(|| Variant::infected().build().unwrap());

/// The write that puts back the shipped word at `address`.
pub fn erase(address: u64) -> Write {
    hydra_tests::malware::erase(INFECTED.reference(), address)
}

/// For a slow variation of a test that has every lock. In short: no lock, and one that stalls a
/// writer, one that copies its page and one that flags it.
pub fn sample_of_locks() -> &'static [Lock] {
    short_or_long(&[Lock::None, Lock::Dec, Lock::CopyLazy, Lock::Detect], Lock::ALL)
}

pub trait Boot {
    /// Boots it so that races repeat.
    fn boot(&self) -> Booted;
}

impl Boot for Variant {
    fn boot(&self) -> Booted {
        let setup = Setup { board: self.board, ..setup_for_races(self.config) };
        boot_with(provision(&self.build().unwrap()), &setup)
    }
}

pub fn program(name: &str) -> Program {
    Program::load(&programs(MACHINE.board, "release").join(format!("{name}.elf"))).unwrap()
}

pub struct Booted {
    pub qemu: Qemu,
    pub folder: TempDir,
    board: &'static str,
    pub config: &'static str,
}

pub fn boot(release: &Release) -> Booted {
    boot_with(provision(release), &Setup::default())
}

pub fn boot_for_races(release: &Release, config: &'static str) -> Booted {
    boot_with(provision(release), &setup_for_races(config))
}

fn setup_for_races(config: &'static str) -> Setup {
    // Counting instructions puts all cores on one thread, where the kernel's spin locks starve.
    let arguments = if config.starts_with("smp") { &[] } else { DETERMINISTIC };
    Setup { config, ..Setup::default() }.with(arguments)
}

pub fn boot_with(folder: TempDir, setup: &Setup) -> Booted {
    Booted {
        qemu: Qemu::boot(folder.path(), setup).unwrap(),
        folder,
        board: setup.board,
        config: setup.config,
    }
}

impl Booted {
    pub fn power_cycle(self, setup: &Setup) -> Self {
        drop(self.qemu);
        boot_with(self.folder, setup)
    }

    pub fn malware(&self) -> Malware<'_> {
        Malware::new(&self.qemu, &programs(self.board, self.config)).unwrap()
    }

    pub fn probe(&self) -> Probe {
        Probe::new(self.qemu.address(), &self.qemu.device().unwrap().keys).unwrap()
    }

    /// Runs the real command. Its exit code must agree with its JSON.
    pub fn attest(&self, arguments: &[&str]) -> Value {
        json_of(&mut self.attest_command(arguments))
    }

    pub fn attest_command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.qemu.attest_command();
        command.args(["--json", "--timeout", &TIMEOUT.as_secs().to_string()]).args(arguments);
        command
    }

    /// Runs `reset`, `heal` or their like.
    pub fn order(&self, line: &str) -> Value {
        outcome_of(&self.qemu, line)
    }

    pub fn verdict(&self, arguments: &[&str]) -> String {
        self.attest(arguments)["verdict"].as_str().unwrap().into()
    }

    /// What the measurement alone shows, though the malware's earlier writes are on record.
    pub fn measure(&self, arguments: &[&str]) -> Value {
        self.attest(&[arguments, &["--ignore-writes"]].concat())
    }

    /// Attests again and again until `done`.
    pub fn attest_until(&self, done: impl FnMut(&Value) -> bool) -> Value {
        self.attest_until_with(&[], done)
    }

    pub fn attest_until_with(&self, more: &[&str], mut done: impl FnMut(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let json = self.attest(more);
            if done(&json) {
                return json;
            }
            assert!(start.elapsed() < TIMEOUT, "it never came to that: {json}");
        }
    }

    /// Its keys, to search for.
    pub fn secrets(&self) -> Secrets {
        Secrets::new(&self.key())
    }

    pub fn key(&self) -> [u8; 32] {
        *hydra_files::key::load(&self.folder.path().join("device.key")).unwrap().expose()
    }

    pub fn telemetry(&self) -> [u64; 3] {
        telemetry(&self.qemu)
    }
}

/// The workload's ticks, missed ticks and speed.
pub fn telemetry(qemu: &Qemu) -> [u64; 3] {
    let program = program("workload");
    let symbol = program.symbol("workload::TELEMETRY").unwrap();
    qemu.variable("workload", symbol, |words| words.try_into().unwrap()).unwrap()
}

pub fn json_of(command: &mut std::process::Command) -> Value {
    let output = command.output().unwrap();
    let json: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let verdicts = ["trusted", "compromised", "", "unreachable", "inconclusive"];
    assert_eq!(json["verdict"], verdicts[output.status.code().unwrap() as usize]);
    json
}

/// Runs a command such as `update --release FOLDER`. Its exit code must agree with its JSON.
pub fn outcome_of(qemu: &Qemu, line: &str) -> Value {
    outcome_through(&mut qemu.verifier_command(line.split(' ').next().unwrap()), line)
}

/// The same, for a command that has the first word of `line` and the device already.
pub fn outcome_through(command: &mut std::process::Command, line: &str) -> Value {
    let output = command.args(line.split(' ').skip(1)).args(["--json", "--timeout", "2m"]).output();
    let output = output.unwrap();
    let json: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let codes = [("done", 0), ("compromised", 1), ("unreachable", 3)];
    let code = codes.iter().find(|(result, _)| json["result"] == *result).map_or(4, |c| c.1);
    assert_eq!(output.status.code(), Some(code), "{json}");
    json
}

#[track_caller]
pub fn assert_ends(outcome: &Value, result: &str, reason: &str) {
    let has_reason = outcome["reason"].as_str().unwrap().contains(reason);
    assert!(outcome["result"] == result && has_reason, "{outcome}");
}

/// A query for the workload's three declared regions.
pub fn whole_query(mac: Algorithm) -> Query {
    let mut query = Query::new(Selection::Regions((0..3).collect()));
    query.mac = mac;
    query
}

/// A query for the `config` region.
pub fn config_query() -> Query {
    Query::new(Selection::Regions([1].into_iter().collect()))
}
