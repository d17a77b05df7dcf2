//! The command `watch`: its options, its signals, and what it tells a service manager.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use hydra_files::terminal;
use hydra_verifier::Algorithm;
use hydra_verifier::fleet::Database;
use hydra_verifier::fleet::credentials::{ApiTokens, WebhookSecret};
use hydra_verifier::fleet::model::{AutomaticAction, Work};
use hydra_verifier::fleet::watch::{Settings, Timing, Watcher, Webhook};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::arguments::{duration, duration_or_zero, one_of, warn_if_exposed};
use crate::log;

/// How often a service manager's watchdog is told that the watcher has not hung.
const HEARTBEAT: Duration = Duration::from_secs(1);

const SECOND: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// Attest each device at least this often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    period: Duration,
    /// Have each device read all its memory this often
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    full_pass: Duration,
    /// Use this MAC for the full passes [default: the quickest that the release offers]
    #[arg(long, ignore_case = true, value_parser = one_of(&Algorithm::ALL, Algorithm::name))]
    mac: Option<Algorithm>,
    /// Give up on one attestation after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    /// Treat a verdict as stale once it is this old [default: two periods and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    expiry: Option<Duration>,
    /// For this long after its boot, a device may still be loading its self-loaded bytes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration_or_zero)]
    load_time: Duration,
    /// Challenge devices from this address, and take their check-ins there. Give it at most once
    /// for IPv4 and once for IPv6
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:0")]
    udp: Vec<SocketAddr>,
    /// Serve the page, the API and the metrics at this address. Any address but loopback needs
    /// --token-file, and TLS or --behind-proxy. Can be given several times
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7880")]
    listen: Vec<String>,
    /// Serve HTTPS with the certificates in this PEM file, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow plain HTTP beyond loopback, because only a TLS proxy can reach --listen
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// On PostgreSQL, let the other watchers take over this long after this one hangs [default: a
    /// period, from 2s to 15s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    lease: Option<Duration>,
    /// Let only visitors with an API token read. This file has the readers' token, which they give
    /// as a bearer token or as the password
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let the operators in this file acknowledge, recheck and revoke. Each line has a name and an
    /// API token
    #[arg(long, value_name = "FILE")]
    operator_token_file: Vec<PathBuf>,
    /// Post each finding and each change of verdict to this URL
    #[arg(long, value_name = "URL", env = "HYDRA_WEBHOOK", hide_env_values = true)]
    #[arg(requires = "webhook_secret_file")]
    webhook: Option<String>,
    /// Sign the webhook's posts with the Base64 secret in this file
    #[arg(long, value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,
    /// Allow a webhook on another host whose URL is http://, though the network can then read the
    /// alerts
    #[arg(long, requires = "webhook")]
    webhook_without_tls: bool,
    /// Post an outage only after this many attempts in a row got no answer
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    debounce: u32,
    /// Gather outages for this long and post them as one alert, and recoveries likewise [default: a
    /// period and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    group_outages: Option<Option<Duration>>,
    /// Keep history and alerts for this long
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    keep: Duration,
    /// Keep at most this many events, and as many alerts, for each device
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    keep_events: u32,
    /// Heal or reset a device automatically when it has a finding. The finding stays open
    #[arg(long, value_name = "ACTION", ignore_case = true)]
    on_finding: Option<OnFinding>,
    /// Wait at least this long before taking the --on-finding action on the same device again
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration, requires = "on_finding")]
    on_finding_rest: Duration,
    /// Wait at least this long between --on-finding actions on any devices
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration, requires = "on_finding")]
    on_finding_spacing: Duration,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stop_after: Option<Duration>,
    /// What to log: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    /// Log to this file instead of standard error. The file can be rotated at any time
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnFinding {
    Heal,
    Reset,
}

impl Options {
    pub fn run(self, db: &Database) -> Result<()> {
        log::start(self.log, self.log_file.clone())?;
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If the limit cannot be raised, the page takes fewer connections.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        // A task that the store's threads wake must not wait behind thousands of attempts.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .global_queue_interval(2)
            .enable_all()
            .build()?;
        let result = runtime.block_on(self.watch(db));
        // A name lookup or a delivery may still be waiting for an answer.
        runtime.shutdown_background();
        result
    }

