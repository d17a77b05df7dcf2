//! Bounds the memory that requests take, by letting only a few large ones be worked on at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::errors::failure;

/// A queue for a fixed number of turns.
#[derive(Clone)]
pub struct Turns {
    free: Arc<Semaphore>,
    longest_wait: Duration,
}

/// One request's right to use memory. Dropping it lets the next request in.
pub struct Turn(
    #[expect(dead_code, reason = "it is given back when dropped")] OwnedSemaphorePermit,
);

/// An answer's bytes, and the turn that lasts until its reader has taken them.
struct Held(Bytes, #[expect(dead_code, reason = "it is given back when dropped")] Turn);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Turns {
    pub fn new(count: usize, longest_wait: Duration) -> Self {
        Self { free: Semaphore::new(count).into(), longest_wait }
    }

    /// Returns `None` if no turn came in time.
    pub async fn take(&self) -> Option<Turn> {
        timeout(self.longest_wait, self.free.clone().acquire_owned()).await.ok()?.ok().map(Turn)
    }
}

impl Turn {
    /// Keeps the turn until the answer has been sent, so that slow readers cannot pile answers up.
    pub async fn hold_for(self, answer: Response) -> Response {
        let (head, body) = answer.into_parts();
        let bytes = to_bytes(body, usize::MAX).await.expect("the answer was made in memory");
        Response::from_parts(head, Body::from(Bytes::from_owner(Held(bytes, self))))
    }
}

/// The answer to a request that got no turn.
pub fn busy(message: &str) -> Response {
    ([(header::RETRY_AFTER, "1")], failure(StatusCode::SERVICE_UNAVAILABLE, message))
        .into_response()
}
