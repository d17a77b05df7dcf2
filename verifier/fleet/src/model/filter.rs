//! Which devices to list, or to act on.

use std::ops::Not;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::names::folded;
use super::status::DeviceStatus;
use super::verdict::FleetVerdict;
use hydra_verifier_core::text::or_dash;

/// Conditions that a device must all meet. The page and the API read their query into this.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Text to find in the device's id, group, address, release or reason.
    #[serde(deserialize_with = "blank_as_none")]
    pub search: Option<String>,
    #[serde(deserialize_with = "blank_as_none")]
    pub verdict: Option<FleetVerdict>,
    #[serde(deserialize_with = "blank_as_none")]
    pub group: Option<String>,
    /// The name or id of the device's target release.
    #[serde(deserialize_with = "blank_as_none")]
    pub target: Option<String>,
    /// Only devices that are not yet trusted on their target.
    #[serde(skip_serializing_if = "Not::not")]
    pub stragglers: bool,
    /// Only devices with an open finding.
    #[serde(skip_serializing_if = "Not::not")]
    pub findings: bool,
    /// Only devices with a hardware fault in their present boot.
    #[serde(skip_serializing_if = "Not::not")]
    pub hardware: bool,
}

/// Reads a query parameter, and takes a blank one as absent. Forms send their blank fields too.
pub fn blank_as_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?.trim().to_owned();
    (!text.is_empty()).then(|| T::deserialize(text.into_deserializer())).transpose()
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn admits(&self, device: &DeviceStatus) -> bool {
        let own_text = Self::own_text(&device.id, &or_dash(&device.address));
        self.admits_without_search(device)
            && (self.finds_in_shared_text(device) || own_text.contains(&self.search_text()))
    }

    pub fn admits_without_search(&self, device: &DeviceStatus) -> bool {
        let is_target = |wanted: &String| {
            let wanted = folded(wanted);
            let target = device.target.as_ref();
            target.is_some_and(|t| t.id == wanted || folded(&t.to_string()) == wanted)
        };
        self.verdict.is_none_or(|verdict| verdict == device.verdict)
            && (!self.stragglers || device.is_straggler())
            && (!self.findings || !device.findings.is_empty())
            && (!self.hardware || device.hardware_faults.is_some())
            && self.group.as_ref().is_none_or(|group| folded(group) == folded(&device.group))
            && self.target.as_ref().is_none_or(is_target)
    }

    /// Returns the search text in the form that is compared. Without a search it is empty, and so
    /// matches everything.
    pub fn search_text(&self) -> String {
        searchable(self.search.as_deref().unwrap_or_default())
    }

    /// Returns whether the search matches the group, release or reason, which many devices share.
    pub fn finds_in_shared_text(&self, device: &DeviceStatus) -> bool {
        let texts = [&device.group, &or_dash(&device.release), &device.reason];
        texts.iter().any(|text| searchable(text).contains(&self.search_text()))
    }

    /// Returns the searchable text that belongs to one device alone.
    pub fn own_text(id: &str, address: &str) -> String {
        searchable(&format!("{id}\n{address}"))
    }
}

fn searchable(text: &str) -> String {
    folded(text).to_lowercase()
}
