//! Defines `layout.json`, which tells a debugger where the domains' memory lies in RAM.

use std::collections::BTreeMap;

use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};

/// For each domain, the physical address of each page of its program and its attestable regions,
/// by virtual address. Pages that the boot code allocates (large or blank ones) are left out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout(pub BTreeMap<String, BTreeMap<u64, u64>>);

impl Layout {
    /// Returns the physical address of the byte that `domain` sees at `address`.
    pub fn physical(&self, domain: &str, address: u64) -> Option<u64> {
        let offset = address % PAGE as u64;
        Some(self.0.get(domain)?.get(&(address - offset))? + offset)
    }
}
