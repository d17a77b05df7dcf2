//! What the webhook is told.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::status::DeviceStatus;
use super::time::Time;
use super::verdict::{Cause, FleetVerdict};

/// What an alert is about. It decides when the alert is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertKind {
    /// A finding was opened, or has more pages.
    Finding,
    /// The device has fallen silent.
    Outage,
    /// It is trusted again after that.
    Recovery,
    /// It is trusted again after anything else.
    Trusted,
    /// Its key was revoked.
    Revoked,
    /// Its verdict changed in some other way.
    Verdict,
    /// The copies of one of its domains have differed. It says nothing of the verdict.
    Hardware,
    /// It has rebooted, and no command of the fleet had asked for that.
    Reboot,
    /// One of its domains has crashed.
    Crash,
    /// A new release has failed its trial on it, or it had to boot its other slot.
    Rollback,
    /// Another vault than the enrolled one has answered for it.
    Vault,
}

/// What has become of an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertState {
    /// It has yet to be delivered.
    Waiting,
    /// The webhook has taken it.
    Delivered,
    /// Later news made it wrong before it could be delivered.
    Superseded,
    /// An operator gave it up.
    Dropped,
}

/// An alert that a rule asks to be posted.
#[derive(Clone, Debug)]
pub struct Alert {
    /// When it was made.
    pub time: Time,
    /// What it is about.
    pub kind: AlertKind,
    /// The cause in the device's alert before this one.
    pub previous: Option<Cause>,
    /// What happened, if it reports an incident.
    pub reason: Option<String>,
    /// The device, as it was then.
    pub device: DeviceStatus,
}

/// An alert as the store gives it back, without its body.
#[derive(Clone, Debug, Serialize)]
pub struct StoredAlert {
    /// Rises with each alert of the fleet.
    pub number: i64,
    /// The id that the receiver sees.
    pub id: String,
    /// When it was made.
    pub time: Time,
    /// The device's number.
    #[serde(skip)]
    pub device: i64,
    /// The device's id.
    #[serde(rename = "device")]
    pub device_id: String,
    /// What it is about.
    pub kind: AlertKind,
    /// The verdict that it announces.
    pub verdict: FleetVerdict,
    /// What has become of it.
    pub state: AlertState,
}

/// Which alerts to read. The default takes all.
#[derive(Clone, Default)]
pub struct AlertFilter {
    /// Only those of the device with this number.
    pub device: Option<i64>,
    /// Only those of this kind.
    pub kind: Option<AlertKind>,
    /// Only those in this state.
    pub state: Option<AlertState>,
    /// None that is older.
    pub since: Option<Time>,
    /// Only the newest so many.
    pub limit: Option<u32>,
}

impl AlertKind {
    /// In order.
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

    /// Whether it reports an incident. Later verdicts neither outdate nor replace such an alert.
    pub fn is_incident(self) -> bool {
        matches!(self, Self::Hardware | Self::Reboot | Self::Crash | Self::Rollback | Self::Vault)
    }
}

impl AlertState {
    /// In order.
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Delivered, Self::Superseded, Self::Dropped];
}

impl AlertFilter {
    /// Those that have yet to be delivered.
    pub fn waiting() -> Self {
        Self { state: Some(AlertState::Waiting), ..Self::default() }
    }
}

impl Alert {
    /// What is posted, under this id.
    pub fn body(&self, id: &str) -> String {
        let device = &self.device;
        let incident = |name: &str| {
            json!({
                "id": id,
                "type": name,
                "kind": self.kind,
                "timestamp": self.time,
                "reason": self.reason,
                "device": {
                    "id": device.id,
                    "group": device.group,
                    "release": device.release,
                    "boot_count": device.boot_count,
                    "crashes": device.crashes,
                },
            })
        };
        let body = match self.kind {
            AlertKind::Reboot => incident("device.rebooted"),
            AlertKind::Crash => incident("domain.crashed"),
            AlertKind::Rollback => incident("update.rolled_back"),
            AlertKind::Vault => incident("vault.changed"),
            // It is posted however long it has waited, so it has no verdict that could have lapsed.
            AlertKind::Hardware => json!({
                "id": id,
                "type": "hardware.fault",
                "kind": self.kind,
                "timestamp": self.time,
                "device": {
                    "id": device.id,
                    "group": device.group,
                    "release": device.release,
                    "boot_count": device.boot_count,
                    "hardware_faults": device.hardware_faults,
                },
            }),
            _ => json!({
                "id": id,
                "type": "verdict.changed",
                "kind": self.kind,
                "timestamp": self.time,
                "previous_verdict": self.previous.map(Cause::verdict),
                "changed_symbols": device.changed_symbols(),
                "device": device,
            }),
        };
        body.to_string()
    }
}
