//! Alerts, and the JSON that the webhook receives for each.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::status::DeviceStatus;
use super::time::Time;
use super::verdict::{Cause, FleetVerdict};

/// What an alert is about. The kind also decides the order in which alerts are posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertKind {
    /// A finding was opened, or has more pages.
    Finding,
    Outage,
    /// The device is trusted again after an outage.
    Recovery,
    /// The device is trusted again after anything but an outage.
    Trusted,
    Revoked,
    /// The device's verdict changed in some other way.
    Verdict,
    /// The copies of a replicated domain have differed.
    Hardware,
    /// The device has rebooted, and the fleet had not asked it to.
    Reboot,
    Crash,
    /// A new release has failed its trial, or the device had to boot its inactive slot.
    Rollback,
    /// A vault other than the enrolled one has answered for the device.
    Vault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertState {
    Waiting,
    Delivered,
    /// Later news made the alert wrong before it could be delivered.
    Superseded,
    Dropped,
}

/// An alert that a rule asks to be posted.
#[derive(Clone, Debug)]
pub struct Alert {
    pub time: Time,
    pub kind: AlertKind,
    /// The cause that the device's previous alert announced.
    pub previous: Option<Cause>,
    /// What happened, for an alert of a crash, a rollback or another vault.
    pub reason: Option<String>,
    /// The device's status when the alert was made.
    pub device: DeviceStatus,
}

/// An alert as the store gives it back, without its body.
#[derive(Clone, Debug, Serialize)]
pub struct StoredAlert {
    pub number: i64,
    /// The id that the receiver sees.
    pub id: String,
    pub time: Time,
    #[serde(skip)]
    pub device: i64,
    #[serde(rename = "device")]
    pub device_id: String,
    pub kind: AlertKind,
    pub verdict: FleetVerdict,
    pub state: AlertState,
}

/// Which alerts to read. The default admits all.
#[derive(Clone, Default)]
pub struct AlertFilter {
    pub device: Option<i64>,
    pub kind: Option<AlertKind>,
    pub state: Option<AlertState>,
    pub since: Option<Time>,
    /// How many of the newest alerts to read.
    pub limit: Option<u32>,
}

impl AlertKind {
    pub const ALL: [Self; 11] = [
        Self::Finding,
        Self::Outage,
        Self::Recovery,
        Self::Trusted,
        Self::Revoked,
        Self::Verdict,
        Self::Hardware,
        Self::Reboot,
        Self::Crash,
        Self::Rollback,
        Self::Vault,
    ];

    /// Returns whether this kind reports an incident, which no later verdict can supersede.
    pub fn is_incident(self) -> bool {
        matches!(self, Self::Hardware | Self::Reboot | Self::Crash | Self::Rollback | Self::Vault)
    }
}

impl AlertState {
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Delivered, Self::Superseded, Self::Dropped];
}

impl AlertFilter {
    pub fn waiting() -> Self {
        Self { state: Some(AlertState::Waiting), ..Self::default() }
    }
}

impl Alert {
    /// Returns the JSON that is posted for this alert, under this id.
    pub fn body(&self, id: &str) -> String {
        let device = &self.device;
        let name = match self.kind {
            AlertKind::Reboot => "device.rebooted",
            AlertKind::Crash => "domain.crashed",
            AlertKind::Rollback => "update.rolled_back",
            AlertKind::Vault => "vault.changed",
            AlertKind::Hardware => "hardware.fault",
            _ => "verdict.changed",
        };
        let mut body = json!({ "id": id, "type": name, "kind": self.kind, "timestamp": self.time });
        if !self.kind.is_incident() {
            body["previous_verdict"] = json!(self.previous.map(Cause::verdict));
            body["changed_symbols"] = json!(device.changed_symbols());
            body["device"] = json!(device);
            return body.to_string();
        }
        // An incident is posted however long it has waited, so it has no verdict that could lapse.
        let mut summary = json!({
            "id": device.id,
            "group": device.group,
            "release": device.release,
            "boot_count": device.boot_count,
        });
        if self.kind == AlertKind::Hardware {
            summary["hardware_faults"] = json!(device.hardware_faults);
        } else {
            body["reason"] = json!(self.reason);
            summary["crashes"] = json!(device.crashes);
        }
        body["device"] = summary;
        body.to_string()
    }
}
