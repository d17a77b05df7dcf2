//! Why a verdict is what it is.

use hydra_protocol::{Platform, RefusalCause, Status};

use crate::Diagnosis;

/// What answered or, in silence, what is enrolled.
pub fn platform(enrolled: Platform, diagnosis: &Diagnosis) -> &'static str {
    match diagnosis {
        Diagnosis::WrongPlatform(code) => {
            Platform::from_code(*code).map_or("unknown", Platform::text)
        }
        _ => enrolled.text(),
    }
}

/// A finding as a sentence, for a device enrolled as this platform.
pub fn reason(enrolled: Platform, diagnosis: &Diagnosis) -> String {
    match diagnosis {
        Diagnosis::Matches => "the measured memory is what was shipped".into(),
        Diagnosis::Differs => "the measured memory differs from what was shipped".into(),
        Diagnosis::Restored => {
            "the memory is what was shipped, but pages that nothing should write were written"
                .into()
        }
        Diagnosis::Outvoted => "measured memory had changed in one copy; the others disagreed with it, and it was put back".into(),
        Diagnosis::Interrupted(status) => match Status::from_code(*status) {
            Some(Status::Disturbed) => "memory was written while it was being measured".into(),
            _ => "the measurement gave way to a write to a locked page".into(),
        },
        Diagnosis::Unfinished => "the device answered a hello, but sent no report in time".into(),
        Diagnosis::Refused(code) => match RefusalCause::from_code(*code) {
            Some(cause) => format!("the device refused, because {cause}"),
            None => format!("the device refused, with a cause ({code}) newer than this verifier"),
        },
        Diagnosis::WrongPlatform(_) => {
            let platform = platform(enrolled, diagnosis);
            format!("the answer came from {platform}, and the device is enrolled as {enrolled}")
        }
        Diagnosis::OtherRelease => "the device runs another release than the reference's".into(),
        Diagnosis::Loading => "the device is still loading its own bytes".into(),
        Diagnosis::MissingOwnBytes => {
            "its release has per-device bytes that were not given; import its device file again".into()
        }
        Diagnosis::Unsearched => "the device fell silent during the search for written pages".into(),
        Diagnosis::Silent { .. } => "no authentic answer came in time".into(),
    }
}
