//! Gets what seL4 needs: the Rust target, the Microkit SDK and QEMU. Whatever cannot be had is
//! reported with the way to get it.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::host::succeeds;
use crate::settings::{Board, SDK_VERSION, cached_sdk, has_program, is_on, sdk, variable};

/// The result of the SDK's download. A job asks for the SDK many times, and tries to get it once.
static DOWNLOAD: OnceLock<Result<()>> = OnceLock::new();

/// Something that is missing.
struct Lack {
    why: String,
    fix: String,
}

fn lack(why: String, fix: impl Into<String>) -> Option<Lack> {
    Some(Lack { why, fix: fix.into() })
}

fn report(lacks: impl IntoIterator<Item = Option<Lack>>) -> Result<()> {
    let lines = lacks
        .into_iter()
        .flatten()
        .map(|Lack { why, fix }| format!("\n  Why: {why}.\n  Fix: {fix}"));
    let lines = String::from_iter(lines);
    ensure!(lines.is_empty(), "seL4 WAS NOT RUN.{lines}");
    Ok(())
}

fn is_online() -> bool {
    !is_on("HYDRA_OFFLINE")
}

pub fn need_rust_target(sh: &Shell, target: &str) -> Result<()> {
    report([get_rust_target(sh, target)])
}

/// Makes sure that an image can be built for the board.
pub fn need_sdk(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    report([get_rust_target(&sh, board.arch.rust_target), get_sdk(&sh, board)])
}

/// Makes sure that an image can be built for the board, and booted.
pub fn need_qemu(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    let [target, sdk] = [get_rust_target(&sh, board.arch.rust_target), get_sdk(&sh, board)];
    let qemu = get_qemu(&sh, board, target.is_none() && sdk.is_none());
    report([target, sdk, qemu])
}

/// Runs a job on seL4 where it can, and else on the simulator. The last lines say which it was.
/// The argument of `work` is whether seL4 is there.
pub fn on_sel4_or_simulator(
    board: &Board,
    job: &str,
    work: impl FnOnce(bool) -> Result<()>,
) -> Result<()> {
    let Err(advice) = need_qemu(board) else {
        work(true)?;
        println!("The {job} ran on seL4, in QEMU.");
        return Ok(());
    };
    ensure!(!is_on("REQUIRE_SEL4"), "REQUIRE_SEL4 is set, so the {job} stops here.\n{advice}");
    println!("{advice}\nGoing on with the simulator.\n");
    work(false)?;
    println!(
        "\nThe {job} ran on the SIMULATOR only, which proves nothing about isolation.\n{advice}"
    );
    Ok(())
}

fn get_rust_target(sh: &Shell, target: &str) -> Option<Lack> {
    let is_installed = || {
        let query = cmd!(sh, "rustc --print target-libdir --target {target}").ignore_stderr();
        query.read().is_ok_and(|folder| Path::new(&folder).is_dir())
    };
    if !is_installed() && is_online() {
        // A failure shows below, as a target that is still missing.
        let _ = cmd!(sh, "rustup target add {target}")
            .env("RUSTUP_DOWNLOAD_TIMEOUT", "60")
            .quiet()
            .run();
    }
    if is_installed() {
        return None;
    }
    lack(
        format!("the Rust target {target} is not installed"),
        format!("rustup target add {target}"),
    )
}

