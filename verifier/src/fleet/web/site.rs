//! What every route has: the fleet, and the watcher's health.

use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::fleet::health::Health;
use crate::fleet::model::DeviceState;
use crate::fleet::view::View;
use crate::fleet::worker::Worker;

#[derive(Clone)]
pub struct Site {
    pub worker: Worker,
    pub health: Arc<Health>,
}

impl Site {
    /// The whole answer is made off the runtime's thread, which the devices need.
    pub async fn answer<R: IntoResponse>(
        &self,
        work: impl FnOnce(&View) -> Result<R> + Send + 'static,
    ) -> Response {
        let answer = self.worker.with(|fleet| fleet.read(work).map(R::into_response)).await;
        answer.unwrap_or_else(|error| {
            failure(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
        })
    }

    /// The same, about the device with this id.
    pub async fn answer_for<R: IntoResponse>(
        &self,
        id: String,
        work: impl FnOnce(&View, DeviceState) -> Result<R> + Send + 'static,
    ) -> Response {
        self.answer(move |view| {
            Ok(match view.find_device(&id)? {
                Some(device) => work(view, device)?.into_response(),
                None => failure(StatusCode::NOT_FOUND, "no device has that id"),
            })
        })
        .await
    }
}

pub fn failure(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error": message }))).into_response()
}
