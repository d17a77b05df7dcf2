//! `hydra-image integrate`, with the real commands, in a folder outside the checkout.

mod appraisal;
mod boards;
mod coverage;
mod crashes;
mod devices;
mod init;
mod live;
mod recovery;
mod refusals;
mod replicas;
mod sddf;
mod shapes;
mod shared_disk;
mod symbols;
mod systems;
mod third_party;
mod timing;
mod trials;
mod vault;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hydra_builder::Program;
use hydra_tests::{
    MACHINE, Qemu, Setup, assert_contains, in_checkout, poll, programs, succeeds, tool,
    verifier_command, wait_until,
};
use serde_json::{Value, json};

use crate::rig::{assert_ends, assert_trusted_without_crashes, json_of, outcome_through};

/// A user's own project: a folder with a system, its programs and an `attest.toml`.
struct Project {
    folder: tempfile::TempDir,
    config: &'static str,
}

const GNU_LD: &str = r#""$CROSS"ld -L"$SDK/lib" -Tmicrokit.ld"#;

fn source(name: &str) -> PathBuf {
    in_checkout("tests/tests/sel4/integrate").join(name)
}

/// Reads a file under `examples`.
fn example(path: &str) -> String {
    fs::read_to_string(in_checkout("examples").join(path)).unwrap()
}

/// Returns the XML of a domain that runs `sensor.elf`.
fn sensor(name: &str, attributes: &str, inside: &str) -> String {
    format!(
        r#"<protection_domain name="{name}" {attributes}><program_image path="sensor.elf"/>{inside}</protection_domain>"#
    )
}

fn system(parts: &[&str]) -> String {
    format!("<system>\n{}\n</system>", parts.join("\n"))
}

/// Returns whether one of a verdict's lists, such as `not_measured`, has this entry.
fn lists(list: &Value, domain: &str, what: &str) -> bool {
    list.as_array().unwrap().contains(&json!({"pd": domain, "what": what}))
}

fn sdk() -> PathBuf {
    hydra_tests::sdk().unwrap()
}

/// Runs a command. Returns its standard output if it succeeded, or else all that it printed.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

