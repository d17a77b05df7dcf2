//! Asks for one device's verdict through each command that appraises it.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Fleet;

const NONCE: &str = "000102030405060708090a0b0c0d0e0f";

/// A way to get a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    /// The first verdict of a watcher, just after the device was enrolled.
    Watcher,
    /// `attest --incremental`, by a verifier that has not attested the device before.
    Incremental,
    Attest,
    /// `feed`, which gives only a trusted device a ticket.
    Feed,
    /// `secret`, which is delivered only to a trusted device.
    Secret,
    /// `evidence`, and then `appraise`.
    Appraise,
    /// What `heal` finds before it acts.
    Heal,
    /// What `erase` finds before it acts.
    Erase,
    /// What `reset` finds before it acts.
    Reset,
}

/// A device to ask about.
pub struct Subject<'a> {
    /// The folder that has `device.toml`.
    pub folder: &'a Path,
    /// The reference that the device file names.
    pub reference: &'a Path,
    /// The id in the device file.
    pub id: &'a str,
    pub address: SocketAddr,
    /// The name of a client of the device's vault.
    pub client: &'a str,
    /// Whether the device is enrolled as a simulator.
    pub is_simulator: bool,
    pub load_time: &'a str,
}

impl Interface {
    /// The interfaces that leave the device's memory alone.
    pub const READING: [Self; 6] =
        [Self::Watcher, Self::Incremental, Self::Attest, Self::Feed, Self::Secret, Self::Appraise];

    /// The interfaces that change the device's memory.
    pub const CHANGING: [Self; 3] = [Self::Heal, Self::Erase, Self::Reset];

    /// Returns the verdict as `attest` spells it, and the whole JSON that it was taken from.
    pub fn verdict(self, subject: &Subject) -> Result<(String, Value)> {
        let scratch = tempfile::tempdir()?;
        let fleet = Fleet::new(scratch.path());
        let (json, word) = match self {
            Self::Watcher => (subject.watch(&fleet)?, "/verdict"),
            Self::Incremental => (subject.ask(&fleet, "attest --incremental")?, "/verdict"),
            Self::Attest => (subject.ask(&fleet, "attest")?, "/verdict"),
            Self::Feed => (subject.ask(&fleet, "feed")?, "/result"),
            Self::Secret => {
                std::fs::write(fleet.path("secret"), "x")?;
                let line = format!("secret --pd {} --name x --file secret", subject.client);
                (subject.ask(&fleet, &line)?, "/result")
            }
            Self::Appraise => (subject.appraise(&fleet)?, "/verdict"),
            Self::Heal => (subject.ask(&fleet, "heal")?, "/before/verdict"),
            Self::Erase => (subject.ask(&fleet, "erase --yes")?, "/before/verdict"),
            Self::Reset => (subject.ask(&fleet, "reset")?, "/before/verdict"),
        };
        // A command that stops before it measures has only its result.
        let word = json.pointer(word).or(json.get("result")).and_then(Value::as_str);
        let verdict = match word.with_context(|| format!("{self:?} gave {json}"))? {
            "done" if matches!(self, Self::Feed | Self::Secret) => "trusted",
            other => other,
        };
        Ok((verdict.into(), json))
    }
}

impl Subject<'_> {
    fn device_file(&self) -> String {
        self.folder.join("device.toml").display().to_string()
    }

    fn target(&self) -> String {
        format!("--device {} --address {} --timeout 120", self.device_file(), self.address)
    }

    fn ask(&self, fleet: &Fleet, line: &str) -> Result<Value> {
        let appraisal = format!("--looks looks --load-time {}", self.load_time);
        json(fleet, &format!("{line} {} {appraisal}", self.target()))
    }

    fn watch(&self, fleet: &Fleet) -> Result<Value> {
        fleet.run(&["device", "import", &self.device_file()])?;
        fleet.run(&["device", "set", self.id, "--address", &self.address.to_string()])?;
        // With such a long period, the verdict that we read is the watcher's first.
        let options = ["--period", "30m", "--timeout", "2m", "--expiry", "2h"];
        let options = [&options[..], &["--load-time", self.load_time]].concat();
        let _watcher = fleet.start_watcher(&options)?;
        fleet.until(&["device", "show", self.id], |status| status["verdict"] != "stale")
    }

    fn appraise(&self, fleet: &Fleet) -> Result<Value> {
        let run = |line: String| fleet.run_line(&line);
        let key = run(format!("evidence {} --public-key", self.target()))?;
        std::fs::write(fleet.path("key.pem"), key)?;
        run(format!("evidence {} --nonce {NONCE} --out evidence", self.target()))?;
        let platform = if self.is_simulator { " --simulator" } else { "" };
        let files = format!("--public-key key.pem --reference {}", self.reference.display());
        json(fleet, &format!("appraise {files} --evidence evidence --nonce {NONCE}{platform}"))
    }
}

/// Runs a command and parses its JSON, whatever its exit code.
fn json(fleet: &Fleet, line: &str) -> Result<Value> {
    let output = fleet.command_line(line).arg("--json").output()?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("{line}: {output:?}"))
}
