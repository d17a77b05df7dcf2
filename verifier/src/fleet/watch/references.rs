//! What pollers read from the store. A reference is in memory once, and only while it is in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_protocol::ReleaseId;

use crate::fleet::health::lock;
use crate::fleet::model::DeviceState;
use crate::fleet::store::{Access, Select};
use crate::fleet::worker::Worker;
use crate::{OwnDigests, WriteCursor};

pub struct ReferenceCache {
    worker: Worker,
    loaded: Arc<Mutex<HashMap<ReleaseId, Weak<Reference>>>>,
}

/// What a device on one release is compared with.
pub struct ExpectedMemory {
    pub reference: Arc<Reference>,
    /// `None` if the store lacks some of the device's own bytes.
    pub own: Option<OwnDigests>,
}

impl ReferenceCache {
    pub fn new(worker: Worker) -> Self {
        Self { worker, loaded: Arc::default() }
    }

    /// Where the last watcher left off.
    pub async fn recall(&self, device: i64) -> Result<(DeviceState, WriteCursor)> {
        let work = self.worker.with(move |fleet| {
            fleet.access(Access::Read, |view| {
                let state = view.store.devices(Select::Number(device))?.pop();
                Ok((state.context("the device has been removed")?, view.store.cursor(device)?))
            })
        });
        work.await
    }

    /// `None` if the release is unknown.
    pub async fn expected(
        &self,
        device: i64,
        release: ReleaseId,
    ) -> Result<Option<ExpectedMemory>> {
        let (loaded, id) = (self.loaded.clone(), hex::encode(release));
        let work = self.worker.with(move |fleet| {
            let kept = lock(&loaded).get(&release).and_then(Weak::upgrade);
            let reference = match kept {
                None => fleet.access(Access::Read, |view| view.store.reference(&id))?.map(Arc::new),
                kept => kept,
            };
            let Some(reference) = reference else { return Ok(None) };
            lock(&loaded).insert(release, Arc::downgrade(&reference));
            // The first call hashes the release, which must not happen on the runtime's thread.
            reference.trees();
            let own = fleet.access(Access::Read, |view| view.own_bytes(device, &reference))?;
            Ok(Some(ExpectedMemory { own: reference.own_digests(&own), reference }))
        });
        work.await
    }
}
