//! Measures a device that has answered a hello, over any transport, and says what that shows.

use std::sync::Arc;
use std::time::Duration;

use hydra_files::{Part, Reference};
use hydra_protocol::{Authentic, Keys, Welcome};

use super::model::{Cause, DataSeen, Outcome};
use super::rules::{DataChoice, DataChoices};
use crate::{Attestation, Error, Examiner, Finding, Platform, Transport};

const MISSING: &str =
    "its release has per-device bytes that were not given; import its device file again";
const REPLACED: &str =
    "it is back on per-device bytes that it had replaced; if that is meant, import them again";

/// What a device on one release is compared with.
pub struct ExpectedMemory {
    pub reference: Arc<Reference>,
    pub data: DataChoices,
}

/// One attempt at one device.
pub struct Examination<'a> {
    pub keys: &'a Keys,
    pub platform: Platform,
    pub expected: &'a ExpectedMemory,
    /// Any digest of this age is made again.
    pub max_age_s: u32,
    /// How long after its boot a device may take to load its own bytes.
    pub load_time: Duration,
}

impl Examination<'_> {
    /// Concludes `outcome`, which has the evidence so far. Returns whether the device was measured.
    pub async fn run(
        &self,
        transport: &mut impl Transport,
        welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<bool, Error> {
        let Self { keys, platform, expected: ExpectedMemory { reference, data }, .. } = *self;
        let seen = outcome.evidence.data.as_ref().map_or(0, |seen| seen.number);
        let passes = |choice: &&DataChoice| seen < choice.until;
        // Differences are counted from the bytes that it was last seen with.
        let held = data.all.iter().filter(passes).find(|choice| choice.since <= seen);
        let Some(held) = held.or(data.all.first()) else {
            outcome.conclude(Cause::MissingData, MISSING.into());
            return Ok(false);
        };
        let examiner = Examiner { keys, platform, reference, own: &held.digests };
        let choices: Vec<_> = data.all.iter().map(|choice| &choice.digests).collect();
        let (mut attestation, choice) = examiner
            .look_among(transport, welcome, self.max_age_s, &mut outcome.cursor, &choices)
            .await?;
        outcome.take_welcome(&attestation.welcome.unwrap_or(welcome));

        let is_changing = data.all.iter().filter(passes).count() > 1;
        let mut is_excused = async |is_meant: fn(&Part) -> bool, attestation: &Attestation| {
            // What the workload wrote, where nothing should write, is nobody's calibration.
            let Attestation { written, differences, .. } = attestation;
            let was_written = written.iter().any(|w| differences.iter().any(|d| d.overlaps(w)));
            Ok::<_, Error>(
                !was_written && examiner.differs_only_in(transport, attestation, is_meant).await?,
            )
        };
        let is_missing = data.inherited
            && outcome.evidence.data.as_ref().map(|seen| &seen.release)
                != outcome.evidence.release.as_ref();
        let mut lacks_data = false;
        // Until it matches, nothing tells whether its placed bytes are the old ones or the new.
        let is_unsettled: fn(&Part) -> bool =
            if is_changing { |_| true } else { |part| !part.placed };
        if reference.parts().any(|part| !part.placed)
            && self.may_be_loading(&attestation, outcome, is_changing)
            && is_excused(is_unsettled, &attestation).await?
        {
            attestation.finding = Finding::Loading;
        } else if is_missing {
            lacks_data = is_excused(|_| true, &attestation).await?;
        }

        let measured = outcome.take_attestation(attestation, platform);
        match choice.map(|choice| &data.all[choice]).filter(|_| measured) {
            None if lacks_data => outcome.conclude(Cause::MissingData, MISSING.into()),
            Some(choice) if !passes(&choice) => {
                outcome.conclude(Cause::ReplacedData, REPLACED.into())
            }
            Some(choice) if reference.parts().next().is_some() => {
                outcome.evidence.data = Some(Box::new(DataSeen {
                    release: hex::encode(reference.release()),
                    boot_id: outcome.evidence.boot_id.clone(),
                    number: if choice.is_whole() { seen.max(choice.since) } else { seen },
                }));
            }
            _ => {}
        }
        Ok(measured)
    }

    /// A device loads its bytes after it boots. It also does when it is given new ones, and may be
    /// caught half way through that, but not twice in a row.
    fn may_be_loading(
        &self,
        attestation: &Attestation,
        outcome: &Outcome,
        is_changing: bool,
    ) -> bool {
        let evidence = &outcome.evidence;
        let has_loaded =
            evidence.data.as_ref().is_some_and(|seen| seen.boot_id == evidence.boot_id);
        match has_loaded {
            false => attestation.uptime().is_some_and(|uptime| uptime < self.load_time),
            true => is_changing && !matches!(evidence.cause, Cause::Loading | Cause::ChangedMemory),
        }
    }
}
