//! Posts to the webhook, signed as Standard Webhooks describes.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::watch;
use ureq::http::{HeaderMap, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};

use super::alert_planner::backoff;
use super::proxy;
use crate::clock;
use crate::service::credentials::WebhookSecret;
use crate::service::health::Halted;
use crate::sync::lock;
use crate::web::is_loopback;

/// The standard recommends 15 to 30 seconds.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The first wait after a receiver has said that it is overloaded, and the longest.
const FIRST_THROTTLE: Duration = Duration::from_secs(2);
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

/// A receiver's mistake in `Retry-After` must not silence the alerts for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Webhook {
    agent: ureq::Agent,
    /// The URL's path may be a secret, so messages name only the host.
    url: Uri,
    secret: watch::Receiver<WebhookSecret>,
    pause: Mutex<Pause>,
    /// If set, outages and recoveries are gathered this long, and each kind is posted as one alert.
    pub group_outages: Option<Duration>,
}

/// A pause that the receiver has asked for. It applies to the posts of both lanes.
#[derive(Default)]
struct Pause {
    until: Option<Instant>,
    /// How often in a row the receiver has said that it is overloaded.
    overloads: u32,
    /// Set after `410 Gone`. That pause ends when `HUP` makes the watcher read the secret again.
    gone: Option<watch::Receiver<WebhookSecret>>,
}

impl Pause {
    /// Starts or extends the pause, if an answer that is no success asks for one.
    fn note_failure(&mut self, status: StatusCode, retry_after: Option<Duration>, now: Instant) {
        const OVERLOADED: [StatusCode; 3] =
            [StatusCode::TOO_MANY_REQUESTS, StatusCode::BAD_GATEWAY, StatusCode::GATEWAY_TIMEOUT];
        let throttle = OVERLOADED.contains(&status).then(|| {
            self.overloads += 1;
            backoff(self.overloads, FIRST_THROTTLE, LONGEST_THROTTLE)
        });
        self.until = self.until.max(retry_after.or(throttle).map(|wait| now + wait));
    }
}

/// Reads `Retry-After`: seconds, or a date, which counts from the receiver's own `Date` if given.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let wait = match text(header::RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let now = date(header::DATE).unwrap_or_else(SystemTime::now);
            date(header::RETRY_AFTER)?.duration_since(now).ok()?
        }
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

/// Returns whether a post to `url`, through any `proxy` host, leaves this host unencrypted.
fn is_in_the_clear(url: &Uri, proxy: Option<&str>) -> bool {
    url.scheme_str() != Some("https") && !url.host().into_iter().chain(proxy).all(is_loopback)
}

impl Webhook {
    /// Makes a webhook that signs with the latest `secret`, and uses the environment's proxy.
    pub fn new(url: &str, secret: watch::Receiver<WebhookSecret>) -> Result<Self> {
        let is_web =
            |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
        let url = url.trim().parse().ok().filter(is_web);
        let url = url.context("--webhook is not an http or https URL")?;
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .proxy(proxy::for_url(&url, |name| std::env::var(name).ok())?)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("hydra-verifier/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: config.build().into(),
            url,
            secret,
            pause: Mutex::default(),
            group_outages: None,
        })
    }

    /// Returns whether the network can read the alerts, and the URL's path.
    pub fn is_in_the_clear(&self) -> bool {
        is_in_the_clear(&self.url, self.agent.config().proxy().map(ureq::Proxy::host))
    }

    pub(super) fn is_paused(&self) -> bool {
        let mut pause = lock(&self.pause);
        pause.gone.take_if(|secret| secret.has_changed().unwrap_or(false));
        pause.gone.is_some() || pause.until.is_some_and(|until| Instant::now() < until)
    }

    /// Posts one alert, and blocks until the receiver has answered.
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
        self.check_answer(response.status(), response.headers())?;
        // A connection can be used again only once its answer has been read.
        let _ = response.body_mut().with_config().limit(1 << 16).read_to_vec();
        Ok(())
    }

    /// Fails unless the answer is a success, and pauses the posts if the answer asks for that.
    fn check_answer(&self, status: StatusCode, headers: &HeaderMap) -> Result<()> {
        let host = self.url.host().unwrap_or_default();
        let mut pause = lock(&self.pause);
        if status.is_success() {
            pause.overloads = 0;
            return Ok(());
        }
        if status == StatusCode::GONE {
            let mut secret = self.secret.clone();
            secret.mark_unchanged();
            pause.gone = Some(secret);
            bail!(Halted(format!(
                "{host} answered {status}, so alerts wait until the watcher is restarted or gets HUP"
            )));
        }
        pause.note_failure(status, retry_after(headers), Instant::now());
        bail!("{host} answered {status}")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn plain_http_is_in_the_clear_unless_it_stays_on_loopback() {
        for (url, proxy, is_clear) in [
            ("http://alerts.example/a", None, true),
            ("http://192.0.2.1/a", None, true),
            ("http://localhost.example/a", None, true),
            ("http://alerts.example/a", Some("127.0.0.1"), true),
            ("http://127.0.0.1/a", Some("proxy.example"), true),
            ("http://127.0.0.1/a", Some("localhost"), false),
            ("http://[::1]:8/a", None, false),
            ("https://alerts.example/a", Some("proxy.example"), false),
        ] {
            assert_eq!(is_in_the_clear(&url.parse().unwrap(), proxy), is_clear, "{url} {proxy:?}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_receivers_clock() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("99999999999", Some(3600)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([
                (header::DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap()),
                (header::RETRY_AFTER, value.parse().unwrap()),
            ]);
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn waits_double_up_to_a_limit_and_have_jitter() {
        let seconds = Duration::from_secs;
        for (failures, full) in [(1, 2), (2, 4), (5, 32), (6, 60), (u32::MAX, 60)] {
            let waits =
                BTreeSet::from_iter((0..50).map(|_| backoff(failures, seconds(2), seconds(60))));
            assert!(waits.iter().all(|wait| (seconds(full / 2)..=seconds(full)).contains(wait)));
            assert!(waits.len() > 25, "{waits:?}");
        }
    }
}
