//! The rig of the tests on seL4: boots variants of `system.xml`, and runs the verifier on them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use hydra_builder::{Program, Release};
use hydra_files::Reference;
use hydra_protocol::Keys;
use hydra_tests::malware::{DETERMINISTIC, Malware, Write};
use hydra_tests::second_verifier::SecondVerifier;
use hydra_tests::{Dump, Fleet, Probe, Secrets};
pub use hydra_tests::{
    MACHINE, Qemu, Setup, TIMEOUT, Variant, assert_contains, identity, poll, programs, provision,
    short_or_long, succeeds, tool, wait_until,
};
use hydra_verifier::{Algorithm, Lock, Query, Selection};
pub use serde_json::{Value, json};
use tempfile::TempDir;

pub const CODE: u64 = 0x20_0000;
pub const CONFIG: u64 = 0x1000_0000;
pub const TABLES: u64 = 0x2000_0000;

/// The shipped system, exactly as `make image` builds it.
pub static SHIPPED: LazyLock<Release> = LazyLock::new(|| Variant::shipped().build().unwrap());

pub static SHORT_OR_SHIPPED: LazyLock<Release> =
    LazyLock::new(|| Variant::short_or_shipped().build().unwrap());

/// A quarter of the shipped table. On a clock that counts four times as long for an instruction,
/// a race over it runs as it does over the whole table, and takes QEMU a quarter of the work.
const RACE_TABLE_BYTES: usize = (10 << 20) / 4;

/// Returns the system whose workload is the malware, with the table for races.
pub fn infected() -> Variant {
    Variant::infected().with_short_table(RACE_TABLE_BYTES)
}

/// Returns the locks to use in a slow variation of a test. The short form has no lock, one that
/// stalls a writer, one that copies its page and one that flags it. The long form has them all.
pub fn sample_of_locks() -> &'static [Lock] {
    short_or_long(&[Lock::None, Lock::Dec, Lock::CopyLazy, Lock::Detect], Lock::ALL)
}

pub trait Boot {
    /// Builds and boots a variant, with a clock under which races repeat.
    fn boot(&self) -> Booted;
}

impl Boot for Variant {
    fn boot(&self) -> Booted {
        let setup = Setup { board: self.board, ..setup_for_races(self) };
        boot_with(&self.build().unwrap(), &setup)
    }
}