impl Project {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), config: "release" }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn program(&self, name: &str) -> Program {
        Program::load(&self.path(name)).unwrap()
    }

    /// Runs a line of the shell, with `$SDK` as the SDK's folder for the board.
    fn run(&self, line: &str) {
        let board = sdk().join("board").join(MACHINE.board).join(self.config);
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(&self.folder).env("SDK", board);
        succeeds(shell.env("KIT", in_checkout("build/test/kit")));
    }

    /// Builds `NAME.elf` from a C file, as the SDK's examples do.
    fn compile(&self, source: &Path) {
        let name = source.file_stem().unwrap().to_str().unwrap();
        self.compile_as(source, name, "", GNU_LD);
    }

    fn compile_as(&self, source: &Path, name: &str, flags: &str, linker: &str) {
        fs::copy(source, self.path("source.c")).unwrap();
        self.run(&format!(
            r#""$CROSS"gcc -O2 -ffreestanding -fno-pie -mstrict-align -Wall -Werror -Wno-unused-function \
                -I"$SDK/include" -I"$KIT/include" {flags} -c source.c
            {linker} -L"$SDK/lib" source.o -lmicrokit -o {name}.elf"#
        ));
    }

    /// Creates a project that has `sensor.elf`.
    fn with_sensor() -> Self {
        let project = Self::new();
        project.compile(&source("sensor.c"));
        project
    }

    fn hydra_image(&self, arguments: &str) -> Command {
        let mut command = tool("hydra-image");
        command.current_dir(&self.folder).args(arguments.split_whitespace());
        let own_kit = Some(self.path("kit")).filter(|kit| kit.exists());
        command.env("HYDRA_KIT", own_kit.unwrap_or_else(|| in_checkout("build/test/kit")));
        command.env("MICROKIT_SDK", sdk());
        command
    }

    fn integrate(&self, system: &str, attest: &str) -> Result<String, String> {
        self.integrate_for(MACHINE.board, system, attest)
    }

    /// Asserts that `integrate` fails, with each of `fragments` in its message.
    #[track_caller]
    fn refuses(&self, system: &str, attest: &str, fragments: &[&str]) {
        let error = self.integrate(system, attest).expect_err(fragments[0]);
        fragments.iter().for_each(|fragment| assert_contains(&error, fragment));
    }

    fn integrate_for(&self, board: &str, system: &str, attest: &str) -> Result<String, String> {
        self.write("app.system", system);
        self.write("attest.toml", format!("version = 1\n{attest}"));
        let arguments = format!(
            "integrate --system app.system --attest attest.toml --out v1 --board {board} --config {}",
            self.config
        );
        outcome(self.hydra_image(&arguments).arg("--search-path").arg(programs(board, self.config)))
    }

    fn provision(&self, id: &str, more: &str) {
        let line = format!("provision --release v1 --out fleet --id {id} {more}");
        succeeds(&mut self.hydra_image(&line));
    }

    fn boot(&self, id: &str, setup: Setup) -> Qemu {
        let environment = vec![("IDENTITY", self.path("fleet").join(id).join("identity.bin"))];
        let counter = setup.board != MACHINE.board;
        Qemu::boot(&self.path("v1"), &Setup { environment, counter, config: self.config, ..setup })
            .unwrap()
    }

    /// Boots a device with a card of its own, `ID.card`, which is made on first use.
    fn boot_with_card(&self, id: &str) -> Qemu {
        let card = self.path(&format!("{id}.card"));
        if !card.exists() {
            succeeds(self.hydra_image("counter --release v1 --card").arg(&card));
        }
        let identity = self.path("fleet").join(id).join("identity.bin");
        let environment = vec![("IDENTITY", identity), ("COUNTER", card)];
        Qemu::boot(&self.path("v1"), &Setup { environment, ..Setup::default() }).unwrap()
    }

    /// Prepares a subcommand of `hydra-verifier` for a device that runs in `qemu`.
    fn verifier(&self, name: &str, id: &str, qemu: &Qemu) -> Command {
        let mut command = verifier_command(name, &self.path("fleet").join(id));
        command.args(["--address", &qemu.address().to_string()]);
        command
    }

    fn attest(&self, id: &str, qemu: &Qemu, more: &[&str]) -> Value {
        json_of(self.verifier("attest", id, qemu).args(["--json", "--timeout", "120"]).args(more))
    }

    /// Runs an operation such as `heal` on the device `a`, and returns its JSON.
    fn operate(&self, qemu: &Qemu, line: &str) -> Value {
        outcome_through(&mut self.verifier(line.split(' ').next().unwrap(), "a", qemu), line)
    }

    /// Provisions the device `a`, boots it, and finds it trusted.
    fn start(&self, setup: Setup) -> (Qemu, Value) {
        self.provision("a", "");
        let qemu = self.boot("a", setup);
        let json = self.attest("a", &qemu, &[]);
        assert_trusted_without_crashes(&json);
        (qemu, json)
    }

    /// Asserts that a changed bit in a symbol of the device `a` is found, and that the verdict
    /// names its domain and the symbol.
    fn catches(&self, qemu: &Qemu, domain: &str, program: &Program, symbol: &str) {
        let address = program.symbol(symbol).unwrap().start;
        qemu.flip(domain, address).unwrap();
        for how in [&[][..], &["--incremental", "--max-age", "0"]] {
            let json = self.attest("a", qemu, how);
            let [pages] = &json["differences"].as_array().unwrap()[..] else { panic!("{json}") };
            let named = if pages["symbols"] == json!([symbol]) { "symbols" } else { "changed" };
            assert!(pages["pd"] == domain && pages[named] == json!([symbol]), "{json}");
        }
        qemu.flip(domain, address).unwrap();
    }
}
