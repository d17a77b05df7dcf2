//! Makes devices, each a folder named for its id. Every step can be run again after a crash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hkdf::Hkdf;
use hydra_files::{
    DeviceFile, Package, PerDeviceBytes, PerDeviceRange, Reference, key, part_files,
};
use hydra_identity::{Settings, specified};
use hydra_protocol::{DeviceKey, Platform};
use sha2::Sha256;

use super::data::DataFiles;
use super::folder::make_folder;
use super::identity::{self, Identity, MacAddress};

/// The folder for the references that devices share. No device's id can start with `_`.
const REFERENCES: &str = "_references";

/// Which generation of its key a device is to have.
#[derive(Clone, Copy)]
pub enum Rotation {
    Keep,
    Next,
    /// The given generation, unless the device has a later one.
    To(u32),
}

/// What provisioning did to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Made,
    Unchanged,
    Changed {
        /// Whether the board needs the new `identity.bin`, or the new file of per-device bytes.
        identity: bool,
    },
}

/// The settings of `hydra-image provision`.
pub struct Provisioning {
    /// The release's folder. Only its reference is read, and its image if that is signed.
    pub release: PathBuf,
    /// The folder of devices.
    pub out: PathBuf,
    /// The secret that keys are derived from. Without it, keys are random.
    pub fleet_secret: Option<DeviceKey>,
    /// Whether a device that exists may get other settings or another release.
    pub update: bool,
    pub data: DataFiles,
    pub rotation: Rotation,
}

/// A device's files. Paths are relative to its folder.
#[derive(Clone, PartialEq)]
struct Device {
    file: DeviceFile,
    settings: Settings,
}

/// Devices by their id in lower case, since some file systems ignore letter case.
type Fleet = BTreeMap<String, Device>;

impl Provisioning {
    /// Checks all the devices, and only then provisions them. Each identity comes with the text
    /// that an error about it starts with, such as its file and line.
    pub fn run(&self, identities: &[(String, Identity)]) -> Result<Vec<Outcome>> {
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        self.data.check_names(&reference)?;
        let shared =
            Path::new(REFERENCES).join(hex::encode(reference.release())).with_extension("bin");
        make_folder(&self.out.join(REFERENCES))?;
        let lock = File::open(self.out.join(REFERENCES))?;
        lock.lock().context("cannot lock the folder of devices")?;

        let old = self.load_fleet()?;
        let mut new = Fleet::new();
        let mut planned = Vec::new();
        for (place, identity) in identities {
            let name = identity.id.to_string().to_lowercase();
            let folder = self.out.join(identity.id.to_string());
            let before = old.get(&name);
            let old_file = |part: &str| Some(folder.join(before?.file.data.get(part)?));
            let read = |part: &PerDeviceRange| {
                Ok((part.name.clone(), self.data.read(part, &identity.id.to_string(), old_file)?))
            };
            let data: Result<PerDeviceBytes> = reference.parts().map(read).collect();
            let data = data.context(place.clone())?;
            let device = self.plan(identity, before, &shared, &data).context(place.clone())?;
            let is_new = new.insert(name, device.clone()).is_none();
            ensure!(is_new, "{place}: the id {} is given twice", identity.id);
            planned.push((place, before, device, data));
        }
        let mut owners: HashMap<String, &str> = HashMap::new();
        for (_, device) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
            owners.extend(device.addresses().map(|address| (address, device.settings.id())));
        }
        for (place, _, device, _) in &planned {
            for address in device.addresses() {
                if let Some(owner) = owners.insert(address.clone(), device.settings.id()) {
                    bail!("{place}: {owner} has {address} already; give each device its own");
                }
            }
        }