    async fn watch(self, db: &Database) -> Result<()> {
        let listen = |number: Signal| signal(SignalKind::from_raw(number.as_raw()));
        let mut interrupt = listen(Signal::INT)?;
        let mut terminate = listen(Signal::TERM)?;
        let mut quit = listen(Signal::QUIT)?;
        let mut hang_up = listen(Signal::HUP)?;
        // These signals must not kill the watcher. Log rotation sends USR1 or USR2, which the log
        // does not need. XFSZ comes past a limit on file size, and the write then fails as on a
        // full disk.
        for number in [Signal::USR1, Signal::USR2, Signal::XFSZ] {
            drop(listen(number)?);
        }

        // A database that was copied from another folder gets a key file of its own here.
        let database = db.clone();
        tokio::task::spawn_blocking(move || database.open_with_own_key_file().map(drop)).await??;
        let (tokens, secret) = self.secrets()?;
        let tokens = watch::Sender::new(tokens);
        let secret = secret.map(watch::Sender::new);
        let webhook = self.webhook.as_ref().zip(secret.as_ref());
        let mut webhook =
            webhook.map(|(url, secret)| Webhook::new(url, secret.subscribe())).transpose()?;
        if let Some(webhook) = &mut webhook {
            ensure!(
                self.webhook_without_tls || !webhook.is_in_the_clear(),
                "alerts would cross the network in the clear; give --webhook an https:// URL, or add \
                 --webhook-without-tls. For a webhook on loopback, put its host in no_proxy"
            );
            webhook.group_outages =
                self.group_outages.map(|time| time.unwrap_or(self.period + self.timeout));
        }
        let settings = self.settings(tokens.subscribe())?;
        let watcher = Watcher::start(db, settings, webhook).await?;
        announce(db, &watcher);

        let stop = async {
            let mut end =
                std::pin::pin!(tokio::time::sleep(self.stop_after.unwrap_or(Duration::MAX)));
            loop {
                tokio::select! {
                    _ = interrupt.recv() => break,
                    _ = terminate.recv() => break,
                    _ = quit.recv() => break,
                    () = &mut end => break,
                    () = tokio::time::sleep(HEARTBEAT) => notify(NotifyState::Watchdog),
                    _ = hang_up.recv() => match self.secrets() {
                        Ok((new_tokens, new_secret)) => {
                            tokens.send_replace(new_tokens);
                            if let (Some(secret), Some(new_secret)) = (&secret, new_secret) {
                                secret.send_replace(new_secret);
                            }
                            tracing::info!("the tokens and the webhook's secret were read again");
                        }
                        Err(error) => tracing::error!("the old tokens and secret stay: {error:#}"),
                    },
                }
            }
            notify(NotifyState::Stopping);
        };
        watcher.run_until(stop).await
    }

    fn secrets(&self) -> Result<(ApiTokens, Option<WebhookSecret>)> {
        let tokens = ApiTokens::load(self.token_file.as_deref(), &self.operator_token_file)?;
        let secret = self.webhook_secret_file.as_deref().map(WebhookSecret::load).transpose()?;
        let files = [&self.webhook_secret_file, &self.token_file, &self.tls_key];
        for file in files.into_iter().flatten().chain(&self.operator_token_file) {
            warn_if_exposed(file);
        }
        Ok((tokens, secret))
    }

    fn settings(&self, tokens: watch::Receiver<ApiTokens>) -> Result<Settings> {
        let Self { period, full_pass, timeout, load_time, debounce, keep, keep_events, .. } = *self;
        let expiry = self.expiry.unwrap_or(2 * period + timeout);
        ensure!(
            expiry > period,
            "--expiry must be longer than --period, or verdicts lapse between attestations"
        );
        let mut listen = Vec::new();
        for typed in &self.listen {
            let found = typed.trim().to_socket_addrs();
            for address in found.with_context(|| format!("cannot use --listen {typed}"))? {
                if !listen.contains(&address) {
                    listen.push(address);
                }
            }
        }
        let lease = self.lease.unwrap_or(period.clamp(2 * SECOND, 15 * SECOND));
        ensure!(lease >= SECOND, "--lease must be a second or more");
        Ok(Settings {
            timing: Timing { period, full_pass, timeout, expiry },
            mac: self.mac,
            load_time,
            udp: self.udp.clone(),
            listen,
            tokens,
            tls: self.tls_cert.clone().zip(self.tls_key.clone()),
            is_behind_proxy: self.behind_proxy,
            lease,
            debounce,
            keep,
            keep_events,
            remedy: self.on_finding.map(|action| AutomaticAction {
                work: match action {
                    OnFinding::Heal => Work::Heal(Vec::new()),
                    OnFinding::Reset => Work::Reset,
                },
                rest: self.on_finding_rest,
                spacing: self.on_finding_spacing,
            }),
        })
    }
}

/// Prints the watcher's addresses. Scripts read the first of each kind from lines two and three.
fn announce(db: &Database, watcher: &Watcher) {
    let pages = watcher.pages.iter().map(|url| format!("  page      {url}"));
    let check_ins = watcher.udp_addresses.iter().map(|address| format!("  check-in  {address}"));
    let mut lines: Vec<_> = pages.enumerate().chain(check_ins.enumerate()).collect();
    lines.sort_by_key(|(place, _)| *place);
    let lines: Vec<_> = lines.into_iter().map(|(_, line)| line).collect();
    terminal::out(format_args!("Watching {db}.\n{}", lines.join("\n")));
    notify(NotifyState::Ready);
}

/// Tells the service manager, if one has started the watcher.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(false, &[state]);
}
