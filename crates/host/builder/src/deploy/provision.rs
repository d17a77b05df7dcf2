//! Makes devices, each a folder named for its id. Every step can be run again after a crash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hkdf::Hkdf;
use hydra_files::{DeviceFile, Reference, key};
use hydra_identity::{Settings, specified};
use hydra_protocol::{DeviceKey, Platform};
use sha2::Sha256;

use super::data::OwnData;
use super::folder::make_folder;
use super::identity::{self, Identity, MacAddress};

/// No id can have this name.
const REFERENCES: &str = "_references";

/// Which generation of its key a device is to have.
#[derive(Clone, Copy)]
pub enum Rotation {
    /// The one that it has.
    Keep,
    /// The one after that.
    Next,
    /// This one, if it has an earlier one.
    To(u32),
}

/// What became of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is new.
    Made,
    /// It was there already, as asked for.
    Unchanged,
    /// Its files have changed.
    Changed {
        /// Whether the board needs the new `identity.bin`, or the new file of its own bytes.
        identity: bool,
    },
}

/// How to provision.
pub struct Provisioning {
    /// The release's folder. Only its reference is read.
    pub release: PathBuf,
    /// The folder of devices.
    pub out: PathBuf,
    /// Derives the keys. Without it they are random.
    pub fleet_secret: Option<DeviceKey>,
    /// Whether a device that exists may get other settings or another release.
    pub update: bool,
    /// A file for each per-device part, by name. `{id}` in a path stands for the device's.
    pub data: Vec<(String, String)>,
    /// Whether it gets a new key.
    pub rotation: Rotation,
}

/// A device's files. Paths are relative to its folder.
#[derive(Clone, PartialEq)]
struct Device {
    file: DeviceFile,
    settings: Settings,
}

/// Devices by id in lower case, since some file systems tell no more.
type Fleet = BTreeMap<String, Device>;

impl Provisioning {
    /// Provisions all of them, having checked all of them. Each comes with its place, for errors.
    pub fn run(&self, identities: &[(String, Identity)]) -> Result<Vec<Outcome>> {
        let reference = Reference::load(&self.release.join("reference.bin"))?;
        let shared =
            Path::new(REFERENCES).join(hex::encode(reference.release())).with_extension("bin");
        make_folder(&self.out.join(REFERENCES))?;
        let lock = File::open(self.out.join(REFERENCES))?;
        lock.lock().context("cannot lock the folder of devices")?;

        let old = self.load_fleet()?;
        let (mut new, mut planned) = (Fleet::new(), Vec::new());
        for (place, identity) in identities {
            let name = identity.id.to_string().to_lowercase();
            let folder = self.out.join(identity.id.to_string());
            let own = OwnData::gather(
                &reference,
                &self.data,
                &folder,
                old.get(&name).map(|old| &old.file),
            );
            let own = own.context(place.clone())?;
            let device =
                self.plan(identity, old.get(&name), &shared, &own).context(place.clone())?;
            ensure!(
                new.insert(name.clone(), device.clone()).is_none(),
                "{place}: the id {} is given twice",
                identity.id
            );
            planned.push((place, name, device, own));
        }
        let mut owners: HashMap<String, &str> = HashMap::new();
        for (_, device) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
            owners.extend(device.claims().map(|claim| (claim, device.settings.id())));
        }
        for (place, _, device, _) in &planned {
            for claim in device.claims() {
                if let Some(owner) = owners.insert(claim.clone(), device.settings.id()) {
                    bail!("{place}: {owner} has {claim} already; give each device its own");
                }
            }
        }

        if Reference::load(&self.out.join(&shared)).is_err() {
            reference.save(&self.out.join(&shared))?;
        }
        planned
            .iter()
            .map(|(_, name, device, own)| self.write(device, old.get(name), own))
            .collect()
    }

    fn plan(
        &self,
        identity: &Identity,
        old: Option<&Device>,
        reference: &Path,
        own: &OwnData,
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
            data: own.names(),
        };
        if let Some(old) = old {
            ensure!(
                old.settings.id() == id,
                "the id {id} differs only in letter case from {}",
                old.settings.id()
            );
            ensure!(
                self.update || (old.settings, &old.file) == (settings, &file),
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

    fn write(&self, device: &Device, old: Option<&Device>, own: &OwnData) -> Result<Outcome> {
        if old == Some(device) {
            return Ok(Outcome::Unchanged);
        }
        let folder = self.out.join(device.settings.id());
        make_folder(&folder)?;
        let path = folder.join(&device.file.key);
        let key = match &self.fleet_secret {
            // A key that has gone missing must not be replaced by another in silence.
            _ if old.is_some_and(|old| old.file.key == device.file.key) => key::load(&path)?,
            Some(secret) => key::load_or_save(
                &path,
                &DeviceKey::new(derive(secret, "device", &device.settings)),
            )?,
            None => key::load_or_create(&path)?,
        };
        let seed = match &self.fleet_secret {
            Some(secret) => derive(secret, "vault", &device.settings),
            None => identity::random_seed()?,
        };
        let new_data = own.write(&folder)?;
        identity::write(&folder, &device.file, &device.settings, &key, seed)?;
        Ok(old.map_or(Outcome::Made, |old| Outcome::Changed {
            identity: new_data || old.settings != device.settings,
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
            for path in
                [&mut file.key, &mut file.reference].into_iter().chain(file.data.values_mut())
            {
                *path = path.strip_prefix(&folder).map_or(path.clone(), Into::into);
            }
            let mut settings = identity::read_settings(&folder)?;
            // After a crash between the two files, `device.toml` says which key is in force.
            settings.generation.set(file.generation);
            fleet.insert(settings.id().to_lowercase(), Device { file, settings });
        }
        Ok(fleet)
    }
}

impl Device {
    /// What no other device may have. Those behind NAT are in networks of their own.
    fn claims(&self) -> impl Iterator<Item = String> {
        let ip = specified(self.settings.address).filter(|_| self.settings.check_in().is_none());
        let claims = [
            Some(format!("the Ethernet address {}", MacAddress(self.settings.mac))),
            ip.map(|ip| format!("the ip {ip}")),
            self.file
                .address
                .as_ref()
                .map(|address| format!("the address {address}").to_lowercase()),
        ];
        claims.into_iter().flatten()
    }
}

fn derive<const N: usize>(secret: &DeviceKey, purpose: &str, settings: &Settings) -> [u8; N] {
    let info = format!("{purpose} {} {}", settings.id(), settings.generation);
    let mut bytes = [0; N];
    let hkdf = Hkdf::<Sha256>::new(Some(b"HYDRA fleet 1"), secret.expose());
    hkdf.expand(info.as_bytes(), &mut bytes).expect("HKDF can give up to 8,160 bytes");
    bytes
}
