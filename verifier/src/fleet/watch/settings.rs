//! How a watcher is to work.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

/// How often the store is looked at, for what commands have changed and for alerts.
pub const STORE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// With fewer characters, a secret could be guessed.
const SHORTEST_SECRET: usize = 16;

/// How a watcher is to work.
#[derive(Clone)]
pub struct Settings {
    /// Each device is attested at least this often.
    pub period: Duration,
    /// Each rehashes all its memory this often.
    pub full_pass: Duration,
    /// The longest that one attestation may take.
    pub timeout: Duration,
    /// How long a verdict counts. It must be longer than the period.
    pub expiry: Duration,
    /// Where devices are challenged from, and check in.
    pub udp: SocketAddr,
    /// Where the page, the API and the metrics are served.
    pub listen: SocketAddr,
    /// What a visitor there must present. Anywhere but loopback needs one.
    pub token: Option<String>,
    /// The misses in a row that make an outage worth an alert.
    pub debounce: u32,
    /// How long events are kept.
    pub keep: Duration,
    /// The most events that are kept for each device.
    pub keep_events: u32,
}

/// Reads a token or a webhook's secret.
pub fn read_secret(path: &Path) -> Result<String> {
    let fix = "make one with `openssl rand -hex 32`";
    let secret = hydra_files::read_text(path, fix)?.trim().to_owned();
    let fits =
        secret.len() >= SHORTEST_SECRET && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        fits,
        "{}: a secret is one word of {SHORTEST_SECRET} or more ASCII characters; {fix}",
        path.display()
    );
    Ok(secret)
}
