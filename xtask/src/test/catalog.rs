//! Builds the tests, and learns from each binary which tests it has and what they need.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::host::{Profile, cargo};

pub struct Test {
    /// The test's binary and its path there, such as `sel4::crashes::a_spinning_workload`.
    pub name: String,
    pub binary: PathBuf,
    /// The folder of the test's package, in which cargo would run it.
    pub folder: PathBuf,
    /// What `#[ignore = "needs A, B and C"]` lists.
    pub needs: BTreeSet<String>,
}

impl Test {
    /// Returns the name by which the test's binary knows it.
    pub fn path(&self) -> &str {
        self.name.split_once("::").map_or(&self.name, |(_, path)| path)
    }

    pub fn needs(&self, need: &str) -> bool {
        self.needs.contains(need)
    }
}

/// Builds all of the host's programs and tests, and lists the tests.
pub fn build(sh: &Shell) -> Result<Vec<Test>> {
    let profile = ["--profile", Profile::Checked.name(), "--workspace"];
    let build = cargo(sh, "build").args(profile).args(["--bins", "--lib", "--tests"]);
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let mut tests = Vec::new();
    for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        if let Some(binary) = message["executable"].as_str()
            && message["profile"]["test"] == true
        {
            let target = message["target"]["name"].as_str().context("cargo named no target")?;
            let manifest = message["manifest_path"].as_str().context("cargo named no manifest")?;
            tests.extend(list(
                sh,
                target,
                binary.as_ref(),
                &Path::new(manifest).with_file_name(""),
            )?);
        }
    }
    Ok(tests)
}

fn list(sh: &Shell, target: &str, binary: &Path, folder: &Path) -> Result<Vec<Test>> {
    let names = |filter: Option<&str>| -> Result<Vec<String>> {
        let lines = cmd!(sh, "{binary} --list --format=terse {filter...}").read()?;
        Ok(lines.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
    };
    let ignored = &names(Some("--ignored"))?;
    // The list leaves out why a test is ignored. A run of only those tests prints that, and starts none.
    let reasons = if ignored.is_empty() {
        String::new()
    } else {
        cmd!(sh, "{binary} --exact {ignored...}").read()?
    };

    let describe = |path: String| {
        let name = format!("{target}::{path}");
        let mut needs = BTreeSet::new();
        if ignored.contains(&path) {
            let prefix = format!("test {path} ... ignored, needs ");
            let reason = reasons.lines().find_map(|line| line.strip_prefix(&prefix));
            let reason =
                reason.with_context(|| format!("{name} is ignored, and must say `needs ...`"))?;
            needs.extend(reason.replace(" and ", ", ").split(", ").map(String::from));
        }
        Ok(Test { name, binary: binary.into(), folder: folder.into(), needs })
    };
    names(None)?.into_iter().map(describe).collect()
}
