//! Builds and boots variants of `system.xml`.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

use hydra_image::{Identity, Inputs, Program, Release};
use hydra_tests::malware::{DETERMINISTIC, Malware, Write};
use hydra_tests::{PATIENCE, Probe, Qemu, Setup, in_checkout};
use hydra_verifier::{Query, Selection};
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
    let region =
        INFECTED.reference().regions().iter().rfind(|region| region.start <= address).unwrap();
    (address, u64::from_le_bytes(region.bytes.as_chunks().0[(address - region.start) as usize / 8]))
}

pub struct Variant {
    xml: String,
    pub config: &'static str,
    pub profile: Option<String>,
}

impl Variant {
    pub fn shipped() -> Self {
        let xml = fs::read_to_string(in_checkout("system.xml")).unwrap();
        Self { xml, config: "release", profile: None }
    }

    pub fn infected() -> Self {
        Self { xml: Malware::infect(&Self::shipped().xml), ..Self::shipped() }
    }

    pub fn with_large_pages(self) -> Self {
        self.replace(r#"name="tables" page_size="0x1000""#, r#"name="tables""#)
    }

    /// With the workload on a core of its own.
    pub fn on_two_cores(self) -> Self {
        Self {
            config: "smp-release",
            ..self.replace(r#"name="workload""#, r#"name="workload" cpu="1""#)
        }
    }

    /// Boots it so that races repeat.
    pub fn boot(&self) -> Booted {
        boot_for_races(&self.build().unwrap(), self.config)
    }

    /// With a blank 64 KiB table, which is quicker to build.
    pub fn small() -> Self {
        Self::shipped().replace(r#"prefill_path="tables.bin""#, r#"size="0x1_0000""#)
    }

    pub fn replace(mut self, from: &str, to: &str) -> Self {
        assert_eq!(self.xml.matches(from).count(), 1, "{from}");
        self.xml = self.xml.replace(from, to);
        self
    }

    /// With a program of `tests/hostile` as the workload.
    pub fn running(self, program: &str) -> Self {
        self.replace("workload.elf", &format!("{program}.elf"))
    }

    /// Gives the workload a page that is neither attested nor reset.
    pub fn with_scratch(self) -> Self {
        let map = r#"<map mr="scratch" vaddr="0x3000_0000" hydra:as="scratch"/>"#;
        self.replace("</system>", r#"<memory_region name="scratch" size="0x1000"/></system>"#)
            .in_workload(map)
    }

    pub fn in_workload(self, xml: &str) -> Self {
        let anchor = r#"<hydra:attestable name="tables" mr="tables"/>"#;
        self.replace(anchor, &format!("{anchor}{xml}"))
    }

    /// The number of the line that has `text`.
    pub fn line_of(&self, text: &str) -> usize {
        self.xml.lines().position(|line| line.contains(text)).unwrap() + 1
    }

    pub fn build(&self) -> anyhow::Result<Release> {
        let folder = tempfile::tempdir()?;
        let system = folder.path().join("variant.xml");
        fs::write(&system, &self.xml)?;
        Release::build(&Inputs {
            system,
            board: in_checkout("board/qemu_virt_aarch64"),
            sdk: in_checkout(std::env::var_os("MICROKIT_SDK").expect("run these with `make test`")),
            config: self.config.into(),
            search_path: vec![programs(self.config)],
            profile: self.profile.clone(),
        })
    }
}

fn programs(config: &str) -> PathBuf {
    in_checkout("build/test").join(config)
}

pub fn program(name: &str) -> Program {
    Program::load(&programs("release").join(format!("{name}.elf"))).unwrap()
}

pub fn identity() -> Identity {
    Identity { address: "127.0.0.1".parse().unwrap(), ip: None, gateway: None, hint: String::new() }
}

/// The files of a new device, with a key of its own.
pub fn provision(release: &Release) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    release.write_device(&identity(), folder.path()).unwrap();
    folder
}

pub struct Booted {
    pub qemu: Qemu,
    pub folder: TempDir,
    config: &'static str,
}

pub fn boot(release: &Release) -> Booted {
    boot_with(provision(release), &Setup::default())
}

pub fn boot_for_races(release: &Release, config: &'static str) -> Booted {
    boot_with(provision(release), &Setup { config, arguments: DETERMINISTIC, ..Setup::default() })
}

pub fn boot_with(folder: TempDir, setup: &Setup) -> Booted {
    Booted { qemu: Qemu::boot(folder.path(), setup).unwrap(), folder, config: setup.config }
}

impl Booted {
    pub fn power_cycle(self, setup: &Setup) -> Self {
        drop(self.qemu);
        boot_with(self.folder, setup)
    }

    pub fn malware(&self) -> Malware<'_> {
        Malware::new(&self.qemu, &programs(self.config)).unwrap()
    }

    pub fn probe(&self) -> Probe {
        Probe::new(self.qemu.address(), &self.qemu.device().unwrap().keys).unwrap()
    }

    /// Runs the real command. Its exit code must agree with its JSON.
    pub fn attest(&self, arguments: &[&str]) -> Value {
        let mut command = self.qemu.attest_command();
        command.args(["--json", "--timeout", &PATIENCE.as_secs().to_string()]).args(arguments);
        json_of(&mut command)
    }

    pub fn verdict(&self, arguments: &[&str]) -> String {
        self.attest(arguments)["verdict"].as_str().unwrap().into()
    }

    /// Attests again and again until `done`.
    pub fn attest_until(&self, mut done: impl FnMut(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let json = self.attest(&[]);
            if done(&json) {
                return json;
            }
            assert!(start.elapsed() < PATIENCE, "it never came to that: {json}");
        }
    }

    /// The workload's ticks, missed ticks and speed.
    pub fn telemetry(&self) -> [u64; 3] {
        let symbols = program("workload").symbols;
        let symbol = symbols.iter().find(|symbol| symbol.name == "workload::TELEMETRY").unwrap();
        let words =
            |bytes: &mut [u8]| std::array::from_fn(|n| u64::from_le_bytes(bytes.as_chunks().0[n]));
        self.qemu.tamper("workload", symbol.start..symbol.end, words).unwrap()
    }
}

pub fn json_of(command: &mut std::process::Command) -> Value {
    let output = command.output().unwrap();
    let json: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let verdicts = ["trusted", "compromised", "", "unreachable", "inconclusive"];
    assert_eq!(json["verdict"], verdicts[output.status.code().unwrap() as usize]);
    json
}

/// A query for the `config` region.
pub fn config_query() -> Query {
    Query::new(Selection::Regions([1].into_iter().collect()))
}