        if Reference::load(&self.out.join(&shared)).is_err() {
            reference.save(&self.out.join(&shared))?;
        }
        if let Ok(package) = Package::load(&self.release, &reference) {
            package.save_beside(&self.out.join(&shared), &reference)?;
        }
        planned
            .iter()
            .map(|(_, before, device, data)| self.write(device, *before, &reference, data))
            .collect()
    }

    fn plan(
        &self,
        identity: &Identity,
        old: Option<&Device>,
        reference: &Path,
        data: &PerDeviceBytes,
    ) -> Result<Device> {
        let id = identity.id.to_string();
        let mut settings =
            identity.applied_to(old.map_or(identity.default_settings(), |old| old.settings))?;
        let kept = old
            .filter(|old| old.settings.address == settings.address)
            .and_then(|old| old.file.address.clone());
        let mut file = DeviceFile {
            id: Some(id.clone()),
            generation: old.map_or(1, |old| old.file.generation),
            platform: Platform::Sel4,
            address: identity.address.clone().or(kept).or(identity.address_with(&settings)),
            key: old.map_or("device.key".into(), |old| old.file.key.clone()),
            reference: Path::new("..").join(reference),
            data: part_files(data),
        };
        if let Some(old) = old {
            let old_id = old.settings.id();
            ensure!(old_id == id, "the id {id} differs only in letter case from {old_id}");
            ensure!(
                self.update || (old.settings == settings && old.file == file),
                "{id} exists, with other settings, data or release; choose another id, or use --update"
            );
        }
        let generation = match self.rotation {
            Rotation::Keep => file.generation,
            _ if old.is_none() => bail!("{id} does not exist, so it has no key to rotate"),
            Rotation::Next => {
                file.generation.checked_add(1).context("it has no next generation")?
            }
            Rotation::To(generation) => generation.max(file.generation),
        };
        if generation != file.generation {
            file.generation = generation;
            file.key = format!("device.{generation}.key").into();
        }
        settings.generation.set(generation);
        Ok(Device { file, settings })
    }

    fn write(
        &self,
        new: &Device,
        old: Option<&Device>,
        reference: &Reference,
        data: &PerDeviceBytes,
    ) -> Result<Outcome> {
        if old == Some(new) {
            return Ok(Outcome::Unchanged);
        }
        let folder = self.out.join(new.settings.id());
        make_folder(&folder)?;
        let path = folder.join(&new.file.key);
        let key = match &self.fleet_secret {
            // Fail if an existing key has gone missing, and never replace it silently.
            _ if old.is_some_and(|old| old.file.key == new.file.key) => key::load(&path)?,
            Some(secret) => {
                let derived = DeviceKey::new(derive(secret, "device", &new.settings));
                key::load_or_save(&path, &derived)?
            }
            None => key::load_or_create(&path)?,
        };
        let seed = match &self.fleet_secret {
            Some(secret) => derive(secret, "vault", &new.settings),
            None => identity::random_seed()?,
        };
        let new_data = reference.write_per_device_bytes(data, &folder)?;
        identity::write(&folder, &new.file, &new.settings, &key, seed)?;
        Ok(old.map_or(Outcome::Made, |old| Outcome::Changed {
            identity: new_data || old.settings != new.settings,
        }))
    }

    fn load_fleet(&self) -> Result<Fleet> {
        let mut fleet = Fleet::new();
        for entry in fs::read_dir(&self.out)? {
            let folder = entry?.path();
            if !folder.join("device.toml").exists() {
                continue;
            }
            let mut file = DeviceFile::load(&folder.join("device.toml"))?;
            let paths = [&mut file.key, &mut file.reference].into_iter();
            for path in paths.chain(file.data.values_mut()) {
                *path = path.strip_prefix(&folder).map_or(path.clone(), Into::into);
            }
            let mut settings = identity::read_settings(&folder)?;
            // After a crash between writing the two files, `device.toml` says which key is in
            // force.
            settings.generation.set(file.generation);
            fleet.insert(settings.id().to_lowercase(), Device { file, settings });
        }
        Ok(fleet)
    }
}

impl Device {
    /// Describes the addresses that no other device may have. The IP address of a device behind
    /// NAT is left out, since that device is in a network of its own.
    fn addresses(&self) -> impl Iterator<Item = String> {
        let mac = format!("the Ethernet address {}", MacAddress(self.settings.mac));
        let ip = specified(self.settings.address).filter(|_| self.settings.check_in().is_none());
        let ip = ip.map(|ip| format!("the ip {ip}"));
        let host = self.file.address.as_ref().map(|at| format!("the address {at}").to_lowercase());
        [mac].into_iter().chain(ip).chain(host)
    }
}

fn derive<const N: usize>(secret: &DeviceKey, purpose: &str, settings: &Settings) -> [u8; N] {
    let info = format!("{purpose} {} {}", settings.id(), settings.generation);
    let mut bytes = [0; N];
    let hkdf = Hkdf::<Sha256>::new(Some(b"HYDRA fleet 1"), secret.expose());
    hkdf.expand(info.as_bytes(), &mut bytes).expect("HKDF can give up to 8,160 bytes");
    bytes
}
