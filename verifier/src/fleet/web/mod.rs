//! The read-only page, the API and the metrics. Each answer is read from the store when asked for.

mod api;
mod device_page;
mod fleet_page;
mod guard;
mod layout;
mod memory_map;
mod metrics;
mod paging;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;

use super::health::Health;
use super::worker::Worker;
use site::{Site, failure};

pub async fn bind(address: SocketAddr, has_token: bool) -> Result<TcpListener> {
    ensure!(
        has_token || address.ip().to_canonical().is_loopback(),
        "others can reach --listen {address}, so it needs --token-file"
    );
    TcpListener::bind(address).await.with_context(|| format!("cannot use --listen {address}"))
}

pub async fn serve(
    listener: TcpListener,
    worker: Worker,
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
        .with_state(Site { worker, health });
    Ok(axum::serve(listener, routes).await?)
}
