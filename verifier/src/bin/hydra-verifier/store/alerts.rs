//! Changes of verdict. Each enters the history and the outbox in the transaction that caused it.

use anyhow::{Context, Result};
use serde_json::json;

use super::history::Kind;
use super::records::ALL;
use super::{Json, Transaction};
use crate::fleet::clock::Time;
use crate::fleet::evidence::Record;
use crate::fleet::policy::Policy;
use crate::fleet::standing::{Age, Cause};
use crate::fleet::status::DeviceStatus;
use crate::fleet::word;

/// An alert that has yet to be delivered.
pub struct Alert {
    pub number: i64,
    pub id: String,
    pub body: String,
}

impl Transaction<'_> {
    /// The first alert after `number` that no earlier one for its device is waiting ahead of.
    pub fn next_alert(&self, number: i64) -> Result<Option<Alert>> {
        let sql = "SELECT number, id, body FROM outbox AS own WHERE number > ?
                   AND number = (SELECT min(number) FROM outbox WHERE device = own.device)
                   ORDER BY number LIMIT 1";
        let alerts = self.rows(sql, [number], |row| row.try_into())?;
        Ok(alerts.into_iter().next().map(|(number, id, body)| Alert { number, id, body }))
    }

    pub fn delivered(&self, alert: &Alert) -> Result<()> {
        self.run("DELETE FROM outbox WHERE number = ?", [alert.number]).map(drop)
    }

    pub(super) fn review_all(&self) -> Result<()> {
        let policy = self.policy()?;
        self.records(ALL)?.into_iter().try_for_each(|r| self.review(r, &policy, false).map(drop))
    }

    /// Logs and announces a device's verdict, where it is news, and then returns its status.
    ///
    /// Expiry is left aside: it says something of the watcher, and nothing of the device.
    pub(super) fn review(
        &self,
        record: Record,
        policy: &Policy,
        outage_is_sure: bool,
    ) -> Result<Option<DeviceStatus>> {
        let (number, measured) = (record.number, record.seen.cause);
        let status = DeviceStatus::at_age(record, policy, Age::Fresh);
        if status.cause == Cause::NotYetAttested {
            return Ok(None);
        }
        let sql = "SELECT logged, json_quote(announced) FROM devices WHERE number = ?";
        let row = self.rows(sql, [number], |row| row.try_into())?.pop();
        let (logged, Json(announced)): (Option<String>, Json<Option<Cause>>) =
            row.context("the device has gone")?;

        if announced != Some(status.cause) && (status.cause != Cause::NoAnswer || outage_is_sure) {
            self.run(
                "UPDATE devices SET announced = ? WHERE number = ?",
                (word(status.cause), number),
            )?;
            if (announced, status.cause) != (None, Cause::Matches) {
                self.announce(number, &status, announced)?;
            }
        }
        // Under an open finding the verdict stands still, and the measurements go on changing.
        let causes = format!("{} {}", word(status.cause), word(measured));
        if logged.as_ref() == Some(&causes) {
            return Ok(None);
        }
        self.run("UPDATE devices SET logged = ? WHERE number = ?", (causes, number))?;
        self.log_in_full(number, Kind::Verdict, Some(status.verdict), &status.reason, &[])?;
        Ok(Some(status))
    }

    fn announce(&self, number: i64, status: &DeviceStatus, previous: Option<Cause>) -> Result<()> {
        // Random, so that a restored backup never gives an old id to a new alert.
        let mut random = [0; 16];
        getrandom::fill(&mut random).ok().context("the host gave no randomness for an id")?;
        let id = format!("evt_{}", hex::encode(random));
        let body = json!({
            "id": id,
            "type": "verdict.changed",
            "timestamp": Time::now(),
            "previous_verdict": previous.map(Cause::verdict),
            "changed_symbols": status.changed_symbols(),
            "device": status,
        });
        let sql = "INSERT INTO outbox (device, id, body) SELECT ?, ?, ? FROM fleet WHERE alerting";
        self.run(sql, (number, id, body.to_string())).map(drop)
    }
}
