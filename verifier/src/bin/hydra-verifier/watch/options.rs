//! What can be said to `watch`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use crate::arguments::duration;

/// With fewer, a secret could be guessed.
const SHORTEST_SECRET: usize = 16;

#[derive(Args)]
pub struct Options {
    /// Attest each device at least this often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pub period: Duration,
    /// Have each device rehash all its memory this often
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub full_pass: Duration,
    /// Give up on one attestation after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub timeout: Duration,
    /// Call a verdict stale once it is this old [default: two periods and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    expiry: Option<Duration>,
    /// Challenge devices from here, and take their check-ins here
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:0")]
    pub udp: SocketAddr,
    /// Serve the page, the API and the metrics here. Anywhere but loopback needs --token-file
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7880")]
    pub listen: SocketAddr,
    /// Ask for the token in this file, as a bearer token or as the password
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Post each change of verdict here
    #[arg(long, value_name = "URL", env = "HYDRA_WEBHOOK", hide_env_values = true)]
    #[arg(requires = "webhook_secret_file")]
    pub webhook: Option<String>,
    /// Sign those posts with the secret in this file
    #[arg(long, value_name = "FILE", requires = "webhook")]
    pub webhook_secret_file: Option<PathBuf>,
    /// Post an outage only after this many attempts in a row got no answer
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub debounce: u32,
    /// Keep history for this long
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    pub keep: Duration,
    /// Keep at most this many events for each device
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    pub keep_events: u32,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub stop_after: Option<Duration>,
    /// What to log: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log: tracing::Level,
}

impl Options {
    pub fn expiry(&self) -> Duration {
        self.expiry.unwrap_or(2 * self.period + self.timeout)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.expiry() > self.period,
            "--expiry must be longer than --period, or verdicts lapse between attestations"
        );
        Ok(())
    }
}

/// Reads a token or a webhook's secret.
pub fn secret(path: &Path) -> Result<String> {
    let fix = "make one with `openssl rand -hex 32`";
    let secret = hydra_files::read_text(path, fix)?.trim().to_owned();
    let fits =
        secret.len() >= SHORTEST_SECRET && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        fits,
        "{}: a secret is one word of {SHORTEST_SECRET} or more ASCII characters; {fix}",
        path.display()
    );
    crate::arguments::warn_if_exposed(path);
    Ok(secret)
}
