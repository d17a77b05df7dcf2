//! Parses a device's id and network settings as people type them, and writes `identity.bin`.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use hydra_files::sheet::Row;
use hydra_files::typed::Address;
use hydra_files::{DeviceFile, FileError, Visibility};
use hydra_identity::{
    File, ID_RULE, MAX_ID, Record, Secrets, Settings, id_field, parse_id, specified,
};
use hydra_protocol::{DEFAULT_PORT, DeviceKey, Keys};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, IntoBytes};
use zeroize::Zeroizing;

/// A device's settings, without its key. A setting that is left out keeps its old value.
#[derive(Args, Clone)]
pub struct Identity {
    /// The device's name
    #[arg(long, default_value = "development", hide_default_value = true)]
    pub id: Id,
    /// Where the verifier will reach the device [default: its --ip]
    #[arg(long, value_name = "HOST:PORT")]
    pub address: Option<Address>,
    /// The device's Ethernet address [default: a local one, made from the id]
    #[arg(long)]
    pub mac: Option<MacAddress>,
    /// The device's IPv4 address, or `dhcp` [default: dhcp]
    #[arg(long, value_name = "ADDRESS/PREFIX")]
    pub ip: Option<StaticIp>,
    /// The router, with --ip
    #[arg(long, value_name = "ADDRESS")]
    pub gateway: Option<Ipv4Addr>,
    /// The verifier at which the device checks in from behind NAT, or `none` [default: none]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub check_in: Option<CheckIn>,
}

/// A device's name.
#[derive(Clone, Copy)]
pub struct Id([u8; MAX_ID]);

/// A unicast Ethernet address.
#[derive(Clone, Copy)]
pub struct MacAddress(pub [u8; 6]);

/// A host's IPv4 address with the length of its network prefix, or zeros for DHCP.
#[derive(Clone, Copy)]
pub struct StaticIp(Ipv4Addr, u8);

/// A verifier's address, or zeros for none.
#[derive(Clone, Copy)]
pub struct CheckIn(SocketAddrV4);

impl MacAddress {
    /// Returns a locally administered address that depends only on `name`.
    pub(super) fn derived_from(name: &[u8]) -> Self {
        const LOCAL_UNICAST: u8 = 2;
        let digest = Sha256::digest(name);
        let mut mac: [u8; 6] = std::array::from_fn(|index| digest[index]);
        mac[0] = mac[0] & !3 | LOCAL_UNICAST;
        Self(mac)
    }
}

impl Identity {
    /// The headings of a list of devices.
    pub const COLUMNS: [&str; 6] = ["id", "address", "mac", "ip", "gateway", "check-in"];

    /// Returns the identity of a device that uses DHCP.
    pub fn new(id: Id) -> Self {
        Self { id, address: None, mac: None, ip: None, gateway: None, check_in: None }
    }

    /// Parses a row of a list of devices.
    pub fn from_row(row: &Row) -> Result<Self, FileError> {
        Ok(Self {
            id: row.parse("id")?.ok_or_else(|| row.error("it has no id"))?,
            address: row.parse("address")?,
            mac: row.parse("mac")?,
            ip: row.parse("ip")?,
            gateway: row.parse("gateway")?,
            check_in: row.parse("check-in")?,
        })
    }

    pub(super) fn default_settings(&self) -> Settings {
        Settings {
            id: self.id.0,
            generation: 1.into(),
            mac: MacAddress::derived_from(&self.id.0).0,
            port: DEFAULT_PORT.into(),
            ..Settings::new_zeroed()
        }
    }

    pub(super) fn applied_to(&self, mut settings: Settings) -> Result<Settings> {
        settings.mac = self.mac.map_or(settings.mac, |mac| mac.0);
        if let Some(StaticIp(address, prefix)) = self.ip {
            settings.address = address.octets();
            settings.prefix = prefix;
            if address.is_unspecified() {
                settings.gateway = [0; _];
            }
        }
        settings.gateway = self.gateway.map_or(settings.gateway, |gateway| gateway.octets());
        if let Some(CheckIn(at)) = self.check_in {
            settings.check_in_address = at.ip().octets();
            settings.check_in_port = at.port().into();
        }

        let mask = !u32::MAX.unbounded_shr(settings.prefix.into());
        let is_local =
            |other: Ipv4Addr| (other.to_bits() ^ u32::from_be_bytes(settings.address)) & mask == 0;
        match (specified(settings.address), specified(settings.gateway), settings.check_in()) {
            (None, gateway, _) => ensure!(gateway.is_none(), "a gateway needs a static ip"),
            (_, Some(gateway), _) => {
                ensure!(is_local(gateway), "the gateway {gateway} is not in the ip's network")
            }
            (_, None, Some(at)) => {
                ensure!(is_local(*at.ip()), "checking in at {at} needs a gateway")
            }
            (_, None, None) => {}
        }
        Ok(settings)
    }

