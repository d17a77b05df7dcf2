//! A board's `board.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    #[serde(rename = "version")]
    _version: u32,
    pub microkit_board: String,
    pub profile: String,
    mac: String,
    pub devices: BTreeMap<String, Device>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// The physical address of its one page of registers.
    pub registers: Option<u64>,
    pub irq: Option<u32>,
    #[serde(default)]
    pub edge: bool,
}

impl Board {
    pub fn load(folder: &Path) -> Result<Self> {
        let fix = "compare it with board/qemu_virt_aarch64/board.toml";
        Ok(hydra_files::read_toml(&folder.join("board.toml"), fix)?)
    }

    pub fn mac(&self) -> Result<[u8; 6]> {
        let bytes = hex::decode(self.mac.trim().replace([':', '-'], "")).ok();
        let mac = bytes.and_then(|bytes| <[u8; 6]>::try_from(bytes).ok());
        mac.filter(|mac| mac[0] & 1 == 0).with_context(|| {
            format!(
                "board.toml: mac {:?} is not a unicast address like 52:54:00:12:34:56",
                self.mac
            )
        })
    }
}
