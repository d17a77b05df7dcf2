//! `status` and `token`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use hydra_verifier::fleet::Database;
use hydra_verifier::fleet::model::{FleetVerdict, WatcherStatus, word};
use hydra_verifier::fleet::token::{self, Profile, TokenRequest};
use hydra_verifier::text::{count, left_out, or_dash};

use crate::arguments::{FilterArguments, word_of};
use crate::output::{Format, say};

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
    /// Returns the exit code.
    pub fn run(self, db: &Database) -> Result<u8> {
        let fleet = db.open()?.read(|view| view.fleet_status(&self.filter.into()))?;
        // The summary comes last, where a long list does not push it off the screen.
        self.format.print(&fleet, |table, fleet| {
            table.headings("DEVICE, VERDICT, GROUP, PLATFORM, LAST TRUSTED, WHY");
            for device in &fleet.devices {
let verdict = device.verdict;
let trusted = or_dash(&device.last_trusted);
                table.row(&[
                    &device.id,
                    &verdict,
                    &device.group,
                    &device.platform,
                    &trusted,
                    &device.reason,
                ]);
            }
            let running = fleet.devices.iter().filter(|device| device.assumptions.is_some());
            let releases: BTreeMap<_, _> =
                running.filter_map(|device| Some((device.release.as_ref()?, device))).collect();
            if !releases.is_empty() {
                table.headings("\nRELEASE, NOT CHECKED");
            }
            for (release, device) in releases {
                for (label, text) in device.assumed() {
                    table.row(&[release, &format!("{label}: {text}")]);
                }
                if self.details {
                    let untracked = device.assumptions.iter().flat_map(|a| left_out(&a.untracked));
                    let left_out = left_out(&device.not_measured).into_iter();
                    left_out.for_each(|line| table.row(&[release, &format!("  left out: {line}")]));
                    untracked.for_each(|line| table.row(&[release, &format!("  untracked: {line}")]));
                }
            }
            table.headings("\nGROUP, TARGET, ROLL-OUT");
            for rollout in &fleet.rollouts {
let done = rollout.done;
let all = rollout.devices;
                table.row(&[
                    &rollout.group,
                    &rollout.release,
                    &format!("{done} of {all} ({}%)", 100 * done / all),
                ]);
            }
            if !fleet.staged_rollouts.is_empty() {
                table.headings("\nGROUP, UPDATING TO, STATE, DEVICES, WHY");
            }
            for staged in &fleet.staged_rollouts {
let state = word(staged.state);
let counts = staged.counts();
                table.row(&[&staged.group, &staged.release, &state, &counts, &staged.reason]);
            }
            if fleet.watching {
                table.headings("\nWATCHER, PROCESS, STATE, DEVICES, ALERTS, PAGE");
            }
            for WatcherStatus { host, process, state, devices, posts_alerts, page, .. } in &fleet.watchers {
                let alerts = if *posts_alerts { "posts" } else { "-" };
                table.row(&[host, process, &word(state), devices, &alerts, page]);
            }
            let counts = fleet.counts.iter().filter(|(_, count)| **count > 0);
            let counts: Vec<_> =
                counts.map(|(verdict, count)| format!("{count} {verdict}")).collect();
            table.row(&[]);
            table.row(&[&if counts.is_empty() { "no devices".into() } else { counts.join(", ") }]);
            for WatcherStatus { host, without_tls, .. } in &fleet.watchers {
                for option in without_tls {
                    table.row(&[&format!("The watcher on {host} does without TLS, as {option} allows.")]);
                }
            }
            if let Some(caution) = fleet.key_storage.caution() {
                table.row(&[&caution]);
            }
            if fleet.alerts_waiting > 0 {
                table.row(&[&format!(
                    "{} not yet delivered to a webhook; see `alert list`",
                    count(fleet.alerts_waiting as u64, "alert")
                )]);
            }
            if !fleet.watching {
                table.row(&[
                    &"No watcher is running, so no device counts as trusted. Start `watch`.",
                ]);
            } else if !fleet.recording {
                table.row(&[
                    &"A watcher cannot record, so none of its devices counts as trusted. See its log.",
                ]);
            }
        })?;
        let is_well =
            fleet.matching > 0 && fleet.devices.iter().all(|d| d.verdict == FleetVerdict::Trusted);
        Ok(u8::from(self.check && !is_well))
    }
}

#[derive(Args)]
pub struct Token {
    #[arg(required_unless_present = "public_keys")]
    device: Option<String>,
    /// Put the relying party's nonce in the token
    #[arg(long, value_name = "TEXT", value_parser = token::nonce)]
    nonce: Option<String>,
    /// What its eat_profile names
    #[arg(long, default_value = "ietf", ignore_case = true, value_parser = word_of(&[Profile::Ietf, Profile::Veraison]))]
    profile: Profile,
    /// Print the JSON Web Key Set that tokens are verified with
    #[arg(long, conflicts_with_all = ["device", "nonce"])]
    public_keys: bool,
}

impl Token {
    pub fn run(self, db: &Database) -> Result<()> {
        say(db.open()?.read(|view| match &self.device {
            None => Ok(view.signer()?.public_keys().to_string()),
            Some(id) => view.token(
                view.device(id)?,
                &TokenRequest { nonce: self.nonce, profile: self.profile },
            ),
        })?)
    }
}
