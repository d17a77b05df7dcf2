//! The routes of the JSON API that read. Each gives what a CLI command prints with `--json`.

use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;

use super::paging::{DevicePage, HistoryPage};
use super::site::Site;
use crate::attestation_result::{self, Profile, ResultRequest};
use crate::model::{AlertFilter, AlertKind, AlertState, EventKind, Filter, blank_as_none};
use crate::transaction::HistoryQuery;

pub(super) fn routes() -> Router<Site> {
    Router::new()
        .route("/status", get(status))
        .route("/history", get(history))
        .route("/alerts", get(alerts))
        .route("/references", get(references))
        .route("/keys", get(keys))
        .route("/devices/{id}", get(device))
        .route("/devices/{id}/history", get(history))
        .route("/devices/{id}/token", get(token))
}

async fn status(
    State(site): State<Site>,
    Query(filter): Query<Filter>,
    Query(paging): Query<DevicePage>,
) -> Response {
    let is_paged = paging.page.or(paging.per_page).is_some();
    let answer = site.list(if is_paged { paging.size() } else { usize::MAX }, move |view| {
        view.fleet_page(&filter, |all| if is_paged { paging.range(all) } else { 0..all }).map(Json)
    });
    answer.await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EventsQuery {
    #[serde(deserialize_with = "blank_as_none")]
    group: Option<String>,
    #[serde(deserialize_with = "blank_as_none")]
    kind: Option<EventKind>,
    #[serde(deserialize_with = "blank_as_none")]
    since: Option<String>,
    #[serde(deserialize_with = "blank_as_none")]
    until: Option<String>,
}

async fn history(
    State(site): State<Site>,
    id: Option<Path<String>>,
    Query(EventsQuery { group, kind, since, until }): Query<EventsQuery>,
    Query(paging): Query<HistoryPage>,
) -> Response {
    let query = HistoryQuery {
        device: id.map(|Path(id)| id),
        group,
        kinds: Vec::from_iter(kind),
        since,
        until,
    };
    let answer = site.list(paging.limit() as usize, move |view| {
        view.history(&paging.of(view.history_filter(&query)?)).map(Json)
    });
    answer.await
}

#[derive(Deserialize)]
struct AlertsQuery {
    kind: Option<AlertKind>,
    state: Option<AlertState>,
}

async fn alerts(
    State(site): State<Site>,
    Query(AlertsQuery { kind, state }): Query<AlertsQuery>,
    Query(paging): Query<HistoryPage>,
) -> Response {
    let filter = AlertFilter { kind, state, limit: Some(paging.limit()), ..AlertFilter::default() };
    site.list(paging.limit() as usize, move |view| view.alerts(&filter).map(Json)).await
}

async fn references(State(site): State<Site>) -> Response {
    site.answer(|view| view.release_statuses().map(Json)).await
}

async fn keys(State(site): State<Site>) -> Response {
    site.answer(|view| Ok(Json(view.signer()?.public_keys()))).await
}

async fn device(State(site): State<Site>, Path(id): Path<String>) -> Response {
    site.answer(move |view| view.device_status(view.device(&id)?).map(Json)).await
}

#[derive(Deserialize)]
struct ResultQuery {
    nonce: Option<String>,
    #[serde(default)]
    profile: Profile,
}

async fn token(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(ResultQuery { nonce, profile }): Query<ResultQuery>,
) -> Response {
    site.answer(move |view| {
        let device = view.device(&id)?;
        let request = ResultRequest {
            nonce: nonce.as_deref().map(attestation_result::nonce).transpose()?,
            profile,
        };
        Ok(([(CONTENT_TYPE, "application/eat+jwt")], view.attestation_result(device, &request)?))
    })
    .await
}
