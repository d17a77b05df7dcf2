//! Builds and starts the demos and the benchmarks.

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::Result;
use xshell::cmd;

use crate::domains::{self, Extra};
use crate::host::{self, Profile, cargo};
use crate::settings::{Board, variable_or, words};
use crate::{arch, image, kit, linux, setup};

pub fn demo(board: &Board) -> Result<()> {
    setup::on_sel4_or_simulator(board, "demo", |has_sel4| {
        let sh = board.shell()?;
        if !has_sel4 {
            return Ok(cargo(&sh, "run")
                .args(["--quiet", "--profile=quick", "--package=hydra-demo"])
                .args(["--no-default-features", "--features=simulator"])
                .args(["--", "simulator", "build/demo-simulator"])
                .run()?);
        }
        // The two builds run side by side, since each leaves a core idle at times.
        let folder = Path::new("build/demo");
        let programs = ["hydra-workload-data", "hydra-image", "hydra-demo"];
        thread::scope(|scope| {
            let domains = scope.spawn(|| domains::build_for_demo(board, folder));
            host::build(&sh, Profile::Quick, &programs)?;
            domains.join().expect("the build does not panic")
        })?;
        domains::write_workload_data(&sh, folder, Profile::Quick)?;
        image::link(board, folder, Profile::Quick, &["--vault=no"])?;
        let demo = Profile::Quick.program("hydra-demo");
        Ok(cmd!(sh, "{demo} sel4 {folder}").quiet().run()?)
    })
}

/// Runs the demo of updates, of the vault or of redundancy.
pub fn story(board: &Board, name: &str) -> Result<()> {
    prepare(board, "build/demo".as_ref(), Extra::Hostile)?;
    start(board, "hydra-demo", [name, "build/demo"])
}

pub fn tee_demo() -> Result<()> {
    start(&prepare_linux(false)?, "hydra-demo", ["tee", "build/tee"])
}

pub fn tee_bench() -> Result<()> {
    start(&prepare_linux(true)?, "hydra-tee-bench", ["build/tee"])
}

pub fn fleet_demo(board: &Board) -> Result<()> {
    setup::on_sel4_or_simulator(board, "fleet-demo", |has_sel4| {
        let mut arguments = vec![
            variable_or("DB", "sqlite"),
            variable_or("DURATION", "300"),
            "build/fleet-demo".into(),
        ];
        if has_sel4 {
            prepare(board, "build/demo".as_ref(), Extra::None)?;
            image::link(board, "build/demo".as_ref(), Profile::Release, &[])?;
            arguments.push("build/demo".into());
        } else {
            host::build_all(&board.shell()?)?;
        }
        start(board, "hydra-fleet-demo", arguments)
    })
}

pub fn bench(board: &Board) -> Result<()> {
    prepare(board, &bench_folder(board), Extra::Bench)?;
    start(board, "hydra-bench", [bench_folder(board)])
}

pub fn update_bench(board: &Board) -> Result<()> {
    prepare(board, &bench_folder(board), Extra::None)?;
    start(board, "hydra-update-bench", [bench_folder(board)])
}

pub fn fleet_bench(board: &Board) -> Result<()> {
    host::build_all(&board.shell()?)?;
    start(board, "hydra-fleet-bench", words("ONLY"))
}

fn bench_folder(board: &Board) -> PathBuf {
    let is_default = board.name == arch::AARCH64.virt();
    if is_default { "build/bench".into() } else { Path::new("build/bench").join(&board.name) }
}

/// Builds the host's programs, and leaves the domains and a kit in `folder`.
fn prepare(board: &Board, folder: &Path, extra: Extra) -> Result<()> {
    setup::need_qemu(board)?;
    let sh = board.shell()?;
    host::build_all(&sh)?;
    domains::build(board, folder, extra)?;
    domains::write_workload_data(&sh, folder, Profile::Release)?;
    kit::pack(board, folder, &folder.join("kit"))
}

fn prepare_linux(for_tests: bool) -> Result<Board> {
    let board = Board::virt(&arch::RISCV64)?;
    prepare(&board, "build/tee".as_ref(), Extra::None)?;
    linux::build("build/tee/linux".as_ref(), for_tests, Profile::Release)?;
    Ok(board)
}

fn start(
    board: &Board,
    program: &str,
    arguments: impl IntoIterator<Item: AsRef<Path>>,
) -> Result<()> {
    let sh = board.shell()?;
    let arguments = arguments.into_iter().map(|argument| argument.as_ref().to_owned());
    Ok(sh.cmd(Profile::Release.program(program)).args(arguments).quiet().run()?)
}
