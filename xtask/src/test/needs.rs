//! What a test can say that it needs, and how to tell whether this machine has it.

use std::net::{Ipv6Addr, UdpSocket};
use std::path::PathBuf;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::checkers::has_python_libraries;
use crate::host::succeeds;
use crate::settings::{Board, checkers, has_program, names_in, recent_u_boot_folder};
use crate::{arch, linux, setup};

pub const SEL4: &str = "seL4";
/// The test builds for the architecture's physical boards.
pub const BOARDS: &str = "the boards";
/// The test uses the generic drivers, as built for the ZCU102 and for QEMU's `virt`.
pub const GENERIC_BOARDS: &str = "the generic boards";
/// The test boots a kernel with four cores, which crawls if it shares the host.
pub const SEVERAL_CORES: &str = "several cores";
pub const DEBUG_KERNEL: &str = "the debug kernel";
pub const LINUX: &str = "Linux";
/// Only `make soak` runs the test.
pub const LONG_RUN: &str = "a long run";
/// The test is about SQLite, so it is not repeated on PostgreSQL.
pub const SQLITE: &str = "SQLite";
pub const POSTGRESQL: &str = "PostgreSQL";

/// Returns what the user must do before a test with this need can run for `board`, if anything.
pub fn lack(need: &str, board: &Board) -> Result<Option<String>> {
    let sh = board.shell()?;
    let path = |variable: &str| PathBuf::from(sh.var(variable).unwrap_or_default());
    let has_all = |programs: &[&str]| programs.iter().all(|name| has_program(name));
    let has_config = |name: &str, config: &str| {
        Board::load(name, config).is_ok_and(|board| board.sdk_folder().is_dir())
    };
    let can_sign = || has_all(&["mkimage", "dtc", "openssl"]);
    let python = path("PYTHON");

    let (is_met, fix) = match need {
        LONG_RUN | SQLITE => (true, ""),
        _ if arch::ALL.iter().any(|arch| arch.title == need) => (true, ""),
        SEL4 => (setup::need_qemu(board).is_ok(), "`make run` says what is missing"),
        SEVERAL_CORES => (has_config(&board.name, "smp-release"), "the SDK lacks `smp-release`"),
        DEBUG_KERNEL => (has_config(&board.name, "debug"), "the SDK lacks `debug`"),
        BOARDS => {
            let is_same = |name: &String| {
                Board::load(name, "").is_ok_and(|other| {
                    other.arch.name == board.arch.name && other.family != "generic"
                })
            };
            let mut boards = names_in("board").into_iter().filter(is_same);
            (boards.all(|name| has_config(&name, "release")), "the SDK lacks some of them")
        }
        GENERIC_BOARDS => (
            has_config("zcu102", "release") && has_config(&board.name, "debug"),
            "the SDK lacks the ZCU102, or `debug`",
        ),
        "a recent U-Boot" => {
            let folder = recent_u_boot_folder();
            let unpack = cmd!(sh, "scripts/unpack-debian.sh {folder} trixie amd64 u-boot-qemu");
            (can_sign() && succeeds(unpack), "Debian 13's u-boot-qemu could not be had")
        }
        "QEMU 10" => (setup::has_qemu_10(&sh), "install it; Debian's backport could not be had"),
        "U-Boot" => (
            can_sign() && path("STOCK_U_BOOT").exists(),
            "install u-boot-qemu, u-boot-tools, device-tree-compiler and openssl",
        ),
        "U-Boot with RSA" => (
            can_sign() && path("U_BOOT").exists(),
            "set U_BOOT, as docs/guides/verified-boot.md says",
        ),
        "a C compiler" => (
            has_program(&format!("{}gcc", sh.var("CROSS")?)),
            "install Debian's cross compiler, or set CROSS",
        ),
        "Clang" => (has_program("clang"), "install clang"),
        "LLD" => (has_program("ld.lld"), "install lld"),
        LINUX => (linux::has_tools(&sh), "`make linux` says what is missing"),
        POSTGRESQL => (
            path("POSTGRES_BIN").join("initdb").exists(),
            "install postgresql, or set POSTGRES_BIN",
        ),
        "Chromium" => (has_program("chromedriver"), "install chromium-driver"),
        "Firefox" => {
            (has_all(&["firefox", "geckodriver"]), "install firefox-esr, and run `make checkers`")
        }
        "OpenSSL" => (has_program("openssl"), "install openssl"),
        "curl" => (has_program("curl"), "install curl"),
        "libfaketime" => (has_program("faketime"), "install faketime"),
        "pkcs11-tool" => (has_program("pkcs11-tool"), "install opensc"),
        "systemd-analyze" => (has_program("systemd-analyze"), "install systemd"),
        "IPv6 on loopback" => {
            (UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok(), "give loopback the address ::1")
        }
        "PyJWT" => (
            succeeds(cmd!(sh, "{python} -c 'import jwt, cryptography'")),
            "install python3-jwt and python3-cryptography, or set PYTHON",
        ),
        "pycose" | "standardwebhooks" | "openapi_spec_validator" => {
            (has_python_libraries(&sh, need), "run `make checkers`")
        }
        "Veraison" => (
            ["ear", "bin/ear-claims"].iter().all(|name| checkers().join(name).exists()),
            "run `make checkers`",
        ),
        "HYDRA_VECTORS" => {
            (path(need).is_dir(), "set that variable, as docs/design/testing.md says")
        }
        _ if let Some(name) = need.strip_prefix("the example ") => (
            path("MICROKIT_EXAMPLES").join(name).is_dir(),
            "set MICROKIT_EXAMPLES to the example folder of Microkit's source",
        ),
        _ if let Some(name) = need.strip_prefix("the system ") => (
            path("HYDRA_THIRD_PARTY")
                .join(board.arch.third_party)
                .join(name)
                .join(format!("{name}.system"))
                .exists(),
            "build it under HYDRA_THIRD_PARTY, as docs/design/testing.md says",
        ),
        _ => bail!("a test needs {need:?}, which xtask/src/test/needs.rs does not know"),
    };
    Ok((!is_met).then(|| fix.into()))
}
