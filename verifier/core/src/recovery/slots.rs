//! Describes what a device reports of its slots: why a trial failed, and which slot is damaged.

use std::time::Duration;

use hydra_files::{Crash, Reference};
use hydra_protocol::{Keys, ReleaseId, Welcome};
use hydra_recovery::card::{FailedTrial, Failure};
use hydra_recovery::commands::Status;

use super::commands::CommandSession;
use super::stop::Stop;
use crate::Transport;

/// Why a trial failed.
pub(super) struct TrialFailure {
    /// The end of a sentence about the new release.
    pub reason: String,
    pub crash: Option<Crash>,
    /// The domains that never reported their health.
    pub unhealthy: Vec<String>,
}

impl TrialFailure {
    /// Describes a failure for which the device has given only a code.
    pub fn without_record(failure: Failure) -> Self {
        Self { reason: failure.text().into(), crash: None, unhealthy: Vec::new() }
    }

    /// Describes a failure from the device's record. Domains and functions are named only if
    /// `reference` belongs to the release that was tried.
    pub fn new(failure: Failure, record: &FailedTrial, reference: &Reference) -> Self {
        let mut described = Self::without_record(failure);
        let awaited = record.awaited.get();
        let timed_out_waiting = failure == Failure::Unconfirmed && awaited != 0;
        if record.release != reference.release() {
            let release = short(&record.release);
            if record.crash.fault != 0 {
                let domain = record.crash.domain;
                let pc = record.crash.pc.get();
                described.reason =
                    format!("domain {domain} of release {release} crashed at {pc:#x}");
            } else if timed_out_waiting {
                described.reason = format!("a domain of release {release} never reported healthy");
            }
        } else if let Some(crash) = reference.crash(&record.crash) {
            described.reason = crash.to_string();
            described.crash = Some(crash);
        } else if timed_out_waiting {
            described.unhealthy = awaited_domains(awaited, reference);
            described.reason = format!("{} never reported healthy", described.unhealthy.join(", "));
        }
        described
    }
}

/// Returns the names for a device's bit set of domains that have yet to report their health.
pub(super) fn awaited_domains(awaited: u64, reference: &Reference) -> Vec<String> {
    let names = (0..u64::BITS).zip(&reference.offers().health_reports);
    names.filter(|(bit, _)| awaited >> bit & 1 == 1).map(|(_, name)| name.clone()).collect()
}

/// Describes the damage to the active slot of a device that runs `running`, if there is any.
pub(super) fn damage(status: &Status, running: &ReleaseId) -> Option<String> {
    let damaged = Some(status.damaged).filter(|damaged| damaged.exists())?;
    let release = short(&damaged.release);
    let version = damaged.version;
    let consequence = if damaged.release == *running {
        "its card has at most one good copy of it".into()
    } else {
        format!("it has fallen back to release {} in the other slot", short(running))
    };
    Some(format!(
        "the slot with release {release}, version {version}, is damaged, so {consequence}"
    ))
}

/// Asks a device that offers updates whether its active slot is damaged. If so, returns a sentence
/// that describes the damage and how to repair it.
pub async fn slot_damage(
    transport: &mut impl Transport,
    keys: &Keys,
    welcome: &Welcome,
    timeout: Duration,
) -> Result<Option<String>, Stop> {
    let status = CommandSession::new(keys, welcome, timeout).status(transport).await?;
    let repair = "`update` with that release or a later one repairs the card";
    Ok(damage(&status, &welcome.release).map(|damage| format!("{damage}; {repair}")))
}

/// Returns the leading digits of a release's id, by which the fleet calls an unnamed release.
fn short(release: &ReleaseId) -> String {
    hex::encode(&release[..6])
}
