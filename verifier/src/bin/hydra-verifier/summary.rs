//! An attestation in the user's terms. This is the JSON output, field for field.

use hydra_protocol::{Cause, Fault, Health, Platform};
use hydra_verifier::{Attestation, Device, Finding, Verdict};
use serde::Serialize;

#[derive(Serialize)]
pub struct Summary {
    pub verdict: Verdict,
    pub reason: String,
    pub advice: Vec<String>,
    pub platform: &'static str,
    pub address: String,
    pub mac: &'static str,
    pub bytes: u64,
    pub device_time_ns: Option<u64>,
    pub regions: Vec<Selected>,
    pub release: Option<String>,
    pub boot_id: Option<String>,
    pub boot_count: Option<u64>,
    pub sequence: Option<u64>,
    pub crashes: Option<Crashes>,
}

#[derive(Serialize)]
pub struct Selected {
    pub pd: String,
    pub region: String,
    pub start: u64,
    pub end: u64,
}

#[derive(Serialize)]
pub struct Crashes {
    pub count: u32,
    pub restarts: u32,
    pub domains: Vec<String>,
    pub last_domain: Option<String>,
    pub last_fault: Option<&'static str>,
}

impl Summary {
    pub fn new(device: &Device, attestation: &Attestation) -> Self {
        let Attestation { finding, query, welcome, report, .. } = attestation;
        let regions = device.reference.regions();
        let selected = query.selection.extents(regions).into_iter().flatten().map(|extent| {
            let region = &regions[extent.region];
            Selected {
                pd: region.pd.clone(),
                region: region.name.clone(),
                start: region.start + extent.offsets.start as u64,
                end: region.start + extent.offsets.end as u64,
            }
        });
        let platform = match finding {
            Finding::WrongPlatform(code) => Platform::from_code(*code),
            _ => Some(device.platform),
        };
        let platform = platform.map_or("unknown", Platform::text);
        let boot_id = welcome.filter(|welcome| welcome.cause == 0).map(|welcome| welcome.boot_id);
        Self {
            verdict: attestation.verdict(),
            reason: reason(device, finding, platform),
            advice: advice(device, attestation),
            platform,
            address: device.address.to_string(),
            mac: query.mac.name(),
            bytes: report.map_or(0, |report| report.bytes.get()),
            device_time_ns: report.map(|report| report.device_time_ns.get()),
            regions: selected.collect(),
            release: welcome.map(|welcome| hex::encode(welcome.release)),
            boot_id: boot_id.map(|id| format!("{:016x}{}", id.count.get(), hex::encode(id.salt))),
            boot_count: boot_id.map(|id| id.count.get()).filter(|count| *count > 0),
            sequence: report.map(|report| report.sequence.get()),
            crashes: report.map(|report| Crashes::new(device, &report.health)),
        }
    }
}

impl Crashes {
    fn new(device: &Device, health: &Health) -> Self {
        let name =
            |id: u8| device.reference.supervised(id).map_or(format!("domain {id}"), Into::into);
        let ids = (0..u64::BITS as u8).filter(|id| health.crashed.get() >> id & 1 == 1);
        Self {
            count: health.crashes.get(),
            restarts: health.restarts.get(),
            domains: ids.map(name).collect(),
            last_domain: (health.crashes > 0).then(|| name(health.last_domain)),
            last_fault: Fault::from_code(health.last_fault).map(Fault::text),
        }
    }
}

fn reason(device: &Device, finding: &Finding, platform: &str) -> String {
    match finding {
        Finding::Matches => "the measured memory is what was shipped".into(),
        Finding::Differs => "the measured memory differs from what was shipped".into(),
        Finding::Unfinished => "the device answered a hello, but sent no report in time".into(),
        Finding::Refused(code) => match Cause::from_code(*code) {
            Some(cause) => format!("the device refused, because {cause}"),
            None => format!("the device refused, with a cause ({code}) newer than this verifier"),
        },
        Finding::WrongPlatform(_) => {
            format!(
                "the answer came from {platform}, and the device is enrolled as {}",
                device.platform
            )
        }
        _ => "no authentic answer came in time".into(),
    }
}

fn advice(device: &Device, attestation: &Attestation) -> Vec<String> {
    let mut advice: Vec<String> = match &attestation.finding {
        Finding::Silent { send_error: Some(error) } => {
            vec![format!("This host could not send to that address: {error}.")]
        }
        Finding::Silent { send_error: None } => vec![
            "The device may be off or still booting, or the address or port may be wrong.".into(),
            "The key may not be this device's: a device stays silent to a wrong key.".into(),
            "A firewall may be dropping UDP.".into(),
        ],
        Finding::Unfinished => {
            vec!["The key and address are right. Try a longer --timeout, or a faster MAC.".into()]
        }
        _ => Vec::new(),
    };
    if let Some(welcome) = attestation.welcome.filter(|w| w.release != device.reference.release()) {
        advice.push(format!(
            "The device booted release {}, and the reference is for {}. \
             If you rebuilt the image, boot the new one.",
            hex::encode(welcome.release),
            hex::encode(device.reference.release())
        ));
    }
    advice
}
