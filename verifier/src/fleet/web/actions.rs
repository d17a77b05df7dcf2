//! The routes with which an operator's token acknowledges, rechecks and revokes.

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::errors::{failure, failure_for};
use super::layout::Visitor;
use super::site::Site;
use crate::fleet::action::{Action, Command, Selection};
use crate::fleet::model::{Filter, FleetVerdict};

/// The name of the operator who is asking. Anyone else is refused before their body is read.
struct Operator(String);

/// A misspelt condition must not widen a selection, so unknown fields are refused.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Order {
    devices: Option<Vec<String>>,
    search: Option<String>,
    verdict: Option<FleetVerdict>,
    group: Option<String>,
    target: Option<String>,
    stragglers: bool,
    findings: bool,
    hardware: bool,
    note: Option<String>,
    skip_unfit: bool,
    dry_run: bool,
}

/// Makes an action from any note.
type MakeAction = fn(Option<String>) -> Action;

pub(super) fn routes() -> Router<Site> {
    let actions: [(&str, MakeAction); 3] = [
        ("ack", |note| Action::Acknowledge(note.unwrap_or_default())),
        ("recheck", |_| Action::Recheck),
        ("revoke", Action::Revoke),
    ];
    let whoami = get(async |Operator(name): Operator| Json(json!({ "name": name })));
    actions.into_iter().fold(Router::new().route("/operator", whoami), |routes, (name, make)| {
        let handler = post(move |site, operator, id, headers, body| {
            act(make, site, operator, id, headers, body)
        });
        routes
            .route(&format!("/{name}"), handler.clone())
            .route(&format!("/devices/{{id}}/{name}"), handler)
    })
}

async fn act(
    make: MakeAction,
    State(site): State<Site>,
    Operator(name): Operator,
    id: Option<Path<String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // Another site's form cannot send this type, and its script would have to ask first.
    let kind = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if !kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
        return failure(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send JSON, with the type application/json",
        );
    }
    let work = site.writer.with(move |fleet| {
        let order = if body.is_empty() { Order::default() } else { serde_json::from_slice(&body)? };
        let Order {
            devices, search, verdict, group, target, stragglers, findings, hardware, ..
        } = order;
        anyhow::ensure!(id.is_none() || devices.is_none(), "this route names its device already");
        anyhow::ensure!(devices.as_ref().is_none_or(|ids| !ids.is_empty()), "`devices` is empty");
        let ids = id.map(|Path(id)| vec![id]).or(devices).unwrap_or_default();
        let filter = Filter { search, verdict, group, target, stragglers, findings, hardware };
        let selection = Selection { ids, filter, skip_unfit: order.skip_unfit };
        let command =
            Command { action: make(order.note), selection, by: Some(name), dry_run: order.dry_run };
        Ok(Json(fleet.act(&command)?).into_response())
    });
    work.await.unwrap_or_else(|error| failure_for(&error))
}

impl FromRequestParts<Site> for Operator {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &Site) -> Result<Self, Response> {
        let message = match request.extensions.get() {
            Some(Visitor { operator: Some(name), .. }) => return Ok(Self(name.clone())),
            Some(Visitor { can_sign_in: true, .. }) => "that needs an operator's token",
            _ => "this watcher is read-only; start it with --operator-token-file",
        };
        Err(failure(StatusCode::FORBIDDEN, message))
    }
}
