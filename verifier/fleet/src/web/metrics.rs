//! The metrics for Prometheus. No metric has a series for each device, because fleets are large.

use anyhow::Result;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus::{IntGaugeVec, Registry, TEXT_FORMAT, TextEncoder, opts};

use super::errors::failure_for;
use super::site::Site;
use crate::model::{Filter, FleetStatus, KeyStorage, WatcherCondition};

pub(super) async fn metrics(State(site): State<Site>) -> Response {
    let fleet = site.read(|view| view.fleet_page(&Filter::default(), |_| 0..0)).await;
    let encode = || {
        let all = [gauges(fleet.ok().as_ref())?.gather(), site.health.registry.gather()].concat();
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], TextEncoder::new().encode_to_string(&all)?))
    };
    encode().map_or_else(|error| failure_for(&error), IntoResponse::into_response)
}

/// Returns the fleet's gauges. If the fleet cannot be read, there is only `hydra_recording`, at 0.
fn gauges(fleet: Option<&FleetStatus>) -> Result<Registry> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| -> Result<IntGaugeVec> {
        let gauge = IntGaugeVec::new(opts!(name, help), labels)?;
        registry.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    };
    let single = |name: &str, help: &str, value: i64| {
        gauge(name, help, &[]).map(|gauge| gauge.with_label_values::<&str>(&[]).set(value))
    };
    let is_recording = fleet.is_some_and(|fleet| fleet.recording);
    let help = "Whether the watchers can store what they find.";
    single("hydra_recording", help, is_recording.into())?;
    let Some(fleet) = fleet else { return Ok(registry) };
    let devices = gauge("hydra_devices", "Devices, by verdict.", &["verdict"])?;
    for (verdict, count) in &fleet.counts {
        devices.with_label_values(&[verdict.name()]).set(*count as i64);
    }
    let labels = ["group", "release"];
    let all = gauge("hydra_rollout_devices", "Devices whose target is this release.", &labels)?;
    let done = gauge("hydra_rollout_done", "Devices that are trusted on this target.", &labels)?;
    for rollout in &fleet.rollouts {
        let values = [rollout.group.clone(), rollout.release.to_string()];
        all.with_label_values(&values).set(rollout.devices as i64);
        done.with_label_values(&values).set(rollout.done as i64);
    }
    let running = fleet.watchers.iter().filter(|watcher| watcher.state != WatcherCondition::Gone);
    single("hydra_watchers", "Watchers that are running.", running.count() as i64)?;
    let help = "Findings that nobody has acknowledged.";
    single("hydra_open_findings", help, fleet.open_findings as i64)?;
    let help = "Devices whose copies of a domain have differed since they booted.";
    single("hydra_devices_with_hardware_faults", help, fleet.with_hardware_faults as i64)?;
    let help = "Devices whose voter has stopped a domain.";
    single("hydra_devices_with_stopped_domains", help, fleet.with_stopped_domains as i64)?;
    let help = "Whether the database has the devices' keys in the clear.";
    single("hydra_keys_in_the_clear", help, (fleet.key_storage == KeyStorage::Clear).into())?;
    let help = "Whether the key file that was made for the fleet has no known copy.";
    let is_not_copied = fleet.key_storage == KeyStorage::KeyFileNotCopied;
    single("hydra_key_file_not_copied", help, is_not_copied.into())?;
    let help = "Alerts that the webhook has yet to take.";
    single("hydra_alerts_waiting", help, fleet.alerts_waiting)?;
    Ok(registry)
}
