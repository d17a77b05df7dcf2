//! What every route has: the fleet, the watcher's health, and the tokens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::errors::failure_for;
use super::turns::{Turns, busy};
use crate::health::Health;
use crate::model::DeviceState;
use crate::secrets::ApiTokens;
use crate::view::View;
use crate::worker::Worker;

/// A list of more items than this is long. It is in memory until its reader has taken it.
const LONGEST_SHORT_LIST: usize = 200;
const MOST_LONG_LISTS: usize = 4;
const LONG_LIST_WAIT: Duration = Duration::from_secs(2);

/// The actions that are read or worked on at once. Those with a large body have a queue of their
/// own, so that they cannot hold up an urgent revocation.
const MOST_SMALL_ACTIONS: usize = 8;
const MOST_LARGE_ACTIONS: usize = 2;
const ACTION_WAIT: Duration = Duration::from_secs(10);

const KEEP_UP: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Site {
    reader: Worker,
    /// Apart from the reader, so that an action waits for no page.
    pub(super) writer: Worker,
    pub(super) health: Arc<Health>,
    pub(super) tokens: watch::Receiver<ApiTokens>,
    /// The arguments that name the database, as a shell wants them.
    pub(super) database: Arc<str>,
    long_lists: Turns,
    pub(super) small_actions: Turns,
    pub(super) large_actions: Turns,
}

impl Site {
    pub fn new(
        reader: Worker,
        writer: Worker,
        health: Arc<Health>,
        tokens: watch::Receiver<ApiTokens>,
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
            long_lists: Turns::new(MOST_LONG_LISTS, LONG_LIST_WAIT),
            small_actions: Turns::new(MOST_SMALL_ACTIONS, ACTION_WAIT),
            large_actions: Turns::new(MOST_LARGE_ACTIONS, ACTION_WAIT),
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
        let Some(turn) = self.long_lists.take().await else {
            return busy(&format!(
                "{MOST_LONG_LISTS} long lists are being read already; try again, or ask for at most \
                 {LONGEST_SHORT_LIST} items with `per_page` or `limit`"
            ));
        };
        turn.hold_for(self.answer(work).await).await
    }
}
