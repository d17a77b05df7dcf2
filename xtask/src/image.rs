//! Builds the example system's image, and boots it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::domains::{self, Extra};
use crate::host::{self, Profile};
use crate::settings::{Board, variable, variable_or};
use crate::setup;

fn port() -> String {
    variable_or("PORT", "7878")
}

pub fn build(board: &Board, folder: &Path) -> Result<()> {
    let sh = board.shell()?;
    domains::build(board, folder, Extra::None)?;
    host::build(&sh, Profile::Release, &["hydra-workload-data", "hydra-image"])?;
    domains::write_workload_data(&sh, folder, Profile::Release)?;
    link(board, folder, Profile::Release, &[])
}

/// Makes an image and a device of the programs in `folder`, with a `hydra-image` that is built already.
pub fn link(board: &Board, folder: &Path, profile: Profile, options: &[&str]) -> Result<()> {
    let sh = board.shell()?;
    let program = profile.program("hydra-image");
    let Board { name, config, .. } = board;
    let system = variable_or("SYSTEM", "system.xml");
    let address = variable_or("ADDRESS", &format!("127.0.0.1:{}", port()));
    let mut command = cmd!(
        sh,
        "{program} build --system {system} --board board/{name} --config {config}
         --search-path {folder} --out {folder} --address {address} {options...}"
    );
    if board.qemu_script().is_some() {
        command = command.arg("--hint").arg(format!(
            "In another terminal, type:\n  cargo run --release -- attest --device {}/device.toml\n\
             To stop QEMU, press Ctrl-A and then X.",
            folder.display()
        ));
    }
    for option in ["PROFILE", "RECOVERY", "VAULT", "IP", "GATEWAY"] {
        command = command
            .args(variable(option).map(|value| format!("--{}={value}", option.to_lowercase())));
    }
    Ok(command.quiet().run()?)
}

/// Replaces this process by QEMU, which then has the terminal.
pub fn run(board: &Board) -> Result<()> {
    let script = board.qemu_script().with_context(|| {
        format!("QEMU has no model of {}; docs/guides/boards.md says how to boot it", board.name)
    })?;
    setup::need_qemu(board)?;
    let sh = board.shell()?;
    let folder = board.build_folder();
    // The shell splits QEMU_ARGS, so that it may have quotes.
    let line = format!(r#"exec "$@" {}"#, variable_or("QEMU_ARGS", ""));
    let qemu = cmd!(sh, "sh -c {line} sh {script}");
    let qemu = match variable("CARD") {
        Some(card) => qemu.arg("none").envs([
            ("COUNTER", &*card),
            ("FIRMWARE", board.arch.stock_u_boot),
            ("IDENTITY", ""),
        ]),
        None => {
            build(board, &folder)?;
            qemu.arg(folder.join("loader.img")).env("COUNTER", folder.join("counter.img"))
        }
    };
    Err(Command::from(qemu.arg(port())).exec().into())
}

/// Builds the self-test's image, in the folder `self-test` of the board's build.
pub fn self_test(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    let folder = board.build_folder().join("self-test");
    domains::build_self_test(board, &folder)?;
    host::build(&sh, Profile::Release, &["hydra-image"])?;
    let program = Profile::Release.program("hydra-image");
    let Board { name, config, .. } = board;
    let skip = variable("SKIP").map(|parts| format!("--skip={parts}"));
    let command = cmd!(
        sh,
        "{program} self-test --board board/{name} --config {config}
         --program {folder}/self-test.elf --out {folder} {skip...}"
    );
    Ok(command.quiet().run()?)
}

/// Writes `system.xml` from the domains' descriptions.
pub fn describe(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    host::build(&sh, Profile::Release, &["hydra-image"])?;
    let program = Profile::Release.program("hydra-image");
    Ok(sh.write_file("system.xml", cmd!(sh, "{program} describe").read()? + "\n")?)
}

/// Removes what was built. Keys and boot counters stay, because they cannot be made again.
pub fn clean(board: &Board) -> Result<()> {
    let sh = board.shell()?;
    sh.remove_path("target")?;
    sh.remove_path("pds/target")?;
    if sh.path_exists("build") {
        cmd!(sh, "find build -type f ! -name *.key ! -name counter.img -delete").quiet().run()?;
    }
    Ok(())
}
