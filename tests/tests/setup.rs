//! Getting the SDK, and what is said when it cannot be had. Downloads come from a local folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hydra_tests::in_checkout;
use sha2::{Digest, Sha256};

/// A copy of the scripts, a home folder, a mirror with a stand-in SDK, and stand-ins for the tools.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let copied = ["Makefile", "scripts", "board"].map(in_checkout);
        assert!(
            Command::new("cp")
                .arg("-R")
                .args(copied)
                .arg(sandbox.0.path())
                .status()
                .unwrap()
                .success()
        );
        sandbox.script("bin/uname", "echo Linux x86_64");
        sandbox.script("bin/rustc", "echo /");
        sandbox.script("bin/qemu-system-aarch64", "");
        sandbox.script("bin/cargo", "echo \"cargo $*\"");
        sandbox.script("target/release/hydra-demo", "echo \"hydra-demo $*\"");
        sandbox.script("mirror/microkit-sdk-2.3.0/bin/microkit", "");
        fs::write(sandbox.path("mirror/microkit-sdk-2.3.0/VERSION"), "2.3.0\n").unwrap();
        fs::create_dir_all(
            sandbox.path("mirror/microkit-sdk-2.3.0/board/qemu_virt_aarch64/release"),
        )
        .unwrap();
        let mut tar = Command::new("tar");
        tar.args(["-czf", TARBALL, "microkit-sdk-2.3.0"]).current_dir(sandbox.path("mirror"));
        assert!(tar.status().unwrap().success());
        sandbox
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn script(&self, name: &str, body: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn pin_the_stand_in(&self) {
        let digest =
            hex::encode(Sha256::digest(fs::read(self.path("mirror").join(TARBALL)).unwrap()));
        fs::write(self.path("scripts/sdk.sha256"), format!("{digest}  {TARBALL}\n")).unwrap();
    }

    /// Whether `make` succeeded, and all that it printed, in order.
    fn make(&self, arguments: &str) -> (bool, String) {
        let output = Command::new("sh")
            .args(["-c", &format!("make {arguments} 2>&1")])
            .current_dir(self.0.path())
            .env_clear()
            .env("HOME", self.path("home"))
            .env(
                "PATH",
                format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()),
            )
            .env("MICROKIT_MIRROR", format!("file://{}", self.path("mirror").display()))
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }
}

const TARBALL: &str = "microkit-sdk-2.3.0-linux-x86-64.tar.gz";
const CACHED: &str = "home/.cache/hydra/microkit-sdk-2.3.0";

#[test]
fn a_download_with_the_pinned_checksum_is_unpacked_into_the_cache() {
    let sandbox = Sandbox::new();
    sandbox.pin_the_stand_in();
    sandbox.script("scripts/build-domains.sh", "");
    let (succeeded, output) = sandbox.make("demo");
    assert!(succeeded && output.contains("-- sel4 build/demo"), "{output}");
    assert!(sandbox.path(CACHED).join("bin/microkit").exists());
    assert_eq!(fs::read_dir(sandbox.path("home/.cache/hydra")).unwrap().count(), 1);
}

#[test]
fn any_other_download_leaves_nothing_and_the_last_lines_say_so() {
    let sandbox = Sandbox::new();
    for (goal, stand_in) in [("demo", "-- simulator build"), ("test", "cargo test")] {
        fs::create_dir_all(sandbox.path("pds")).unwrap();
        sandbox.script("bin/shellcheck", "");
        let (succeeded, output) = sandbox.make(goal);
        assert!(succeeded && output.contains(stand_in), "{output}");
        let last: Vec<_> = output.lines().rev().take(4).collect();
        let expected = ["Fix: unpack", "wrong SHA-256", "seL4 WAS NOT RUN", "SIMULATOR only"];
        assert!(last.iter().zip(expected).all(|(line, text)| line.contains(text)), "{output}");
    }
    assert_eq!(fs::read_dir(sandbox.path("home/.cache/hydra")).unwrap().count(), 0);
}

#[test]
fn run_and_require_sel4_fail_with_the_same_advice() {
    let sandbox = Sandbox::new();
    for arguments in ["run", "image", "demo REQUIRE_SEL4=1", "test REQUIRE_SEL4=1"] {
        let (succeeded, output) = sandbox.make(arguments);
        assert!(
            !succeeded && output.contains("Fix: unpack") && !output.contains("cargo"),
            "{output}"
        );
    }
}

#[test]
fn each_missing_piece_is_named() {
    let sandbox = Sandbox::new();
    sandbox.pin_the_stand_in();
    sandbox.script("bin/rustc", "exit 1");
    sandbox.script("bin/qemu-system-aarch64", "exit 1");
    let (_, output) = sandbox.make("run HYDRA_OFFLINE=1 MICROKIT_SDK=elsewhere");
    for text in ["rustup target add", "elsewhere does not hold a Microkit SDK", "install qemu"] {
        assert!(output.contains(text), "{output}");
    }
    assert!(!sandbox.path("elsewhere").exists() && !sandbox.path(CACHED).exists());
}
