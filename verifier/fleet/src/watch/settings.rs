//! The watcher's settings. The help of `hydra-verifier watch` describes the flag behind each.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hydra_verifier_core::Algorithm;
use tokio::sync::watch;

use crate::model::AutomaticAction;
use crate::service::credentials::ApiTokens;

/// How often the watcher reads the store, to find alerts and what commands have changed.
pub const STORE_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Settings {
    pub timing: Timing,
    /// The MAC for quick passes, in place of the quickest that a release offers.
    pub mac: Option<Algorithm>,
    /// How long after its boot a device may take to load its self-loaded bytes.
    pub load_time: Duration,
    /// Where devices are challenged from, and check in: at most one address of each family.
    pub udp: Vec<SocketAddr>,
    /// Where the page, the API and the metrics are served.
    pub listen: Vec<SocketAddr>,
    pub tokens: watch::Receiver<ApiTokens>,
    /// The files of the certificate and of its key, if the watcher serves TLS.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether a proxy in front of the watcher serves TLS, so that the watcher need not.
    pub is_behind_proxy: bool,
    /// In a shared database, other watchers take over this long after this one has hung.
    pub lease: Duration,
    /// How many attempts in a row must go unanswered before an outage gets an alert.
    pub debounce: u32,
    /// How long events and alerts are kept.
    pub keep: Duration,
    /// The most events, and the most alerts, that are kept for each device.
    pub keep_events: u32,
    /// The automatic action that the watcher takes on a finding.
    pub remedy: Option<AutomaticAction>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// Each device is attested at least this often.
    pub period: Duration,
    /// Each device reads all its memory this often.
    pub full_pass: Duration,
    /// The longest that one incremental attestation may take.
    pub timeout: Duration,
    /// How long a verdict counts. The expiry must be longer than the period.
    pub expiry: Duration,
}
