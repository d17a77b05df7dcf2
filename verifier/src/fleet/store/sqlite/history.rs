//! The rows of `events` and `alerts`.

use anyhow::Result;

use super::sql::{Conditions, Json, Sql, Word};
use crate::fleet::model::{AlertFilter, Event, HistoryFilter, StoredAlert};
use crate::fleet::store::Surplus;

pub fn events(sql: &Sql, filter: &HistoryFilter) -> Result<Vec<Event>> {
    let conditions = Conditions::default()
        .and("device = ?", filter.device)
        .and("group_name = ?", filter.group.as_ref())
        .and(
            "kind IN (SELECT value FROM json_each(?))",
            (!filter.kinds.is_empty()).then_some(Json(&filter.kinds)),
        )
        // The plus signs keep SQLite from sorting the whole history for a few rows.
        .and("+time >= ?", filter.since)
        .and("+time < ?", filter.until)
        .and("events.number < ?", filter.before)
        .and("events.number > ?", filter.after);
    let select = "SELECT events.number, time, id, group_name, kind, verdict, text, pages, operator
                  FROM events CROSS JOIN devices ON device = devices.number";
    let order = if filter.after.is_some() { "events.number" } else { "events.number DESC" };
    let mut events = conditions.rows(sql, (select, order), filter.limit, |row| {
        let (number, time, device, group, kind, verdict, text, Json(pages), by) = row.try_into()?;
        Ok(Event { number, time, device, group, kind, verdict, text, pages, by })
    })?;
    if filter.after.is_some() {
        events.reverse();
    }
    Ok(events)
}

pub fn alerts(sql: &Sql, filter: &AlertFilter) -> Result<Vec<StoredAlert>> {
    let conditions = Conditions::default()
        .and("device = ?", filter.device)
        .and("kind = ?", filter.kind.map(Word))
        .and("state = ?", filter.state.map(Word))
        .and("time >= ?", filter.since);
    let select = "SELECT number, id, time, device, device_id, kind, verdict, state FROM alerts";
    let mut alerts = conditions.rows(sql, (select, "number DESC"), filter.limit, |row| {
        let (number, id, time, device, device_id, Word(kind), Word(verdict), Word(state)) =
            row.try_into()?;
        Ok(StoredAlert { number, id, time, device, device_id, kind, verdict, state })
    })?;
    alerts.reverse();
    Ok(alerts)
}

pub fn surplus(sql: &Sql, per_device: u32) -> Result<Vec<Surplus>> {
    let of = |table: &str| {
        let query = format!(
            "SELECT device, (SELECT number FROM {table} WHERE device = own.device
                             ORDER BY number DESC LIMIT 1 OFFSET ?1)
             FROM {table} AS own GROUP BY device HAVING count(*) > ?1"
        );
        sql.rows(&query, [per_device], |row| row.try_into()).map(Vec::into_iter)
    };
    let events = of("events")?.map(|(device, last)| Surplus::Events { device, last });
    Ok(events.chain(of("alerts")?.map(|(device, last)| Surplus::Alerts { device, last })).collect())
}

pub fn trim(sql: &Sql, surplus: Surplus, most: usize) -> Result<usize> {
    let delete = |table: &str, condition: &str, values: [i64; 2], most: usize| {
        let spared =
            if table == "alerts" { "AND (kind, state) <> ('finding', 'waiting')" } else { "" };
        let statement = format!(
            "DELETE FROM {table} WHERE number IN
             (SELECT number FROM {table} WHERE {condition} {spared} LIMIT ?3)"
        );
        sql.change(&statement, (values[0], values[1], most as i64))
    };
    let of_device = "device = ?1 AND number <= ?2";
    match surplus {
        Surplus::Before(time) => {
            let events = delete("events", "time < ?1", [time.0, 0], most)?;
            Ok(events + delete("alerts", "time < ?1", [time.0, 0], most - events)?)
        }
        Surplus::Events { device, last } => delete("events", of_device, [device, last], most),
        Surplus::Alerts { device, last } => delete("alerts", of_device, [device, last], most),
    }
}
