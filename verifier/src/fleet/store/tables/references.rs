//! The releases' references.

use anyhow::Result;
use hydra_files::{Reference, Region};

use super::Tables;
use crate::fleet::store::StoreError;
use crate::fleet::store::sql::{Json, values};

impl Tables<'_> {
    /// Keeps the reference of a release in the policy. `file` is its very bytes. Returns whether
    /// it took the place of something else.
    pub fn set_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<bool> {
        let values = values![release, Json(regions), file.to_vec()];
        let query = "WITH stored AS (SELECT * FROM reference_files WHERE release = $1)
                     SELECT regions <> $2 OR file <> $3 FROM stored";
        let differs = self.sql.column(query, values)?.pop();
        if differs != Some(false) {
            let statement = "INSERT INTO reference_files VALUES ($1, $2, $3)
                             ON CONFLICT (release) DO UPDATE SET regions = $2, file = $3";
            self.sql.run(statement, values)?;
        }
        Ok(differs == Some(true))
    }

    /// Reads it back. One that has changed is [`StoreError::Damaged`].
    pub fn reference(&self, release: &str) -> Result<Option<Reference>> {
        let query =
            "SELECT file FROM releases LEFT JOIN reference_files ON release = id WHERE id = $1";
        let Some(file) = self.sql.column::<Option<Vec<u8>>>(query, values![release])?.pop() else {
            return Ok(None);
        };
        let reference = Reference::decode(&file.unwrap_or_default(), release.as_ref()).ok();
        let whole = reference.filter(|reference| hex::encode(reference.release()) == release);
        Ok(Some(whole.ok_or_else(|| damaged(release))?))
    }

    /// Reads only its regions, without their bytes. An unknown release has none.
    pub fn regions(&self, release: &str) -> Result<Vec<Region>> {
        let query = "SELECT regions FROM reference_files WHERE release = $1";
        let json = self.sql.column(query, values![release])?.pop().unwrap_or(String::from("[]"));
        Ok(serde_json::from_str(&json).map_err(|_| damaged(release))?)
    }
}

fn damaged(release: &str) -> StoreError {
    StoreError::Damaged(format!(
        "the fleet's copy of release {release} is damaged; `reference add` repairs it"
    ))
}