/// Builds a release with a vault and these recovery services. Each `priority` gives another one.
pub fn vault_release(services: &str, priority: u8) -> Release {
    let alice = |priority: u8| format!(r#"name="alice" id="2" priority="{priority}""#);
    let variant = Variant::small().with_vault_clients().offering(services, "");
    variant.replace(&alice(20), &alice(priority)).build().unwrap()
}

pub fn program(name: &str) -> Program {
    Program::load(&programs(MACHINE.board, "release").join(format!("{name}.elf"))).unwrap()
}

/// A running device, and the folder that has its files.
pub struct Booted {
    pub qemu: Qemu,
    pub folder: TempDir,
    reference: LazyLock<Reference, Box<dyn Fn() -> Reference + Send>>,
    board: &'static str,
    pub config: &'static str,
}

pub fn boot(release: &Release) -> Booted {
    boot_with(release, &Setup::default())
}

fn setup_for_races(variant: &Variant) -> Setup {
    let arguments: &[&str] = match variant.table_bytes {
        // Counting instructions puts all cores on one thread, where the kernel's spin locks starve.
        _ if variant.config.starts_with("smp") => &[],
        Some(RACE_TABLE_BYTES) => &["-icount", "shift=2"],
        _ => DETERMINISTIC,
    };
    Setup { config: variant.config, ..Setup::default() }.with(arguments)
}

pub fn boot_with(release: &Release, setup: &Setup) -> Booted {
    boot_folder(provision(release), setup)
}

/// Boots a device with its RAM in a file, for [`Booted::dump`].
pub fn boot_for_dumps(release: &Release, setup: Setup) -> Booted {
    let folder = provision(release);
    let setup = setup.with_ram_in(&folder.path().join("ram"));
    boot_folder(folder, &setup)
}

pub fn boot_folder(folder: TempDir, setup: &Setup) -> Booted {
    let qemu = Qemu::boot(folder.path(), setup).unwrap();
    let path = folder.path().join("reference.bin");
    let reference = LazyLock::new(Box::new(move || Reference::load(&path).unwrap()) as _);
    Booted { qemu, folder, reference, board: setup.board, config: setup.config }
}

impl Booted {
    pub fn power_cycle(self, setup: &Setup) -> Self {
        drop(self.qemu);
        boot_folder(self.folder, setup)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn dump(&self) -> Dump {
        self.qemu.dump(&self.path("ram")).unwrap()
    }

    pub fn keys(&self) -> Keys {
        self.qemu.device().unwrap().keys
    }

    /// Flips a bit of the workload's memory through the debugger, which write tracking cannot see.
    pub fn flip(&self, address: u64) {
        self.qemu.flip("workload", address).unwrap();
    }

    /// Creates a fleet in the device's folder, in which the device is `id` at `address`.
    pub fn enrol(&self, id: &str, address: std::net::SocketAddr) -> Fleet {
        let fleet = Fleet::new(self.folder.path());
        let files = self.folder.path().to_str().unwrap();
        fleet
            .run(&["device", "add", files, "--id", id, "--address", &address.to_string()])
            .unwrap();
        fleet
    }

    pub fn second_verifier(&self) -> SecondVerifier {
        let [key, reference] = ["device.key", "reference.bin"].map(|name| self.path(name));
        SecondVerifier::new(&key, &reference, self.qemu.address()).unwrap()
    }

    /// Returns the first word of the table's last page, where the malware starts out.
    pub fn home(&self) -> u64 {
        TABLES + self.table_bytes() - 4096
    }

    pub fn table_bytes(&self) -> u64 {
        let mut regions = self.reference.regions().iter();
        regions.find(|region| region.start == TABLES).unwrap().bytes.len() as u64
    }

    /// Returns the write that puts back the shipped word at `address`.
    pub fn erase(&self, address: u64) -> Write {
        hydra_tests::malware::erase(&self.reference, address)
    }

    pub fn malware(&self) -> Malware<'_> {
        Malware::new(&self.qemu, &programs(self.board, self.config)).unwrap()
    }

    pub fn probe(&self) -> Probe {
        Probe::new(self.qemu.address(), &self.keys()).unwrap()
    }

    /// Runs `hydra-verifier attest`, and returns its JSON.
    pub fn attest(&self, arguments: &[&str]) -> Value {
        json_of(&mut self.attest_command(arguments))
    }

    pub fn attest_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.qemu.attest_command();
        command.args(["--json", "--timeout", &TIMEOUT.as_secs().to_string()]).args(arguments);
        command
    }

    /// Runs an operation such as `reset` or `heal`, and returns its JSON.
    pub fn operate(&self, line: &str) -> Value {
        outcome_of(&self.qemu, line)
    }

    pub fn verdict(&self, arguments: &[&str]) -> String {
        self.attest(arguments)["verdict"].as_str().unwrap().into()
    }

    /// Attests by the measurement alone, ignoring the record of the malware's earlier writes.
    pub fn measure(&self, arguments: &[&str]) -> Value {
        self.attest(&[arguments, &["--ignore-writes"]].concat())
    }

    /// Attests repeatedly, until `done` accepts the JSON.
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

    /// Returns the device's keys, in the forms to search RAM for.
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

/// Reads the workload's ticks, missed ticks and speed.
pub fn telemetry(qemu: &Qemu) -> [u64; 3] {
    let program = program("workload");
    let symbol = program.symbol("workload::TELEMETRY").unwrap();
    qemu.variable("workload", symbol, |words| words.try_into().unwrap()).unwrap()
}

/// Runs `hydra-verifier attest` with its defaults, and returns its JSON.
pub fn attest(qemu: &Qemu) -> Value {
    json_of(qemu.attest_command().args(["--json", "--timeout", "120"]))
}

#[track_caller]
pub fn assert_trusted_without_crashes(json: &Value) {
    assert!(json["verdict"] == "trusted" && json["crashes"]["count"] == 0, "{json}");
}

/// Runs an `attest --json` command, and checks that its exit code agrees with its verdict.
pub fn json_of(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    let json: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let verdicts = ["trusted", "compromised", "", "unreachable", "inconclusive"];
    assert_eq!(json["verdict"], verdicts[output.status.code().unwrap() as usize]);
    json
}

/// Runs an operation such as `update --release FOLDER`, and returns its JSON.
pub fn outcome_of(qemu: &Qemu, line: &str) -> Value {
    outcome_through(&mut qemu.verifier_command(line.split(' ').next().unwrap()), line)
}

/// Runs an operation, and checks that its exit code agrees with its result. `command` already has
/// the first word of `line`, and names the device.
pub fn outcome_through(command: &mut Command, line: &str) -> Value {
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

/// Returns a query for the workload's three declared regions.
pub fn whole_query(mac: Algorithm) -> Query {
    let mut query = Query::new(Selection::Regions((0..3).collect()));
    query.mac = mac;
    query
}

pub fn config_query() -> Query {
    Query::new(Selection::Regions([1].into_iter().collect()))
}
