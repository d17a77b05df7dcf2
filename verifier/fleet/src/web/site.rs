//! The state that all routes share: the fleet, the watcher's health, and the API tokens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::errors::failure_for;
use super::permits::{Permits, busy, hold_until_sent};
use crate::service::credentials::ApiTokens;
use crate::service::health::Health;
use crate::service::worker::Worker;
use crate::transaction::View;

/// Longer lists need a permit, because a list stays in memory until its reader has taken it.
const LONGEST_SHORT_LIST: usize = 200;
const MOST_LONG_LISTS: usize = 4;
const LONG_LIST_WAIT: Duration = Duration::from_secs(2);

/// How many actions are read or worked on at once. Actions with a large body have a queue of their
/// own, so that they cannot hold up an urgent revocation.
const MOST_SMALL_ACTIONS: usize = 8;
const MOST_LARGE_ACTIONS: usize = 2;
const ACTION_WAIT: Duration = Duration::from_secs(10);

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Site {
    reader: Worker,
    /// Actions have their own connection, so that they never wait for a page.
    pub(super) writer: Worker,
    pub(super) health: Arc<Health>,
    pub(super) tokens: watch::Receiver<ApiTokens>,
    /// The arguments that name the database, quoted for a shell.
    pub(super) database: Arc<str>,
    long_lists: Permits,
    pub(super) small_actions: Permits,
    pub(super) large_actions: Permits,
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
            long_lists: Permits::new(MOST_LONG_LISTS, LONG_LIST_WAIT),
            small_actions: Permits::new(MOST_SMALL_ACTIONS, ACTION_WAIT),
            large_actions: Permits::new(MOST_LARGE_ACTIONS, ACTION_WAIT),
        }
    }

    /// Keeps the reader's device index up to date, so that no page has many changes to read.
    pub(super) async fn refresh_index(self) -> Result<()> {
        loop {
            // The roster reports a store that cannot be read.
            let _ = self.read(|view| view.policy().and(view.device_index()).map(drop)).await;
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reader.with(|fleet| fleet.read(work)).await
    }

    /// Makes an answer on the reader's thread, because the pollers need the runtime's thread.
    pub(super) async fn answer<R: IntoResponse>(
        &self,
        work: impl FnOnce(&View) -> Result<R> + Send + 'static,
    ) -> Response {
        let answer = self.reader.with(|fleet| fleet.read(work).map(R::into_response)).await;
        answer.unwrap_or_else(|error| failure_for(&error))
    }

    /// Makes an answer that lists up to so many `items`. A long list needs a permit.
    pub(super) async fn list<R: IntoResponse>(
        &self,
        items: usize,
        work: impl FnOnce(&View) -> Result<R> + Send + 'static,
    ) -> Response {
        if items <= LONGEST_SHORT_LIST {
            return self.answer(work).await;
        }
        let Some(permit) = self.long_lists.take().await else {
            return busy(&format!(
                "{MOST_LONG_LISTS} long lists are being read already; try again, or ask for at most \
                 {LONGEST_SHORT_LIST} items with `per_page` or `limit`"
            ));
        };
        hold_until_sent(permit, self.answer(work).await).await
    }
}
