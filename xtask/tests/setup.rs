//! Getting the SDK, and what is said when it cannot be had. Downloads come from a local folder.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

/// A copy of the Makefile and the boards, a home folder, a mirror with a stand-in SDK, and stand-ins for the tools.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let copied =
            ["Makefile", "board", "docs", "scripts"].map(|name| Path::new("..").join(name));
        assert!(
            Command::new("cp")
                .arg("-R")
                .args(copied)
                .arg(sandbox.0.path())
                .status()
                .unwrap()
                .success()
        );
        sandbox.script("bin/rustc", "echo /");
        sandbox.script("bin/qemu-system-aarch64", "");
        // The stand-in for cargo runs the real xtask, and only prints any other command.
        let xtask = env!("CARGO_BIN_EXE_xtask");
        sandbox.script(
            "bin/cargo",
            &format!(r#"[ "$1" != xtask ] || exec '{xtask}' "$2"; echo "cargo $*" >&2"#),
        );
        sandbox.write("xtask/sdk.sha256", &format!("{}  {}\n", "0".repeat(64), tarball()));
        sandbox.script("mirror/microkit-sdk-2.3.0/bin/microkit", "");
        fs::write(sandbox.path("mirror/microkit-sdk-2.3.0/VERSION"), "2.3.0\n").unwrap();
        fs::create_dir_all(
            sandbox.path("mirror/microkit-sdk-2.3.0/board/qemu_virt_aarch64/release"),
        )
        .unwrap();
        let mut tar = Command::new("tar");
        tar.args(["-czf", &tarball(), "microkit-sdk-2.3.0"]).current_dir(sandbox.path("mirror"));
        assert!(tar.status().unwrap().success());
        sandbox
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn pin_the_stand_in(&self) {
        let digest =
            hex::encode(Sha256::digest(fs::read(self.path("mirror").join(tarball())).unwrap()));
        self.write("xtask/sdk.sha256", &format!("{digest}  {}\n", tarball()));
    }

    /// Gives the checkout these groups, a binary with one quick test and two that need more, and
    /// linters that find nothing.
    fn with_tests(&self, groups: &str) {
        self.write("tests/groups.toml", groups);
        self.script("binary", r#"case "$*" in
            *--list*--ignored) printf 'boots: test\nsigns: test\n' ;;
            *--list*) printf 'adds: test\nboots: test\nsigns: test\n' ;;
            *--include-ignored*) echo "test result: ok. 1 passed" ;;
            *) printf 'test boots ... ignored, needs seL4 and LLD\ntest signs ... ignored, needs HYDRA_VECTORS\n' ;;
            esac"#);
        let artifact = serde_json::json!({
            "executable": self.path("binary"),
            "manifest_path": self.path("Cargo.toml"),
            "profile": {"test": true},
            "target": {"name": "unit"},
        });
        let cargo = fs::read_to_string(self.path("bin/cargo")).unwrap();
        self.write("bin/cargo", &format!("{cargo}[ \"$1\" != build ] || echo '{artifact}'\n"));
        for linter in
            ["cargo-deny", "lychee", "mdbook", "shellcheck", "eslint", "tsc", "go", "gofmt"]
        {
            self.script(&format!("bin/{linter}"), "");
        }
        for file in [
            "pds/Cargo.toml",
            "examples/README",
            "tests/checkers/eslint.config.mjs",
            "tests/checkers/ear/go.mod",
            "checkers/README",
        ] {
            self.write(file, "");
        }
        symlink(Path::new("../crates").canonicalize().unwrap(), self.path("crates")).unwrap();
    }

    /// Whether `make` succeeded, and all that it printed, in order.
    fn make(&self, arguments: &str) -> (bool, String) {
        let output = Command::new("sh")
            .args(["-c", &format!("make {arguments} 2>&1")])
            .current_dir(self.0.path())
            .env_clear()
            .env("CHECKERS", self.path("checkers"))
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

fn tarball() -> String {
    format!("microkit-sdk-2.3.0-{OS}-{}.tar.gz", ARCH.replace('_', "-"))
}

const CACHED: &str = "home/.cache/hydra/microkit-sdk-2.3.0";

#[test]
fn a_download_with_the_pinned_checksum_is_unpacked_into_the_cache() {
    let sandbox = Sandbox::new();
    sandbox.pin_the_stand_in();
    for domain in ["malware", "valve"] {
        sandbox.write(&format!("pds/target/aarch64-unknown-none/release/{domain}"), "");
    }
    for program in ["hydra-workload-data", "hydra-image", "hydra-demo"] {
        sandbox.script(&format!("target/quick/{program}"), &format!("echo {program} \"$@\""));
    }
    let (succeeded, output) = sandbox.make("demo");
    assert!(succeeded && output.contains("hydra-demo sel4 build/demo"), "{output}");
    assert!(sandbox.path(CACHED).join("bin/microkit").exists());
    assert_eq!(fs::read_dir(sandbox.path("home/.cache/hydra")).unwrap().count(), 1);
}

#[test]
fn any_other_download_leaves_nothing_and_the_last_lines_say_so() {
    let sandbox = Sandbox::new();
    sandbox.with_tests("postgres = []\nsecond-architecture = []");
    for (goal, stand_in) in [("demo", "-- simulator build"), ("test", "Passed: 1 (host 1)")] {
        let (succeeded, output) = sandbox.make(goal);
        assert!(succeeded && output.contains(stand_in), "{output}");
        assert_eq!(output.matches("Downloading").count(), 1, "{output}");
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

#[test]
fn the_last_lines_count_what_ran_and_what_could_not_by_cause() {
    let sandbox = Sandbox::new();
    sandbox.with_tests("postgres = []\nsecond-architecture = ['unit::boots']");
    let (succeeded, output) = sandbox.make("test");
    assert!(succeeded && output.contains("Passed: 1 (host 1)"), "{output}");
    for cause in ["Could not run: 3", "1 for want of HYDRA_VECTORS", "1 for want of seL4 (RISC-V)"]
    {
        assert!(output.contains(cause), "{output}");
    }
}

#[test]
fn a_filter_or_a_group_that_matches_no_test_fails() {
    for (groups, arguments, cause) in [
        ("[]", "test ONLY='adds typo'", "`typo` matches no test"),
        ("[]", "test ONLY=signs", "None of the tests that ONLY chose could run"),
        ("['unit::boot']", "test", "`unit::boot` matches no test"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.with_tests(&format!("postgres = []\nsecond-architecture = {groups}"));
        let (succeeded, output) = sandbox.make(arguments);
        assert!(!succeeded && output.contains(cause), "{output}");
    }
}
