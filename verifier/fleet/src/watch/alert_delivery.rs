//! Posts one lane's waiting alerts to the webhook, until the receiver has accepted each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Shared;
use super::alert_planner::{AlertPlanner, LONGEST_WAIT, Post};
use super::settings::STORE_POLL_INTERVAL;
use super::webhook::Webhook;
use crate::model::{AlertFilter, AlertKind, AlertState, StoredAlert};
use crate::rules::cause_at;
use crate::rules::outbox::{self, Disposition, Lane};
use crate::service::health::WEBHOOK;
use crate::service::worker::Worker;
use crate::transaction::{Fleet, View};

pub async fn deliver(
    webhook: Arc<Webhook>,
    lane: Lane,
    worker: Worker,
    shared: Arc<Shared>,
) -> Result<()> {
    let Shared { run, ref health, .. } = *shared;
    let mut planner = AlertPlanner::new(lane, shared.settings.timing.period, Instant::now());
    loop {
        let start = Instant::now();
        let mut posting = Duration::ZERO;
        let due = worker.with(move |fleet| fleet.read(|view| due(view, lane, run))).await;
        let had_failures = planner.has_failures();
        // The roster reports a store that cannot be read.
        let posts = planner.plan(due.unwrap_or_default(), webhook.group_outages, Instant::now());
        if had_failures && !planner.has_failures() && !webhook.is_paused() {
            health.note(WEBHOOK, Ok(()));
        }
        for post in posts {
            let number = post.alerts[0].number;
            let began = Instant::now();
            if webhook.is_paused() || planner.is_lane_waiting(number, began) {
                break;
            }
            if !planner.is_due(number, began) {
                continue;
            }
            let webhook = webhook.clone();
            let sent = worker.with(move |fleet| post.send(fleet, &webhook, run)).await;
            if !matches!(sent, Ok(false)) {
                posting += began.elapsed();
                planner.note_result(number, health.note(WEBHOOK, sent).is_some(), Instant::now());
            }
        }
        // A long queue is slow to read, so it is read less often while it cannot move.
        sleep(STORE_POLL_INTERVAL.max(4 * (start.elapsed() - posting)).min(LONGEST_WAIT)).await;
    }
}

fn waiting_findings() -> AlertFilter {
    AlertFilter { kind: Some(AlertKind::Finding), ..AlertFilter::waiting() }
}

fn is_poster(view: &View, run: i64) -> bool {
    view.moment.poster().is_some_and(|poster| poster.run == run)
}

fn due(view: &View, lane: Lane, run: i64) -> Result<Vec<StoredAlert>> {
    if !is_poster(view, run) {
        return Ok(Vec::new());
    }
    let filter = if lane == Lane::Findings { waiting_findings() } else { AlertFilter::waiting() };
    Ok(outbox::due(view.alerts(&filter)?, lane))
}

impl Post {
    /// Posts those alerts that still apply, and returns whether there were any.
    fn send(self, fleet: &mut Fleet, webhook: &Webhook, run: i64) -> Result<bool> {
        let mut posted = Vec::new();
        let mut superseded = Vec::new();
        let mut devices = Vec::new();
        let message = fleet.read(|view| {
            let findings_wait =
                !view.alerts(&AlertFilter { limit: Some(1), ..waiting_findings() })?.is_empty();
            let policy = view.policy()?;
            let mut message = None;
            for alert in self.alerts.into_iter().filter(|_| is_poster(view, run)) {
                let Some(body) = view.store.waiting_body(alert.number)? else { continue };
                let device = view.store.devices(&[alert.device])?.pop();
                let now =
                    device.as_ref().map(|device| (device, cause_at(device, policy, &view.moment)));
                match outbox::disposition(alert.kind, now, findings_wait) {
                    Disposition::Post => {
                        let own =
                            AlertFilter { device: Some(alert.device), ..AlertFilter::waiting() };
                        let own = view.alerts(&own)?.into_iter();
                        superseded.extend(own.filter(|old| outbox::supersedes(&alert, old)));
                        let group = device.map(|device| device.group);
                        devices.push(
                            json!({ "id": alert.device_id, "group": group, "alert": alert.id }),
                        );
                        message = Some((alert.id.clone(), body));
                        posted.push(alert);
                    }
                    Disposition::Supersede => superseded.push(alert),
                    Disposition::Hold => {}
                }
            }
            Ok(message)
        })?;
        if !superseded.is_empty() {
            fleet.set_alert_states(AlertState::Superseded, |_| Ok(superseded))?;
        }
        let Some(single) = message else { return Ok(false) };
        let (id, body) = if self.is_grouped { grouped(&posted, &devices) } else { single };
        webhook.post(&id, &body)?;
        fleet.set_alert_states(AlertState::Delivered, |_| Ok(posted)).map(|_| true)
    }
}

/// Returns the id and the body of one post that stands for all of `alerts`.
fn grouped(alerts: &[StoredAlert], devices: &[Value]) -> (String, String) {
    // The same alerts give the same id, so that the receiver can recognise a repeat.
    let ids: String = alerts.iter().map(|alert| &*alert.id).collect();
    let id = format!("evt_{}", hex::encode(&digest(&SHA256, ids.as_bytes()).as_ref()[..16]));
    let StoredAlert { kind, time, .. } = alerts[0];
    let name = match kind {
        AlertKind::Reboot => "devices.rebooted",
        AlertKind::Outage => "outage.began",
        _ => "outage.ended",
    };
    let body =
        json!({ "id": id, "type": name, "kind": kind, "timestamp": time, "devices": devices });
    (id, body.to_string())
}
