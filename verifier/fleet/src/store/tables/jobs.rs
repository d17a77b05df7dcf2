//! The rows of `jobs`, `rollouts`, `packages` and `data_packages`.

use std::collections::HashMap;

use anyhow::Result;
use hydra_files::{DataPackage, Package};
use zerocopy::{FromBytes, IntoBytes};

use super::Tables;
use crate::model::{Change, Job, Origin, RolloutState, StagedRollout};
use crate::store::sql::{Json, malformed, values};

impl Tables<'_> {
    /// Returns the latest job of each of these devices that has had one.
    pub fn jobs(&self, devices: &[i64]) -> Result<HashMap<i64, Job>> {
        let query = format!("SELECT device, job FROM jobs WHERE device {}", self.sql.among(1));
        let rows = self.sql.rows(&query, values![devices], |row| Ok((row.get()?, row.json()?)));
        Ok(rows?.into_iter().collect())
    }

    /// Returns the devices whose job is pending.
    pub fn devices_with_jobs(&self) -> Result<Vec<i64>> {
        self.sql.column("SELECT device FROM jobs WHERE pending = 1 ORDER BY device", &[])
    }

    pub fn devices_with_findings(&self) -> Result<Vec<i64>> {
        self.sql.column("SELECT DISTINCT device FROM findings ORDER BY device", &[])
    }

    pub fn set_job(&self, device: i64, job: &Job) -> Result<()> {
        // A roll-out's many jobs get no ledger entries, because the entry for its end covers them.
        if job.origin != Origin::Rollout && (job.begun.is_some() || !job.is_pending()) {
            self.note(Change::Job { device: self.device_id(device)?, job: job.clone().into() })?;
        }
        self.sql.run(
            "INSERT INTO jobs VALUES ($1, $2, $3) ON CONFLICT (device) DO UPDATE SET pending = $2, job = $3",
            values![device, job.is_pending(), Json(job)],
        )
    }

    /// Returns each group's latest staged roll-out.
    pub fn rollouts(&self) -> Result<Vec<StagedRollout>> {
        self.sql.rows("SELECT rollout FROM rollouts ORDER BY group_name", &[], |row| row.json())
    }

    pub fn set_rollout(&self, rollout: &StagedRollout) -> Result<()> {
        let is_same =
            |old: &StagedRollout| old.group == rollout.group && old.state == rollout.state;
        if rollout.state != RolloutState::Running && !self.rollouts()?.iter().any(is_same) {
            self.note(Change::RolloutStopped(rollout.clone().into()))?;
        }
        self.sql.run(
            "INSERT INTO rollouts VALUES ($1, $2) ON CONFLICT (group_name) DO UPDATE SET rollout = $2",
            values![&rollout.group, Json(rollout)],
        )
    }

    /// Returns the signed image of a release, if the fleet has been given it.
    pub fn package(&self, release: &str) -> Result<Option<Package>> {
        let query = "SELECT signed, image FROM packages WHERE release = $1";
        let packages = self.sql.rows(query, values![release], |row| {
            let signed =
                FromBytes::read_from_bytes(&row.get::<Vec<u8>>()?).map_err(|_| malformed())?;
            Ok(Package { signed, image: row.get()? })
        });
        Ok(packages?.pop())
    }

    pub fn has_package(&self, release: &str) -> Result<bool> {
        let query = "SELECT release FROM packages WHERE release = $1";
        Ok(!self.sql.rows(query, values![release], |row| row.get::<String>())?.is_empty())
    }

    /// Stores or replaces the signed image of a release that is in the policy.
    pub fn set_package(&self, release: &str, Package { signed, image }: &Package) -> Result<()> {
        self.sql.run(
            "INSERT INTO packages VALUES ($1, $2, $3) ON CONFLICT (release) DO UPDATE SET signed = $2, image = $3",
            values![release, signed.as_bytes().to_vec(), image.clone()],
        )
    }

    /// Returns the per-device bytes that a device is to get with a release, if there are any.
    pub fn data_package(&self, device: i64, release: &str) -> Result<Option<DataPackage>> {
        let query = "SELECT package FROM data_packages WHERE device = $1 AND release = $2";
        let packages = self.sql.rows(query, values![device, release], |row| {
            DataPackage::decode(&row.get::<Vec<u8>>()?).ok_or_else(malformed)
        });
        Ok(packages?.pop())
    }

    pub fn set_data_package(&self, device: i64, release: &str, data: &DataPackage) -> Result<()> {
        self.sql.run(
            "INSERT INTO data_packages VALUES ($1, $2, $3)
             ON CONFLICT (device, release) DO UPDATE SET package = $3",
            values![device, release, data.encode()],
        )
    }

    pub fn remove_data_packages(&self, devices: &[i64], release: &str) -> Result<()> {
        let among = self.sql.among(1);
        let query = format!("DELETE FROM data_packages WHERE device {among} AND release = $2");
        self.sql.run(&query, values![devices, release])
    }
}
