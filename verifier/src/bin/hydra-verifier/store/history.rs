//! What has happened to each device. An attestation that changes nothing leaves no entry.

use anyhow::Result;
use hydra_verifier::Pages;
use serde::Serialize;

use super::{Json, Transaction};
use crate::fleet::clock::Time;
use crate::fleet::standing::Verdict;
use crate::fleet::status::Event;
use crate::fleet::word;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Enrolled,
    Edited,
    Revoked,
    Rekeyed,
    Verdict,
    Finding,
    Ack,
    Reboot,
    Update,
    Address,
    Crash,
}

/// Which events to keep. Open findings and waiting alerts are not among them, and always stay.
#[derive(Clone, Copy)]
pub struct Retention {
    pub since: Time,
    pub per_device: u32,
}

impl Transaction<'_> {
    /// One device's events or everyone's, from the newest back.
    pub fn history(
        &self,
        device: Option<i64>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let sql = format!(
            "SELECT events.number, time, id, kind, verdict, text, pages
             FROM events JOIN devices ON device = devices.number
             WHERE {} AND events.number < ?2 ORDER BY events.number DESC LIMIT ?3",
            if device.is_some() { "device = ?1" } else { "?1 IS NULL" }
        );
        self.rows(&sql, (device, before.unwrap_or(i64::MAX), limit), |row| {
            let (number, time, device, kind, verdict, text, Json(pages)) = row.try_into()?;
            Ok(Event { number, time, device, kind, verdict, text, pages })
        })
    }

    pub fn prune(&self, Retention { since, per_device }: Retention) -> Result<()> {
        self.run("DELETE FROM events WHERE time < ?", [since])?;
        let sql = "SELECT device FROM events GROUP BY device HAVING count(*) > ?";
        for device in self.rows(sql, [per_device], |row| row.get::<_, i64>(0))? {
            self.run(
                "DELETE FROM events WHERE device = ?1 AND number <=
                 (SELECT number FROM events WHERE device = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2)",
                (device, per_device),
            )?;
        }
        Ok(())
    }

    pub(super) fn log(&self, device: i64, kind: Kind, text: &str) -> Result<()> {
        self.log_in_full(device, kind, None, text, &[])
    }

    pub(super) fn log_in_full(
        &self,
        device: i64,
        kind: Kind,
        verdict: Option<Verdict>,
        text: &str,
        pages: &[Pages],
    ) -> Result<()> {
        let sql = "INSERT INTO events (device, time, kind, verdict, text, pages) VALUES (?, ?, ?, ?, ?, ?)";
        self.run(sql, (device, Time::now(), word(kind), verdict.map(word), text, Json(pages)))
            .map(drop)
    }
}
