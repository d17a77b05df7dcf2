//! What to do about a verdict.

use crate::{Attestation, Device, Diagnosis};

/// What the operator may want to know or try next.
pub fn advice(device: &Device, attestation: &Attestation) -> Vec<String> {
    let mut advice: Vec<String> = match &attestation.diagnosis {
        Diagnosis::Silent { send_error: Some(error) } => {
            vec![format!("This host could not send to that address: {error}.")]
        }
        Diagnosis::Silent { send_error: None } => vec![
            "The device may be off or still booting, or the address or port may be wrong.".into(),
            "The key may not be this device's: a device stays silent to a wrong key.".into(),
            "A firewall may be dropping UDP.".into(),
        ],
        Diagnosis::Unfinished => {
            vec!["The key and address are right. Try a longer --timeout, or a faster MAC.".into()]
        }
        Diagnosis::Loading => {
            vec!["Try again. After --load-time since its boot, this counts as compromised.".into()]
        }
        Diagnosis::Restored => vec![
            "`heal` restarts the writer. The writes count until `attest --ack` or a reboot.".into(),
        ],
        Diagnosis::Outvoted => vec![
            "A flipped bit and malware look alike here. It counts until `attest --ack` or a reboot.".into(),
        ],
        _ => Vec::new(),
    };
    if let Some(welcome) = attestation.welcome.filter(|w| w.release != device.reference.release()) {
        advice.push(format!(
            "The device booted release {}, and the reference is for {}. \
             If you rebuilt the image, boot the new one.",
            hex::encode(welcome.release),
            hex::encode(device.reference.release())
        ));
        advice.push(
            "If it was updated, as by a roll-out, `hydra-verifier update --device FILE --release FOLDER` \
             with that release's folder installs nothing, and brings the device file up to date."
                .into(),
        );
    } else if attestation.cut_short {
        advice
            .push("The search for pages was cut short. Try again with a longer --timeout.".into());
    } else if attestation.diagnosis == Diagnosis::Differs && attestation.differences.is_empty() {
        advice.push("The change was gone before it could be located.".into());
    }
    if attestation.rebooted {
        advice.push(
            "The device has rebooted since the last look, so earlier writes are unknown.".into(),
        );
    }
    if attestation.query.hold_ms > 0
        && attestation.report.is_some()
        && attestation.unlocked.is_none()
    {
        advice.push("The end of the hold was not confirmed. The device ends it by itself.".into());
    }
    advice
}
