//! The `device` commands, which enrol a fleet's devices and look after their keys.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hydra_files::typed::Address;
use hydra_verifier::fleet::import::{Entry, Mode, Overrides, Sources, Warning};
use hydra_verifier::fleet::model::{DeviceStatus, Filter, name};
use hydra_verifier::fleet::rules::Admitted;
use hydra_verifier::fleet::{Action, Database};
use hydra_verifier::text::{count, or_dash};

use crate::arguments::{FilterArguments, warn_if_exposed};
use crate::operate::Devices;
use crate::output::{Format, Table, say, warn};

#[derive(Subcommand)]
pub enum Command {
    /// Enrol one device
    Add {
        /// The device's device.toml, or the folder that has it
        file: PathBuf,
        /// Use this id instead of the one in the file
        #[arg(long)]
        id: Option<String>,
        /// Put the device in this group [default: default]
        #[arg(long, value_name = "NAME", value_parser = name)]
        group: Option<String>,
        /// Use this address instead of the one in the file
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<Address>,
    },
    /// Enrol or update many devices. If one is bad, none is changed
    Import {
        #[command(flatten)]
        sources: SourceArguments,
        /// The group for the devices to which a CSV file gives none
        #[arg(long, value_name = "NAME", value_parser = name)]
        group: Option<String>,
    },
    /// List the devices
    List {
        #[command(flatten)]
        filter: FilterArguments,
        #[command(flatten)]
        format: Format,
    },
    /// Show a device, its verdict and its findings
    Show {
        device: String,
        #[command(flatten)]
        format: Format,
    },
    /// Change devices' group or address
    ///
    /// After an id, --group is the group to move to. Without an id, --group selects devices.
    Set {
        #[command(flatten)]
        devices: Devices,
        /// Move the devices to this group
        #[arg(long, value_name = "NAME")]
        to_group: Option<String>,
        /// Reach the device at this address
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<Address>,
        /// Forget the devices' addresses, and wait for them to check in
        #[arg(long, conflicts_with = "address")]
        no_address: bool,
    },
    /// Forget a device, and its history
    Remove { device: String },
    /// Stop trusting devices' keys, at once and for good
    Revoke {
        #[command(flatten)]
        devices: Devices,
        /// The reason, which goes into the history
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Accept the next generation of devices' keys, and keep their history
    Rekey {
        #[command(flatten)]
        sources: SourceArguments,
        /// The device's id in the fleet, if its file has another
        #[arg(long)]
        id: Option<String>,
    },
}

#[derive(Args)]
pub struct SourceArguments {
    /// Device files, folders from `hydra-image provision`, or CSV files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where ID/device.toml is, for a CSV row without a key [default: beside the CSV]
    #[arg(long, value_name = "FOLDER")]
    from: Option<PathBuf>,
}

impl SourceArguments {
    fn read(self) -> Result<Vec<Entry>> {
        Sources { paths: self.paths, from: self.from }.read(&mut |warning| match warning {
            Warning::Exposed(file) => warn_if_exposed(file),
            Warning::IgnoredColumn(sheet, heading) => {
                warn(format!("{}: the column {heading:?} is ignored", sheet.display()));
            }
        })
    }
}

impl Command {
    pub fn run(self, db: &Database) -> Result<()> {
        match self {
            Self::Add { file, id, group, address } => {
                let entries = SourceArguments { paths: vec![file], from: None }.read()?;
                let found = entries.len();
                ensure!(found == 1, "that is {found} devices; use `device import`");
                enrol(db, entries, &Overrides { id, group, address })
            }
            Self::Import { sources, group } => {
                enrol(db, sources.read()?, &Overrides { group, ..Overrides::default() })
            }
            Self::Rekey { sources, id } => {
                rekey(db, sources.read()?, &Overrides { id, ..Overrides::default() })
            }
            Self::List { filter, format } => list(db, &filter.into(), &format),
            Self::Show { device, format } => {
                let device = db.open()?.read(|view| view.device_status(view.device(&device)?))?;
                format.print(&device, Table::device)
            }
            Self::Set { mut devices, to_group, address, no_address } => {
                let has_ids = !devices.fleet.ids.is_empty();
                let group = to_group.or_else(|| devices.fleet.filter.group.take_if(|_| has_ids));
                let group = group.as_deref().map(name).transpose()?;
                let address = (address.is_some() || no_address).then_some(address);
                let is_any = group.is_some() || address.is_some();
                ensure!(is_any, "say what to change, with --to-group, --address or --no-address");
                devices.act(db, Action::Set { group, address })?.report("change", "Changed", "")
            }
            Self::Remove { device } => {
                db.open()?.change(|edit| edit.remove(&device))?;
                say(format!("Removed {device}."))
            }
            Self::Revoke { devices, note } => {
                let advice = " `device rekey` accepts a device's next key.";
                devices.act(db, Action::Revoke(note))?.report("revoke", "Revoked", advice)
            }
        }
    }
}

fn enrol(db: &Database, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let done = db.create()?.change(|edit| edit.import(entries, overrides, Mode::Enrol))?;
    let updated = match done.devices - done.new {
        0 => String::new(),
        known => format!(" and updated {known}"),
    };
    say(format!("Enrolled {}{updated}.{}", count(done.new, "device"), describe(done.admitted)))
}

fn rekey(db: &Database, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let done = db.open()?.change(|edit| edit.import(entries, overrides, Mode::Rekey))?;
    let devices = count(done.devices, "device");
    say(format!("Accepted new keys for {devices}.{}", describe(done.admitted)))
}

fn describe(Admitted { to_groups, to_devices, retired, outdated }: Admitted) -> String {
    let sentences = [
        (to_groups, " Made {} of a release to a group.", "assignment"),
        (to_devices, " Assigned to {} a release that the group does not have.", "device"),
        (retired, " The release of {} is retired, and will not pass.", "device"),
        (
            outdated,
            " Did not assign to {} a release that a roll-out has replaced; see `reference assign`.",
            "device",
        ),
    ];
    let true_ones = sentences.iter().filter(|(number, ..)| *number > 0);
    true_ones.map(|(number, text, noun)| text.replace("{}", &count(*number, noun))).collect()
}

fn list(db: &Database, filter: &Filter, format: &Format) -> Result<()> {
    let mut devices = db.open()?.read(|view| view.fleet_status(filter))?.devices;
    devices.sort_by(|a, b| a.id.cmp(&b.id));
    format.print(&devices, |table, devices| {
        table.headings("DEVICE, GROUP, PLATFORM, ADDRESS, KEY, RELEASE, TARGET");
        for device in devices {
            let key = if device.revoked { "revoked".into() } else { device.generation.to_string() };
            let DeviceStatus { id, group, platform, address, release, target, .. } = device;
            let address = or_dash(address);
            table.row(&[id, group, platform, &address, &key, &or_dash(release), &or_dash(target)]);
        }
    })
}
