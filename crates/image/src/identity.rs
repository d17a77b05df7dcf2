//! Makes a release into one device: its key, boot counter and addresses.

use std::net::Ipv4Addr;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use hydra_boot_id::Record;
use hydra_files::typed::Address;
use hydra_files::{DeviceFile, Visibility, key};
use hydra_manifest::{Labels, List, Network, Secret};
use hydra_protocol::{DEFAULT_PORT, Platform};
use zerocopy::FromZeros;

use crate::Release;
use crate::system::Fill;

/// What sets a device apart, besides its key.
pub struct Identity {
    /// Where the verifier will reach it.
    pub address: Address,
    /// Its own address, if it is not to use DHCP.
    pub ip: Option<StaticIp>,
    /// The router for a static address.
    pub gateway: Option<Ipv4Addr>,
    /// What its console prints once it is ready.
    pub hint: String,
}

/// A host's IPv4 address with the length of its network prefix.
#[derive(Clone, Copy, Debug)]
pub struct StaticIp(Ipv4Addr, u8);

impl FromStr for StaticIp {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('/').and_then(|(ip, prefix)| {
            Some(Self(ip.trim().parse().ok()?, prefix.trim().parse().ok()?))
        });
        parts
            .filter(|Self(ip, _)| !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast()))
            .filter(|Self(_, prefix)| *prefix <= 32)
            .context("write a host's IPv4 address and prefix length, as in 192.0.2.7/24")
    }
}

impl Release {
    /// Writes a device's files into `folder`. A key or boot counter already there is kept.
    pub fn write_device(&self, identity: &Identity, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let device = DeviceFile {
            platform: Platform::Sel4,
            address: identity.address.clone(),
            key: "device.key".into(),
            reference: "reference.bin".into(),
        };
        let key = key::load_or_create(&folder.join(&device.key))?;

        let mut image = self.image.clone();
        self.fills.write(&mut image, Fill::Secret, &Secret { key: *key.expose() })?;
        self.fills.write(&mut image, Fill::Network, &self.network(identity))?;
        self.fills.write(&mut image, Fill::Labels, &self.labels(identity)?)?;

        let mut epoch = [0; _];
        getrandom::fill(&mut epoch).ok().context("the host gave no randomness for an epoch")?;
        let counter = [Record { epoch, count: 0 }.encode(); 2];
        hydra_files::create(
            &folder.join("counter.img"),
            counter.as_flattened(),
            Visibility::Public,
        )?;
        hydra_files::replace(&folder.join("loader.img"), image.bytes(), Visibility::Secret)?;
        let layout = serde_json::to_vec(&self.layout)?;
        hydra_files::replace(&folder.join("layout.json"), &layout, Visibility::Public)?;
        self.reference().save(&folder.join(&device.reference))?;
        Ok(device.save(&folder.join("device.toml"))?)
    }

    fn network(&self, identity: &Identity) -> Network {
        let StaticIp(address, prefix) = identity.ip.unwrap_or(StaticIp(Ipv4Addr::UNSPECIFIED, 0));
        Network {
            mac: self.mac,
            port: DEFAULT_PORT.into(),
            address: address.octets(),
            gateway: identity.gateway.unwrap_or(Ipv4Addr::UNSPECIFIED).octets(),
            prefix,
        }
    }

    fn labels(&self, identity: &Identity) -> Result<Labels> {
        let mut labels = Labels::new_zeroed();
        labels.hint =
            List::new(identity.hint.as_bytes()).context("the hint is over 1,024 bytes")?;
        for (id, label) in (0..).zip(&mut labels.children) {
            let name = self.reference().supervised(id).unwrap_or_default();
            *label = List::new(name.as_bytes()).context("a domain's name is too long")?;
        }
        Ok(labels)
    }
}
