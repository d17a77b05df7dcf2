//! Installs other people's libraries and linters, which check HYDRA independently.
//!
//! Whatever cannot be had is left out, and `make test` then says what it could not run.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::host::{cargo, succeeds};
use crate::settings::{checkers, has_program};

const PYTHON_LIBRARIES: [&str; 4] =
    ["standardwebhooks==1.4.2", "openapi-spec-validator==0.9.0", "pycose==1.1.0", "cbor2==5.6.5"];

/// Programs from conda-forge, which Debian 12 lacks.
const PROGRAMS: [&str; 4] = ["cargo-deny", "geckodriver", "lychee", "mdbook"];

/// Returns whether these Python libraries are installed, with commas between their names.
pub fn has_python_libraries(sh: &Shell, names: &str) -> bool {
    succeeds(sh.cmd(checkers().join("python/bin/python")).arg("-c").arg(format!("import {names}")))
}

pub fn install(sh: &Shell) -> Result<()> {
    let folder = sh.create_dir(checkers())?;
    let attempt = |what: &str, steps: Vec<Cmd>| {
        if steps.into_iter().any(|step| step.quiet().run().is_err()) {
            eprintln!("Could not install {what} into {}.", folder.display());
        }
    };

    if !has_python_libraries(sh, "standardwebhooks, openapi_spec_validator, pycose") {
        let python = sh.var("PYTHON")?;
        let pip = cmd!(sh, "{folder}/python/bin/pip install --quiet {PYTHON_LIBRARIES...}");
        attempt("the Python libraries", vec![cmd!(sh, "{python} -m venv {folder}/python"), pip]);
    }
    if !has_program("tsc") || !has_program("eslint") {
        let npm = cmd!(
            sh,
            "npm install --silent --no-audit --prefix {folder} eslint@9 @eslint/js@9 typescript@5"
        );
        attempt("ESLint and TypeScript", vec![npm]);
    }
    if !PROGRAMS.into_iter().all(has_program) {
        let micromamba = cmd!(
            sh,
            "micromamba create --quiet --yes --prefix {folder}/conda -c conda-forge {PROGRAMS...}"
        );
        attempt(&format!("{} with micromamba", PROGRAMS.join(", ")), vec![micromamba]);
    }

    let _in_source = sh.push_dir("tests/checkers/ear");
    attempt("Veraison's Go library", vec![cmd!(sh, "go build -buildvcs=false -o {folder}/ear .")]);
    let install =
        cargo(sh, "install").args(["--quiet", "--debug", "--path=.", "--root"]).arg(&folder);
    attempt(
        "Veraison's Rust library",
        vec![install.arg("--target-dir").arg(folder.join("target"))],
    );
    Ok(())
}
