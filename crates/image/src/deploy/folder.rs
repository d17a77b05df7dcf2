//! A release's folder. `docs/images.md` lists its files.

use std::path::Path;

use anyhow::{Context, Result};
use hydra_files::{DeviceFile, Visibility, key};
use hydra_protocol::Platform;
use vm_fdt::FdtWriter;

use super::identity::{self, Identity};
use crate::audit::Claims;
use crate::board::Boot;
use crate::build::Release;

/// The first word of a FIT, as a little-endian core reads it.
const FIT_MAGIC: u32 = 0xd00d_feed_u32.swap_bytes();

impl Release {
    /// Writes the files that all its devices share. None is secret.
    pub fn write(&self, folder: &Path) -> Result<()> {
        make_folder(folder)?;
        let Boot { image, fit, disk, .. } = &self.board.boot;
        // It must not start with any other bytes where its calibration should be.
        let own = self.reference().placed_file().map_or(String::new(), |(name, size)| {
            let at = self.board.boot.data();
            format!("load {disk} {at:#x} {name} {size:#x} && itest $filesize == {size:#x} && ")
        });
        let plain = format!("{own}load {disk} {image:#x} loader.img && {}", self.start());
        // `bootm` checks no signature on an image of another format. If it returns, it has refused,
        // and the end of the commands would be a prompt.
        let verified = format!(
            "{own}load {disk} {fit:#x} release.itb && itest.l *{fit:#x} == {FIT_MAGIC:#x} && \
             bootm {fit:#x}#release\nreset"
        );
        for (name, bytes) in [
            ("loader.img", &self.image),
            ("layout.json", &serde_json::to_vec(&self.layout)?),
            (Claims::FILE, &serde_json::to_vec(&self.claims)?),
            ("board.toml", &toml::to_string(&self.board)?.into()),
            ("boot.cmd", &script(&self.board.boot, &plain).into()),
            ("verified.cmd", &script(&self.board.boot, &verified).into()),
            ("empty.dtb", &empty_tree()?),
        ] {
            hydra_files::replace(&folder.join(name), bytes, Visibility::Public)?;
        }
        Ok(self.reference().save(&folder.join("reference.bin"))?)
    }

    /// The commands that start the loaded image without any check.
    fn start(&self) -> String {
        if self.board.architecture.starts_by_go() {
            return format!("go {:#x}", self.board.boot.image);
        }
        let (address, header) = self.board.linux_header(self.image.len() as u64);
        let words = (address..).step_by(8).zip(header).filter(|(_, word)| *word != 0);
        let writes =
            String::from_iter(words.map(|(at, word)| format!("mw.q {at:#x} {word:#x} && ")));
        format!("{writes}booti {address:#x} - $fdtcontroladdr")
    }

    /// Writes those and, beside them, one device for development. Its key and counter are kept.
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
        identity::write(folder, &file, &settings, &key::load_or_create(&folder.join(&file.key))?)?;
        let counter = folder.join("counter.img");
        if self.board.counter_sector().is_some() && !counter.exists() {
            super::write_counter(folder, &counter)?;
        }
        Ok(())
    }
}

pub fn make_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

/// The identity is not signed. So it is loaded first, and no more of it than fits its place.
fn script(Boot { identity, disk, prepare, .. }: &Boot, start: &str) -> String {
    let size = size_of::<hydra_identity::File>();
    let load = format!("load {disk} {identity:#x} identity.bin {size:#x}");
    prepare.iter().map(String::as_str).chain([&load, start]).flat_map(|line| [line, "\n"]).collect()
}

/// Microkit reads no device tree, but U-Boot and QEMU insist on passing one.
fn empty_tree() -> Result<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    let root = tree.begin_node("")?;
    tree.property_u32("#address-cells", 2)?;
    tree.property_u32("#size-cells", 2)?;
    let chosen = tree.begin_node("chosen")?;
    tree.end_node(chosen)?;
    tree.end_node(root)?;
    Ok(tree.finish()?)
}
