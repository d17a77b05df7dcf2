//! A large simulated fleet, in several `hydra-sim` processes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use hydra_rig::tool;

const PER_PROCESS: usize = 10_000;

/// The simulators' processes, which are killed on drop.
pub struct Devices {
    pub count: usize,
    /// The CSV files that list the devices.
    pub sheets: Vec<String>,
    processes: Vec<Child>,
}

impl Devices {
    /// Starts `count` devices. Their boot times are spread over the last hour, so that their hourly
    /// full passes come at an even rate.
    pub fn start(folder: &Path, count: usize, releases: usize) -> Result<Self> {
        let mut devices = Self { count, sheets: Vec::new(), processes: Vec::new() };
        for first in (0..count).step_by(PER_PROCESS) {
            let own = PER_PROCESS.min(count - first);
            let line = format!(
                "--releases {releases} --seconds 1800 --uptime 3600 --first {first} --devices {own} --out {first}"
            );
            let mut command = tool("hydra-sim");
            command.current_dir(folder).args(line.split(' '));
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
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
        self.processes.iter_mut().for_each(hydra_rig::kill);
    }
}
