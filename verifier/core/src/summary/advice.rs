//! Advice for the operator about a verdict.

use crate::{Attestation, Device, Diagnosis};

/// Returns sentences that say what the operator may want to know or try next.
pub fn advice(device: &Device, attestation: &Attestation) -> Vec<String> {
    let mut advice = Vec::new();
    let mut add = |sentence: &str| advice.push(sentence.to_owned());
    match &attestation.diagnosis {
        Diagnosis::Silent { send_error: Some(error) } => {
            add(&format!("This host could not send to that address: {error}."))
        }
        Diagnosis::Silent { send_error: None } => {
            add("The device may be off or still booting, or the address or port may be wrong.");
            add("The key may not be this device's: a device stays silent to a wrong key.");
            add("A firewall may be dropping UDP.");
        }
        Diagnosis::Unfinished => {
            add("The key and address are right. Try a longer --timeout, or a faster MAC.")
        }
        Diagnosis::Loading => {
            add("Try again. After --load-time since its boot, this counts as compromised.")
        }
        Diagnosis::Restored => {
            add("`heal` restarts the writer. The writes count until `attest --ack` or a reboot.")
        }
        Diagnosis::Outvoted => add("A flipped bit and malware look alike here. \
             It counts until `attest --ack` or a reboot."),
        _ => {}
    }
    if attestation.anomalies.iter().any(|anomaly| !anomaly.restarted) {
        add("An anomaly counts until a reboot, or until `heal` has restarted its domain and \
             `attest --ack` has acknowledged it.");
    } else if !attestation.anomalies.is_empty() {
        add("The anomaly counts until `attest --ack` or a reboot.");
    }
    if attestation.report.is_some_and(|report| report.live_state.awaits_init()) {
        add("Some `constant` rules are not in force, because their domain is still in `init`.");
    }
    if let Some(welcome) = attestation.welcome.filter(|w| w.release != device.reference.release()) {
        let booted = hex::encode(welcome.release);
        let expected = hex::encode(device.reference.release());
        add(&format!(
            "The device booted release {booted}, and the reference is for {expected}. \
             If you rebuilt the image, boot the new one."
        ));
        add("If it was updated, as by a roll-out, `hydra-verifier update --device FILE --release \
             FOLDER` with that release's folder installs nothing, and brings the device file up to \
             date.");
    } else if attestation.cut_short {
        add("The search for pages was cut short. Try again with a longer --timeout.");
    } else if attestation.diagnosis == Diagnosis::Differs && attestation.differences.is_empty() {
        add("The change was gone before it could be located.");
    }
    if attestation.rebooted {
        add("The device has rebooted since the last attestation, so earlier writes are unknown.");
    }
    let was_held = attestation.query.hold_ms > 0 && attestation.report.is_some();
    if was_held && attestation.unlocked.is_none() {
        add("The end of the hold was not confirmed. The device ends it by itself.");
    }
    advice
}
