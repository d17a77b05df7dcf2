//! The [`Policy`] as rows of `releases`, `groups`, `assignments` and `withdrawals`.

use std::collections::HashSet;

use anyhow::Result;

use super::Tables;
use crate::model::{Assignee, Assignment, Change, Policy, Release};
use crate::store::sql::{Json, Row, values};

impl Tables<'_> {
    pub fn policy(&self) -> Result<Policy> {
        let query =
            "SELECT id, name, bytes, added, retired, not_measured, unmeasured_code, assumptions
                     FROM releases ORDER BY rowid";
        let releases = self.sql.rows(query, &[], |row| {
            Ok(Release {
                id: row.get()?,
                name: row.get()?,
                bytes: row.get()?,
                added: row.get()?,
                retired: row.get()?,
                not_measured: row.json()?,
                unmeasured_code: row.json()?,
                assumptions: row.json()?,
            })
        })?;
        let groups = self.sql.column("SELECT name FROM groups", &[])?;
        let releases = releases.into_iter().map(|release| (release.id.clone(), release)).collect();
        let mut policy = Policy { releases, groups, ..Policy::default() };
        let query = "SELECT device, group_name, number, release FROM assignments";
        self.sql.each(query, &[], &mut |mut row| {
            let own = policy.assignments.entry(assignee(&mut row)?).or_default();
            let assignment = Assignment { number: row.get()?, release: row.get()? };
            policy.last_assignment = policy.last_assignment.max(assignment.number);
            own.reserve_exact(1);
            own.push(assignment);
            Ok(())
        })?;
        let query = "SELECT device, group_name, release FROM withdrawals";
        policy.withdrawn.extend(self.sql.rows(query, &[], |row| Ok((assignee(row)?, row.get()?)))?);
        Ok(policy)
    }

    pub fn add_group(&self, name: &str) -> Result<()> {
        self.sql.run("INSERT INTO groups VALUES ($1)", values![name])
    }

    /// Writes a release, if it differs from the stored one.
    pub fn update_release(&self, old: Option<&Release>, release: &Release) -> Result<()> {
        if old == Some(release) {
            return Ok(());
        }
        if old.map(|old| old.retired) != Some(release.retired) {
            self.note(Change::Retirement { release: release.id.clone(), since: release.retired })?;
        }
        let Release { id, name, bytes, added, retired, .. } = release;
        let Release { not_measured, unmeasured_code, assumptions, .. } = release;
        self.sql.run(
            "INSERT INTO releases (id, name, bytes, added, retired, unmeasured_code, not_measured, assumptions)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE
             SET name = $2, bytes = $3, retired = $5, unmeasured_code = $6, not_measured = $7, assumptions = $8",
            values![id, name, bytes, added, retired, Json(unmeasured_code), Json(not_measured), Json(assumptions)],
        )
    }

    /// Writes what differs between two policies. A removed release loses its reference and package.
    pub fn update_policy(&self, old: &Policy, new: &Policy) -> Result<()> {
        let sql = &self.sql;
        for release in new.releases.values() {
            self.update_release(old.release(&release.id), release)?;
        }
        self.note_policy(old, new)?;
        let known: HashSet<_> = old.groups.iter().collect();
        for group in new.groups.iter().filter(|group| !known.contains(group)) {
            self.add_group(group)?;
        }
        for (assignee, release) in old.withdrawn.difference(&new.withdrawn) {
            let (device, group) = columns(assignee);
            sql.run(
                "DELETE FROM withdrawals WHERE release = $1 AND (device = $2 OR group_name = $3)",
                values![release, device, group],
            )?;
        }
        for (assignee, release) in new.withdrawn.difference(&old.withdrawn) {
            let (device, group) = columns(assignee);
            sql.run(
                "INSERT INTO withdrawals VALUES ($1, $2, $3)",
                values![release, device, group],
            )?;
        }
        let removed = old.releases.values().filter(|release| new.release(&release.id).is_none());
        let [old, new] = [old, new].map(assignments);
        for (_, assignment) in old.difference(&new) {
            sql.run("DELETE FROM assignments WHERE number = $1", values![assignment.number])?;
        }
        let mut added = Vec::new();
        for (assignee, Assignment { number, release }) in new.difference(&old) {
            let (device, group) = columns(assignee);
            added.extend_from_slice(values![number, release, device, group]);
        }
        sql.insert(("INSERT INTO assignments", ""), 4, &added)?;
        for release in removed {
            sql.run("DELETE FROM packages WHERE release = $1", values![&release.id])?;
            sql.run("DELETE FROM reference_files WHERE release = $1", values![&release.id])?;
            sql.run("DELETE FROM releases WHERE id = $1", values![&release.id])?;
        }
        Ok(())
    }
}

fn assignee(row: &mut Row) -> Result<Assignee> {
    let device: Option<i64> = row.get()?;
    let group: Option<String> = row.get()?;
    Ok(device.map_or(Assignee::Group(group.unwrap_or_default()), Assignee::Device))
}

fn columns(assignee: &Assignee) -> (Option<i64>, Option<&str>) {
    match assignee {
        Assignee::Device(number) => (Some(*number), None),
        Assignee::Group(name) => (None, Some(name)),
    }
}

fn assignments(policy: &Policy) -> HashSet<(&Assignee, &Assignment)> {
    let lists = policy.assignments.iter();
    lists.flat_map(|(assignee, own)| own.iter().map(move |one| (assignee, one))).collect()
}
