//! Builds and boots the signer example on seL4 beside Linux, and drives root's shell on Linux.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Qemu, Setup, TIMEOUT, image_script, in_checkout, stdout_of, tool};

/// The user's PIN, which the shell has in `HYDRA_PIN`.
pub const PIN: &str = "1234";

/// The path of HYDRA's PKCS #11 module in Linux.
pub const MODULE: &str = "/usr/lib/libhydra_pkcs11.so";

/// The physical address of the link: the memory that Linux shares with the PKCS #11 token.
pub const LINK: u64 = 0x1_1000_0000;

/// The shell prints this, and a command's exit status, after each command.
const DONE: &str = "status=";

/// A release, a device and its card.
pub struct Tee {
    folder: TempDir,
    linux: PathBuf,
}

/// Both systems, running in one machine. Dropping this value cuts the power.
pub struct RunningTee {
    pub qemu: Qemu,
    console: BufReader<UnixStream>,
}

impl Tee {
    /// Builds the example as `docs/guides/linux.md` does, from `kit` and `linux` in `built`.
    pub fn new(built: &Path) -> Result<Self> {
        let built = std::path::absolute(in_checkout(built))?;
        let tee = Self { folder: tempfile::tempdir()?, linux: built.join("linux") };
        let script = r#"cp "$HYDRA_KIT"/examples/signer/* . && make -sB CROSS=riscv64-linux-gnu- BOARD=qemu_virt_riscv64
            "$0" integrate --system signer.system --attest with-linux.toml --board qemu_virt_riscv64 --out v1
            "$0" provision --release v1 --out fleet --id a
            "$0" counter --release v1 --card v1/counter.img
            cp fleet/a/* v1 && cp -R fleet/_references ."#;
        stdout_of(&mut image_script(script, tee.folder.path(), &built.join("kit")))?;
        Ok(tee)
    }

    /// Returns a path in the folder. The files of the release and of the device are in `v1`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Boots both systems, and waits for Linux's shell.
    pub fn boot(&self) -> Result<RunningTee> {
        let sockets = tempfile::tempdir()?;
        let path = sockets.path().join("console");
        let listener = UnixListener::bind(&path)?;
        let environment = vec![
            ("LINUX", self.linux.clone()),
            ("CONSOLE", format!("unix:{}", path.display()).into()),
        ];
        let setup =
            Setup { board: "qemu_virt_riscv64", environment, ready: "", ..Setup::default() };
        let qemu = Qemu::boot(&self.path("v1"), &setup)?;
        let (console, _) = listener.accept()?;
        console.set_read_timeout(Some(TIMEOUT))?;
        let mut machine = RunningTee { qemu, console: BufReader::new(console) };
        machine.read_until(|line| line.starts_with("Linux is ready"))?;
        machine.run(&format!(
            "stty -echo; exec 2>&1; export PS1= HYDRA_PIN={PIN} HYDRA_SO_PIN=12345678; echo"
        ))?;
        Ok(machine)
    }

    /// Makes Linux fetch evidence for a key, and returns the command with which a third party
    /// appraises that evidence. The key's `LABEL.csr` must be in the shell's folder.
    pub fn appraisal(&self, machine: &mut RunningTee, label: &str) -> Result<Command> {
        let nonce = format!("{:032x}", fastrand::u128(..));
        machine.ok(&format!("hydra-tee evidence {label} --nonce {nonce} >evidence.cbor"))?;
        for file in ["evidence.cbor", &format!("{label}.csr")] {
            let text = machine.ok(&format!("xxd -p {file}"))?;
            let digits = String::from_iter(text.split_whitespace());
            std::fs::write(self.path(file), hex::decode(digits)?)?;
        }
        let mut enrol = machine.qemu.verifier_command("evidence");
        enrol.args(["--timeout", "60", "--public-key", "--out"]).arg(self.path("device.pem"));
        stdout_of(&mut enrol)?;
        let mut command = tool("hydra-verifier");
        let files = "--evidence evidence.cbor --public-key device.pem --reference v1/reference.bin";
        let line = format!("appraise {files} --request {label}.csr --nonce {nonce}");
        command.current_dir(&self.folder).args(line.split(' '));
        Ok(command)
    }
}

impl RunningTee {
    /// Types a line, and does not wait.
    pub fn type_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.console.get_mut(), "{line}")?)
    }

    /// Runs a line of the shell. Returns its status, and all that it printed.
    pub fn run(&mut self, line: &str) -> Result<(i32, String)> {
        self.type_line(&format!("{line}; echo {DONE}$?"))?;
        let status = |line: &str| line.rsplit_once(DONE)?.1.trim().parse().ok();
        let text = self.read_until(|line| status(line).is_some())?;
        let (printed, _) = text.rsplit_once(DONE).unwrap_or_default();
        Ok((status(&text).unwrap_or(-1), printed.into()))
    }

    /// Runs a line of the shell that must succeed, and returns all that it printed.
    pub fn ok(&mut self, line: &str) -> Result<String> {
        let (status, printed) = self.run(line)?;
        ensure!(status == 0, "`{line}` ended with {status}:\n{printed}");
        Ok(printed)
    }

    /// Reads the console up to and including the first line that `is_last` accepts.
    pub fn read_until(&mut self, is_last: impl Fn(&str) -> bool) -> Result<String> {
        let mut text = String::new();
        loop {
            let mut bytes = Vec::new();
            let read = self.console.read_until(b'\n', &mut bytes).ok().filter(|length| *length > 0);
            read.with_context(|| format!("Linux's console has fallen silent after:\n{text}"))?;
            let line = String::from_utf8_lossy(&bytes).replace('\r', "");
            text += &line;
            if is_last(&line) {
                return Ok(text);
            }
        }
    }
}
