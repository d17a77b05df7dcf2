//! The appraisal policy: the one place where evidence becomes a diagnosis, and so a verdict.
//!
//! `attest`, the watcher, the recovery commands, secret delivery, the watchdog's tickets and signed
//! evidence each gather [`Evidence`] in their own way, and all of them call [`appraise`].

use std::time::Duration;

use hydra_files::Reference;
use hydra_protocol::{Platform, RegionSet, ReleaseId};

use crate::Diagnosis;

/// What a device has reported. The caller has checked that it is authentic and fresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The code of the [`Platform`] that answered.
    pub platform: u8,
    /// The release that the device booted.
    pub release: ReleaseId,
    /// How long the device had been up.
    pub uptime: Duration,
    /// How the device's measurement compares with the reference.
    pub measurement: Measurement,
    /// The regions that were written in this boot, less any writes that were acknowledged.
    pub written: RegionSet,
    /// The regions in which a voter has repaired a change that has not been acknowledged.
    pub outvoted: RegionSet,
    /// Whether the device fell silent before its record of writes had been read.
    pub writes_unknown: bool,
    /// Whether a domain has had an anomaly, unless it was restarted and that was acknowledged.
    pub has_anomaly: bool,
}

/// How a measurement compares with the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measurement {
    /// The measurement equals the reference's.
    Matches,
    /// The measurement differs from the reference's.
    Differs,
    /// Only self-loaded bytes differ, in these regions. The application loads those by itself.
    DiffersInSelfLoadedBytes(RegionSet),
    /// Only per-device bytes differ, in these regions. They may be self-loaded or not.
    DiffersInPerDeviceBytes(RegionSet),
    /// A write ended the measurement, with this [`hydra_protocol::Status`].
    Interrupted(u8),
    /// The device refused to measure, with this [`hydra_protocol::RefusalCause`].
    Refused(u8),
}

/// What the operator has said about a device, besides its reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The platform that the device is enrolled as.
    pub platform: Platform,
    /// How long after its boot the device may take to load its per-device bytes.
    pub load_time: Duration,
    /// Whether the device has new per-device bytes, and may hold old and new ones while it loads.
    pub per_device_bytes_are_changing: bool,
    /// Whether the per-device bytes were given only for another release, and so may be wrong.
    pub per_device_bytes_are_assumed: bool,
}

impl Evidence {
    /// Creates evidence that shows no write.
    pub fn new(
        platform: u8,
        release: ReleaseId,
        uptime: Duration,
        measurement: Measurement,
    ) -> Self {
        Self {
            platform,
            release,
            uptime,
            measurement,
            written: RegionSet(0),
            outvoted: RegionSet(0),
            writes_unknown: false,
            has_anomaly: false,
        }
    }
}

impl Settings {
    /// The default for [`Self::load_time`]. It allows for reading a calibration from a slow card.
    pub const LOAD_TIME: Duration = Duration::from_secs(60);

    /// Returns the defaults for a device that is enrolled as `platform`.
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            load_time: Self::LOAD_TIME,
            per_device_bytes_are_changing: false,
            per_device_bytes_are_assumed: false,
        }
    }

    /// Sets the load time.
    pub fn with_load_time(self, load_time: Duration) -> Self {
        Self { load_time, ..self }
    }
}

/// Decides what the evidence shows. [`Diagnosis::verdict`] gives the verdict.
pub fn appraise(evidence: &Evidence, reference: &Reference, settings: &Settings) -> Diagnosis {
    if evidence.platform != settings.platform as u8 {
        return Diagnosis::WrongPlatform(evidence.platform);
    }
    if evidence.release != reference.release() {
        return Diagnosis::OtherRelease;
    }
    let never_written = reference.regions_where(|region| !region.writes_expected);
    let unexpected = evidence.written.0 & never_written.0;
    let may_be_loading = evidence.uptime < settings.load_time;
    let of_memory = match evidence.measurement {
        Measurement::Refused(cause) => Diagnosis::Refused(cause),
        Measurement::Interrupted(status) => Diagnosis::Interrupted(status),

        // An unexpected write by the workload is never excused as per-device bytes being loaded.
        Measurement::DiffersInSelfLoadedBytes(regions)
        | Measurement::DiffersInPerDeviceBytes(regions)
            if regions.0 & unexpected != 0 =>
        {
            Diagnosis::Differs
        }
        Measurement::DiffersInSelfLoadedBytes(_) if may_be_loading => Diagnosis::Loading,
        Measurement::DiffersInPerDeviceBytes(_)
            if may_be_loading && settings.per_device_bytes_are_changing =>
        {
            Diagnosis::Loading
        }
        Measurement::DiffersInSelfLoadedBytes(_) | Measurement::DiffersInPerDeviceBytes(_)
            if settings.per_device_bytes_are_assumed =>
        {
            Diagnosis::MissingPerDeviceBytes
        }
        Measurement::Differs
        | Measurement::DiffersInSelfLoadedBytes(_)
        | Measurement::DiffersInPerDeviceBytes(_) => Diagnosis::Differs,

        Measurement::Matches if evidence.outvoted.0 != 0 => Diagnosis::Outvoted,
        Measurement::Matches if unexpected != 0 => Diagnosis::Restored,
        Measurement::Matches if evidence.writes_unknown => Diagnosis::Unsearched,
        Measurement::Matches => Diagnosis::Matches,
    };
    // Changed memory comes first, because the search for its pages depends on that diagnosis.
    if evidence.has_anomaly && of_memory != Diagnosis::Differs {
        Diagnosis::Anomalous
    } else {
        of_memory
    }
}

