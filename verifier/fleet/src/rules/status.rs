//! Builds the status that the user sees from the stored state. Every reader does this afresh.

use super::verdict::{Age, age, cause, reason};
use crate::model::{DeviceState, DeviceStatus, Moment, Policy};
use hydra_verifier_core::text;

pub fn device_status(device: DeviceState, policy: &Policy, moment: &Moment) -> DeviceStatus {
    let age = age(&device, moment);
    let fresh = device.last_attempt.filter(|_| age == Age::Fresh);
    let expires_in_ms = fresh.map(|attempt| attempt.validity.expires_ms - moment.now.steady_ms);
    DeviceStatus { expires_in_ms, ..at_age(device, policy, age) }
}

/// Returns the status that a device has if its last attempt is of this age.
pub(super) fn at_age(device: DeviceState, policy: &Policy, age: Age) -> DeviceStatus {
    let cause = cause(&device, policy, age);
    let reason = reason(&device, policy, age);
    let target = policy.target(&device).map(|assignment| policy.name_of(&assignment.release));
    let address = device.shown_address();
    let DeviceState { observations: observed, last_attempt, .. } = device;
    let running = observed.release.as_ref().and_then(|id| policy.release(id));
    let unmeasured_code = running.map_or(Vec::new(), |release| release.unmeasured_code.clone());
    DeviceStatus {
        id: device.id,
        group: device.group,
        verdict: cause.verdict(),
        cause,
        reason: match text::unmeasured_code(&unmeasured_code) {
            Some(warning) => format!("{reason}; {warning}"),
            None => reason,
        },
        release: observed.release.map(|id| policy.name_of(&id)),
        target,
        platform: device.platform.text().into(),
        address,
        generation: device.generation,
        revoked: device.revoked,
        last_attempt: last_attempt.map(|attempt| attempt.began),
        last_trusted: last_attempt.and_then(|attempt| attempt.trusted),
        last_full_pass: last_attempt.and_then(|attempt| attempt.full_pass),
        expires_in_ms: None,
        boot_count: observed.boot_count,
        crashes: observed.crashes,
        hardware_faults: observed.hardware_faults,
        differences: observed.differences,
        findings: device.findings,
        not_measured: running.map(|release| release.not_measured.clone()).unwrap_or_default(),
        unmeasured_code,
        assumptions: running.map(|release| release.assumptions.clone()),
    }
}
