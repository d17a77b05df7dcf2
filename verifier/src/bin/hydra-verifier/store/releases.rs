//! References, and whom they are assigned to.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::{FileError, Reference, Region};

use super::{Json, Transaction};
use crate::fleet::clock::Time;
use crate::fleet::policy::{Holder, Policy, Release};
use crate::fleet::status::ReleaseStatus;

/// The digits of its id that a release is called by, unless it is given a name.
const SHORT_ID: usize = 12;

/// The fewest digits that will do for an id.
const SHORTEST_PREFIX: usize = 6;

/// A reference, and the very bytes that its release id is the digest of.
pub struct ReferenceFile {
    pub reference: Reference,
    file: Vec<u8>,
}

impl ReferenceFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let file = Reference::read(path)?;
        Ok(Self { reference: Reference::decode(&file, path)?, file })
    }

    pub fn id(&self) -> String {
        hex::encode(self.reference.release())
    }
}

impl Transaction<'_> {
    /// Adding it again changes nothing.
    pub fn add_release(&self, added: &ReferenceFile) -> Result<()> {
        let (id, regions) = (added.id(), added.reference.regions());
        let bytes: usize = regions.iter().map(|region| region.bytes.len()).sum();
        let sql = "INSERT INTO releases VALUES (?, ?, ?, ?, NULL, ?) ON CONFLICT (id) DO NOTHING";
        let unmeasured_code = Json(&added.reference.coverage().unmeasured_code);
        if self.run(sql, (&id, &id[..SHORT_ID], bytes as i64, Time::now(), unmeasured_code))? > 0 {
            self.run(
                "INSERT INTO reference_files VALUES (?, ?, ?)",
                (id, Json(regions), &added.file),
            )?;
        }
        Ok(())
    }

    pub fn name_release(&self, id: &str, name: &str) -> Result<()> {
        let sql = "SELECT id FROM releases WHERE name = ? AND id <> ?";
        if let Some(other) = self.optional::<String>(sql, (name, id))? {
            bail!("release {other} is named {name:?} already; choose another name");
        }
        self.run("UPDATE releases SET name = ? WHERE id = ?", (name, id)).map(drop)
    }

    /// By its name, or the start of its id.
    pub fn find_release(&self, typed: &str) -> Result<Option<Release>> {
        let (typed, releases) = (typed.trim().to_ascii_lowercase(), self.releases()?);
        let named = releases.iter().find(|release| release.name.eq_ignore_ascii_case(&typed));
        let mut by_id =
            releases.iter().filter(|r| typed.len() >= SHORTEST_PREFIX && r.id.starts_with(&typed));
        Ok(named.or_else(|| by_id.next().filter(|_| by_id.next().is_none())).cloned())
    }

    pub fn release(&self, typed: &str) -> Result<Release> {
        self.find_release(typed)?
            .with_context(|| format!("no release is called {typed:?}; see `reference list`"))
    }

    pub fn releases(&self) -> Result<Vec<Release>> {
        self.rows(
            "SELECT id, name, bytes, added, retired, unmeasured_code FROM releases ORDER BY rowid",
            [],
            |row| {
                let (id, name, bytes, added, retired, Json(unmeasured_code)) = row.try_into()?;
                Ok(Release { id, name, bytes, added, retired, unmeasured_code })
            },
        )
    }

    /// A release's regions, without their bytes. None if it is unknown.
    pub fn regions(&self, id: &str) -> Result<Vec<Region>> {
        let regions =
            self.optional("SELECT regions FROM reference_files WHERE release = ?", [id])?;
        Ok(regions.map(|Json(regions)| regions).unwrap_or_default())
    }

    pub fn reference(&self, id: &str) -> Result<Option<Reference>> {
        let sql = "SELECT file FROM reference_files WHERE release = ?";
        let name = format!("the stored reference of release {id}");
        let decoded = self.rows(sql, [id], |row| {
            Ok(Reference::decode(row.get_ref(0)?.as_blob()?, name.as_ref()))
        });
        Ok(decoded?.pop().transpose()?)
    }

    /// It is kept, so that a device which still runs it can be explained.
    pub fn retire(&self, id: &str) -> Result<()> {
        self.run(
            "UPDATE releases SET retired = coalesce(retired, ?) WHERE id = ?",
            (Time::now(), id),
        )?;
        self.run("DELETE FROM assignments WHERE release = ?", [id]).map(drop)
    }

    pub fn reinstate(&self, id: &str) -> Result<()> {
        self.run("UPDATE releases SET retired = NULL WHERE id = ?", [id]).map(drop)
    }

    /// Assigning again makes a release the target again, as for a roll-back.
    pub fn assign(&self, release: &Release, holder: &Holder) -> Result<()> {
        let name = &release.name;
        ensure!(
            release.retired.is_none(),
            "release {name} is retired; see `reference retire --undo`"
        );
        let (device, group) = columns(holder);
        let sql = "REPLACE INTO assignments (release, device, group_name) VALUES (?, ?, ?)";
        self.run(sql, (&release.id, device, group)).map(drop)
    }

    /// Returns whether it was assigned.
    pub fn unassign(&self, id: &str, holder: &Holder) -> Result<bool> {
        let (device, group) = columns(holder);
        let sql = "DELETE FROM assignments WHERE release = ? AND device IS ? AND group_name IS ?";
        Ok(self.run(sql, (id, device, group))? > 0)
    }

    pub fn release_statuses(&self) -> Result<Vec<ReleaseStatus>> {
        self.releases()?.into_iter().map(|release| self.release_status(release)).collect()
    }

    pub fn release_status(&self, release: Release) -> Result<ReleaseStatus> {
        let groups =
            "SELECT group_name FROM assignments WHERE release = ? AND device IS NULL ORDER BY 1";
        let devices = "SELECT id FROM assignments JOIN devices ON device = devices.number
                       WHERE release = ? ORDER BY 1";
        let running = "SELECT count(*) FROM devices WHERE seen ->> 'release' = ?";
        Ok(ReleaseStatus {
            groups: self.rows(groups, [&release.id], |row| row.get(0))?,
            devices: self.rows(devices, [&release.id], |row| row.get(0))?,
            running: self.value(running, [&release.id])?,
            release,
        })
    }

    pub fn policy(&self) -> Result<Policy> {
        let releases = self.releases()?.into_iter().map(|release| (release.id.clone(), release));
        let mut policy = Policy { releases: releases.collect(), ..Policy::default() };
        let sql = "SELECT number, release, device, coalesce(group_name, '') FROM assignments";
        for (number, release, device, group) in self.rows(sql, [], |row| row.try_into())? {
            let holder = Option::map_or(device, Holder::Group(group), Holder::Device);
            policy.assignments.entry(holder).or_default().push((number, release));
        }
        Ok(policy)
    }

    /// A group's name as it was first spelt.
    pub fn find_group(&self, name: &str) -> Result<Option<String>> {
        self.optional("SELECT name FROM groups WHERE name = ?", [name])
    }

    /// The same, after making the group if it is new.
    pub fn group(&self, name: &str) -> Result<String> {
        self.run("INSERT OR IGNORE INTO groups VALUES (?)", [name])?;
        Ok(self.find_group(name)?.unwrap_or_else(|| name.into()))
    }
}

fn columns(holder: &Holder) -> (Option<i64>, Option<&str>) {
    match holder {
        Holder::Device(number) => (Some(*number), None),
        Holder::Group(name) => (None, Some(name)),
    }
}
