//! The `status` and `token` commands, which report the fleet's verdicts.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use hydra_verifier::fleet::Database;
use hydra_verifier::fleet::attestation_result::{self, Profile, ResultRequest};
use hydra_verifier::fleet::model::{DeviceStatus, FleetStatus, FleetVerdict, WatcherStatus, word};
use hydra_verifier::text::{count, left_out, or_dash};

use crate::arguments::{FilterArguments, word_of};
use crate::output::{Format, Table, say};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    filter: FilterArguments,
    /// Exit with 1 unless some devices are listed, and each is trusted
    #[arg(long)]
    check: bool,
    /// Name all that each release leaves out, and do not just count it
    #[arg(long)]
    details: bool,
    #[command(flatten)]
    format: Format,
}

impl Status {
    /// Prints the fleet's status, and returns the exit code.
    pub fn run(self, db: &Database) -> Result<u8> {
        let fleet = db.open()?.read(|view| view.fleet_status(&self.filter.into()))?;
        self.format.print(&fleet, |table, fleet| {
            list_devices(table, fleet);
            list_assumptions(table, fleet, self.details);
            list_rollouts(table, fleet);
            list_watchers(table, fleet);
            // The summary comes last, where a long list does not push it off the screen.
            summarise(table, fleet);
        })?;
        let is_well =
            fleet.matching > 0 && fleet.devices.iter().all(|d| d.verdict == FleetVerdict::Trusted);
        Ok(u8::from(self.check && !is_well))
    }
}

fn list_devices(table: &mut Table, fleet: &FleetStatus) {
    table.headings("DEVICE, VERDICT, GROUP, PLATFORM, LAST TRUSTED, WHY");
    for DeviceStatus { id, verdict, group, platform, last_trusted, reason, .. } in &fleet.devices {
        table.row(&[id, verdict, group, platform, &or_dash(last_trusted), reason]);
    }
}

/// Lists what the verdicts take on trust, once for each release that some device runs.
fn list_assumptions(table: &mut Table, fleet: &FleetStatus, details: bool) {
    let running = fleet.devices.iter().filter(|device| device.assumptions.is_some());
    let releases: BTreeMap<_, _> =
        running.filter_map(|device| Some((device.release.as_ref()?, device))).collect();
    if !releases.is_empty() {
        table.headings("\nRELEASE, NOT CHECKED");
    }
    for (release, device) in releases {
        let mut row =
            |label: &str, text: String| table.row(&[release, &format!("{label}: {text}")]);
        device.assumed().into_iter().for_each(|(label, text)| row(label, text));
        if details {
            let untracked = device.assumptions.iter().flat_map(|a| left_out(&a.untracked));
            left_out(&device.not_measured).into_iter().for_each(|line| row("  left out", line));
            untracked.for_each(|line| row("  untracked", line));
        }
    }
}

fn list_rollouts(table: &mut Table, fleet: &FleetStatus) {
    table.headings("\nGROUP, TARGET, ROLL-OUT");
    for rollout in &fleet.rollouts {
        let percent = 100 * rollout.done / rollout.devices;
        let progress = format!("{} of {} ({percent}%)", rollout.done, rollout.devices);
        table.row(&[&rollout.group, &rollout.release, &progress]);
    }
    if !fleet.staged_rollouts.is_empty() {
        table.headings("\nGROUP, UPDATING TO, STATE, DEVICES, WHY");
    }
    for staged in &fleet.staged_rollouts {
        let state = word(staged.state);
        table.row(&[&staged.group, &staged.release, &state, &staged.counts(), &staged.reason]);
    }
}

fn list_watchers(table: &mut Table, fleet: &FleetStatus) {
    if fleet.watching {
        table.headings("\nWATCHER, PROCESS, STATE, DEVICES, ALERTS, PAGE");
    }
    for WatcherStatus { host, process, state, devices, posts_alerts, page, .. } in &fleet.watchers {
        let alerts = if *posts_alerts { "posts" } else { "-" };
        table.row(&[host, process, &word(state), devices, &alerts, page]);
    }
}

/// Counts the verdicts, and adds a line for each thing that needs the operator's attention.
fn summarise(table: &mut Table, fleet: &FleetStatus) {
    let counts = fleet.counts.iter().filter(|(_, count)| **count > 0);
    let counts: Vec<_> = counts.map(|(verdict, count)| format!("{count} {verdict}")).collect();
    table.row(&[]);
    let mut line = |text: &str| table.row(&[&text]);
    line(&if counts.is_empty() { "no devices".into() } else { counts.join(", ") });
    for WatcherStatus { host, without_tls, .. } in &fleet.watchers {
        for option in without_tls {
            line(&format!("The watcher on {host} does without TLS, as {option} allows."));
        }
    }
    if let Some(caution) = fleet.key_storage.caution() {
        line(caution);
    }
    if fleet.alerts_waiting > 0 {
        let alerts = count(fleet.alerts_waiting as u64, "alert");
        line(&format!("{alerts} not yet delivered to a webhook; see `alert list`"));
    }
    if !fleet.watching {
        line("No watcher is running, so no device counts as trusted. Start `watch`.");
    } else if !fleet.recording {
        line("A watcher cannot record, so none of its devices counts as trusted. See its log.");
    }
}

#[derive(Args)]
pub struct Token {
    #[arg(required_unless_present = "public_keys")]
    device: Option<String>,
    /// Put the relying party's nonce in the attestation result
    #[arg(long, value_name = "TEXT", value_parser = attestation_result::nonce)]
    nonce: Option<String>,
    /// The profile that the result's eat_profile claim names
    #[arg(long, default_value = "ietf", ignore_case = true)]
    #[arg(value_parser = word_of(&[Profile::Ietf, Profile::Veraison]))]
    profile: Profile,
    /// Print the JSON Web Key Set that verifies attestation results
    #[arg(long, conflicts_with_all = ["device", "nonce"])]
    public_keys: bool,
}

impl Token {
    pub fn run(self, db: &Database) -> Result<()> {
        let request = ResultRequest { nonce: self.nonce, profile: self.profile };
        say(db.open()?.read(|view| match &self.device {
            None => Ok(view.signer()?.public_keys().to_string()),
            Some(id) => view.attestation_result(view.device(id)?, &request),
        })?)
    }
}
