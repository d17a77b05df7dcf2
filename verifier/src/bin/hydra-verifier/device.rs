//! `device …`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use hydra_files::typed::Address;
use hydra_verifier::fleet::Fleet;
use hydra_verifier::fleet::import::{Entry, Mode, Overrides, Sources, Warning};
use hydra_verifier::fleet::model::{Filter, name, note};
use hydra_verifier::fleet::rules::Admitted;
use hydra_verifier::text::{count, or_dash};

use crate::arguments::{FilterArguments, warn_if_exposed};
use crate::output::{Format, Table, say};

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
        sources: SourceArguments,
        /// Put those that a CSV gives no group in this one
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
                eprintln!("warning: {}: the column {heading:?} is ignored", sheet.display());
            }
        })
    }
}

impl Command {
    pub fn run(self, db: &Path) -> Result<()> {
        match self {
            Self::Add { file, id, group, address } => {
                let entries = SourceArguments { paths: vec![file], from: None }.read()?;
                ensure!(
                    entries.len() == 1,
                    "that is {} devices; use `device import`",
                    entries.len()
                );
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
                let device =
                    Fleet::open(db)?.read(|view| view.device_status(view.device(&device)?))?;
                format.print(&device, Table::device)
            }
            Self::Set { device, group, address, no_address } => {
                Fleet::open(db)?.change(|edit| {
                    if address.is_some() || no_address {
                        edit.set_address(&device, address.as_ref())?;
                    }
                    group.map_or(Ok(()), |group| edit.set_group(&device, &group))
                })?;
                say(format!("Changed {device}."))
            }
            Self::Remove { device } => {
                Fleet::open(db)?.change(|edit| edit.remove(&device))?;
                say(format!("Removed {device}."))
            }
            Self::Revoke { device, note } => {
                Fleet::open(db)?.change(|edit| edit.revoke(&device, note.as_deref()))?;
                say(format!("The key of {device} is revoked. `device rekey` accepts its next one."))
            }
        }
    }
}

fn enrol(db: &Path, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let done = Fleet::create(db)?.change(|edit| edit.import(entries, overrides, Mode::Enrol))?;
    let updated = match done.devices - done.new {
        0 => String::new(),
        known => format!(" and updated {known}"),
    };
    say(format!("Enrolled {}{updated}.{}", count(done.new, "device"), describe(done.admitted)))
}

fn rekey(db: &Path, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let done = Fleet::open(db)?.change(|edit| edit.import(entries, overrides, Mode::Rekey))?;
    say(format!(
        "Accepted new keys for {}.{}",
        count(done.devices, "device"),
        describe(done.admitted)
    ))
}

fn describe(Admitted { to_groups, to_devices, retired }: Admitted) -> String {
    let sentences = [
        (to_groups, " Made {} of a release to a group.", "assignment"),
        (to_devices, " Assigned to {} a release that the group does not have.", "device"),
        (retired, " The release of {} is retired, and will not pass.", "device"),
    ];
    let true_ones = sentences.iter().filter(|(number, ..)| *number > 0);
    true_ones.map(|(number, text, noun)| text.replace("{}", &count(*number, noun))).collect()
}

fn list(db: &Path, filter: &Filter, format: &Format) -> Result<()> {
    let mut devices = Fleet::open(db)?.read(|view| view.fleet_status(filter))?.devices;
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
