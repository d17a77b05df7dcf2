//! Trims the history and the alerts, in steps so small that recording goes on between them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::settings::Settings;
use crate::service::health::TRIMMING;
use crate::service::worker::Worker;
use crate::store::{Access, Surplus};
use crate::transaction::View;

const INTERVAL: Duration = Duration::from_secs(600);

const ROWS_PER_STEP: usize = 1000;

/// Trims at intervals. Of several watchers only the first trims. `writer` is the recorder's
/// connection, so that the two take turns. Ages go by the fleet's own clock, so a wrong calendar
/// erases nothing.
pub async fn trim(reader: Worker, writer: Worker, shared: Arc<Shared>) -> Result<()> {
    let run = shared.run;
    let Settings { keep, keep_events, .. } = shared.settings;
    loop {
        let trimmed = async {
            let old = move |view: &View| {
                let is_first = view.moment.alive().next().is_some_and(|first| first.run == run);
                Ok(is_first.then(|| view.older_than(keep)))
            };
            let Some(old) = reader.with(move |fleet| fleet.read(old)).await? else {
                return Ok(());
            };
            remove(&writer, vec![old]).await?;
            let surplus =
                reader.with(move |fleet| fleet.read(|view| view.store.surplus(keep_events)));
            remove(&writer, surplus.await?).await
        };
        shared.health.note(TRIMMING, trimmed.await);
        sleep(INTERVAL).await;
    }
}

async fn remove(writer: &Worker, mut left: Vec<Surplus>) -> Result<()> {
    while !left.is_empty() {
        let start = Instant::now();
        let step = writer.with(|fleet| {
            fleet.access(Access::Record, |view| {
                let mut room = ROWS_PER_STEP;
                while let Some(surplus) = left.last().filter(|_| room > 0) {
                    let removed = view.store.trim(*surplus, room)?;
                    if removed < room {
                        left.pop();
                    }
                    room -= removed.max(1);
                }
                Ok(left)
            })
        });
        left = step.await?;
        // The pause lets commands in other processes write.
        sleep(start.elapsed().min(Duration::from_secs(1))).await;
    }
    Ok(())
}
