//! Posts to the webhook, signed as Standard Webhooks describes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

use super::proxy;
use crate::fleet::clock;
use crate::fleet::secrets::WebhookSecret;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Where alerts are posted.
pub struct Webhook {
    agent: ureq::Agent,
    /// Its path may be a secret, so no message has more than its host.
    url: Uri,
    secret: watch::Receiver<WebhookSecret>,
    /// If set, outages and recoveries are gathered for this long, and each kind is posted as one alert.
    pub group_outages: Option<Duration>,
}

impl Webhook {
    /// One whose posts are signed with the latest `secret`, and go through any proxy that the environment names.
    pub fn new(url: &str, secret: watch::Receiver<WebhookSecret>) -> Result<Self> {
        let is_web =
            |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
        let url = url
            .trim()
            .parse()
            .ok()
            .filter(is_web)
            .context("--webhook is not an http or https URL")?;
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .proxy(proxy::for_url(&url, |name| std::env::var(name).ok())?)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("hydra-verifier/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: config.build().into(), url, secret, group_outages: None })
    }

    /// Blocks until the receiver has answered.
    pub(super) fn post(&self, id: &str, body: &str) -> Result<()> {
        let timestamp = clock::now().calendar.seconds();
        let signature = self.secret.borrow().sign(id, timestamp, body);
        let host = self.url.host().unwrap_or_default();
        let mut response = self
            .agent
            .post(&self.url)
            .content_type("application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature)
            .send(body)
            .map_err(|error| anyhow!("cannot post to {host}: {error}"))?;
        ensure!(response.status().is_success(), "{host} answered {}", response.status());
        // A connection can be used again only once its answer has been read.
        let _ = response.body_mut().with_config().limit(1 << 16).read_to_vec();
        Ok(())
    }
}
