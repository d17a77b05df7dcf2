//! What every route has: the fleet, the watcher's health, and the tokens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use super::errors::{failure, failure_for};
use crate::fleet::health::Health;
use crate::fleet::model::DeviceState;
use crate::fleet::secrets::Tokens;
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

/// A list of more items than this is long. It is in memory until its reader has taken it.
const LONGEST_SHORT_LIST: usize = 200;
const MOST_LONG_LISTS: usize = 4;
const LONG_LIST_WAIT: Duration = Duration::from_secs(2);

const KEEP_UP: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Site {
    reader: Worker,
    /// Apart from the reader, so that an action waits for no page.
    pub(super) writer: Worker,
    pub(super) health: Arc<Health>,
    pub(super) tokens: watch::Receiver<Tokens>,
    /// The arguments that name the database, as a shell wants them.
    pub(super) database: Arc<str>,
    long_lists: Arc<Semaphore>,
}

/// An answer's bytes, and its turn among the long lists.
struct Held(
    Bytes,
    #[expect(dead_code, reason = "it is given back when dropped")] OwnedSemaphorePermit,
);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Site {
    pub fn new(
        reader: Worker,
        writer: Worker,
        health: Arc<Health>,
        tokens: watch::Receiver<Tokens>,
        database: &[String],
    ) -> Self {
        let database =
            shlex::try_join(database.iter().map(String::as_str)).unwrap_or_default().into();
        Self {
            reader,
            writer,
            health,
            tokens,
            database,
            long_lists: Semaphore::new(MOST_LONG_LISTS).into(),
        }
    }

    /// Takes in changes as they come, so that no page has many to read.
    pub(super) async fn keep_up(self) -> Result<()> {
        loop {
            // If the store cannot be read, the roster says so.
            let _ = self.read(|view| view.policy().and(view.roll()).map(drop)).await;
            tokio::time::sleep(KEEP_UP).await;
        }
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reader.with(|fleet| fleet.read(work)).await
    }

    /// The whole answer is made off the runtime's thread, which the devices need.
    pub(super) async fn answer<R: IntoResponse>(
        &self,
        work: impl FnOnce(&View) -> Result<R> + Send + 'static,
    ) -> Response {
        let answer = self.reader.with(|fleet| fleet.read(work).map(R::into_response)).await;
        answer.unwrap_or_else(|error| failure_for(&error))
    }

    /// The same, about the device with this id.
    pub(super) async fn answer_for<R: IntoResponse>(
        &self,
        id: String,
        work: impl FnOnce(&View, DeviceState) -> Result<R> + Send + 'static,
    ) -> Response {
        self.answer(move |view| work(view, view.device(&id)?)).await
    }

    /// The same for a list of up to so many `items`. Slow readers cannot pile long ones up.
    pub(super) async fn list<R: IntoResponse>(
        &self,
        items: usize,
        work: impl FnOnce(&View) -> Result<R> + Send + 'static,
    ) -> Response {
        if items <= LONGEST_SHORT_LIST {
            return self.answer(work).await;
        }
        let Ok(Ok(turn)) = timeout(LONG_LIST_WAIT, self.long_lists.clone().acquire_owned()).await
        else {
            let message = format!(
                "{MOST_LONG_LISTS} long lists are being read already; try again, or ask for at most \
                 {LONGEST_SHORT_LIST} items with `per_page` or `limit`"
            );
            return (
                [(header::RETRY_AFTER, "1")],
                failure(StatusCode::SERVICE_UNAVAILABLE, &message),
            )
                .into_response();
        };
        let (head, body) = self.answer(work).await.into_parts();
        let bytes = to_bytes(body, usize::MAX).await.expect("it was made in memory");
        Response::from_parts(head, Body::from(Bytes::from_owner(Held(bytes, turn))))
    }
}
