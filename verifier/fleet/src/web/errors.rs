//! Turns errors into answers: a page for people, and JSON for programs.

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;
use serde_json::json;

use super::layout;
use crate::store::StoreError;
use crate::transaction::UnknownDevice;

/// Messages are cut to this many characters, because they may quote a request of megabytes.
const LONGEST_MESSAGE: usize = 2000;

pub fn failure(status: StatusCode, message: &str) -> Response {
    (status, String::from_iter(message.chars().take(LONGEST_MESSAGE))).into_response()
}

/// Chooses the status for an error. An error that is not the store's is the request's fault.
pub fn failure_for(error: &anyhow::Error) -> Response {
    let status = if matches!(error.downcast_ref(), Some(StoreError::Unreachable(_))) {
        StatusCode::SERVICE_UNAVAILABLE
    } else if error.is::<StoreError>() {
        StatusCode::INTERNAL_SERVER_ERROR
    } else if error.is::<UnknownDevice>() {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::BAD_REQUEST
    };
    failure(status, &format!("{error:#}"))
}

/// Formats every refusal. Both our refusals and the framework's arrive here as plain text.
pub async fn present(request: Request, next: Next) -> Response {
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let is_for_a_program =
        ["/api/", "/metrics"].iter().any(|path| request.uri().path().starts_with(path))
            || accepted.is_some_and(|accepted| accepted.starts_with("application/json"));
    let response = next.run(request).await;
    if response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let title = head.status.canonical_reason().unwrap_or_default();
    let text = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let message = if text.is_empty() { title.into() } else { String::from_utf8_lossy(&text) };
    for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH] {
        head.headers.remove(name);
    }
    if is_for_a_program {
        return (head, Json(json!({ "error": message }))).into_response();
    }
    let content = html! { section { h1 { (title) } p.reason { (message) } a href="/" { "Back to the fleet" } } };
    (head, layout::plain(title, content)).into_response()
}
