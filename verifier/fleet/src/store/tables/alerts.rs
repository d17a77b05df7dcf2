//! The rows of `alerts`.

use anyhow::Result;

use super::Tables;
use crate::model::{Alert, AlertFilter, AlertState, Change, StoredAlert};
use crate::store::sql::{Conditions, Word, values};

impl Tables<'_> {
    /// Adds an alert in the state `waiting`.
    pub fn add_alert(&self, device: i64, id: &str, alert: &Alert) -> Result<()> {
        let Alert { time, kind, device: status, .. } = alert;
        self.sql.run(
            "INSERT INTO alerts (id, time, device, device_id, kind, verdict, state, body, watched_ms)
             VALUES ($1, $2, $3, $4, $5, $6, 'waiting', $7, $8)",
            values![id, time, device, &status.id, Word(kind), Word(status.verdict), alert.body(id), self.watched_ms],
        )
    }

    /// Reads alerts, from the oldest on.
    pub fn alerts(&self, filter: &AlertFilter) -> Result<Vec<StoredAlert>> {
        let conditions = Conditions::default()
            .and("device =", filter.device)
            .and("kind =", filter.kind.map(Word))
            .and("state =", filter.state.map(Word))
            .and("time >=", filter.since);
        let select = "SELECT number, id, time, device, device_id, kind, verdict, state FROM alerts";
        let mut alerts =
            conditions.rows(&*self.sql, (select, "number DESC"), filter.limit, |row| {
                Ok(StoredAlert {
                    number: row.get()?,
                    id: row.get()?,
                    time: row.get()?,
                    device: row.get()?,
                    device_id: row.get()?,
                    kind: row.word()?,
                    verdict: row.word()?,
                    state: row.word()?,
                })
            })?;
        alerts.reverse();
        Ok(alerts)
    }

    /// Returns the body to post for an alert, or `None` if the alert is no longer waiting.
    pub fn waiting_body(&self, number: i64) -> Result<Option<String>> {
        let query = "SELECT body FROM alerts WHERE number = $1 AND state = 'waiting'";
        Ok(self.sql.column(query, values![number])?.pop())
    }

    pub fn set_alert_state(&self, number: i64, state: AlertState) -> Result<()> {
        // A delivery needs no ledger entry, because a receiver knows a repeated alert by its id.
        if state == AlertState::Dropped {
            let alert =
                self.sql.value("SELECT id FROM alerts WHERE number = $1", values![number])?;
            self.note(Change::AlertEnded { alert, state })?;
        }
        self.sql.run("UPDATE alerts SET state = $1 WHERE number = $2", values![Word(state), number])
    }

    pub fn count_waiting_alerts(&self) -> Result<i64> {
        self.sql.value("SELECT count(*) FROM alerts WHERE state = 'waiting'", &[])
    }
}
