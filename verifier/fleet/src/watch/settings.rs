//! How a watcher is to work.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use crate::model::Remedy;
use crate::secrets::ApiTokens;
use hydra_verifier_core::Algorithm;

/// How often the store is looked at, for what commands have changed and for alerts.
pub const STORE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How a watcher is to work.
#[derive(Clone)]
pub struct Settings {
    /// Each device is attested at least this often.
    pub period: Duration,
    /// Each reads all its memory this often.
    pub full_pass: Duration,
    /// With this MAC, and not the quickest that its release offers.
    pub mac: Option<Algorithm>,
    /// The longest that one attestation may take.
    pub timeout: Duration,
    /// How long a verdict counts. It must be longer than the period.
    pub expiry: Duration,
    /// How long after its boot a device may take to load its own bytes.
    pub load_time: Duration,
    /// Where devices are challenged from, and check in: at most one address of each family.
    pub udp: Vec<SocketAddr>,
    /// Where the page, the API and the metrics are served.
    pub listen: Vec<SocketAddr>,
    /// Who may use those. Anywhere but loopback, reading must need a token.
    pub tokens: watch::Receiver<ApiTokens>,
    /// The certificate and the key with which those are served over TLS, if they are.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether a proxy in front of the watcher serves TLS, so that the watcher need not.
    pub is_behind_proxy: bool,
    /// In a shared database, the others take over this long after the watcher has hung.
    pub lease: Duration,
    /// The misses in a row that make an outage worth an alert.
    pub debounce: u32,
    /// How long events and alerts are kept.
    pub keep: Duration,
    /// The most events, and the most alerts, that are kept for each device.
    pub keep_events: u32,
    /// What it does by itself about a finding, if anything.
    pub remedy: Option<Remedy>,
}