fn get_sdk(sh: &Shell, board: &Board) -> Option<Lack> {
    let official = format!("https://github.com/seL4/microkit/releases/download/{SDK_VERSION}");
    let tarball = format!("microkit-sdk-{SDK_VERSION}-{OS}-{}.tar.gz", ARCH.replace('_', "-"));
    let url = format!("{}/{tarball}", variable("MICROKIT_MIRROR").unwrap_or(official));
    let fix = format!("unpack {url} and set MICROKIT_SDK to its folder");
    let folder = sdk();
    let place = folder.display();

    // An SDK that the user names is used or reported, and never replaced by a download.
    if folder == cached_sdk()
        && !folder.exists()
        && let Err(why) = DOWNLOAD.get_or_init(|| download_sdk(sh, &url, &tarball))
    {
        lack(format!("the Microkit SDK is not at {place}, and {why:#}"), fix)
    } else if !folder.join("bin/microkit").exists() {
        lack(format!("{place} does not hold a Microkit SDK"), fix)
    } else if fs::read_to_string(folder.join("VERSION")).unwrap_or_default().trim() != SDK_VERSION {
        lack(format!("the Microkit SDK at {place} is not version {SDK_VERSION}"), fix)
    } else if !board.sdk_folder().is_dir() {
        let Board { config, microkit_board, .. } = board;
        lack(
            format!("the Microkit SDK at {place} has no CONFIG={config} for {microkit_board}"),
            format!("choose a folder name from {place}/board/{microkit_board}"),
        )
    } else {
        None
    }
}

/// Downloads the SDK into the cache. Nothing appears there until the checksum has held.
fn download_sdk(sh: &Shell, url: &str, tarball: &str) -> Result<()> {
    ensure!(is_online(), "HYDRA_OFFLINE forbids a download");
    ensure!(has_program("curl"), "curl is not installed");
    let checksums = sh.read_file("xtask/sdk.sha256")?;
    let expected = checksums.lines().find_map(|line| line.strip_suffix(tarball));
    let expected = expected.context("there is no prebuilt SDK for this host")?.trim();

    let folder = cached_sdk();
    let scratch = tempfile::tempdir_in(sh.create_dir(folder.with_file_name(""))?)?;
    let file = scratch.path().join(tarball);
    eprintln!("Downloading the Microkit {SDK_VERSION} SDK to {}", folder.display());
    let limits =
        "--connect-timeout 10 --speed-limit 10000 --speed-time 15 --max-time 900".split(' ');
    let curl =
        cmd!(sh, "curl --fail --location --silent --show-error {limits...} --output {file} {url}");
    let output = curl.ignore_status().output()?;
    if !output.status.success() {
        bail!("the download failed ({})", String::from_utf8_lossy(&output.stderr).trim());
    }
    ensure!(
        hex::encode(Sha256::digest(fs::read(&file)?)) == expected,
        "the download has the wrong SHA-256"
    );
    let unpacked = cmd!(sh, "tar -xzf {file} -C").arg(scratch.path()).quiet().run();
    unpacked.map_err(|_| anyhow!("the download could not be unpacked"))?;
    Ok(fs::rename(scratch.path().join(format!("microkit-sdk-{SDK_VERSION}")), folder)?)
}

/// System packages are installed only for root, as in a container, and only if `may_install`.
fn get_qemu(sh: &Shell, board: &Board, may_install: bool) -> Option<Lack> {
    let qemu = board.arch.qemu();
    let package = board.arch.qemu_package;
    let is_root = || cmd!(sh, "id -u").read().is_ok_and(|id| id == "0");
    if !has_program(&qemu) && may_install && is_online() && has_program("apt-get") && is_root() {
        eprintln!("Installing QEMU");
        let install = cmd!(sh, "apt-get install -qq --no-install-recommends {package}");
        succeeds(cmd!(sh, "timeout 120 apt-get update -qq"));
        succeeds(install.env("DEBIAN_FRONTEND", "noninteractive"));
    }
    let script = board.qemu_script().and_then(|path| fs::read_to_string(path).ok());
    if !succeeds(cmd!(sh, "{qemu} --version")) {
        lack(
            format!("{qemu} is not installed, or does not start"),
            format!("sudo apt-get install {package} (on macOS: brew install qemu)"),
        )
    } else if may_install
        && script.is_some_and(|text| text.contains("qemu10.sh"))
        && !has_qemu_10(sh)
    {
        lack(
            format!("{} needs QEMU 10 or later", board.name),
            "install it; Debian 13 and Debian 12's backports have it",
        )
    } else {
        None
    }
}

/// Returns whether QEMU 10 is installed, or could be unpacked from Debian's backports.
pub fn has_qemu_10(sh: &Shell) -> bool {
    succeeds(cmd!(sh, "scripts/qemu10.sh qemu-system-aarch64 --version"))
}
