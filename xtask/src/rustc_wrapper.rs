//! Stands between cargo and rustc, so that the domains come out the same in every folder.
//!
//! Cargo salts a crate's symbols with its path if that lies outside the workspace, as `crates/` does
//! for `pds/`. The symbols then decide the order of the code. This wrapper salts them with the
//! package's name and version instead, and removes the folders' names from the output.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::settings::variable;

/// The variable that holds the checkout's path while this program runs as the wrapper.
const CHECKOUT: &str = "HYDRA_WRAPPED_CHECKOUT";

/// Has cargo call this program in place of rustc.
pub fn install(sh: &Shell) -> Result<()> {
    sh.set_var("RUSTC_WRAPPER", env::current_exe()?);
    sh.set_var(CHECKOUT, env::current_dir()?);
    Ok(())
}

pub fn is_called() -> bool {
    variable(CHECKOUT).is_some()
}

/// Replaces this process by rustc, so it returns only with an error.
pub fn run() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let mut rustc = Command::new(arguments.next().context("cargo did not name rustc")?);
    for argument in arguments {
        rustc.arg(match argument.starts_with("metadata=") {
            true => format!(
                "metadata={}-{}",
                env::var("CARGO_PKG_NAME")?,
                env::var("CARGO_PKG_VERSION")?
            ),
            false => argument,
        });
    }
    rustc.arg(format!("--remap-path-prefix={}=cargo", env::var("CARGO_HOME")?));
    rustc.arg(format!("--remap-path-prefix={}=hydra", env::var(CHECKOUT)?));
    Err(rustc.exec().into())
}
