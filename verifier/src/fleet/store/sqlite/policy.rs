//! The [`Policy`] as rows of `releases`, `groups`, `assignments` and `withdrawals`.

use std::collections::HashSet;

use anyhow::Result;

use super::sql::{Json, Sql};
use crate::fleet::model::{Assignee, Assignment, Policy, Release};

pub fn read(sql: &Sql) -> Result<Policy> {
    let query = "SELECT id, name, bytes, added, retired, not_measured, unmeasured_code FROM releases ORDER BY rowid";
    let releases = sql.rows(query, [], |row| {
        let (id, name, bytes, added, retired, Json(not_measured), Json(unmeasured_code)) =
            row.try_into()?;
        Ok(Release { id, name, bytes, added, retired, not_measured, unmeasured_code })
    })?;
    let groups = sql.rows("SELECT name FROM groups", [], |row| row.get(0))?;
    let mut policy = Policy { releases, groups, ..Policy::default() };
    let query = "SELECT number, release, device, coalesce(group_name, '') FROM assignments";
    for (number, release, device, group) in sql.rows(query, [], |row| row.try_into())? {
        policy
            .assignments
            .entry(assignee(device, group))
            .or_default()
            .push(Assignment { number, release });
        policy.last_assignment = policy.last_assignment.max(number);
    }
    let query = "SELECT release, device, coalesce(group_name, '') FROM withdrawals";
    for (release, device, group) in sql.rows(query, [], |row| row.try_into())? {
        policy.withdrawn.insert((assignee(device, group), release));
    }
    Ok(policy)
}

pub fn update(sql: &Sql, old: &Policy, new: &Policy) -> Result<()> {
    for release in new.releases.iter().filter(|release| !old.releases.contains(release)) {
        let Release { id, name, bytes, added, retired, not_measured, unmeasured_code } = release;
        sql.run(
            "INSERT INTO releases VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE
             SET name = ?2, bytes = ?3, retired = ?5, unmeasured_code = ?6, not_measured = ?7",
            (id, name, bytes, added, retired, Json(unmeasured_code), Json(not_measured)),
        )?;
    }
    let known: HashSet<_> = old.groups.iter().collect();
    for group in new.groups.iter().filter(|group| !known.contains(group)) {
        sql.run("INSERT INTO groups VALUES (?)", [group])?;
    }
    for (assignee, release) in old.withdrawn.difference(&new.withdrawn) {
        let (device, group) = columns(assignee);
        let statement =
            "DELETE FROM withdrawals WHERE release = ? AND (device = ? OR group_name = ?)";
        sql.run(statement, (release, device, group))?;
    }
    for (assignee, release) in new.withdrawn.difference(&old.withdrawn) {
        let (device, group) = columns(assignee);
        sql.run("INSERT INTO withdrawals VALUES (?, ?, ?)", (release, device, group))?;
    }
    let removed = old.releases.iter().filter(|release| new.release(&release.id).is_none());
    let [old, new] = [old, new].map(assignments);
    for (_, assignment) in old.difference(&new) {
        sql.run("DELETE FROM assignments WHERE number = ?", [assignment.number])?;
    }
    for (assignee, Assignment { number, release }) in new.difference(&old) {
        let (device, group) = columns(assignee);
        sql.run("INSERT INTO assignments VALUES (?, ?, ?, ?)", (number, release, device, group))?;
    }
    for release in removed {
        sql.run("DELETE FROM reference_files WHERE release = ?", [&release.id])?;
        sql.run("DELETE FROM releases WHERE id = ?", [&release.id])?;
    }
    Ok(())
}

fn assignee(device: Option<i64>, group: String) -> Assignee {
    device.map_or(Assignee::Group(group), Assignee::Device)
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
