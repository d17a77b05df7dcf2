//! Reads references and devices' states for the pollers. A reference is in memory once, only while
//! it is in use, and with its hash trees in place of its bytes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_protocol::ReleaseId;

use super::batch::Batch;
use super::examination::ExpectedMemory;
use crate::model::{Cause, DeviceState, GivenBytes};
use crate::rules::DataChoices;
use crate::service::worker::Worker;
use crate::store::StoreError;
use crate::sync::lock;
use crate::transaction::Fleet;
use hydra_verifier_core::WriteCursor;

pub struct ReferenceCache {
    worker: Worker,
    loaded: Arc<Mutex<HashMap<ReleaseId, Loaded>>>,
    states: Batch<(DeviceState, WriteCursor)>,
    given: Batch<Vec<GivenBytes>>,
}

enum Loaded {
    Whole(Weak<Reference>),
    /// The reference was damaged at this revision of the store. Only a command can repair it.
    Damaged(i64),
}

impl ReferenceCache {
    pub fn new(worker: Worker) -> Self {
        let states = Batch::new(worker.clone(), |view, devices| {
            let mut cursors = view.store.cursors(devices)?;
            let with_cursor = |state: DeviceState| {
                let cursor = cursors.remove(&state.number).unwrap_or_default();
                (state.number, (state, cursor))
            };
            Ok(view.store.devices(devices)?.into_iter().map(with_cursor).collect())
        });
        let given = Batch::new(worker.clone(), |view, devices| view.store.given_bytes(devices));
        Self { worker, loaded: Arc::default(), states, given }
    }

    /// Returns a device's state and write cursor, as the last watcher stored them.
    pub async fn stored_state(&self, device: i64) -> Result<(DeviceState, WriteCursor)> {
        self.states.read(device).await?.context("the device has been removed")
    }

    /// Returns what a device on this release should hold, or the cause if the fleet does not know.
    pub async fn expected(
        &self,
        device: i64,
        release: ReleaseId,
    ) -> Result<Result<ExpectedMemory, Cause>> {
        let loaded = self.loaded.clone();
        let reference = match cached(&loaded, release) {
            Some(reference) => Ok(reference),
            None => self.worker.with(move |fleet| load(fleet, release, &loaded)).await?,
        };
        let reference = match reference {
            Ok(reference) => reference,
            Err(cause) => return Ok(Err(cause)),
        };
        let expect = |reference: Arc<Reference>, given: &[GivenBytes]| {
            Ok(Ok(ExpectedMemory { data: DataChoices::new(&reference, given), reference }))
        };
        if reference.parts().next().is_none() {
            return expect(reference, &[]);
        }
        let given = self.given.read(device).await?.unwrap_or_default();
        // Hashing the pages is slow, and must not hold up the runtime's thread.
        self.worker.with(move |_| expect(reference, &given)).await
    }
}

fn cached(
    loaded: &Mutex<HashMap<ReleaseId, Loaded>>,
    release: ReleaseId,
) -> Option<Arc<Reference>> {
    if let Loaded::Whole(cached) = lock(loaded).get(&release)? { cached.upgrade() } else { None }
}

fn load(
    fleet: &mut Fleet,
    release: ReleaseId,
    loaded: &Mutex<HashMap<ReleaseId, Loaded>>,
) -> Result<Result<Arc<Reference>, Cause>> {
    // Another poller may have loaded the reference while this work was queued.
    if let Some(reference) = cached(loaded, release) {
        return Ok(Ok(reference));
    }
    fleet.read(|view| {
        let revision = view.store.header.revision;
        if matches!(lock(loaded).get(&release), Some(Loaded::Damaged(at)) if *at == revision) {
            return Ok(Err(Cause::DamagedRelease));
        }
        match view.store.reference(&hex::encode(release)) {
            Ok(None) => Ok(Err(Cause::UnknownRelease)),
            Ok(Some(reference)) => {
                let reference = Arc::new(reference.into_digests());
                lock(loaded).insert(release, Loaded::Whole(Arc::downgrade(&reference)));
                Ok(Ok(reference))
            }
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Damaged(_))) => {
                lock(loaded).insert(release, Loaded::Damaged(revision));
                Ok(Err(Cause::DamagedRelease))
            }
            Err(error) => Err(error),
        }
    })
}
