//! A large simulated fleet, in several `hydra-sim` processes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use hydra_rig::tool;

const PER_PROCESS: usize = 10_000;

/// Dropping it stops them.
pub struct Devices {
    pub count: usize,
    /// The sheets that list them.
    pub sheets: Vec<String>,
    processes: Vec<Child>,
}

impl Devices {
    /// They booted evenly over the last hour, so their hourly full passes come all the time.
    pub fn start(folder: &Path, count: usize, releases: usize) -> Result<Self> {
        let mut devices = Self { count, sheets: Vec::new(), processes: Vec::new() };
        for first in (0..count).step_by(PER_PROCESS) {
            let own = PER_PROCESS.min(count - first);
            let line = format!(
                "--releases {releases} --seconds 1800 --uptime 3600 --first {first} --devices {own} --out {first}"
            );
            let mut command = tool("hydra-sim");
            command
                .current_dir(folder)
                .args(line.split(' '))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let process = devices.processes.push_mut(command.spawn()?);
            let mut ready = BufReader::new(process.stdout.as_mut().context("no pipe")?).lines();
            ready.nth(1).context("the simulator did not start")??;
            devices.sheets.push(format!("{first}/devices.csv"));
        }
        Ok(devices)
    }

    pub fn infect(&mut self, device: usize) -> Result<()> {
        let input = self.processes[device / PER_PROCESS].stdin.as_mut().context("no pipe")?;
        Ok(writeln!(input, "{} write workload 0x20001000", device % PER_PROCESS)?)
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|process| drop((process.kill(), process.wait())));
    }
}
