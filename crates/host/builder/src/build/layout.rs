//! Where the domains' memory lies in RAM, for a debugger attached to QEMU or to a board.

use std::collections::BTreeMap;

use hydra_protocol::PAGE;
use serde::{Deserialize, Serialize};

/// For each domain, the physical address of each page of its program and its attestable regions,
/// by virtual address. Pages that the boot code allocates (large or blank ones) are left out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout(pub BTreeMap<String, BTreeMap<u64, u64>>);

impl Layout {
    /// The physical address of the byte that `domain` sees at `address`.
    pub fn physical(&self, domain: &str, address: u64) -> Option<u64> {
        let offset = address % PAGE as u64;
        Some(self.0.get(domain)?.get(&(address - offset))? + offset)
    }
}
