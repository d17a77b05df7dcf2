//! Acknowledges, rechecks, revokes or edits many devices at once, for the CLI, page and API.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hydra_files::typed::Address;
use serde::Serialize;

use crate::model::{Cause, DeviceState, DeviceStatus, Filter, FleetVerdict, Policy, note};
use crate::rules::Transition;
use crate::transaction::{Edit, Fleet, View};
use hydra_verifier_core::recovery::Effect;
use hydra_verifier_core::text::count;

const RECHECK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The devices to act on: the named ones, or all if none is named, narrowed by the filter.
#[derive(Clone, Default)]
pub struct Selection {
    /// Device ids. Case and repeats do not matter.
    pub ids: Vec<String>,
    /// The filter must not be empty if there are no ids.
    pub filter: Filter,
    /// Whether to skip a named device that the action does not fit. Otherwise nothing is done.
    pub skip_unfit: bool,
}

/// What an operator does to each selected device.
#[derive(Clone)]
pub enum Action {
    /// Clears the device's findings. The text is a note for the history.
    Acknowledge(String),
    /// Asks the watcher for a full pass.
    Recheck,
    /// Erases the device's key and never accepts it again. The text is a note for the history.
    Revoke(Option<String>),
    Set {
        /// The new group, which is created if need be.
        group: Option<String>,
        /// The new address. `Some(None)` removes the address.
        address: Option<Option<Address>>,
    },
}

/// One action on a selection of devices, carried out in one transaction.
pub struct Command {
    pub action: Action,
    pub selection: Selection,
    /// The operator's name, if the command came with an API token.
    pub by: Option<String>,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Acted {
    pub dry_run: bool,
    /// The ids of the devices that were acted on.
    pub devices: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// Effects that the operator may not have intended.
    pub warnings: Vec<String>,
    /// Each device's number, and how many rechecks have now been asked of it.
    #[serde(skip)]
    pub(crate) rechecks: Vec<(i64, i64)>,
}

/// A device that an action does not fit.
#[derive(Serialize)]
pub struct Skipped {
    pub id: String,
    pub reason: String,
}

impl Action {
    fn refusal(&self, device: &DeviceState) -> Option<String> {
        let id = &device.id;
        match self {
            Self::Acknowledge(_) if device.findings.is_empty() => {
                Some(format!("{id} has no open finding"))
            }
            Self::Recheck if device.revoked => {
                Some(format!("the key of {id} is revoked; see `device rekey`"))
            }
            Self::Revoke(_) if device.revoked => {
                Some(format!("the key of {id} is revoked already"))
            }
            _ => None,
        }
    }

    fn apply(&self, device: &mut Transition, policy: &Policy) {
        match self {
            Self::Acknowledge(note) => device.acknowledge(note),
            Self::Recheck => device.recheck(),
            Self::Revoke(note) => device.revoke(policy, note.as_deref()),
            Self::Set { group, address } => {
                address.iter().for_each(|address| device.set_address(address.as_ref()));
                group.iter().for_each(|group| device.set_group(group));
            }
        }
    }
}

impl View<'_> {
    /// Returns the selected devices, each once.
    pub(crate) fn select(&self, selection: &Selection) -> Result<Vec<DeviceState>> {
        let Selection { ids, filter, .. } = selection;
        ensure!(!ids.is_empty() || !filter.is_empty(), "say which devices");
        let is_blank = |text: &String| text.trim().is_empty();
        ensure!(!filter.search.as_ref().is_some_and(is_blank), "the text to search for is empty");
        // A mistyped group must be an error, and not an empty selection.
        filter.group.iter().try_for_each(|name| self.policy()?.group_called(name).map(drop))?;
        let candidates = match ids.is_empty() {
            true => self.store.devices(&self.survey(filter)?.1)?,
            false => ids.iter().map(|id| self.device(id)).collect::<Result<_>>()?,
        };
        let mut selected = Vec::new();
        let mut numbers = HashSet::new();
        for device in candidates.into_iter().filter(|device| numbers.insert(device.number)) {
            if filter.is_empty() || filter.admits(&self.device_status(device.clone())?) {
                selected.push(device);
            }
        }
        Ok(selected)
    }

    /// Removes from `pending` the devices that have answered their rechecks. This stops at the
    /// first batch that is not finished, so that waiting for many devices costs few reads.
    fn drop_answered_rechecks(&self, pending: &mut Vec<(i64, i64)>) -> Result<()> {
        ensure!(self.moment.is_watched(), NO_WATCHER);
        while !pending.is_empty() {
            let batch = pending.split_off(pending.len().saturating_sub(100));
            let asked: HashMap<_, _> = batch.into_iter().collect();
            let mut devices = self.store.devices(&Vec::from_iter(asked.keys().copied()))?;
            devices.retain(|d| !d.revoked && !d.has_answered_recheck(asked[&d.number]));
            if !devices.is_empty() {
                pending.extend(devices.iter().map(|d| (d.number, asked[&d.number])));
                break;
            }
        }
        Ok(())
    }
}

