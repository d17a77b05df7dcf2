//! The releases' references, as rows of `reference_files` and `reference_pieces`.

use anyhow::Result;
use hydra_files::{Reference, Region};

use super::Tables;
use crate::store::StoreError;
use crate::store::sql::{Json, values};

/// A reference is stored in pieces of this size, because a database copies each value several times
/// on its way. The first piece is in `reference_files`, where earlier releases put the whole file.
const PIECE_BYTES: usize = 1 << 20;

impl Tables<'_> {
    /// Stores the reference `file` of a release that is in the policy. Returns whether that
    /// replaced a stored copy which differed.
    pub fn set_reference(&self, release: &str, regions: &[Region], file: &[u8]) -> Result<bool> {
        let query = "SELECT count(*) FROM reference_files WHERE release = $1";
        let is_stored = self.sql.value(query, values![release])?;
        if is_stored {
            let mut rest = Some(file);
            self.for_pieces(release, |piece| {
                rest = rest.and_then(|rest| rest.strip_prefix(piece))
            })?;
            let query = "SELECT regions = $1 FROM reference_files WHERE release = $2";
            if rest == Some(&[]) && self.sql.value(query, values![Json(regions), release])? {
                return Ok(false);
            }
            self.sql.run("DELETE FROM reference_files WHERE release = $1", values![release])?;
        }
        let mut pieces = file.chunks(PIECE_BYTES);
        self.sql.run(
            "INSERT INTO reference_files VALUES ($1, $2, $3)",
            values![release, Json(regions), pieces.next().unwrap_or_default().to_vec()],
        )?;
        for (number, piece) in (1_i64..).zip(pieces) {
            let statement = "INSERT INTO reference_pieces VALUES ($1, $2, $3)";
            self.sql.run(statement, values![release, number, piece.to_vec()])?;
        }
        Ok(is_stored)
    }

    /// Reads a release's reference. A stored copy that has changed is [`StoreError::Damaged`].
    pub fn reference(&self, release: &str) -> Result<Option<Reference>> {
        let query =
            "SELECT (SELECT CAST(length(file) AS BIGINT) FROM reference_files WHERE release = id),
                            (SELECT count(*) FROM reference_pieces WHERE release = id)
                     FROM releases WHERE id = $1";
        let mut sizes = self.sql.rows(query, values![release], |row| {
            let first = row.get::<Option<i64>>()?.unwrap_or(0) as usize;
            Ok(first + row.get::<i64>()? as usize * PIECE_BYTES)
        })?;
        let Some(size) = sizes.pop() else { return Ok(None) };
        // The file and the reference that is decoded from it are in memory together.
        hydra_files::check_memory(2 * size as u64)
            .map_err(|problem| StoreError::Failed(format!("release {release}: {problem}")))?;
        let mut file = Vec::with_capacity(size);
        self.for_pieces(release, |piece| file.extend_from_slice(piece))?;
        let reference = Reference::decode(&file, release.as_ref()).ok();
        let whole = reference.filter(|reference| hex::encode(reference.release()) == release);
        Ok(Some(whole.ok_or_else(|| damaged(release))?))
    }

    fn for_pieces(&self, release: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
        for query in [
            "SELECT file FROM reference_files WHERE release = $1",
            "SELECT file FROM reference_pieces WHERE release = $1 ORDER BY number",
        ] {
            self.sql.each(query, values![release], &mut |mut row| {
                row.get::<Vec<u8>>().map(|piece| take(&piece))
            })?;
        }
        Ok(())
    }

    /// Reads a release's regions, without their bytes. An unknown release has none.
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
