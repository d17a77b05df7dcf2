//! `status`, `history` and `token`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use hydra_verifier::fleet::{Fleet, token};
use hydra_verifier::text::{count, or_dash, places};

use crate::arguments::FilterArguments;
use crate::output::{Format, say};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    filter: FilterArguments,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub fn run(self, db: &Path) -> Result<()> {
        let fleet = Fleet::open(db)?.read(|view| view.fleet_status(&self.filter.into()))?;
        // The summary comes last, where a long list does not push it off the screen.
        self.format.print(&fleet, |table, fleet| {
            table.headings("DEVICE, VERDICT, GROUP, PLATFORM, LAST TRUSTED, WHY");
            for device in &fleet.devices {
                let (verdict, trusted) = (device.verdict, or_dash(&device.last_trusted));
                table.row(&[
                    &device.id,
                    &verdict,
                    &device.group,
                    &device.platform,
                    &trusted,
                    &device.reason,
                ]);
            }
            table.headings("\nGROUP, TARGET, ROLL-OUT");
            for rollout in &fleet.rollouts {
                let (done, all) = (rollout.done, rollout.devices);
                table.row(&[
                    &rollout.group,
                    &rollout.release,
                    &format!("{done} of {all} ({}%)", 100 * done / all),
                ]);
            }
            let counts = fleet.counts.iter().filter(|(_, count)| **count > 0);
            let counts: Vec<_> =
                counts.map(|(verdict, count)| format!("{count} {verdict}")).collect();
            table.row(&[]);
            table.row(&[&if counts.is_empty() { "no devices".into() } else { counts.join(", ") }]);
            if fleet.alerts_waiting > 0 {
                table.row(&[&format!(
                    "{} not yet delivered",
                    count(fleet.alerts_waiting as u64, "alert")
                )]);
            }
            if !fleet.watching {
                table.row(&[
                    &"No watcher is running, so no device counts as trusted. Start `watch`.",
                ]);
            }
        })
    }
}

#[derive(Args)]
pub struct History {
    /// Only this device's events
    device: Option<String>,
    /// Show the newest so many
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
    /// Only events with a lower number than this
    #[arg(long, value_name = "NUMBER")]
    before: Option<i64>,
    #[command(flatten)]
    format: Format,
}

impl History {
    pub fn run(self, db: &Path) -> Result<()> {
        let events = Fleet::open(db)?.read(|view| {
            let device = self.device.as_deref().map(|id| view.device(id)).transpose()?;
            view.history(device.map(|device| device.number), self.before, self.limit)
        })?;
        self.format.print(&events, |table, events| {
            table.headings("NUMBER, TIME, DEVICE, EVENT, WHAT");
            for event in events.iter().rev() {
                let kind = event.verdict.as_ref().unwrap_or(&event.kind);
                table.row(&[&event.number, &event.time, &event.device, kind, &event.text]);
                places(&event.pages).for_each(|place| table.row(&[&"", &"", &"", &"", &place]));
            }
        })
    }
}

#[derive(Args)]
pub struct Token {
    #[arg(required_unless_present = "public_keys")]
    device: Option<String>,
    /// Put the relying party's nonce in the token
    #[arg(long, value_name = "TEXT", value_parser = token::nonce)]
    nonce: Option<String>,
    /// Print the JSON Web Key Set that tokens are verified with
    #[arg(long, conflicts_with_all = ["device", "nonce"])]
    public_keys: bool,
}

impl Token {
    pub fn run(self, db: &Path) -> Result<()> {
        say(Fleet::open(db)?.read(|view| match &self.device {
            None => Ok(view.signer()?.public_keys().to_string()),
            Some(id) => view.token(view.device(id)?, self.nonce.as_deref()),
        })?)
    }
}
