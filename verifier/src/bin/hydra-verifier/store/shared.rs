//! A connection for asynchronous code.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::Store;

/// Its users take turns, and none holds up the runtime.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Store>>);

impl Shared {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Store::open(path)?))))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut store = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut store)).await?
    }
}
