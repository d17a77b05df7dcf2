//! The [`Policy`] as rows of `releases`, `groups` and `assignments`.

use std::collections::HashSet;

use anyhow::Result;

use super::sql::{Json, Sql};
use crate::fleet::model::{Assignee, Assignment, Policy, Release};

pub fn read(sql: &Sql) -> Result<Policy> {
    let query =
        "SELECT id, name, bytes, added, retired, unmeasured_code FROM releases ORDER BY rowid";
    let releases = sql.rows(query, [], |row| {
        let (id, name, bytes, added, retired, Json(unmeasured_code)) = row.try_into()?;
        Ok(Release { id, name, bytes, added, retired, unmeasured_code })
    })?;
    let groups = sql.rows("SELECT name FROM groups", [], |row| row.get(0))?;
    let mut policy = Policy { releases, groups, ..Policy::default() };
    let query = "SELECT number, release, device, coalesce(group_name, '') FROM assignments";
    for (number, release, device, group) in sql.rows(query, [], |row| row.try_into())? {
        let assignee = Option::map_or(device, Assignee::Group(group), Assignee::Device);
        policy.assignments.entry(assignee).or_default().push(Assignment { number, release });
        policy.last_assignment = policy.last_assignment.max(number);
    }
    Ok(policy)
}

pub fn update(sql: &Sql, old: &Policy, new: &Policy) -> Result<()> {
    for release in new.releases.iter().filter(|release| !old.releases.contains(release)) {
        let Release { id, name, bytes, added, retired, unmeasured_code } = release;
        sql.run(
            "INSERT INTO releases VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (id) DO UPDATE SET name = ?2, retired = ?5",
            (id, name, bytes, added, retired, Json(unmeasured_code)),
        )?;
    }
    let known: HashSet<_> = old.groups.iter().collect();
    for group in new.groups.iter().filter(|group| !known.contains(group)) {
        sql.run("INSERT INTO groups VALUES (?)", [group])?;
    }
    let [old, new] = [old, new].map(assignments);
    for (_, assignment) in old.difference(&new) {
        sql.run("DELETE FROM assignments WHERE number = ?", [assignment.number])?;
    }
    for (assignee, Assignment { number, release }) in new.difference(&old) {
        let (device, group) = match assignee {
            Assignee::Device(number) => (Some(number), None),
            Assignee::Group(name) => (None, Some(name)),
        };
        sql.run("INSERT INTO assignments VALUES (?, ?, ?, ?)", (number, release, device, group))?;
    }
    Ok(())
}

fn assignments(policy: &Policy) -> HashSet<(&Assignee, &Assignment)> {
    let lists = policy.assignments.iter();
    lists.flat_map(|(assignee, own)| own.iter().map(move |one| (assignee, one))).collect()
}
