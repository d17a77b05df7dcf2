//! Delivers the outbox, signed as Standard Webhooks describes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::sleep;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

use super::settings::{STORE_POLL_INTERVAL, read_secret};
use crate::fleet::clock;
use crate::fleet::handle::Fleet;
use crate::fleet::health::{Health, WEBHOOK};
use crate::fleet::store::{Access, QueuedAlert};
use crate::fleet::worker::Worker;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The wait after a failure doubles from the first of these to the second.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// Where alerts are posted.
pub struct Webhook {
    agent: ureq::Agent,
    /// Its path may be a secret, so no message has more than its host.
    url: Uri,
    key: hmac::Key,
}

impl Webhook {
    /// One whose posts are signed with the secret in this file.
    pub fn new(url: &str, secret_file: &Path) -> Result<Self> {
        let is_web =
            |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
        let url = url
            .trim()
            .parse()
            .ok()
            .filter(is_web)
            .context("--webhook is not an http or https URL")?;
        let secret = read_secret(secret_file)?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok().with_context(|| {
                format!("{}: what follows `whsec_` is not Base64", secret_file.display())
            })?,
            None => secret.into_bytes(),
        };
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("hydra-verifier/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().into(), url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    /// Goes round the outbox, so that an alert which is always refused holds up only its own device.
    pub(super) async fn deliver(self, worker: Worker, health: Arc<Health>) -> Result<()> {
        let (webhook, mut after, mut wait) = (Arc::new(self), 0, FIRST_WAIT);
        loop {
            let webhook = webhook.clone();
            let tried = worker.with(move |fleet| {
                let alert = fleet.access(Access::Read, |view| view.store.next_alert(after))?;
                Ok(alert.map(|alert| (alert.number, webhook.send(&alert, fleet))))
            });
            let Some((number, sent)) = tried.await.unwrap_or_else(|error| Some((0, Err(error))))
            else {
                after = 0;
                sleep(STORE_POLL_INTERVAL).await;
                continue;
            };
            after = number;
            if health.note(WEBHOOK, sent).is_some() {
                wait = FIRST_WAIT;
            } else {
                sleep(wait).await;
                wait = LONGEST_WAIT.min(wait * 2);
            }
        }
    }

    fn send(&self, alert: &QueuedAlert, fleet: &mut Fleet) -> Result<()> {
        let (QueuedAlert { id, body, .. }, timestamp) = (alert, clock::now().calendar.seconds());
        let signature = hmac::sign(&self.key, format!("{id}.{timestamp}.{body}").as_bytes());
        let host = self.url.host().unwrap_or_default();
        let mut response = self
            .agent
            .post(&self.url)
            .content_type("application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .send(body)
            .map_err(|error| anyhow!("cannot post to {host}: {error}"))?;
        ensure!(response.status().is_success(), "{host} answered {}", response.status());
        // A connection can be used again only once its answer has been read.
        let _ = response.body_mut().with_config().limit(1 << 16).read_to_vec();
        fleet.access(Access::Write, |view| view.store.remove_alert(alert.number))
    }
}
