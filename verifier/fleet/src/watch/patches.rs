//! Computes the patch between two releases once, however many devices get it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use hydra_files::Package;
use hydra_verifier_core::recovery::Patch;

use crate::sync::lock;
use crate::transaction::View;

/// A patch that is computed when a job first needs it. That can take seconds, which neither the
/// store's thread nor the runtime's may spend.
#[derive(Clone)]
pub struct PendingPatch(Arc<LazyLock<Arc<Patch>, Compute>>);

type Compute = Box<dyn FnOnce() -> Arc<Patch> + Send>;

/// The patches of running jobs and of open roll-outs, by the old release and the new image's digest.
#[derive(Default)]
pub struct Patches(Mutex<HashMap<(String, [u8; 32]), Entry>>);

struct Entry {
    /// The id of the new release.
    target: String,
    patch: PendingPatch,
}

impl PendingPatch {
    pub async fn compute(self) -> Option<Arc<Patch>> {
        tokio::task::spawn_blocking(move || LazyLock::force(&self.0).clone()).await.ok()
    }
}

impl Patches {
    /// Returns the patch from the release `running` to `new`, if the fleet has the old image.
    pub fn get(
        &self,
        view: &View,
        running: &str,
        new: &Arc<Package>,
    ) -> Result<Option<PendingPatch>> {
        let key = (running.to_owned(), new.signed.manifest.digest);
        let mut patches = lock(&self.0);
        if let Some(entry) = patches.get(&key) {
            return Ok(Some(entry.patch.clone()));
        }
        let Some(old) = view.store.package(running)? else { return Ok(None) };
        let rollouts = view.store.rollouts()?;
        patches.retain(|_, Entry { target, patch }| {
            let is_rolled_out = rollouts.iter().any(|r| r.release == *target && !r.is_over());
            is_rolled_out || Arc::strong_count(&patch.0) > 1
        });

        let target = hex::encode(new.signed.manifest.release);
        let names = format!("{running} to {target}");
        let new = new.clone();
        let compute = move || {
            let patch = Patch::new(&old.image, &new.image);
            let bytes: usize = patch.segments.iter().map(|segment| segment.bytes.len()).sum();
            tracing::info!("made a patch of {bytes} bytes, from release {names}");
            Arc::new(patch)
        };
        let patch = PendingPatch(Arc::new(LazyLock::new(Box::new(compute))));
        patches.insert(key, Entry { target, patch: patch.clone() });
        Ok(Some(patch))
    }
}
