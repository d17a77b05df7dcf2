//! The rows of `events`, and how the history is trimmed.

use anyhow::Result;

use super::Tables;
use crate::model::{Event, HistoryFilter, NewEvent};
use crate::store::sql::{Conditions, Json, Value, Word, values};

/// The condition for the events and alerts that count towards a device's limit. The others record
/// its findings and its keys, which no number of reboots may push out.
const ROUTINE: &str = "kind NOT IN ('finding', 'ack', 'enrolled', 'revoked', 'rekeyed')";

/// A part of the history, or of the alerts, that is no longer to be kept.
#[derive(Clone, Copy)]
pub enum Surplus {
    /// The events and alerts that were added before this time, by the fleet's own clock.
    Before(i64),
    /// A device's routine events, up to and including the one numbered `last`.
    Events { device: i64, last: i64 },
    /// A device's routine alerts, up to and including the one numbered `last`.
    Alerts { device: i64, last: i64 },
}

impl Tables<'_> {
    /// Adds events in order, each to the history of the device with its number.
    pub fn add_events<'e>(&self, events: impl Iterator<Item = (i64, &'e NewEvent)>) -> Result<()> {
        let mut all = Vec::new();
        for (device, NewEvent { time, kind, verdict, text, pages, by }) in events {
            let verdict = verdict.map(Word);
            all.extend_from_slice(values![
                device,
                time,
                Word(kind),
                verdict,
                text,
                Json(pages),
                by,
                self.watched_ms
            ]);
        }
        let head =
            "INSERT INTO events (device, time, kind, verdict, text, pages, operator, watched_ms)";
        self.sql.insert((head, ""), 8, &all)
    }

    /// Reads events, from the newest back.
    pub fn events(&self, filter: &HistoryFilter) -> Result<Vec<Event>> {
        let kinds = filter.kinds.iter().map(|kind| Word(kind).into()).collect();
        let conditions = Conditions::default()
            .and("device =", filter.device)
            .and("group_name =", filter.group.as_ref())
            .among(&*self.sql, "kind", kinds)
            // The plus signs keep SQLite from sorting the whole history for a few rows.
            .and("+time >=", filter.since)
            .and("+time <", filter.until)
            .and("events.number <", filter.before)
            .and("events.number >", filter.after);
        let select =
            "SELECT events.number, time, id, group_name, kind, verdict, text, pages, operator
             FROM events LEFT JOIN devices ON device = devices.number";
        let order = if filter.after.is_some() { "events.number" } else { "events.number DESC" };
        let mut events = conditions.rows(&*self.sql, (select, order), filter.limit, |row| {
            Ok(Event {
                number: row.get()?,
                time: row.get()?,
                device: row.get()?,
                group: row.get()?,
                kind: row.get()?,
                verdict: row.get()?,
                text: row.get()?,
                pages: row.json()?,
                by: row.get()?,
            })
        })?;
        if filter.after.is_some() {
            events.reverse();
        }
        Ok(events)
    }

    /// Returns each device's routine events, and routine alerts, beyond its newest `per_device`.
    pub fn surplus(&self, per_device: u32) -> Result<Vec<Surplus>> {
        let of = |table: &str, surplus: fn(i64, i64) -> Surplus| {
            let query = format!(
                "SELECT device, (SELECT number FROM {table} WHERE device = own.device AND {ROUTINE}
                                 ORDER BY number DESC LIMIT 1 OFFSET $1)
                 FROM {table} AS own WHERE {ROUTINE} GROUP BY device HAVING count(*) > $1"
            );
            self.sql.rows(&query, values![per_device], |row| Ok(surplus(row.get()?, row.get()?)))
        };
        let events = of("events", |device, last| Surplus::Events { device, last })?;
        Ok([events, of("alerts", |device, last| Surplus::Alerts { device, last })?].concat())
    }

    /// Removes at most `most` rows of a surplus, and returns how many. A finding's events stay
    /// while the device has an open finding, and a finding's alert stays while it waits.
    pub fn trim(&self, surplus: Surplus, most: usize) -> Result<usize> {
        let delete = |table: &str, condition: &str, values: &[Value], most: usize| {
            let spared = match table {
                "alerts" => "AND (kind, state) <> ('finding', 'waiting')",
                _ => "AND (kind <> 'finding' OR device NOT IN (SELECT device FROM findings))",
            };
            let statement = format!(
                "DELETE FROM {table} WHERE number IN
                 (SELECT number FROM {table} WHERE {condition} {spared} LIMIT ${}) RETURNING number",
                values.len() + 1
            );
            let values = [values, values![most as i64]].concat();
            self.sql.column::<i64>(&statement, &values).map(|deleted| deleted.len())
        };
        let of_device = &format!("device = $1 AND number <= $2 AND {ROUTINE}");
        match surplus {
            Surplus::Before(time) => {
                let events = delete("events", "watched_ms < $1", values![time], most)?;
                Ok(events + delete("alerts", "watched_ms < $1", values![time], most - events)?)
            }
            Surplus::Events { device, last } => {
                delete("events", of_device, values![device, last], most)
            }
            Surplus::Alerts { device, last } => {
                delete("alerts", of_device, values![device, last], most)
            }
        }
    }
}
