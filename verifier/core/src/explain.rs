//! Puts the cause of a verdict into words.

use hydra_protocol::{Platform, RefusalCause, Status};

use crate::Diagnosis;

/// Returns the name of the platform that answered or, if none did, of the enrolled one.
pub fn platform(enrolled: Platform, diagnosis: &Diagnosis) -> &'static str {
    match diagnosis {
        Diagnosis::WrongPlatform(code) => {
            Platform::from_code(*code).map_or("unknown", Platform::text)
        }
        _ => enrolled.text(),
    }
}

/// Returns a diagnosis as a sentence, for a device that is enrolled as this platform.
pub fn reason(enrolled: Platform, diagnosis: &Diagnosis) -> String {
    let sentence = match diagnosis {
        Diagnosis::Matches => "the measured memory is what was shipped",
        Diagnosis::Differs => "the measured memory differs from what was shipped",
        Diagnosis::Anomalous => "a domain has left the states that its program and its rules allow",
        Diagnosis::Restored => {
            "the memory is what was shipped, but pages that nothing should write were written"
        }
        Diagnosis::Outvoted => {
            "measured memory had changed in one copy; the others disagreed with it, and it was \
             put back"
        }
        Diagnosis::Interrupted(status) => match Status::from_code(*status) {
            Some(Status::Disturbed) => "memory was written while it was being measured",
            _ => "the measurement gave way to a write to a locked page",
        },
        Diagnosis::Unfinished => "the device answered a hello, but sent no report in time",
        Diagnosis::Refused(code) => &match RefusalCause::from_code(*code) {
            Some(cause) => format!("the device refused, because {cause}"),
            None => format!("the device refused, with a cause ({code}) newer than this verifier"),
        },
        Diagnosis::WrongPlatform(_) => {
            let platform = platform(enrolled, diagnosis);
            &format!("the answer came from {platform}, and the device is enrolled as {enrolled}")
        }
        Diagnosis::OtherRelease => "the device runs another release than the reference's",
        Diagnosis::Loading => "the device is still loading its per-device bytes",
        Diagnosis::MissingPerDeviceBytes => {
            "its release has per-device bytes that were not given; import its device file again"
        }
        Diagnosis::Unsearched => "the device fell silent during the search for written pages",
        Diagnosis::Silent { .. } => "no authentic answer came in time",
    };
    sentence.into()
}
