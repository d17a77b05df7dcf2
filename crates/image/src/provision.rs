//! Runs the subcommand `provision`, and prints what it did to each device.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use hydra_builder::deploy::{DataFiles, Identity, Outcome, Provisioning, Rotation};
use hydra_files::{key, sheet, terminal};

#[derive(Args)]
#[command(group(ArgGroup::new("devices").required(true).args(["id", "csv"])))]
pub struct Provision {
    /// The release's folder
    #[arg(long, value_name = "FOLDER")]
    release: PathBuf,
    /// The folder of devices. Each device gets a folder in it, named after its id
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    #[command(flatten)]
    identity: Identity,
    /// A list of devices, under the headings id, address, mac, ip, gateway and check-in
    #[arg(long, value_name = "FILE", conflicts_with_all = ["address", "mac", "ip", "gateway", "check_in"])]
    csv: Option<PathBuf>,
    /// Derive keys from the 64 hex digits in this file [default: random keys]
    #[arg(long, value_name = "FILE")]
    fleet_secret: Option<PathBuf>,
    #[command(flatten)]
    data: DataFiles,
    /// Let existing devices take these settings and this release. Their keys stay
    #[arg(long)]
    update: bool,
    /// Issue the next generation of the key, or the given one. The old key's file is kept
    #[arg(long, value_name = "GENERATION")]
    rotate: Option<Option<u32>>,
}

impl Provision {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.csv.is_none() || self.rotate != Some(None),
            "with --csv, name the generation, as in --rotate 2, so that a second run rotates nothing twice"
        );
        let identities = self.identities()?;
        let provisioning = Provisioning {
            release: self.release,
            out: self.out,
            fleet_secret: self.fleet_secret.as_deref().map(key::load).transpose()?,
            update: self.update,
            data: self.data,
            rotation: match self.rotate {
                None => Rotation::Keep,
                Some(generation) => generation.map_or(Rotation::Next, Rotation::To),
            },
        };
        for ((_, identity), outcome) in identities.iter().zip(provisioning.run(&identities)?) {
            let outcome = match outcome {
                Outcome::Made => "made",
                Outcome::Unchanged => "exists already; unchanged",
                Outcome::Changed { identity: false } => "device.toml changed",
                Outcome::Changed { identity: true } => {
                    "changed; copy its identity.bin and any data-*.bin to the board"
                }
            };
            let folder = provisioning.out.join(identity.id.to_string());
            terminal::out(format_args!("{}: {outcome}", folder.display()));
        }
        Ok(())
    }

    fn identities(&self) -> Result<Vec<(String, Identity)>> {
        let Some(path) = &self.csv else {
            return Ok(vec![(self.identity.id.to_string(), self.identity.clone())]);
        };
        let (rows, ignored) = sheet::read(path, &Identity::COLUMNS)?;
        if !ignored.is_empty() {
            let path = path.display();
            terminal::err(format_args!("warning: {path}: ignoring the columns {ignored:?}"));
        }
        let place = |line: u64| format!("{}: line {line}", path.display());
        rows.iter().map(|row| Ok((place(row.line), Identity::from_row(row)?))).collect()
    }
}
