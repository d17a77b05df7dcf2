//! Builds, tests and packs HYDRA. The Makefile lists the jobs, and passes its variables on through
//! the environment.

mod arch;
mod checkers;
mod demos;
mod domains;
mod fuzz;
mod host;
mod image;
mod kit;
mod lint;
mod linux;
mod rustc_wrapper;
mod settings;
mod setup;
mod test;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use settings::Board;

fn main() -> ExitCode {
    let result = if rustc_wrapper::is_called() { rustc_wrapper::run() } else { run() };
    if let Err(error) = result {
        eprintln!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<()> {
    // `cargo xtask` works in any folder of the checkout, and all paths here start at its top.
    if let Some(folder) = env::var_os("CARGO_MANIFEST_DIR") {
        env::set_current_dir(Path::new(&folder).join(".."))?;
    }
    let board = Board::chosen()?;
    match env::args().nth(1).unwrap_or_default().as_str() {
        "demo" => demos::demo(&board),
        "update-demo" => demos::story(&board, "update"),
        "vault-demo" => demos::story(&board, "vault"),
        "redundancy-demo" => demos::story(&board, "redundancy"),
        "tee-demo" => demos::tee_demo(),
        "fleet-demo" => demos::fleet_demo(&board),
        "image" => image::build(&board, &board.build_folder()),
        "run" => image::run(&board),
        "self-test" => image::self_test(&board),
        "dist" => kit::dist(&board),
        "domains" => domains::build(&board, &board.build_folder(), domains::Extra::None),
        "linux" => linux::build("build/linux".as_ref(), false, host::Profile::Release),
        "system" => image::describe(&board),
        "tools" => host::build_all(&board.shell()?),
        "clean" => image::clean(&board),
        "test" => test::test(&board),
        "test-board" => test::test_board(&board),
        "check" => test::check(&board),
        "lint" => {
            lint::run(&board).map(|skipped| skipped.iter().for_each(|line| println!("{line}")))
        }
        "soak" => test::soak(&board),
        "fuzz" => fuzz::run(&board),
        "checkers" => checkers::install(&board.shell()?),
        "bench" => demos::bench(&board),
        "update-bench" => demos::update_bench(&board),
        "tee-bench" => demos::tee_bench(),
        "fleet-bench" => demos::fleet_bench(&board),
        other => bail!("there is no job {other:?}; the Makefile lists them"),
    }
}
