//! The `reference` commands, which add a fleet's releases and assign them to devices.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hydra_verifier::fleet::model::{Assignee, name};
use hydra_verifier::fleet::{Database, Edit, ReferenceFile, View};
use hydra_verifier::text::{count, or_dash, size};
use serde_json::json;

use crate::output::{Format, say};

#[derive(Subcommand)]
pub enum Command {
    /// Add a release, or rename or repair one that is there already
    Add {
        /// The release's reference.bin, or the folder that has it
        file: PathBuf,
        /// The release's name [default: the start of its id]
        #[arg(long, value_parser = name)]
        name: Option<String>,
        #[command(flatten)]
        to: Assignees,
    },
    /// List the releases
    List(Format),
    /// Show a release, and its regions
    Show {
        /// The release's name, or the start of its id
        release: String,
        #[command(flatten)]
        format: Format,
    },
    /// Let devices run a release besides those already assigned, and make it their target
    Assign {
        release: String,
        #[command(flatten)]
        to: Assignees,
    },
    /// Take an assignment back
    Unassign {
        release: String,
        #[command(flatten)]
        from: Assignees,
    },
    /// Stop trusting a release, on every device and at once
    Retire {
        release: String,
        /// Let the release be assigned again
        #[arg(long)]
        undo: bool,
    },
    /// Forget a release that no device runs or may run
    Remove { release: String },
}

#[derive(Args)]
pub struct Assignees {
    /// The devices of this group. The option can be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    group: Vec<String>,
    /// This device. The option can be repeated
    #[arg(long, value_name = "ID")]
    device: Vec<String>,
}

impl Assignees {
    /// Returns each assignee with its name for messages. A group must exist, so a typo is noticed.
    fn find(&self, view: &View) -> Result<Vec<(Assignee, String)>> {
        let groups = self.group.iter().map(|name| {
            let name = view.policy()?.group_called(name)?;
            Ok((Assignee::Group(name.into()), format!("group {name}")))
        });
        let device = |id: &String| Ok((Assignee::Device(view.device(id)?.number), id.clone()));
        groups.chain(self.device.iter().map(device)).collect()
    }

    fn require(&self) -> Result<()> {
        ensure!(self.group.len() + self.device.len() > 0, "say for whom, with --group or --device");
        Ok(())
    }

    fn assign(&self, edit: &mut Edit, typed: &str) -> Result<String> {
        let release = edit.policy()?.release_called(typed)?.clone();
        let assignees = self.find(edit)?;
        edit.edit_policy(|policy| {
            assignees.iter().try_for_each(|(assignee, _)| policy.assign(&release.id, assignee))
        })?;
        let names: Vec<_> = assignees.into_iter().map(|(_, name)| name).collect();
        let name = release.name;
        Ok(match names.is_empty() {
            true => {
                format!("The fleet has release {name}. `reference assign` lets devices run it.")
            }
            false => format!("Release {name} is now the target of {}.", names.join(", ")),
        })
    }
}

impl Command {
    pub fn run(self, db: &Database) -> Result<()> {
        match self {
            Self::Add { file, name, to } => {
                let path = if file.is_dir() { file.join("reference.bin") } else { file };
                let file = ReferenceFile::load(&path)?;
                say(db.create()?.change(|edit| {
                    let repair =
                        if edit.add_release(&file)? { "Repaired the damaged copy. " } else { "" };
                    if let Some(name) = name {
                        edit.edit_policy(|policy| policy.rename(&file.id(), &name))?;
                    }
                    Ok(format!("{repair}{}", to.assign(edit, &file.id())?))
                })?)
            }
            Self::List(format) => list(db, &format),
            Self::Show { release, format } => show(db, &release, &format),
            Self::Assign { release, to } => {
                to.require()?;
                say(db.open()?.change(|edit| to.assign(edit, &release))?)
            }
            Self::Unassign { release, from } => {
                from.require()?;
                say(db.open()?.change(|edit| unassign(edit, &release, &from))?)
            }
            Self::Retire { release, undo } => {
                say(db.open()?.change(|edit| retire(edit, &release, undo))?)
            }
            Self::Remove { release } => say(db.open()?.change(|edit| {
                let release = edit.policy()?.release_called(&release)?.clone();
                edit.remove_release(&release.id)?;
                Ok(format!("Removed release {}.", release.name))
            })?),
        }
    }
}

fn unassign(edit: &mut Edit, typed: &str, from: &Assignees) -> Result<String> {
    let release = edit.policy()?.release_called(typed)?.clone();
    for (assignee, name) in from.find(edit)? {
        let was_assigned =
            edit.edit_policy(|policy| Ok(policy.unassign(&release.id, &assignee)))?;
        let release = &release.name;
        ensure!(
            was_assigned,
            "release {release} is not assigned to {name} as such; see `reference show`"
        );
    }
    let left = edit.release_status(typed)?;
    let groups = count(left.groups.len() as u64, "group");
    let devices = count(left.devices.len() as u64, "device");
    Ok(format!("Release {} remains assigned to {groups} and {devices}.", left.release.name))
}

fn retire(edit: &mut Edit, typed: &str, undo: bool) -> Result<String> {
    let release = edit.policy()?.release_called(typed)?.clone();
    let now = edit.time();
    if undo {
        edit.edit_policy(|policy| policy.reinstate(&release.id))?;
        return Ok(format!("Release {} can be assigned again.", release.name));
    }
    edit.edit_policy(|policy| policy.retire(&release.id, now))?;
    let status = edit.release_status(typed)?;
    let running = count(status.running as u64, "device");
    Ok(format!("Release {} is retired. It was last seen on {running}.", status.release.name))
}

fn list(db: &Database, format: &Format) -> Result<()> {
    format.print(&db.open()?.read(|view| view.release_statuses())?, |table, releases| {
        table.headings("NAME, ID, SIZE, RUNNING, ASSIGNED TO");
        for status in releases {
            let release = &status.release;
            let mut to = status.groups.clone();
            if !status.devices.is_empty() {
                to.push(count(status.devices.len() as u64, "device"));
            }
            let nobody = if release.retired.is_some() { "(retired)" } else { "-" };
            let to = if to.is_empty() { nobody.into() } else { to.join(", ") };
            let size = size(release.bytes as u64);
            table.row(&[&release.name, &release.id, &size, &status.running, &to]);
        }
    })
}

fn show(db: &Database, typed: &str, format: &Format) -> Result<()> {
    let (regions, status) = db.open()?.read(|view| {
        let status = view.release_status(typed)?;
        Ok((view.regions(&status.release.id)?, status))
    })?;
    let mut json = serde_json::to_value(&status)?;
    json["regions"] = regions
        .iter()
        .map(|r| json!({ "pd": r.pd, "region": r.name, "start": r.start, "end": r.end }))
        .collect();
    format.print(&json, |table, _| {
        let list = |names: &[String]| if names.is_empty() { "-".into() } else { names.join(", ") };
        table.row(&[&status.release.name]);
        table.row(&[&"  id", &status.release.id]);
        table.row(&[&"  added", &status.release.added]);
        table.row(&[&"  retired", &or_dash(&status.release.retired)]);
        table.row(&[&"  groups", &list(&status.groups)]);
        table.row(&[&"  devices", &list(&status.devices)]);
        table.row(&[&"  running on", &count(status.running as u64, "device")]);
        table.headings("\nREGION, ADDRESSES, SIZE, SYMBOLS");
        for region in &regions {
            let addresses = format!("{:#x}..{:#x}", region.start, region.end);
            let size = size(region.end - region.start);
            table.row(&[region, &addresses, &size, &region.symbols.len()]);
        }
    })
}
