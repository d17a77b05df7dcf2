//! Which devices to list, or to act on.

use std::ops::Not;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::names::folded;
use super::status::DeviceStatus;
use super::verdict::FleetVerdict;
use hydra_verifier_core::text::or_dash;

/// A device must meet every condition. It is also the query of the page and of the API.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// This text is in its id, group, address, release or reason.
    #[serde(deserialize_with = "blank_as_none")]
    pub search: Option<String>,
    /// It has this verdict.
    #[serde(deserialize_with = "blank_as_none")]
    pub verdict: Option<FleetVerdict>,
    /// It is in this group.
    #[serde(deserialize_with = "blank_as_none")]
    pub group: Option<String>,
    /// Its target is the release with this name or id.
    #[serde(deserialize_with = "blank_as_none")]
    pub target: Option<String>,
    /// It is not yet trusted on its target.
    #[serde(skip_serializing_if = "Not::not")]
    pub stragglers: bool,
    /// It has an open finding.
    #[serde(skip_serializing_if = "Not::not")]
    pub findings: bool,
    /// It has had a hardware fault since it booted.
    #[serde(skip_serializing_if = "Not::not")]
    pub hardware: bool,
}

/// Reads a query's parameter. A form sends one that was left blank too.
pub fn blank_as_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?.trim().to_owned();
    (!text.is_empty()).then(|| T::deserialize(text.into_deserializer())).transpose()
}

impl Filter {
    /// Whether it admits every device.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it admits this one.
    pub fn admits(&self, device: &DeviceStatus) -> bool {
        let own_text = Self::own_text(&device.id, &or_dash(&device.address));
        self.admits_unsought(device)
            && (self.finds_in_shared_text(device) || own_text.contains(&self.sought()))
    }

    /// The same, leaving the search aside.
    pub fn admits_unsought(&self, device: &DeviceStatus) -> bool {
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

    /// The search's text, as it is compared. Any text has the empty one in it.
    pub fn sought(&self) -> String {
        searchable(self.search.as_deref().unwrap_or_default())
    }

    /// Whether that is in what many devices have alike: a group, a release or a reason.
    pub fn finds_in_shared_text(&self, device: &DeviceStatus) -> bool {
        let texts = [&device.group, &or_dash(&device.release), &device.reason];
        texts.iter().any(|text| searchable(text).contains(&self.sought()))
    }

    /// What is searched of one device alone.
    pub fn own_text(id: &str, address: &str) -> String {
        searchable(&format!("{id}\n{address}"))
    }
}

fn searchable(text: &str) -> String {
    folded(text).to_lowercase()
}
