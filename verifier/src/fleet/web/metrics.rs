//! Metrics for Prometheus. None has a series for each device.

use anyhow::Result;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use prometheus::{IntGaugeVec, Registry, TEXT_FORMAT, TextEncoder, opts};

use super::site::Site;
use crate::fleet::model::{Filter, FleetStatus};

pub(super) async fn metrics(State(site): State<Site>) -> Response {
    let own = site.health.registry.gather();
    site.answer(move |view| {
        let fleet = gauges(&view.fleet_status(&Filter::default())?)?.gather();
        Ok((
            [(CONTENT_TYPE, TEXT_FORMAT)],
            TextEncoder::new().encode_to_string(&[fleet, own].concat())?,
        ))
    })
    .await
}

fn gauges(fleet: &FleetStatus) -> Result<Registry> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| -> Result<IntGaugeVec> {
        let gauge = IntGaugeVec::new(opts!(name, help), labels)?;
        registry.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    };
    let devices = gauge("hydra_devices", "Devices, by verdict.", &["verdict"])?;
    for (verdict, count) in &fleet.counts {
        devices.with_label_values(&[verdict.name()]).set(*count as i64);
    }
    let labels = ["group", "release"];
    let all = gauge("hydra_rollout_devices", "Devices whose target is this release.", &labels)?;
    let done = gauge("hydra_rollout_done", "Those of them that are trusted on it.", &labels)?;
    for rollout in &fleet.rollouts {
        let values = [rollout.group.clone(), rollout.release.to_string()];
        all.with_label_values(&values).set(rollout.devices as i64);
        done.with_label_values(&values).set(rollout.done as i64);
    }
    let findings: usize = fleet.devices.iter().map(|device| device.findings.len()).sum();
    for (name, help, value) in [
        ("hydra_open_findings", "Findings that nobody has acknowledged.", findings as i64),
        ("hydra_alerts_waiting", "Alerts that the webhook has yet to take.", fleet.alerts_waiting),
        ("hydra_recording", "Whether the watcher can store what it finds.", fleet.recording.into()),
    ] {
        gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
    }
    Ok(registry)
}
