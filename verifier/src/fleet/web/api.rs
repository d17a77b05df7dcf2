//! The JSON API. Each route gives what a command prints with `--json`.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;

use super::paging::{DevicePage, HistoryPage};
use super::site::{Site, failure};
use crate::fleet::model::Filter;
use crate::fleet::token;

pub(super) fn routes() -> Router<Site> {
    Router::new()
        .route("/status", get(status))
        .route("/history", get(history))
        .route("/references", get(references))
        .route("/keys", get(keys))
        .route("/devices/{id}", get(device))
        .route("/devices/{id}/history", get(device_history))
        .route("/devices/{id}/token", get(token))
}

async fn status(
    State(site): State<Site>,
    Query(filter): Query<Filter>,
    Query(paging): Query<DevicePage>,
) -> Response {
    site.answer(move |view| {
        let mut fleet = view.fleet_status(&filter)?;
        if paging.page.or(paging.per_page).is_some() {
            paging.cut(&mut fleet.devices);
        }
        Ok(Json(fleet))
    })
    .await
}

async fn history(State(site): State<Site>, Query(paging): Query<HistoryPage>) -> Response {
    site.answer(move |view| view.history(None, paging.before, paging.limit()).map(Json)).await
}

async fn references(State(site): State<Site>) -> Response {
    site.answer(|view| view.release_statuses().map(Json)).await
}

async fn keys(State(site): State<Site>) -> Response {
    site.answer(|view| Ok(Json(view.signer()?.public_keys()))).await
}

async fn device(State(site): State<Site>, Path(id): Path<String>) -> Response {
    site.answer_for(id, |view, device| view.device_status(device).map(Json)).await
}

async fn device_history(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(paging): Query<HistoryPage>,
) -> Response {
    site.answer_for(id, move |view, device| {
        view.history(Some(device.number), paging.before, paging.limit()).map(Json)
    })
    .await
}

#[derive(Deserialize)]
struct Challenge {
    nonce: Option<String>,
}

async fn token(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(challenge): Query<Challenge>,
) -> Response {
    let nonce = match challenge.nonce.as_deref().map(token::nonce).transpose() {
        Ok(nonce) => nonce,
        Err(error) => return failure(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    site.answer_for(id, move |view, device| {
        let token = view.token(device, nonce.as_deref())?;
        Ok(([(CONTENT_TYPE, "application/eat+jwt")], token))
    })
    .await
}
