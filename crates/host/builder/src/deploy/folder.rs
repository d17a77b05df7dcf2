//! Writes a release's folder. `docs/reference/images.md` lists its files.

use std::path::Path;

use anyhow::{Context, Result};
use hydra_files::{DeviceFile, Visibility, key};
use hydra_protocol::{Platform, Service};
use vm_fdt::FdtWriter;

use super::card_file::Placement;
use super::identity::{self, Identity};
use super::scripts::{SLOTS_SCRIPT, Scripts};
use crate::audit::Claims;
use crate::build::Release;

impl Release {
    /// Writes the files that all devices of the release share. None of them is secret.
    pub fn write(&self, folder: &Path) -> Result<()> {
        make_folder(folder)?;
        let scripts = Scripts::new(&self.board, self.reference());
        let has_slots = self.reference().offers().has(Service::Update);
        for (name, bytes) in [
            ("loader.img", &self.image),
            ("layout.json", &serde_json::to_vec(&self.layout)?),
            (Claims::FILE, &serde_json::to_vec(&self.claims)?),
            ("board.toml", &toml::to_string(&self.board)?.into()),
            ("boot.cmd", &scripts.plain(self.image.len() as u64).into()),
            ("verified.cmd", &scripts.verified().into()),
            ("u-boot.config", &scripts.configuration(has_slots).into()),
            ("empty.dtb", &empty_tree()?),
        ] {
            hydra_files::replace(&folder.join(name), bytes, Visibility::Public)?;
        }
        // On a shared disk, the commands depend on where `card` finds room.
        if has_slots && self.board.shared_partition.is_none() {
            let path = folder.join(SLOTS_SCRIPT);
            hydra_files::replace(
                &path,
                scripts.slots(Placement::Whole).as_bytes(),
                Visibility::Public,
            )?;
        }
        Ok(self.reference().save(&folder.join("reference.bin"))?)
    }

    /// Writes the release and, beside it, one device for development. An existing key and counter
    /// are kept.
    pub fn write_device(&self, identity: &Identity, folder: &Path) -> Result<()> {
        self.write(folder)?;
        let settings = identity.applied_to(identity.default_settings())?;
        let file = DeviceFile {
            id: Some(identity.id.to_string()),
            generation: 1,
            platform: Platform::Sel4,
            address: identity.address_with(&settings),
            key: "device.key".into(),
            reference: "reference.bin".into(),
            data: Default::default(),
        };
        let key = key::load_or_create(&folder.join(&file.key))?;
        identity::write(folder, &file, &settings, &key, identity::random_seed()?)?;
        let counter = folder.join("counter.img");
        let Some(first) = self.board.counter_sector() else { return Ok(()) };
        if !counter.exists() {
            super::write_counter(folder, &counter)?;
        }
        // Grow a counter file of release 0.1.0, which has no room for a vault.
        let disk = std::fs::File::options().write(true).open(&counter)?;
        let size = super::counter::least_size(first.into());
        if disk.metadata()?.len() < size {
            disk.set_len(size)?;
        }
        Ok(())
    }
}

pub fn make_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

/// Returns an empty device tree. Microkit reads none, but U-Boot and QEMU insist on passing one.
pub fn empty_tree() -> Result<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    let root = tree.begin_node("")?;
    tree.property_u32("#address-cells", 2)?;
    tree.property_u32("#size-cells", 2)?;
    let chosen = tree.begin_node("chosen")?;
    tree.end_node(chosen)?;
    tree.end_node(root)?;
    Ok(tree.finish()?)
}
