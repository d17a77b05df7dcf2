//! Takes one lane's waiting alerts to the webhook, again and again until it has them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::settings::STORE_POLL_INTERVAL;
use super::webhook::{Webhook, backoff};
use crate::handle::Fleet;
use crate::health::{Health, WEBHOOK};
use crate::model::{AlertFilter, AlertKind, AlertState, StoredAlert};
use crate::rules::outbox::{self, Fate, Lane};
use crate::rules::{Gathering, cause_at};
use crate::view::View;
use crate::worker::Worker;

/// An alert's wait after a failure doubles from the first of these to the longest for its lane.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_FOR_FINDINGS: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// The lane waits after a failure too, so that a receiver that is down is not offered a thousand
/// alerts in a row. That wait stays short, because it holds up every device's alerts.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT_FOR_FINDINGS: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// The most devices in one grouped alert, which keeps it near a megabyte.
const LARGEST_GROUP: usize = 10_000;

/// One request to the webhook.
struct Post {
    alerts: Vec<StoredAlert>,
    is_grouped: bool,
}

/// The failures in a row of an alert or of a lane, and when it may be tried again.
#[derive(Clone, Copy, Default)]
struct Retry {
    failures: u32,
    due: Option<Instant>,
}

impl Retry {
    fn fail(&mut self, first: Duration, longest: Duration) {
        self.failures = self.failures.saturating_add(1);
        self.due = Some(Instant::now() + backoff(self.failures, first, longest));
    }

    fn is_due(&self) -> bool {
        self.due.is_none_or(|due| Instant::now() >= due)
    }
}

struct Delivery {
    webhook: Arc<Webhook>,
    lane: Lane,
    /// How often each waiting alert has failed. The least go first, so that one which is always
    /// refused holds up only its own device.
    failures: HashMap<i64, Retry>,
    lane_retry: Retry,
    /// Since when outages or recoveries have been waiting for others to join them.
    gathering: Option<Instant>,
    reboots: Gathering,
    started: Instant,
}

pub async fn deliver(
    webhook: Arc<Webhook>,
    lane: Lane,
    run: i64,
    period: Duration,
    worker: Worker,
    health: Arc<Health>,
) -> Result<()> {
    let mut delivery = Delivery {
        webhook,
        lane,
        failures: HashMap::new(),
        lane_retry: Retry::default(),
        gathering: None,
        reboots: Gathering::new(period),
        started: Instant::now(),
    };
    loop {
        let start = Instant::now();
        let mut posting = Duration::ZERO;
        let due = worker.with(move |fleet| fleet.read(|view| due(view, lane, run)));
        let had_failures = !delivery.failures.is_empty();
        // If the store cannot be read, the roster says so.
        let posts = delivery.plan(due.await.unwrap_or_default());
        if had_failures && delivery.failures.is_empty() && !delivery.webhook.is_paused() {
            health.note(WEBHOOK, Ok(()));
        }
        for post in posts {
            let first = post.alerts[0].number;
            let webhook = delivery.webhook.clone();
            let began = Instant::now();
            let retry = delivery.failures.get(&first);
            // A finding's first try waits for nothing but the receiver's own request.
            let is_urgent = lane == Lane::Findings && retry.is_none();
            if webhook.is_paused() || !(is_urgent || delivery.lane_retry.is_due()) {
                break;
            }
            if retry.is_some_and(|retry| !retry.is_due()) {
                continue;
            }
            let sent = worker.with(move |fleet| post.send(fleet, &webhook, run)).await;
            if !matches!(sent, Ok(false)) {
                posting += began.elapsed();
                delivery.note(first, health.note(WEBHOOK, sent).is_some());
            }
        }
        // A long queue that cannot move is looked at less often.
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

impl Delivery {
    fn plan(&mut self, mut due: Vec<StoredAlert>) -> Vec<Post> {
        let failures = |alert: &StoredAlert| self.failures.get(&alert.number).copied();
        self.failures =
            due.iter().filter_map(|alert| Some((alert.number, failures(alert)?))).collect();
        let mut posts = Vec::new();
        let reboots = Vec::from_iter(due.extract_if(.., |alert| alert.kind == AlertKind::Reboot));
        let newest = reboots.last().map(|alert| alert.number);
        let is_retry = reboots.iter().any(|alert| self.failures.contains_key(&alert.number));
        if self.reboots.is_over(newest, self.started.elapsed()) || is_retry {
            let chunks = reboots.chunks(LARGEST_GROUP);
            posts.extend(chunks.map(|alerts| Post { alerts: alerts.into(), is_grouped: true }));
        }
        if let Some(window) = self.webhook.group_outages {
            let groups = [AlertKind::Outage, AlertKind::Recovery]
                .map(|kind| Vec::from_iter(due.extract_if(.., |alert| alert.kind == kind)));
            let is_any = groups.iter().any(|group| !group.is_empty());
            self.gathering = self.gathering.or(Some(Instant::now())).filter(|_| is_any);
            let is_retry =
                groups.iter().flatten().any(|alert| self.failures.contains_key(&alert.number));
            if self.gathering.take_if(|since| since.elapsed() >= window || is_retry).is_some() {
                let chunks = groups.iter().flat_map(|group| group.chunks(LARGEST_GROUP));
                posts.extend(chunks.map(|alerts| Post { alerts: alerts.into(), is_grouped: true }));
            }
        }
        posts.extend(due.into_iter().map(|alert| Post { alerts: vec![alert], is_grouped: false }));
        posts.sort_by_key(|post| self.failures.get(&post.alerts[0].number).map(|r| r.failures));
        posts
    }

    fn note(&mut self, number: i64, has_worked: bool) {
        if has_worked {
            self.failures.remove(&number);
            self.lane_retry = Retry::default();
            return;
        }
        let (longest_retry, longest_wait) = match self.lane {
            Lane::Findings => (LONGEST_RETRY_FOR_FINDINGS, LONGEST_WAIT_FOR_FINDINGS),
            Lane::Others => (LONGEST_RETRY, LONGEST_WAIT),
        };
        self.failures.entry(number).or_default().fail(FIRST_RETRY, longest_retry);
        self.lane_retry.fail(FIRST_WAIT, longest_wait);
    }
}

impl Post {
    /// Decides each alert's fate at the last moment. Returns whether anything was posted.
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
                match outbox::fate(alert.kind, now, findings_wait) {
                    Fate::Post => {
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
                    Fate::Supersede => superseded.push(alert),
                    Fate::Hold => {}
                }
            }
            Ok(message)
        })?;
        if !superseded.is_empty() {
            fleet.set_alert_states(AlertState::Superseded, |_| Ok(superseded))?;
        }
        let Some((mut id, mut body)) = message else { return Ok(false) };
        if self.is_grouped {
            // The same alerts make the same id, so that a repeat can be told.
            let ids: String = posted.iter().map(|alert| &*alert.id).collect();
            id = format!("evt_{}", hex::encode(&digest(&SHA256, ids.as_bytes()).as_ref()[..16]));
            let StoredAlert { kind, time, .. } = posted[0];
            let name = match kind {
                AlertKind::Reboot => "devices.rebooted",
                AlertKind::Outage => "outage.began",
                _ => "outage.ended",
            };
            body = json!({ "id": id, "type": name, "kind": kind, "timestamp": time, "devices": devices }).to_string();
        }
        webhook.post(&id, &body)?;
        fleet.set_alert_states(AlertState::Delivered, |_| Ok(posted)).map(|_| true)
    }
}