    pub(super) fn address_with(&self, settings: &Settings) -> Option<Address> {
        // The verifier cannot reach a device behind NAT at the device's own address.
        let own = specified(settings.address).filter(|_| settings.check_in().is_none());
        self.address.clone().or(own.map(|ip| SocketAddr::from((ip, settings.port.get())).into()))
    }
}

/// Writes `identity.bin` and then `device.toml`, whose presence says that the device is complete.
///
/// `new_seed` becomes the vault's seed if the identity does not have this key yet.
pub fn write(
    folder: &Path,
    file: &DeviceFile,
    settings: &Settings,
    key: &DeviceKey,
    new_seed: [u8; 16],
) -> Result<()> {
    let secrets = secrets(folder, key, new_seed);
    let records = File { secret: Record::new(&secrets), settings: Record::new(settings) };
    hydra_files::replace(&folder.join("identity.bin"), records.as_bytes(), Visibility::Secret)?;
    Ok(file.save(&folder.join("device.toml"))?)
}

/// Returns the secrets for `key`. If the folder has an earlier identity, its vault root is carried
/// over, so that the vault's store still opens.
fn secrets(folder: &Path, key: &DeviceKey, new_seed: [u8; 16]) -> Secrets {
    let old = Zeroizing::new(std::fs::read(folder.join("identity.bin")).unwrap_or_default());
    let old = File::ref_from_bytes(&old).ok().and_then(|file| file.secret.open::<Secrets>());
    let vault_root = match old {
        Some(old) if old.key == *key.expose() => return *old,
        Some(old) if old.vault_root == [0; 32] => *Keys::new(&DeviceKey::new(old.key)).vault_root(),
        Some(old) => old.vault_root,
        None => [0; _],
    };
    Secrets { key: *key.expose(), vault_root, vault_seed: new_seed }
}

/// Draws a seed for a vault from the host's generator.
pub fn random_seed() -> Result<[u8; 16]> {
    let mut seed = [0; _];
    getrandom::fill(&mut seed).ok().context("the host gave no randomness for the vault's seed")?;
    Ok(seed)
}

pub fn read_settings(folder: &Path) -> Result<Settings, FileError> {
    let path = folder.join("identity.bin");
    let fix = "restore it from the device or a backup";
    let bytes = Zeroizing::new(hydra_files::read(&path, 1 << 20, fix)?);
    let settings = File::ref_from_bytes(&bytes).ok().and_then(|file| file.settings.open());
    let problem = "it is damaged, or of a later version";
    settings.copied().ok_or_else(|| FileError::new(&path, problem, fix))
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        id_field(text.trim()).map(Self).context(ID_RULE)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(parse_id(&self.0).unwrap_or_default())
    }
}

impl FromStr for MacAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut mac = [0; 6];
        let parsed = hex::decode_to_slice(text.replace([':', '-', '.', ' '], ""), &mut mac).is_ok();
        ensure!(
            parsed && mac[0] & 1 == 0 && mac != [0; 6],
            "{text:?} is not a unicast address like 02:00:5e:10:00:07"
        );
        Ok(Self(mac))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl FromStr for StaticIp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("dhcp") {
            return Ok(Self(Ipv4Addr::UNSPECIFIED, 0));
        }
        let parts = text.split_once('/').and_then(|(ip, prefix)| {
            Some(Self(ip.trim().parse().ok()?, prefix.trim().parse().ok()?))
        });
        parts
            .filter(|Self(ip, prefix)| is_host(*ip) && *prefix <= 32)
            .context("write a host's IPv4 address and prefix length, as in 192.0.2.7/24")
    }
}

impl FromStr for CheckIn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)));
        }
        let Address { host, port } = text.parse()?;
        let ip = host.parse().ok().filter(|ip| is_host(*ip));
        let ip = ip.context("give an IPv4 address, since a device has no DNS")?;
        Ok(Self(SocketAddrV4::new(ip, port)))
    }
}

fn is_host(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast())
}
