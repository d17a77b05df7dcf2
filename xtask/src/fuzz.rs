//! Runs libFuzzer on the targets of `tests/fuzz`, on stable Rust. It needs a C++ compiler.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::domains::{self, Extra};
use crate::host::{self, Profile, cargo};
use crate::settings::{Board, variable_or};

const TARGETS: &str =
    "requests replies rings vault token records reference text image elf description";

/// These targets mutate a real image, so they need the domains.
const IMAGE_TARGETS: [&str; 3] = ["image", "elf", "description"];

const INSTRUMENTATION: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Ccodegen-units=1";

pub fn run(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    let targets = variable_or("TARGETS", TARGETS);
    if targets.split_whitespace().any(|target| IMAGE_TARGETS.contains(&target)) {
        let virt = Board::virt(board.arch)?;
        let folder = virt.test_folder();
        domains::build(&virt, &folder, Extra::None)?;
        host::build(&sh, Profile::Quick, &["hydra-workload-data"])?;
        domains::write_workload_data(&sh, &folder, Profile::Quick)?;
    }

    // With `--target`, cargo does not instrument the build scripts.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    cargo(&sh, "build")
        .args([
            "--quiet",
            "--release",
            "--target",
            &host,
            "--target-dir=target/fuzz",
            "--package=hydra-fuzz",
        ])
        .arg("--features=engine,libfuzzer-sys/link_libfuzzer")
        .env("RUSTFLAGS", INSTRUMENTATION)
        .run()?;
    // Some targets write a file for each input.
    if sh.path_exists("/dev/shm") {
        sh.set_var("TMPDIR", "/dev/shm");
    }

    let seconds = variable_or("DURATION", "300");
    for target in targets.split_whitespace() {
        let corpus = sh.create_dir(format!("build/fuzz/{target}"))?;
        let log = corpus.with_extension("log");
        let fuzzer = cmd!(
            sh,
            "target/fuzz/{host}/release/hydra-fuzz {corpus} -max_total_time={seconds} -timeout=10 -artifact_prefix={corpus}-"
        );
        let status = Command::from(fuzzer.env("HYDRA_FUZZ_TARGET", target))
            .stderr(File::create(&log)?)
            .status()?;
        if !status.success() {
            bail!("{}", cmd!(sh, "tail -n 30 {log}").read()?);
        }
        println!("{target}: {}", cmd!(sh, "tail -n 1 {log}").read()?);
    }
    Ok(())
}
