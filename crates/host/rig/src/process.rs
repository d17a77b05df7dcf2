//! Runs other programs.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a program until the shell's own input closes, which also happens if this process is killed.
/// The shell closes its own output, so readers see the end as soon as the program has exited.
const SUPERVISOR: &str = r#""$@" </dev/null & exec >/dev/null 2>&1; read -r _; kill $!; wait"#;

/// Prepares to run `program` so that it cannot outlive this process. `Child::wait` ends it.
pub fn guarded(program: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", SUPERVISOR, "sh"]).arg(program).stdin(Stdio::piped());
    command
}

/// Prepares a shell script that runs in `folder`, with `hydra-image` as `$0`.
pub fn image_script(script: &str, folder: &Path, kit: &Path) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).arg(crate::tool("hydra-image").get_program());
    shell.current_dir(folder).env("HYDRA_KIT", kit);
    shell
}

/// Runs a command that must succeed, and returns its standard output.
pub fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Kills a child process, and waits for it. The child may have exited already.
pub fn kill(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}

/// Splits a command line into arguments, at each space.
pub fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}
