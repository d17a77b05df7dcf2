//! Parses the `domain.toml` files, which the build script has compiled in.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;

/// The domains that the builder treats specially.
pub const ATTEST: &str = "attest";
pub const FAULT_HANDLER: &str = "fault-handler";
pub const INSPECTOR: &str = "inspector";
pub const DRIVER: &str = "driver";
pub const NET: &str = "net";
pub const RECOVERY: &str = "recovery";
pub const TOKEN: &str = "token";
pub const VAULT: &str = "vault";

/// All of HYDRA's domains, in order of name.
pub static SPECS: LazyLock<Vec<DomainSpec>> = LazyLock::new(|| {
    let files: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/domains.rs"));
    let parse = |(name, text): &(&str, &str)| {
        let spec =
            toml::from_str(text).unwrap_or_else(|error| panic!("pds/{name}/domain.toml: {error}"));
        DomainSpec { name: (*name).into(), ..spec }
    };
    files.iter().map(parse).collect()
});

/// A budget and its period, in microseconds.
pub type Budget = (u64, u64);

/// Facts of which at least one must hold. An empty list always holds. The facts are:
///
/// - the name of each device that HYDRA drives, and of each of its domains that is there;
/// - `sddf`, if HYDRA shares the application's network, and `sddf-disk`, if it shares its disk;
/// - `generic`, on a board of that family, and `seed`, if the board's boot loader gives one;
/// - `own-boot-id`, unless the application gives the boot id.
pub type When = Vec<String>;

/// The services that need an element, as `hydra:for` lists them. `None` means that all images do.
pub type Purpose = Option<String>;

pub fn holds(when: &When, facts: &BTreeSet<&str>) -> bool {
    when.is_empty() || when.iter().any(|fact| facts.contains(fact.as_str()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DomainSpec {
    /// The name of the domain's folder.
    #[serde(skip)]
    pub name: String,
    /// The comment above the domain's element in a description.
    pub about: String,
    /// The size of the stack in bytes, if it is not Microkit's default.
    pub stack: Option<u64>,
    /// Attest and the fault handler are trusted without saying so.
    pub trust: Option<Trust>,
    #[serde(rename = "for")]
    pub purpose: Purpose,
    /// Whether the domain is a child of the fault handler, which restarts it.
    #[serde(default)]
    pub supervised: bool,
    /// The memory regions that are measured under locks, and `code` for the program.
    #[serde(default)]
    pub attestable: Vec<String>,
    #[serde(default)]
    pub devices: Vec<DeviceSpec>,
    /// The memory regions that the domain declares. Any domain may map them.
    #[serde(default)]
    pub regions: Vec<RegionSpec>,
    #[serde(default)]
    pub maps: Vec<MapSpec>,
    #[serde(default)]
    pub channels: Vec<EndSpec>,
    /// The domain's scheduling in `system.xml`, if it appears there.
    pub demo: Option<Demo>,
    /// The domain's scheduling in a user's system, if `integrate` adds it.
    pub integrated: Option<Integrated>,
}

/// Why the audit lets a domain do what could defeat attestation.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    Trusted,
    SteersDma,
}

/// A device of `board.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceSpec {
    pub name: String,
    pub vaddr: u64,
    /// The channel id of the device's first interrupt.
    pub irq_id: Option<u8>,
    /// Whether a board may lack the device.
    #[serde(default)]
    pub optional: bool,
    #[serde(rename = "for")]
    pub purpose: Purpose,
}

/// A memory region, with either a size or a file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegionSpec {
    pub name: String,
    pub size: Option<u64>,
    pub prefill: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MapSpec {
    /// The name of a [`RegionSpec`], or of a `hydra:fill` region.
    pub region: String,
    pub vaddr: u64,
    pub perms: String,
    /// The program's name for the mapping, if that is not the memory region's.
    #[serde(rename = "as")]
    pub symbol: Option<String>,
    #[serde(default)]
    pub when: When,
    #[serde(rename = "for")]
    pub purpose: Purpose,
}

/// One end of a channel, which is joined to the other end of the same name if the system has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndSpec {
    pub name: String,
    pub id: u8,
    /// Whether this domain may call the other.
    #[serde(default)]
    pub pp: bool,
    /// Whether this domain may notify the other.
    #[serde(default = "yes")]
    pub notify: bool,
    /// Whether this domain accepts notifications. If not, the other may not send any.
    #[serde(default = "yes")]
    pub listens: bool,
    #[serde(default)]
    pub when: When,
    #[serde(rename = "for")]
    pub purpose: Purpose,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demo {
    pub priority: u64,
    pub budget: Option<Budget>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Integrated {
    #[serde(default)]
    pub when: When,
    pub band: Band,
    /// The domain's priority, counted from the lowest of its band.
    pub rank: u64,
    pub budget: Option<Budget>,
}

/// A run of priorities that `integrate` keeps free for HYDRA.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Band {
    /// The priorities between the application's `background` domains and its others.
    Middle,
    /// The priorities above all of the application's.
    Top,
}

impl Band {
    /// Returns how many priorities the band takes.
    pub fn width(self) -> u64 {
        let places = SPECS.iter().filter_map(|spec| spec.integrated.as_ref());
        places.filter(|place| place.band == self).map(|place| place.rank + 1).max().unwrap_or(0)
    }
}