impl Edit<'_, '_> {
    fn act(&mut self, command: &Command) -> Result<Acted> {
        let Command { selection, by, dry_run, .. } = command;
        let devices = self.select(selection)?;
        let mut acted = Acted { dry_run: *dry_run, ..Acted::default() };
        let action = self.prepare(&command.action, &devices, &mut acted)?;
        let mut stranded = 0;
        // Revoking a key twice is harmless, so a revoked device never fails the command.
        let may_skip =
            selection.skip_unfit || selection.ids.is_empty() || matches!(action, Action::Revoke(_));
        for old in devices {
            let refusal = match (action.refusal(&old), &action) {
                (None, Action::Acknowledge(_)) => self.unhealed_write(selection, &old)?,
                (refusal, _) => refusal,
            };
            match refusal {
                Some(reason) if may_skip => acted.skipped.push(Skipped { id: old.id, reason }),
                Some(reason) => bail!("nothing was changed: {reason}"),
                None => {
                    let Transition { device, .. } = self.update(&old, |device, policy| {
                        device.by = by.clone();
                        action.apply(device, policy);
                    })?;
                    if device.revoked {
                        self.store.replace_key(&device, None)?;
                    } else if device.group != old.group
                        && !has_allowed_release(&device, self.policy()?)
                    {
                        stranded += 1;
                    }
                    acted.rechecks.push((device.number, device.rechecks));
                    acted.devices.push(device.id);
                }
            }
        }
        if let (1.., Action::Set { group: Some(group), .. }) = (stranded, action) {
            acted.warnings.push(format!(
                "{} will be inconclusive, because group {group} is assigned no release that fits; \
                 see `reference assign`",
                count(stranded, "device")
            ));
        }
        Ok(acted)
    }

    /// Returns why an acknowledgement of many devices must skip this one, or `None`.
    ///
    /// Changed memory opens a new finding for as long as it differs, but a restored write does not.
    /// So while the code that wrote may still be running, the finding is cleared only if the
    /// operator names the device or its verdict.
    fn unhealed_write(
        &self,
        selection: &Selection,
        device: &DeviceState,
    ) -> Result<Option<String>> {
        if !selection.ids.is_empty() || selection.filter.verdict == Some(FleetVerdict::Inconclusive)
        {
            return Ok(None);
        }
        let boot_id = device.observations.boot_id.as_deref().unwrap_or_default();
        let cursor = self.store.cursor(device.number)?.unwrap_or_default();
        let outcome = self.job(device.number)?.and_then(|job| job.end).map(|(_, outcome)| outcome);
        let healing = outcome.filter(|outcome| {
            outcome.effect == Effect::Done && outcome.boot_id == device.observations.boot_id
        });
        let is_healed = |pd: &String, found_by: u64| {
            healing.as_ref().is_some_and(|healing| {
                healing.restarted.contains(pd) && healing.sequence >= Some(found_by)
            })
        };
        let restored =
            device.findings.iter().filter(|finding| finding.cause == Cause::RestoredWrite);
        // The cursor lists only this boot's writes. A reboot has ended the code behind all others.
        let unhealed = restored.flat_map(|finding| &finding.pages).find(|pages| {
            let region = format!("{}/{}", pages.pd, pages.region);
            let mut writes = cursor.acknowledged(boot_id);
            writes.any(|(name, found_by)| name == region && !is_healed(&pages.pd, found_by))
        });
        Ok(unhealed.map(|pages| {
            format!(
                "{} has a restored write in {} that was not healed; `heal` it, or name the device",
                device.id, pages.pd
            )
        }))
    }

    /// Makes the checks that concern the whole selection. Returns the action as it is to be stored,
    /// with keys removed from its note and its group spelt as the policy has it.
    fn prepare(
        &mut self,
        action: &Action,
        devices: &[DeviceState],
        acted: &mut Acted,
    ) -> Result<Action> {
        let mut checked = |typed: &String| {
            let typed = note(typed)?;
            let shown = self.store.hide_keys(&typed)?;
            if shown != typed {
                acted.warnings.push("a key was removed from the note".into());
            }
            anyhow::Ok(shown)
        };
        Ok(match action {
            Action::Acknowledge(note) => Action::Acknowledge(checked(note)?),
            Action::Revoke(note) => Action::Revoke(note.as_ref().map(checked).transpose()?),
            Action::Recheck => {
                ensure!(self.moment.is_watched(), NO_WATCHER);
                Action::Recheck
            }
            Action::Set { group, address } => {
                let is_shared = devices.len() > 1 && matches!(address, Some(Some(_)));
                ensure!(!is_shared, "{} devices cannot have one address", devices.len());
                let group = group.as_ref().filter(|_| !devices.is_empty());
                let group = group.map(|name| self.group(name)).transpose()?;
                Action::Set { group, address: address.clone() }
            }
        })
    }
}

pub(crate) const NO_WATCHER: &str = "no watcher is running on this fleet; start `watch`";

/// Returns whether the device is assigned the release that it runs. If that release is not known
/// yet, any assignment will do.
fn has_allowed_release(device: &DeviceState, policy: &Policy) -> bool {
    let running = device.observations.release.as_ref();
    let mut assigned = policy.assigned(device.number, &device.group);
    assigned.any(|assignment| running.is_none_or(|id| *id == assignment.release))
}

impl Fleet {
    /// Carries out a command, in one transaction.
    pub fn act(&mut self, command: &Command) -> Result<Acted> {
        self.change_unless(command.dry_run, |edit| edit.act(command))
    }

    /// Waits until the watcher has made each recheck in `asked`, and returns the devices' statuses.
    pub fn wait_for_rechecks(
        &mut self,
        asked: &Acted,
        timeout: Duration,
    ) -> Result<Vec<DeviceStatus>> {
        let start = Instant::now();
        let mut pending = asked.rechecks.clone();
        loop {
            self.read(|view| view.drop_answered_rechecks(&mut pending))?;
            if pending.is_empty() {
                return self.read(|view| {
                    asked.devices.iter().map(|id| view.device_status(view.device(id)?)).collect()
                });
            }
            let is_in_time = start.elapsed() < timeout;
            ensure!(is_in_time, "the watcher has not recorded the pass yet; see its log");
            std::thread::sleep(RECHECK_POLL_INTERVAL);
        }
    }
}
