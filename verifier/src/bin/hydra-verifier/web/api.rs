//! The JSON API. Each route gives what a command prints with `--json`.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;

use super::{Paging, Site, Stretch, failure};
use crate::fleet::ear;
use crate::fleet::status::Filter;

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
    Query(paging): Query<Paging>,
) -> Response {
    site.answer(move |store, run| {
        let mut fleet = store.fleet_status(&filter, run)?;
        if paging.page.or(paging.per_page).is_some() {
            paging.cut(&mut fleet.devices);
        }
        Ok(Json(fleet))
    })
    .await
}

async fn history(State(site): State<Site>, Query(stretch): Query<Stretch>) -> Response {
    site.answer(move |store, _| store.history(None, stretch.before, stretch.limit()).map(Json))
        .await
}

async fn references(State(site): State<Site>) -> Response {
    site.answer(|store, _| store.release_statuses().map(Json)).await
}

async fn keys(State(site): State<Site>) -> Response {
    site.answer(|store, _| Ok(Json(store.signer()?.public_keys()))).await
}

async fn device(State(site): State<Site>, Path(id): Path<String>) -> Response {
    site.answer_for(id, |store, number, run| store.device_status(number, run).map(Json)).await
}

async fn device_history(
    State(site): State<Site>,
    Path(id): Path<String>,
    Query(stretch): Query<Stretch>,
) -> Response {
    site.answer_for(id, move |store, number, _| {
        store.history(Some(number), stretch.before, stretch.limit()).map(Json)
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
    let nonce = match challenge.nonce.as_deref().map(ear::nonce).transpose() {
        Ok(nonce) => nonce,
        Err(error) => return failure(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    site.answer_for(id, move |store, number, run| {
        let token = store.signer()?.token(&store.device_status(number, run)?, nonce.as_deref())?;
        Ok(([(CONTENT_TYPE, "application/eat+jwt")], token))
    })
    .await
}
