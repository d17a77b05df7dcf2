//! The routes with which an operator acknowledges, rechecks and revokes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::errors::{failure, failure_for};
use super::layout::Visitor;
use super::permits::{busy, hold_until_sent};
use super::site::Site;
use crate::model::{Filter, FleetVerdict};
use crate::workflows::actions::{Action, Command, Selection};

/// Room for the ids of 100,000 devices.
const LARGEST_BODY: usize = 4 << 20;

/// Larger bodies, and those whose size is not announced, wait in the queue for large actions.
const LARGEST_SMALL_BODY: u64 = 64 << 10;

/// A sender that takes longer over its body loses its permit.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A search is compared with every device, so its length in bytes is bounded too.
const LONGEST_SEARCH: usize = 1000;

/// An action is followed by a pause as long as the action took, up to this limit.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The name of the operator who is asking. Anyone else is refused before the body is read.
struct Operator(String);

/// An action's body. Unknown fields are refused, lest a misspelt condition widen the selection.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ActionRequest {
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

/// Makes an action from the request's note.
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
    body: Body,
) -> Response {
    let is_small = body.size_hint().upper().is_some_and(|size| size <= LARGEST_SMALL_BODY);
    let permits = if is_small { &site.small_actions } else { &site.large_actions };
    let Some(permit) = permits.take().await else {
        // A client that is still sending would see a broken connection, and not the refusal.
        let _ = read(body, |_| {}).await;
        return busy("too many actions are waiting; nothing was changed, so try again");
    };
    let mut bytes = Vec::new();
    if let Err(refusal) = read(body, |chunk| bytes.extend_from_slice(chunk)).await {
        return refusal;
    }
    // Another site's form cannot send this type, and its script would need a CORS preflight.
    let kind = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if !kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
        return failure(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send JSON, with the type application/json",
        );
    }
    // The permit goes with the bytes, which stay in the writer's queue even if the client leaves.
    let (sender, done) = oneshot::channel();
    site.writer.queue(move |fleet| {
        if sender.is_closed() {
            return;
        }
        let began = Instant::now();
        let acted = command(make, name, id.map(|Path(id)| id), &bytes).and_then(|c| fleet.act(&c));
        let answer = acted.map_or_else(|error| failure_for(&error), |a| Json(a).into_response());
        let _ = sender.send((answer, permit));
        // An action locks the database, so a queue of them must leave time to record verdicts.
        std::thread::sleep(began.elapsed().min(LONGEST_PAUSE));
    });
    match done.await {
        Ok((answer, permit)) => hold_until_sent(permit, answer).await,
        Err(_) => failure(StatusCode::INTERNAL_SERVER_ERROR, "the action has panicked"),
    }
}

/// Passes the body to `take` as it arrives, within the limits on its size and time.
async fn read(body: Body, mut take: impl FnMut(&[u8])) -> Result<(), Response> {
    let reading = async {
        let mut chunks = body.into_data_stream();
        let mut size = 0;
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|_| failure(StatusCode::BAD_REQUEST, "the body was cut short"))?;
            size += chunk.len();
            if size > LARGEST_BODY {
                let message = format!("a request's body has at most {} MiB", LARGEST_BODY >> 20);
                return Err(failure(StatusCode::PAYLOAD_TOO_LARGE, &message));
            }
            take(&chunk);
        }
        Ok(())
    };
    timeout(BODY_TIMEOUT, reading).await.unwrap_or_else(|_| {
        let message = format!("a request's body must arrive within {} s", BODY_TIMEOUT.as_secs());
        Err(failure(StatusCode::REQUEST_TIMEOUT, &message))
    })
}

/// Parses a request's body. `id` is the device that the route names, if it names one.
fn command(
    make: MakeAction,
    operator: String,
    id: Option<String>,
    body: &[u8],
) -> anyhow::Result<Command> {
    let request =
        if body.is_empty() { ActionRequest::default() } else { serde_json::from_slice(body)? };
    let ActionRequest { devices, search, verdict, group, target, note, .. } = request;
    let ActionRequest { stragglers, findings, hardware, skip_unfit, dry_run, .. } = request;
    ensure!(id.is_none() || devices.is_none(), "this route names its device already");
    ensure!(devices.as_ref().is_none_or(|ids| !ids.is_empty()), "`devices` is empty");
    ensure!(
        [&search, &group, &target].into_iter().flatten().all(|text| text.len() <= LONGEST_SEARCH),
        "`search`, `group` and `target` have at most {LONGEST_SEARCH} bytes"
    );
    let mut ids = id.map(|id| vec![id]).or(devices).unwrap_or_default();
    // Each id loads a device's whole state, so repeated ids are dropped.
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.trim().to_ascii_lowercase()));
    let filter = Filter { search, verdict, group, target, stragglers, findings, hardware };
    let selection = Selection { ids, filter, skip_unfit };
    Ok(Command { action: make(note), selection, by: Some(operator), dry_run })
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
