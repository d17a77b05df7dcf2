//! `hydra-image integrate`, with the real commands, in a folder outside the checkout.

mod devices;
mod refusals;
mod systems;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hydra_tests::{Qemu, Setup, VIRT, in_checkout, programs, tool, verifier_command};
use serde_json::Value;

use crate::rig::json_of;

/// A user's folder.
struct Project {
    folder: tempfile::TempDir,
    config: &'static str,
}

fn sdk() -> PathBuf {
    in_checkout(std::env::var_os("MICROKIT_SDK").unwrap())
}

/// What a command printed: on standard output if it succeeded, and else on standard error.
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

    /// Builds `NAME.elf` from a C file, as the SDK's examples do.
    fn compile(&self, source: &Path) {
        let (cross, board) =
            (std::env::var("CROSS").unwrap(), sdk().join("board").join(VIRT).join(self.config));
        let elf = Path::new(source.file_name().unwrap()).with_extension("elf");
        let mut gcc = Command::new(format!("{cross}gcc"));
        gcc.args([
            "-O2",
            "-ffreestanding",
            "-mstrict-align",
            "-Wall",
            "-Werror",
            "-Wno-unused-function",
            "-c",
            "-o",
            "c.o",
        ]);
        gcc.arg("-I")
            .arg(board.join("include"))
            .arg("-I")
            .arg(in_checkout("build/test/kit/include"));
        outcome(gcc.arg(source).current_dir(&self.folder)).unwrap();
        let mut ld = Command::new(format!("{cross}ld"));
        ld.arg("-L")
            .arg(board.join("lib"))
            .args(["-Tmicrokit.ld", "c.o", "-lmicrokit", "-o"])
            .arg(elf);
        outcome(ld.current_dir(&self.folder)).unwrap();
    }

    fn hydra_image(&self, arguments: &str) -> Command {
        let mut command = tool("hydra-image");
        command.current_dir(&self.folder).args(arguments.split_whitespace());
        command.env("MICROKIT_SDK", sdk()).env("HYDRA_KIT", in_checkout("build/test/kit"));
        command
    }

    fn integrate(&self, system: &str, attest: &str) -> Result<String, String> {
        self.integrate_for(VIRT, system, attest)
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
        outcome(
            &mut self.hydra_image(&format!("provision --release v1 --out fleet --id {id} {more}")),
        )
        .unwrap();
    }

    fn boot(&self, id: &str, setup: Setup) -> Qemu {
        let environment = vec![("IDENTITY", self.path("fleet").join(id).join("identity.bin"))];
        let counter = setup.board != VIRT;
        Qemu::boot(&self.path("v1"), &Setup { environment, counter, config: self.config, ..setup })
            .unwrap()
    }

    fn attest(&self, id: &str, qemu: &Qemu, more: &[&str]) -> Value {
        let mut command = verifier_command("attest", &self.path("fleet").join(id));
        json_of(
            command
                .args(["--json", "--timeout", "120", "--address", &qemu.address().to_string()])
                .args(more),
        )
    }
}
