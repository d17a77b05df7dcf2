//! What pollers read from the store. A reference is in memory once, and only while it is in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use hydra_files::Reference;
use hydra_protocol::ReleaseId;
use hydra_verifier::{Looks, OwnDigests};

use super::lock;
use crate::fleet::evidence::Record;
use crate::store::Shared;

pub struct Library {
    store: Shared,
    loaded: Arc<Mutex<HashMap<ReleaseId, Weak<Reference>>>>,
}

/// What a device on one release is compared with.
pub struct Basis {
    pub reference: Arc<Reference>,
    /// `None` if the store lacks some of the device's own bytes.
    pub own: Option<OwnDigests>,
}

impl Library {
    pub fn new(store: Shared) -> Self {
        Self { store, loaded: Arc::default() }
    }

    /// Where the last watcher left off.
    pub async fn recall(&self, device: i64) -> Result<(Record, Looks)> {
        self.store
            .with(move |store| store.read(|s| Ok((s.record(device)?, s.looks(device)?))))
            .await
    }

    /// `None` if the release is unknown.
    pub async fn basis(&self, device: i64, release: ReleaseId) -> Result<Option<Basis>> {
        let (loaded, id) = (self.loaded.clone(), hex::encode(release));
        let work = self.store.with(move |store| {
            let kept = lock(&loaded).get(&release).and_then(Weak::upgrade);
            let reference = match kept {
                None => store.read(|store| store.reference(&id))?.map(Arc::new),
                kept => kept,
            };
            let Some(reference) = reference else { return Ok(None) };
            lock(&loaded).insert(release, Arc::downgrade(&reference));
            // The first call hashes the release, which must not happen on the runtime's thread.
            reference.trees();
            let own = store.read(|store| store.own_bytes(device, &id, reference.parts()))?;
            Ok(Some(Basis { own: reference.own_digests(&own), reference }))
        });
        work.await
    }
}
