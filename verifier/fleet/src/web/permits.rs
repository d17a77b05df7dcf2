//! Bounds the memory that requests take, by letting only a few large ones be worked on at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::errors::failure;

/// A fixed number of permits, each of which lets one request use memory until it is dropped.
#[derive(Clone)]
pub struct Permits {
    free: Arc<Semaphore>,
    longest_wait: Duration,
}

/// An answer's bytes, with the permit that is given back when the reader has taken them.
struct Held {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Permits {
    pub fn new(count: usize, longest_wait: Duration) -> Self {
        Self { free: Semaphore::new(count).into(), longest_wait }
    }

    /// Returns `None` if no permit became free in time.
    pub async fn take(&self) -> Option<OwnedSemaphorePermit> {
        timeout(self.longest_wait, self.free.clone().acquire_owned()).await.ok()?.ok()
    }
}

/// Keeps `permit` until the answer has been sent, so that slow readers cannot pile answers up.
pub async fn hold_until_sent(permit: OwnedSemaphorePermit, answer: Response) -> Response {
    let (head, body) = answer.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.expect("the answer was made in memory");
    Response::from_parts(head, Body::from(Bytes::from_owner(Held { bytes, _permit: permit })))
}

/// Returns the answer to a request that got no permit.
pub fn busy(message: &str) -> Response {
    ([(header::RETRY_AFTER, "1")], failure(StatusCode::SERVICE_UNAVAILABLE, message))
        .into_response()
}
