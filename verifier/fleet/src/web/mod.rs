//! The watcher's web server: pages, the JSON API and metrics. Every answer is read from the store.

mod actions;
mod api;
mod device_page;
mod errors;
mod exposure;
mod filters;
mod fleet_page;
mod guard;
mod layout;
mod memory_map;
mod metrics;
mod paging;
mod permits;
mod server;
mod site;
mod tls;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use errors::failure;
pub use exposure::{Protection, is_loopback};
pub use site::Site;
pub use tls::Tls;

pub fn bind(addresses: &[SocketAddr], protection: Protection) -> Result<Vec<TcpListener>> {
    addresses.iter().try_for_each(|address| protection.check(*address))?;
    let bind = |address: &SocketAddr| {
        let only_v6 =
            addresses.iter().any(|other| other.is_ipv4() && other.port() == address.port());
        server::listen(*address, only_v6).with_context(|| format!("cannot use --listen {address}"))
    };
    addresses.iter().map(bind).collect()
}

pub fn serve(
    listeners: Vec<TcpListener>,
    tls: Option<Tls>,
    site: Site,
    tasks: &mut JoinSet<Result<()>>,
) {
    tasks.spawn(site.clone().refresh_index());
    if let Some(tls) = &tls {
        tasks.spawn(tls.clone().follow_renewals());
    }
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", get(fleet_page::page))
        .route("/devices/{id}", get(device_page::page))
        .route("/metrics", get(metrics::metrics))
        .route("/api/v1/openapi.json", file("application/json", include_str!("openapi.json")))
        .nest("/api/v1", api::routes().merge(actions::routes()))
        .fallback(async || failure(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(middleware::from_fn_with_state(site.clone(), guard::guard))
        // These files need no token: they say nothing of the fleet, and the refusal page uses one.
        .route("/style.css", file("text/css", include_str!("style.css")))
        .route("/page.js", file("text/javascript", include_str!("page.js")))
        .layer(middleware::from_fn(errors::present))
        .layer(middleware::map_response(guard::add_security_headers))
        .with_state(site);
    let most = server::most_connections().div_ceil(listeners.len());
    for listener in listeners {
        tasks.spawn(server::serve(listener, tls.clone(), routes.clone(), most));
    }
}
