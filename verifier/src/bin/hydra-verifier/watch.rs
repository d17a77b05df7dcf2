//! `watch`: its options, its log and its signals.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use hydra_verifier::fleet::Fleet;
use hydra_verifier::fleet::watch::{Settings, Watcher, Webhook, read_secret};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{duration, warn_if_exposed};

#[derive(Args)]
pub struct Options {
    /// Attest each device at least this often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    period: Duration,
    /// Have each device rehash all its memory this often
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    full_pass: Duration,
    /// Give up on one attestation after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    /// Call a verdict stale once it is this old [default: two periods and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    expiry: Option<Duration>,
    /// Challenge devices from here, and take their check-ins here
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:0")]
    udp: SocketAddr,
    /// Serve the page, the API and the metrics here. Anywhere but loopback needs --token-file
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7880")]
    listen: SocketAddr,
    /// Ask for the token in this file, as a bearer token or as the password
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Post each change of verdict here
    #[arg(long, value_name = "URL", env = "HYDRA_WEBHOOK", hide_env_values = true)]
    #[arg(requires = "webhook_secret_file")]
    webhook: Option<String>,
    /// Sign those posts with the secret in this file
    #[arg(long, value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,
    /// Post an outage only after this many attempts in a row got no answer
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    debounce: u32,
    /// Keep history for this long
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    keep: Duration,
    /// Keep at most this many events for each device
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    keep_events: u32,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stop_after: Option<Duration>,
    /// What to log: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
}

impl Options {
    pub fn run(self, db: &Path) -> Result<()> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
        log.with_target(false).with_max_level(self.log).init();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.watch(db));
        // A name lookup or a delivery may still be waiting for an answer.
        runtime.shutdown_background();
        result
    }

    async fn watch(self, db: &Path) -> Result<()> {
        let settings = self.settings()?;
        let webhook = self.webhook.as_ref().zip(self.webhook_secret_file.as_ref());
        let webhook = webhook.map(|(url, secret)| Webhook::new(url, secret)).transpose()?;
        self.webhook_secret_file
            .iter()
            .chain(&self.token_file)
            .for_each(|file| warn_if_exposed(file));
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Past a limit on file size, a write then fails as on a full disk, and does not kill.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);

        let watcher = Watcher::start(|| Fleet::open(db), settings, webhook).await?;
        // Nobody has to be listening.
        let _ = writeln!(
            std::io::stdout(),
            "Watching {}.\n  page      http://{}/\n  check-in  {}",
            db.display(),
            watcher.page_address,
            watcher.udp_address
        );
        let stop = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                () = tokio::time::sleep(self.stop_after.unwrap_or(Duration::MAX)) => {}
            }
        };
        watcher.run_until(stop).await
    }

    fn settings(&self) -> Result<Settings> {
        let Self { period, full_pass, timeout, udp, listen, debounce, keep, keep_events, .. } =
            *self;
        let expiry = self.expiry.unwrap_or(2 * period + timeout);
        ensure!(
            expiry > period,
            "--expiry must be longer than --period, or verdicts lapse between attestations"
        );
        let token = self.token_file.as_deref().map(read_secret).transpose()?;
        Ok(Settings {
            period,
            full_pass,
            timeout,
            expiry,
            udp,
            listen,
            token,
            debounce,
            keep,
            keep_events,
        })
    }
}
