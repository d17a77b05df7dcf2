//! `device …`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Subcommand};
use hydra_files::typed::Address;

use super::import::{self, Overrides};
use super::output::{Format, Table, say};
use super::sources::Sources;
use crate::fleet::status::{Filter, or_dash};
use crate::fleet::{name, note};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Enrol one device
    Add {
        /// Its device.toml, or the folder that has it
        file: PathBuf,
        /// Call it this, whatever the file says
        #[arg(long)]
        id: Option<String>,
        /// Put it in this group [default: default]
        #[arg(long, value_name = "NAME", value_parser = name)]
        group: Option<String>,
        /// Reach it here, whatever the file says
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<Address>,
    },
    /// Enrol or update many devices: all of them or, if one is bad, none
    Import {
        #[command(flatten)]
        sources: Sources,
        /// Put those that a CSV gives no group in this one
        #[arg(long, value_name = "NAME", value_parser = name)]
        group: Option<String>,
    },
    /// List the devices
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        format: Format,
    },
    /// Show a device, its verdict and its findings
    Show {
        device: String,
        #[command(flatten)]
        format: Format,
    },
    /// Change a device's group or address
    #[command(group = ArgGroup::new("changes").required(true).multiple(true))]
    Set {
        device: String,
        /// Move it to this group
        #[arg(long, value_name = "NAME", value_parser = name, group = "changes")]
        group: Option<String>,
        /// Reach it here
        #[arg(long, value_name = "HOST:PORT", group = "changes")]
        address: Option<Address>,
        /// Wait for it to check in
        #[arg(long, conflicts_with = "address", group = "changes")]
        no_address: bool,
    },
    /// Forget a device, and its history
    Remove { device: String },
    /// Stop trusting a device's key, at once and for good
    Revoke {
        device: String,
        /// Why. It goes into the history
        #[arg(long, value_name = "TEXT", value_parser = note)]
        note: Option<String>,
    },
    /// Accept the next generation of devices' keys, and keep their history
    Rekey {
        #[command(flatten)]
        sources: Sources,
        /// The device's id in the fleet, if its file has another
        #[arg(long)]
        id: Option<String>,
    },
}

impl Command {
    pub fn run(self, db: &Path) -> Result<()> {
        match self {
            Self::Add { file, id, group, address } => {
                let entries = Sources { paths: vec![file], from: None }.read()?;
                ensure!(
                    entries.len() == 1,
                    "that is {} devices; use `device import`",
                    entries.len()
                );
                import::enrol(db, entries, &Overrides { id, group, address })
            }
            Self::Import { sources, group } => {
                import::enrol(db, sources.read()?, &Overrides { group, ..Overrides::default() })
            }
            Self::Rekey { sources, id } => {
                import::rekey(db, sources.read()?, &Overrides { id, ..Overrides::default() })
            }
            Self::List { filter, format } => list(db, &filter, &format),
            Self::Show { device, format } => {
                let device = Store::open(db)?
                    .read_live(|s, run| s.device_status(s.device_number(&device)?, run))?;
                format.print(&device, Table::device)
            }
            Self::Set { device, group, address, no_address } => {
                Store::open(db)?.change(|store| {
                    let number = store.device_number(&device)?;
                    if address.is_some() || no_address {
                        store.set_address(number, address.as_ref())?;
                    }
                    group.map_or(Ok(()), |group| store.set_group(number, &group))
                })?;
                say(format!("Changed {device}."))
            }
            Self::Remove { device } => {
                Store::open(db)?.change(|store| store.remove(store.device_number(&device)?))?;
                say(format!("Removed {device}."))
            }
            Self::Revoke { device, note } => {
                Store::open(db)?
                    .change(|store| store.revoke(store.device_number(&device)?, note.as_deref()))?;
                say(format!("The key of {device} is revoked. `device rekey` accepts its next one."))
            }
        }
    }
}

fn list(db: &Path, filter: &Filter, format: &Format) -> Result<()> {
    let mut devices =
        Store::open(db)?.read_live(|store, run| store.fleet_status(filter, run))?.devices;
    devices.sort_by(|a, b| a.id.cmp(&b.id));
    format.print(&devices, |table, devices| {
        table.headings("DEVICE, GROUP, PLATFORM, ADDRESS, KEY, RELEASE, TARGET");
        for device in devices {
            let key = if device.revoked { "revoked".into() } else { device.generation.to_string() };
            let [release, target] = [&device.release, &device.target].map(or_dash);
            table.row(&[
                &device.id,
                &device.group,
                &device.platform,
                &or_dash(&device.address),
                &key,
                &release,
                &target,
            ]);
        }
    })
}
