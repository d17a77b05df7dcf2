//! Puts what was read into the store, in one transaction.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::typed::Address;
use hydra_files::{OwnBytes, Reference};
use hydra_identity::{ID_RULE, is_id};

use super::output::say;
use super::sources::Entry;
use crate::fleet::policy::Holder;
use crate::store::{Newcomer, ReferenceFile, Store, Transaction};
use crate::text::count;

/// What the command line says. Only the group gives way to a sheet.
#[derive(Default)]
pub struct Overrides {
    pub id: Option<String>,
    pub group: Option<String>,
    pub address: Option<Address>,
}

pub fn enrol(db: &Path, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let (mut new, all) = (0, entries.len() as u64);
    let assigned = load(&mut Store::create(db)?, entries, overrides, |store, device| {
        let (number, is_new) = store.enrol(device)?;
        new += u64::from(is_new);
        Ok(number)
    })?;
    let known = if new < all { format!(" and updated {}", all - new) } else { String::new() };
    say(format!("Enrolled {}{known}.{assigned}", count(new, "device")))
}

pub fn rekey(db: &Path, entries: Vec<Entry>, overrides: &Overrides) -> Result<()> {
    let all = count(entries.len() as u64, "device");
    let assigned =
        load(&mut Store::open(db)?, entries, overrides, |store, device| store.rekey(device))?;
    say(format!("Accepted new keys for {all}.{assigned}"))
}

/// `admit` stores a device and returns its number. The result says what was assigned.
fn load(
    store: &mut Store,
    entries: Vec<Entry>,
    overrides: &Overrides,
    mut admit: impl FnMut(&Transaction, &Newcomer) -> Result<i64>,
) -> Result<String> {
    let (mut references, mut origins) = (References::default(), HashMap::new());
    store.change(|store| {
        let mut running = Vec::new();
        for entry in entries {
            let origin = entry.origin.clone();
            let take = || {
                let device = newcomer(store, entry, overrides, &mut references)?;
                if let Some(first) = origins.insert(device.id.to_ascii_lowercase(), origin.clone())
                {
                    bail!("{} is listed twice, first in {first}", device.id);
                }
                Ok((admit(store, &device)?, device.release))
            };
            let (number, release) =
                take().with_context(|| format!("nothing was changed: {origin}"))?;
            running.extend(release.map(|release| (number, release)));
        }
        assign(store, &running)
    })
}

fn newcomer(
    store: &Transaction,
    entry: Entry,
    overrides: &Overrides,
    references: &mut References,
) -> Result<Newcomer> {
    let id = overrides
        .id
        .clone()
        .or(entry.id)
        .context("it has no id; add one, or use `device add --id`")?;
    ensure!(is_id(&id), "{ID_RULE}");
    let found =
        entry.reference.map(|(path, typed)| references.find(store, path, typed)).transpose()?;
    let own = match (&found, &entry.data) {
        (Some(reference), Some((file, data))) => reference.read_own_bytes(data, file)?,
        (Some(reference), None) if reference.parts().next().is_some() => {
            bail!(
                "its release has per-device bytes, so leave `key` out and let its device file be read"
            )
        }
        _ => OwnBytes::new(),
    };
    Ok(Newcomer {
        id,
        group: entry.group.or(overrides.group.clone()),
        platform: entry.platform,
        address: overrides.address.clone().or(entry.address),
        generation: entry.generation,
        key: entry.key,
        release: found.map(|reference| hex::encode(reference.release())),
        own,
    })
}

/// Reads each reference once, however many devices name it.
#[derive(Default)]
struct References {
    by_path: HashMap<PathBuf, Rc<Reference>>,
    by_release: HashMap<String, Rc<Reference>>,
}

impl References {
    fn find(
        &mut self,
        store: &Transaction,
        path: PathBuf,
        typed: Option<String>,
    ) -> Result<Rc<Reference>> {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if let Some(known) = self.by_path.get(&real) {
            return Ok(known.clone());
        }
        let (id, reference) = match typed.filter(|_| !path.is_file()) {
            Some(typed) => {
                let unknown =
                    || format!("{typed:?} is neither a file nor a release in `reference list`");
                let id = store.find_release(&typed)?.with_context(unknown)?.id;
                (id.clone(), store.reference(&id)?.with_context(unknown)?)
            }
            None => {
                let file = ReferenceFile::load(&path)?;
                store.add_release(&file)?;
                (file.id(), file.reference)
            }
        };
        let shared = self.by_release.entry(id).or_insert_with(|| Rc::new(reference));
        Ok(self.by_path.entry(real).or_insert(shared.clone()).clone())
    }
}

/// Lets each device run the release that its files name. That goes to its group if the group had
/// none so far, and else to the device alone, so that one newcomer changes nothing for the rest.
fn assign(store: &Transaction, running: &[(i64, String)]) -> Result<String> {
    let (before, mut made, mut retired) = (store.policy()?, HashSet::new(), 0);
    for (number, id) in running {
        let (group, release) = (store.record(*number)?.group, &before.releases[id]);
        let is_allowed = before.assigned(*number, &group).any(|(_, other)| other == id);
        let group = Holder::Group(group);
        let holder =
            if before.assignments.contains_key(&group) { Holder::Device(*number) } else { group };
        if release.retired.is_some() {
            retired += 1;
        } else if !is_allowed && made.insert((holder.clone(), id)) {
            store.assign(release, &holder)?;
        }
    }
    let groups =
        made.iter().filter(|(holder, _)| matches!(holder, Holder::Group(_))).count() as u64;
    let sentences = [
        (groups, " Made {} of a release to a group.", "assignment"),
        (
            made.len() as u64 - groups,
            " Assigned to {} a release that the group does not have.",
            "device",
        ),
        (retired, " The release of {} is retired, and will not pass.", "device"),
    ];
    let true_ones = sentences.iter().filter(|(number, ..)| *number > 0);
    Ok(true_ones.map(|(number, text, noun)| text.replace("{}", &count(*number, noun))).collect())
}
