//! Measures a device that has answered a hello, and fills in the attempt's outcome. This works over
//! any transport, so the watcher and the simulation share it.

use std::sync::Arc;
use std::time::Duration;

use hydra_files::Reference;
use hydra_protocol::{Authentic, Keys, Welcome};

use crate::model::{Cause, DataSeen, Observations, Outcome};
use crate::rules::{DataChoice, DataChoices};
use hydra_verifier_core::policy::Settings;
use hydra_verifier_core::{Diagnosis, Error, Examiner, Platform, Transport, explain};

const REPLACED: &str =
    "it is back on per-device bytes that it had replaced; if that is meant, import them again";

/// What a device on one release is compared with.
pub struct ExpectedMemory {
    pub reference: Arc<Reference>,
    pub data: DataChoices,
}

/// The parameters of one measurement of one device.
pub struct Examination<'a> {
    pub keys: &'a Keys,
    pub platform: Platform,
    pub expected: &'a ExpectedMemory,
    /// The device hashes a page again if its digest has reached this age.
    pub max_age_s: u32,
    /// How long after its boot a device may take to load its self-loaded bytes.
    pub load_time: Duration,
}

impl Examination<'_> {
    /// Measures the device and concludes `outcome`, which starts with the previous observations.
    /// Returns whether the device was measured.
    pub async fn run(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<bool, Error> {
        let Self { keys, platform, expected: ExpectedMemory { reference, data }, .. } = *self;
        let seen = outcome.observations.data.as_ref().map_or(0, |seen| seen.number);
        let is_accepted = |choice: &&DataChoice| seen < choice.until;
        // Differences are counted from the per-device bytes that the device was last seen with.
        let held = data.all.iter().filter(is_accepted).find(|choice| choice.since <= seen);
        let Some(held) = held.or(data.all.first()) else {
            let reason = explain::reason(platform, &Diagnosis::MissingPerDeviceBytes);
            outcome.conclude(Cause::MissingData, reason);
            return Ok(false);
        };
        let examiner = Examiner { keys, platform, reference, own: &held.digests };
        let choices: Vec<_> = data.all.iter().map(|choice| &choice.digests).collect();
        let (mut attestation, choice) = examiner
            .gather_evidence(transport, welcome, self.max_age_s, &mut outcome.cursor, &choices)
            .await?;
        outcome.take_welcome(&attestation.welcome.unwrap_or(welcome));

        let is_changing = data.all.iter().filter(is_accepted).count() > 1;
        let mut settings =
            Settings::new(platform).with_load_time(self.load_time(outcome, is_changing));
        settings.per_device_bytes_are_changing =
            is_changing && reference.parts().any(|part| !part.placed);
        settings.per_device_bytes_are_assumed = data.inherited
            && outcome.observations.data.as_ref().map(|seen| &seen.release)
                != outcome.observations.release.as_ref();
        examiner.decide(transport, &mut attestation, &settings).await?;
        // Moving the cursor past the writes loses nothing: it is stored together with the finding
        // that they open, and only an operator clears that.
        attestation.acknowledge(&mut outcome.cursor);

        let measured = outcome.take_attestation(attestation, platform);
        match choice.map(|choice| &data.all[choice]).filter(|_| measured) {
            Some(choice) if !is_accepted(&choice) => {
                outcome.conclude(Cause::ReplacedData, REPLACED.into())
            }
            Some(choice) if reference.parts().next().is_some() => {
                outcome.observations.data = Some(Box::new(DataSeen {
                    release: hex::encode(reference.release()),
                    boot_id: outcome.observations.boot_id.clone(),
                    number: if choice.ends_earlier_values() {
                        seen.max(choice.since)
                    } else {
                        seen
                    },
                }));
            }
            _ => {}
        }
        Ok(measured)
    }

    /// Returns the uptime until which wrong self-loaded bytes count as still loading.
    ///
    /// A device loads them after it boots, and again when it is given new ones. One attestation may
    /// catch it in the middle of such a change, but two in a row may not.
    fn load_time(&self, outcome: &Outcome, is_changing: bool) -> Duration {
        let Observations { data, boot_id, cause, .. } = &outcome.observations;
        let has_loaded = data.as_ref().is_some_and(|seen| seen.boot_id == *boot_id);
        if !has_loaded {
            self.load_time
        } else if is_changing && !matches!(cause, Cause::Loading | Cause::ChangedMemory) {
            Duration::MAX
        } else {
            Duration::ZERO
        }
    }
}
