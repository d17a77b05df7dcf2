//! Runs the subcommands `build`, `init`, `integrate` and `audit`, and prints their results.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use hydra_builder::audit::Audit;
use hydra_builder::deploy::Identity;
use hydra_builder::integrate::{Init, Integrated, Integration};
use hydra_builder::{Inputs, Release};
use hydra_files::Visibility;
use hydra_files::terminal;
use hydra_files::typed::printable;
use hydra_protocol::Service;

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    inputs: Inputs,
    /// The folder to write the release to
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    #[command(flatten, next_help_heading = "A device for development, made if --address is given")]
    identity: Identity,
}

impl Build {
    pub fn run(self) -> Result<()> {
        let release = Release::build(&self.inputs)?;
        match self.identity.address {
            Some(_) => release.write_device(&self.identity, &self.out)?,
            None => release.write(&self.out)?,
        }
        describe(&release, &self.out);
        Ok(())
    }
}

pub fn init(init: &Init) -> Result<()> {
    let starter = init.run()?;
    let path = init.out.display();
    terminal::out(format_args!("{path}: written; it gives the reason for each line"));
    starter.notes.iter().for_each(|note| terminal::out(format_args!("  {note}")));
    Ok(())
}

pub fn integrate(integration: &Integration, out: &Path) -> Result<()> {
    let Integrated { release, description, changes } = integration.run()?;
    release.write(out)?;
    let path = out.join("integrated.xml");
    hydra_files::replace(&path, description.as_bytes(), Visibility::Public)?;
    terminal::out(format_args!("{}: your system, with these changes", path.display()));
    changes.iter().for_each(|change| terminal::out(format_args!("  {change}")));
    describe(&release, out);
    Ok(())
}

pub fn audit(release: &Path) -> Result<ExitCode> {
    let audit = Audit::of_folder(release)?;
    let mut lines: Vec<_> = audit.violations.iter().map(|v| format!("FAILED: {v}")).collect();
    if lines.is_empty() {
        lines.push("Every rule holds.".into());
    }
    // A reader such as `head` may leave early, and the exit code must still be the audit's.
    let _ = writeln!(std::io::stdout(), "{audit}\n{}", lines.join("\n"));
    Ok(u8::from(!audit.violations.is_empty()).into())
}

/// Prints what a release measures and offers, and whom it trusts.
fn describe(release: &Release, out: &Path) {
    let image = out.join("loader.img");
    let reference = release.reference();
    let id = hex::encode(reference.release());
    terminal::out(format_args!("{}: release {id}", image.display()));
    let mut lines = Vec::new();
    let coverage = reference.coverage();
    let audit = release.audit();
    let names: Vec<_> = reference.regions().iter().map(ToString::to_string).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    for (number, (region, name)) in reference.regions().iter().zip(names).enumerate() {
        let note = if coverage.unlocked.contains(&number) { ", unlocked" } else { "" };
        lines.push(format!("{name:<width$} {:#x}..{:#x}{note}", region.start, region.end));
    }
    for name in release.shared_pages() {
        lines.push(format!(
            "{name} shares a page with variables, so each store to those traps; see docs/guides/integrate.md if that is too slow"
        ));
    }
    for part in reference.parts() {
        lines.push(format!("{} is per-device, with {} bytes", part.name, part.size()));
    }
    for code in &coverage.unmeasured_code {
        lines.push(format!("{code} can be run and is not measured; every verdict will say so"));
    }
    for domain in reference.inspected() {
        lines.push(format!("live state of {}: {}", domain.pd, domain.coverage()));
    }
    lines.extend(release.unchecked().iter().map(|what| format!("not checked in {what}")));
    let offers = reference.offers();
    if !offers.is_empty() {
        let services = offers.services.join(", ");
        lines.push(format!("a holder of the device key can ask for: {services}"));
    }
    if let Some(vault) = reference.vault() {
        let clients = Vec::from_iter(vault.clients.iter().map(|client| &*client.pd)).join(", ");
        let clients = if clients.is_empty() { clients } else { format!(", and serves {clients}") };
        let card = if vault.has_card { "" } else { ". It has no card, so its items are volatile" };
        lines.push(format!("its vault offers evidence{clients}{card}"));
    }
    if offers.has(Service::Heal) {
        let healable = offers.healable.iter().map(|number| &*reference.regions()[*number].pd);
        let domains = Vec::from_iter(BTreeSet::from_iter(healable)).join(", ");
        lines.push(match domains.is_empty() {
            true => "no domain can be healed, as none may be restarted".into(),
            false => format!("these domains can be healed: {domains}"),
        });
    }
    lines.push(format!("the audit passed; trusted are {}", audit.trusted.join(", ")));
    if !audit.can_starve_attest.is_empty() {
        let names = Vec::from_iter(audit.can_starve_attest.iter().cloned()).join(", ");
        lines.push(format!(
            "the device is unreachable for as long as these keep the core busy: {names}"
        ));
    }
    lines.iter().for_each(|line| terminal::out(format_args!("  {}", printable(line))));
}
