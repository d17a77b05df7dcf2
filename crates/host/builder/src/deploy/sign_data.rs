//! Signs new per-device bytes for devices in the field, which then get them in an update.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use hydra_files::{DataPackage, DeviceFile, Reference, Visibility};
use hydra_recovery::signed::{DATA_HEADER, DataManifest, SignedData};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::data::DataFiles;
use super::folder::make_folder;
use super::release_key::ReleaseKey;
use super::scripts::Scripts;
use crate::board::Board;

#[derive(Args)]
pub struct DataSigning {
    /// The folder of the release that the devices run, or are to get with these bytes
    #[arg(long, value_name = "FOLDER")]
    pub release: PathBuf,
    /// The release key, in PEM
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// Device files, or folders from `provision`. No device's key is read
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    pub device: Vec<PathBuf>,
    #[command(flatten)]
    pub data: DataFiles,
    /// The folder to write an ID.data for each device to
    #[arg(long, value_name = "FOLDER")]
    pub out: PathBuf,
}

impl DataSigning {
    /// Reads the bytes of all devices, and only then signs them. Returns the files that it wrote.
    pub fn run(&self, version: u64) -> Result<Vec<PathBuf>> {
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        self.check_release(&reference)?;
        let board = Board::load(&self.release)?;
        let layout = Scripts::new(&board, &reference).layout();
        let bare_layout = Scripts::bare_layout(&board);
        let key = ReleaseKey::load(&self.key)?;

        let mut devices = Vec::new();
        let mut ids = HashSet::new();
        for path in &self.device {
            for file in DeviceFile::find(path)? {
                let read = self.read_device(&reference, DeviceFile::load(&file)?);
                let (id, bytes) = read.with_context(|| file.display().to_string())?;
                ensure!(ids.insert(id.to_lowercase()), "the device {id} is given twice");
                devices.push((id, bytes));
            }
        }

        make_folder(&self.out)?;
        let is_given = Vec::from_iter(reference.placed_parts().map(|part| self.data.has(part)));
        let write = |(id, bytes): (String, Vec<u8>)| {
            let manifest = DataManifest {
                header: DATA_HEADER,
                device: hydra_identity::id_field(&id).context(hydra_identity::ID_RULE)?,
                layout,
                bare_layout,
                version: version.into(),
                size: (bytes.len() as u32).into(),
                digest: Sha256::digest(&bytes).into(),
            };
            let signed = SignedData { manifest, signature: key.sign(manifest.as_bytes())? };
            let package = DataPackage { signed, bytes, is_given: is_given.clone() };
            let path = DataPackage::path(&self.out, &id);
            hydra_files::replace(&path, &package.encode(), Visibility::Public)?;
            Ok(path)
        };
        devices.into_iter().map(write).collect()
    }

    fn check_release(&self, reference: &Reference) -> Result<()> {
        let release = self.release.display();
        ensure!(
            reference.offers().data_room != 0,
            "{release} does not offer updates, or HYDRA 0.1.1 built it; build it again"
        );
        self.data.check_names(reference)?;
        for part in reference.parts().filter(|part| !part.placed) {
            let name = &part.name;
            ensure!(!self.data.has(part), "{name} is self-loaded, so its own domain must fetch it");
        }
        ensure!(reference.placed_file().is_some(), "{release} has no per-device parts");
        Ok(())
    }

    /// Returns a device's id, and its bytes in the order in which the boot loader expects them.
    fn read_device(&self, reference: &Reference, file: DeviceFile) -> Result<(String, Vec<u8>)> {
        let DeviceFile { id, data, .. } = file;
        let id = id.context("it has no `id`; add the one that the device was provisioned with")?;
        let read = |part| self.data.read(part, &id, |name| data.get(name).cloned());
        let parts = reference.placed_parts().map(read).collect::<Result<Vec<_>>>()?;
        Ok((id, parts.concat()))
    }
}
