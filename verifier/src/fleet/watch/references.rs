//! What pollers read from the store. A reference is in memory once, and only while it is in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_protocol::ReleaseId;

use crate::WriteCursor;
use crate::fleet::examine::ExpectedMemory;
use crate::fleet::model::{Cause, DeviceState};
use crate::fleet::rules::DataChoices;
use crate::fleet::store::{Select, StoreError};
use crate::fleet::sync::lock;
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

pub struct ReferenceCache {
    worker: Worker,
    loaded: Arc<Mutex<HashMap<ReleaseId, Loaded>>>,
}

enum Loaded {
    Whole(Weak<Reference>),
    /// At this revision of the store. Only a command can repair it.
    Damaged(i64),
}

impl ReferenceCache {
    pub fn new(worker: Worker) -> Self {
        Self { worker, loaded: Arc::default() }
    }

    /// Where the last watcher left off.
    pub async fn recall(&self, device: i64) -> Result<(DeviceState, WriteCursor)> {
        let work = self.worker.with(move |fleet| {
            fleet.read(|view| {
                let state = view.store.devices(Select::Number(device))?.pop();
                Ok((state.context("the device has been removed")?, view.store.cursor(device)?))
            })
        });
        work.await
    }

    /// What a device on this release should hold, or why the store cannot say.
    pub async fn expected(
        &self,
        device: i64,
        release: ReleaseId,
    ) -> Result<Result<ExpectedMemory, Cause>> {
        let loaded = self.loaded.clone();
        let work = self.worker.with(move |fleet| {
            fleet.read(|view| {
                let reference = match load(view, release, &mut lock(&loaded))? {
                    Ok(reference) => reference,
                    Err(cause) => return Ok(Err(cause)),
                };
                // The first call hashes the release, which must not happen on the runtime's thread.
                reference.trees();
                let data = DataChoices::new(&reference, &view.store.given_bytes(device)?);
                Ok(Ok(ExpectedMemory { reference, data }))
            })
        });
        work.await
    }
}

fn load(
    view: &View,
    release: ReleaseId,
    loaded: &mut HashMap<ReleaseId, Loaded>,
) -> Result<Result<Arc<Reference>, Cause>> {
    let revision = view.header.revision;
    match loaded.get(&release) {
        Some(Loaded::Damaged(at)) if *at == revision => return Ok(Err(Cause::DamagedRelease)),
        Some(Loaded::Whole(kept)) if let Some(kept) = kept.upgrade() => return Ok(Ok(kept)),
        _ => {}
    }
    match view.store.reference(&hex::encode(release)) {
        Ok(None) => Ok(Err(Cause::UnknownRelease)),
        Ok(Some(reference)) => {
            let reference = Arc::new(reference);
            loaded.insert(release, Loaded::Whole(Arc::downgrade(&reference)));
            Ok(Ok(reference))
        }
        Err(error) if matches!(error.downcast_ref(), Some(StoreError::Damaged(_))) => {
            loaded.insert(release, Loaded::Damaged(revision));
            Ok(Err(Cause::DamagedRelease))
        }
        Err(error) => Err(error),
    }
}
