//! Runs cargo, and builds the programs that run on the host.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::settings::variable_or;

/// How the host's programs are compiled.
#[derive(Clone, Copy)]
pub enum Profile {
    /// Optimised, and shared with `cargo run --release`.
    Release,
    /// Unoptimised, for a program that only waits for a device.
    Quick,
    /// A compromise between the two, for the tests.
    Checked,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Quick => "quick",
            Self::Checked => "checked",
        }
    }

    /// Returns where cargo leaves a program.
    pub fn program(self, name: &str) -> PathBuf {
        PathBuf::from(variable_or("CARGO_TARGET_DIR", "target")).join(self.name()).join(name)
    }
}

/// Starts a command of cargo that leaves the lock file alone.
pub fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    // `cargo xtask` has set these variables for this package. Some build scripts watch them, and
    // would run again whenever the user next calls cargo without them.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let inherited =
        names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    inherited.fold(cmd!(sh, "cargo {subcommand} --locked").quiet(), Cmd::env_remove)
}

/// Builds programs of the workspace's default members.
///
/// The command names no package, so cargo picks the same features of each library as it does for
/// `cargo run`, and builds none twice.
pub fn build(sh: &Shell, profile: Profile, programs: &[&str]) -> Result<()> {
    let programs = programs.iter().map(|name| format!("--bin={name}"));
    Ok(cargo(sh, "build").args(["--quiet", "--profile", profile.name()]).args(programs).run()?)
}

/// Builds every program, the benchmarks included.
pub fn build_all(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "build").args(["--release", "--workspace"]).run()?)
}

/// Returns whether a command can be started and succeeds. Its output is dropped.
pub fn succeeds(command: Cmd) -> bool {
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}
