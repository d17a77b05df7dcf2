//! Runs the formatters, linters and type checkers of every language, and checks the manual and the
//! dependencies.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::arch::{self, Architecture};
use crate::host::cargo;
use crate::settings::{Board, checkers, has_program};
use crate::setup;

/// A lint that needs programs which may be missing, and then its function.
type Optional = (&'static [&'static str], fn(&Shell) -> Result<()>);

const OPTIONAL: [Optional; 6] = [
    (&["cargo-deny"], check_dependencies),
    (&["lychee"], check_links),
    (&["mdbook"], build_manual),
    (&["shellcheck"], lint_shell),
    (&["eslint", "tsc"], lint_javascript),
    (&["go"], lint_go),
];

/// Runs all lints. Returns a line for each that could not run.
pub fn run(board: &Board) -> Result<Vec<String>> {
    Ok([for_host(board)?, for_devices(board)?].concat())
}

/// Runs the lints that compile nothing for a device, and so can run while domains are built.
pub fn for_host(board: &Board) -> Result<Vec<String>> {
    let sh = board.shell()?;
    let mut skipped = Vec::new();
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --all --check --manifest-path pds/Cargo.toml").run()?;
    for (programs, lint) in OPTIONAL {
        if programs.iter().all(|name| has_program(name)) {
            lint(&sh)?;
        } else {
            skipped.push(format!(
                "NOT RUN: the lint with {}. Install that, or run `make checkers`.",
                programs.join(" and ")
            ));
        }
    }

    println!("Linting the host's crates");
    // In the tests' profile, the lints reuse the build scripts and macros that those have compiled.
    let features = "--features=hydra-fuzz/engine,hydra-demo/simulator";
    let everything = ["--profile=checked", "--workspace", features];
    let targets = ["--lib", "--bins", "--tests", "--examples"];
    clippy(&sh, &[&everything[..], &targets].concat()).run()?;
    rustdoc(&sh, &[&everything[..], &["--lib"]].concat())?;
    Ok(skipped)
}

/// Lints the domains for each architecture.
pub fn for_devices(board: &Board) -> Result<Vec<String>> {
    let sh = board.shell()?;
    let mut skipped = Vec::new();
    for arch in arch::ALL {
        match setup::need_rust_target(&sh, arch.rust_target) {
            Ok(()) => lint_domains(&board.shell()?, arch)?,
            Err(_) => skipped
                .push(format!("NOT RUN: clippy for {}, for want of the Rust target.", arch.title)),
        }
    }
    Ok(skipped)
}

fn clippy<'a>(sh: &'a Shell, arguments: &[&str]) -> Cmd<'a> {
    cargo(sh, "clippy").arg("--quiet").args(arguments).args(["--", "-Dwarnings"])
}

fn rustdoc(sh: &Shell, arguments: &[&str]) -> Result<()> {
    let command = cargo(sh, "doc").args(["--quiet", "--no-deps", "--document-private-items"]);
    // These are the variables that `cargo clippy` sets. With them, rustdoc reads what clippy has
    // compiled, and cargo checks no crate a second time.
    let driver = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("bin/clippy-driver");
    let command = command
        .env("RUSTC_WORKSPACE_WRAPPER", driver)
        .env("CLIPPY_ARGS", "-Dwarnings__CLIPPY_HACKERY__");
    Ok(command.args(arguments).env("RUSTDOCFLAGS", "-Dwarnings").run()?)
}

fn lint_domains(sh: &Shell, arch: &Architecture) -> Result<()> {
    println!("Linting the domains for {}", arch.title);
    sh.change_dir("pds");
    sh.set_var("CARGO_BUILD_TARGET", arch.rust_target);
    sh.set_var("CARGO_TARGET_DIR", "target");
    // The vault goes alone, or the crates that it shares with the others would want its allocator there too.
    let mut selections = vec!["--package=vault".to_owned()];
    selections.extend(
        arch.families
            .iter()
            .map(|family| format!("--workspace --exclude=vault --features=hydra-drivers/{family}")),
    );
    for (number, selection) in selections.iter().enumerate() {
        let arguments = Vec::from_iter(selection.split(' ').chain(["--release"]));
        clippy(sh, &arguments).run()?;
        // The other families add only drivers, which would cost as much again to document.
        if number < 2 {
            rustdoc(sh, &arguments)?;
        }
    }

    sh.change_dir("..");
    for extension in arch.linted_extensions {
        let mac = clippy(sh, &["--profile=quick", "--no-deps", "--package=hydra-mac"]);
        mac.arg(format!("-Ctarget-feature=+{extension}")).run()?;
    }
    Ok(())
}

/// Checks the licences, the bans and the sources in `deny.toml`, for both workspaces.
fn check_dependencies(sh: &Shell) -> Result<()> {
    for manifest in ["Cargo.toml", "pds/Cargo.toml"] {
        cmd!(sh, "cargo-deny --locked --manifest-path {manifest} check --config deny.toml licenses bans sources").run()?;
    }
    Ok(())
}

/// Checks every link and anchor that stays within the repository.
fn check_links(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "lychee --offline --include-fragments --no-progress *.md docs/**/*.md").run()?)
}

fn build_manual(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "mdbook build").run()?)
}

fn lint_shell(sh: &Shell) -> Result<()> {
    let scripts = ".ci/run scripts/*.sh board/*/*.sh linux/guest/init linux/guest/tls-example";
    Ok(cmd!(sh, "sh -c").arg(format!("shellcheck -x {scripts}")).run()?)
}

fn lint_javascript(sh: &Shell) -> Result<()> {
    let script = "verifier/fleet/src/web/page.js";
    // ESLint finds its plug-ins from the folder of its configuration.
    let config = checkers().join("eslint.config.mjs");
    sh.copy_file("tests/checkers/eslint.config.mjs", &config)?;
    cmd!(sh, "eslint --config {config} --max-warnings 0 {script}").run()?;
    Ok(cmd!(
        sh,
        "tsc --noEmit --allowJs --checkJs --strict --target es2022 --moduleDetection force {script}"
    )
    .run()?)
}

fn lint_go(sh: &Shell) -> Result<()> {
    let _in_source = sh.push_dir("tests/checkers/ear");
    let unformatted = cmd!(sh, "gofmt -l .").read()?;
    anyhow::ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    Ok(cmd!(sh, "go vet .").run()?)
}