#[cfg(test)]
mod tests {
    use hydra_files::Region;
    use hydra_protocol::PAGE;

    use super::Measurement::*;
    use super::*;

    const FIXED: RegionSet = RegionSet(1);
    const EXPECTED: RegionSet = RegionSet(2);

    fn reference() -> Reference {
        let region = |writes_expected| Region {
            end: PAGE as u64,
            bytes: vec![0; PAGE],
            writes_expected,
            ..Region::default()
        };
        Reference::new(Default::default(), vec![region(false), region(true)])
    }

    #[test]
    fn each_rule_gives_its_finding() {
        let reference = reference();
        let usual = Settings::new(Platform::Sel4);
        let late = usual.with_load_time(Duration::from_secs(5));
        let changing = Settings { per_device_bytes_are_changing: true, ..usual };
        let assumed = Settings { per_device_bytes_are_assumed: true, ..late };
        let of = |measurement| {
            let uptime = Duration::from_secs(5);
            Evidence::new(Platform::Sel4 as u8, reference.release(), uptime, measurement)
        };
        let simulator = Platform::Simulator as u8;
        let simulated = Evidence { platform: simulator, ..of(Matches) };
        let overwritten = Evidence { written: FIXED, ..of(DiffersInPerDeviceBytes(FIXED)) };
        for (evidence, settings, diagnosis) in [
            (of(Matches), usual, Diagnosis::Matches),
            (of(Differs), changing, Diagnosis::Differs),
            (of(Differs), assumed, Diagnosis::Differs),
            (of(Refused(3)), usual, Diagnosis::Refused(3)),
            (of(Interrupted(2)), usual, Diagnosis::Interrupted(2)),
            (Evidence { release: [0; _], ..of(Differs) }, usual, Diagnosis::OtherRelease),
            (simulated, usual, Diagnosis::WrongPlatform(simulator)),
            (Evidence { written: FIXED, ..of(Matches) }, usual, Diagnosis::Restored),
            (Evidence { written: EXPECTED, ..of(Matches) }, usual, Diagnosis::Matches),
            (Evidence { outvoted: EXPECTED, ..of(Matches) }, usual, Diagnosis::Outvoted),
            (Evidence { writes_unknown: true, ..of(Matches) }, usual, Diagnosis::Unsearched),
            (Evidence { writes_unknown: true, ..of(Differs) }, usual, Diagnosis::Differs),
            (of(DiffersInSelfLoadedBytes(EXPECTED)), usual, Diagnosis::Loading),
            (of(DiffersInSelfLoadedBytes(EXPECTED)), late, Diagnosis::Differs),
            (of(DiffersInPerDeviceBytes(FIXED)), usual, Diagnosis::Differs),
            (of(DiffersInPerDeviceBytes(FIXED)), changing, Diagnosis::Loading),
            (of(DiffersInPerDeviceBytes(FIXED)), assumed, Diagnosis::MissingPerDeviceBytes),
            (Evidence { has_anomaly: true, ..of(Matches) }, usual, Diagnosis::Anomalous),
            (Evidence { has_anomaly: true, ..of(Differs) }, usual, Diagnosis::Differs),
            (
                Evidence { has_anomaly: true, ..of(DiffersInSelfLoadedBytes(EXPECTED)) },
                usual,
                Diagnosis::Anomalous,
            ),
            (overwritten, assumed, Diagnosis::Differs),
        ] {
            assert_eq!(appraise(&evidence, &reference, &settings), diagnosis, "{evidence:?}");
        }
    }
}
