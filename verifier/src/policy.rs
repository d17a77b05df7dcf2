//! The appraisal policy: the one place where evidence becomes a finding.
//!
//! `attest`, the watcher, the recovery commands, secret delivery, the watchdog's tickets and signed
//! evidence each gather [`Evidence`] in their own way, and all of them call [`appraise`].

use std::time::Duration;

use hydra_files::Reference;
use hydra_protocol::{Platform, RegionSet, ReleaseId};

use crate::Finding;

/// What a device has said of itself. The caller has checked that it is authentic and fresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The code of the [`Platform`] that answered.
    pub platform: u8,
    /// The release that the device booted.
    pub release: ReleaseId,
    /// How long the device had been up.
    pub uptime: Duration,
    /// How its measurement compares with the reference.
    pub measurement: Measurement,
    /// The regions that were written in this boot, less any writes that were acknowledged.
    pub written: RegionSet,
    /// The regions in which a voter has put back changed memory, likewise.
    pub outvoted: RegionSet,
    /// Whether the device fell silent before its record of writes had been read.
    pub writes_unknown: bool,
}

/// How a measurement compares with the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measurement {
    /// It is the reference's.
    Matches,
    /// It is not the reference's.
    Differs,
    /// It differs only in these regions, in bytes that the application loads by itself.
    DiffersInSelfLoadedBytes(RegionSet),
    /// It differs only in these regions, in per-device bytes of any kind.
    DiffersInOwnBytes(RegionSet),
    /// A write ended it, with this [`hydra_protocol::Status`].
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
    /// How long after its boot the device may take to load its own bytes.
    pub load_time: Duration,
    /// Whether the device has been given new per-device bytes, and may hold a mixture while it loads.
    pub own_bytes_are_changing: bool,
    /// Whether its per-device bytes were given only for another release, so that they may be wrong.
    pub own_bytes_are_assumed: bool,
}

impl Evidence {
    /// Evidence that shows no write.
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
        }
    }
}

impl Settings {
    /// The default for [`Self::load_time`]. It allows for reading a calibration from a slow card.
    pub const LOAD_TIME: Duration = Duration::from_secs(60);

    /// The defaults for a device that is enrolled as `platform`.
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            load_time: Self::LOAD_TIME,
            own_bytes_are_changing: false,
            own_bytes_are_assumed: false,
        }
    }

    /// The same with another load time.
    pub fn with_load_time(self, load_time: Duration) -> Self {
        Self { load_time, ..self }
    }
}

/// Decides what the evidence shows. [`Finding::verdict`] gives the verdict.
pub fn appraise(evidence: &Evidence, reference: &Reference, settings: &Settings) -> Finding {
    if evidence.platform != settings.platform as u8 {
        return Finding::WrongPlatform(evidence.platform);
    }
    if evidence.release != reference.release() {
        return Finding::OtherRelease;
    }
    let never_written = reference.regions_where(|region| !region.writes_expected);
    let unexpected = evidence.written.0 & never_written.0;
    let may_be_loading = evidence.uptime < settings.load_time;
    match evidence.measurement {
        Measurement::Refused(cause) => Finding::Refused(cause),
        Measurement::Interrupted(status) => Finding::Interrupted(status),

        // What the workload wrote where nothing should write is not a calibration.
        Measurement::DiffersInSelfLoadedBytes(regions)
        | Measurement::DiffersInOwnBytes(regions)
            if regions.0 & unexpected != 0 =>
        {
            Finding::Differs
        }
        Measurement::DiffersInSelfLoadedBytes(_) if may_be_loading => Finding::Loading,
        Measurement::DiffersInOwnBytes(_) if may_be_loading && settings.own_bytes_are_changing => {
            Finding::Loading
        }
        Measurement::DiffersInSelfLoadedBytes(_) | Measurement::DiffersInOwnBytes(_)
            if settings.own_bytes_are_assumed =>
        {
            Finding::MissingOwnBytes
        }
        Measurement::Differs
        | Measurement::DiffersInSelfLoadedBytes(_)
        | Measurement::DiffersInOwnBytes(_) => Finding::Differs,

        Measurement::Matches if evidence.outvoted.0 != 0 => Finding::Outvoted,
        Measurement::Matches if unexpected != 0 => Finding::Restored,
        Measurement::Matches if evidence.writes_unknown => Finding::Unsearched,
        Measurement::Matches => Finding::Matches,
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
        let changing = Settings { own_bytes_are_changing: true, ..usual };
        let assumed = Settings { own_bytes_are_assumed: true, ..late };
        let of = |measurement| {
            let uptime = Duration::from_secs(5);
            Evidence::new(Platform::Sel4 as u8, reference.release(), uptime, measurement)
        };
        let simulator = Platform::Simulator as u8;
        for (evidence, settings, finding) in [
            (of(Matches), usual, Finding::Matches),
            (of(Differs), changing, Finding::Differs),
            (of(Differs), assumed, Finding::Differs),
            (of(Refused(3)), usual, Finding::Refused(3)),
            (of(Interrupted(2)), usual, Finding::Interrupted(2)),
            (Evidence { release: [0; _], ..of(Differs) }, usual, Finding::OtherRelease),
            (
                Evidence { platform: simulator, ..of(Matches) },
                usual,
                Finding::WrongPlatform(simulator),
            ),
            (Evidence { written: FIXED, ..of(Matches) }, usual, Finding::Restored),
            (Evidence { written: EXPECTED, ..of(Matches) }, usual, Finding::Matches),
            (Evidence { outvoted: EXPECTED, ..of(Matches) }, usual, Finding::Outvoted),
            (Evidence { writes_unknown: true, ..of(Matches) }, usual, Finding::Unsearched),
            (Evidence { writes_unknown: true, ..of(Differs) }, usual, Finding::Differs),
            (of(DiffersInSelfLoadedBytes(EXPECTED)), usual, Finding::Loading),
            (of(DiffersInSelfLoadedBytes(EXPECTED)), late, Finding::Differs),
            (of(DiffersInOwnBytes(FIXED)), usual, Finding::Differs),
            (of(DiffersInOwnBytes(FIXED)), changing, Finding::Loading),
            (of(DiffersInOwnBytes(FIXED)), assumed, Finding::MissingOwnBytes),
            (
                Evidence { written: FIXED, ..of(DiffersInOwnBytes(FIXED)) },
                assumed,
                Finding::Differs,
            ),
        ] {
            assert_eq!(appraise(&evidence, &reference, &settings), finding, "{evidence:?}");
        }
    }
}
