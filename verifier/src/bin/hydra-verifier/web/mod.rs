//! The read-only page, the API and the metrics. Each answer is read from the store when asked for.

mod api;
mod device_page;
mod fleet_page;
mod guard;
mod layout;
mod memory_map;
mod metrics;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;

use crate::store::{Shared, Transaction};
use crate::watch::Health;

#[derive(Clone)]
struct Site {
    store: Shared,
    health: Arc<Health>,
}

pub async fn bind(address: SocketAddr, has_token: bool) -> Result<TcpListener> {
    ensure!(
        has_token || address.ip().to_canonical().is_loopback(),
        "others can reach --listen {address}, so it needs --token-file"
    );
    TcpListener::bind(address).await.with_context(|| format!("cannot use --listen {address}"))
}

pub async fn serve(
    listener: TcpListener,
    store: Shared,
    token: Option<String>,
    health: Arc<Health>,
) -> Result<()> {
    let routes = Router::new()
        .route("/", get(fleet_page::page))
        .route("/devices/{id}", get(device_page::page))
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/metrics", get(metrics::metrics))
        .nest("/api/v1", api::routes())
        .fallback(async || failure(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(middleware::from_fn_with_state(token.map(Arc::from), guard::guard))
        .with_state(Site { store, health });
    Ok(axum::serve(listener, routes).await?)
}

impl Site {
    /// The whole answer is made off the runtime's thread, which the devices need.
    async fn answer<R: IntoResponse>(
        &self,
        work: impl FnOnce(&Transaction, Option<i64>) -> Result<R> + Send + 'static,
    ) -> Response {
        let answer = self.store.with(|store| store.read_live(work).map(R::into_response)).await;
        answer.unwrap_or_else(|error| {
            failure(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
        })
    }

    /// The same, about the device with this id.
    async fn answer_for<R: IntoResponse>(
        &self,
        id: String,
        work: impl FnOnce(&Transaction, i64, Option<i64>) -> Result<R> + Send + 'static,
    ) -> Response {
        self.answer(move |store, run| {
            Ok(match store.find_device(&id)? {
                Some(number) => work(store, number, run)?.into_response(),
                None => failure(StatusCode::NOT_FOUND, "no device has that id"),
            })
        })
        .await
    }
}

fn failure(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error": message }))).into_response()
}

/// A page of devices, counted from one.
#[derive(Clone, Copy, Deserialize)]
struct Paging {
    page: Option<NonZeroUsize>,
    per_page: Option<NonZeroUsize>,
}

impl Paging {
    fn number(self) -> usize {
        self.page.map_or(1, NonZeroUsize::get)
    }

    fn size(self) -> usize {
        self.per_page.map_or(50, NonZeroUsize::get)
    }

    fn cut<T>(self, all: &mut Vec<T>) {
        all.drain(..all.len().min((self.number() - 1).saturating_mul(self.size())));
        all.truncate(self.size());
    }
}

/// A stretch of history, from the newest event back.
#[derive(Clone, Copy, Deserialize)]
struct Stretch {
    before: Option<i64>,
    limit: Option<u32>,
}

impl Stretch {
    fn limit(self) -> u32 {
        self.limit.unwrap_or(50).min(10_000)
    }
}
