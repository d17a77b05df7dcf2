//! `watch`: its options, its signals, and what it tells a service manager.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use hydra_files::terminal;
use hydra_verifier::Algorithm;
use hydra_verifier::fleet::Database;
use hydra_verifier::fleet::model::{Remedy, Work};
use hydra_verifier::fleet::secrets::{ApiTokens, WebhookSecret};
use hydra_verifier::fleet::watch::{Settings, Watcher, Webhook};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::arguments::{duration, duration_or_zero, one_of, warn_if_exposed};
use crate::log;
use crate::output::warn;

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
    /// Make those passes with this MAC [default: the quickest that the release offers]
    #[arg(long, ignore_case = true, value_parser = one_of(&Algorithm::ALL, Algorithm::name))]
    mac: Option<Algorithm>,
    /// Give up on one attestation after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    /// Call a verdict stale once it is this old [default: two periods and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    expiry: Option<Duration>,
    /// For this long after its boot, a device may still be loading its self-loaded bytes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration_or_zero)]
    load_time: Duration,
    /// Challenge devices from here, and take their check-ins here. It can be given for IPv4 and for IPv6
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:0")]
    udp: Vec<SocketAddr>,
    /// Serve the page, the API and the metrics here. Anywhere but loopback needs --token-file, and TLS or --behind-proxy. It can be given several times
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7880")]
    listen: Vec<String>,
    /// Serve those over TLS, with the certificates in this PEM file. It is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve them without TLS beyond loopback, because only a TLS proxy can reach that address
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// On PostgreSQL, let the other watchers take over this long after this one hangs [default: a period, from 2s to 15s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    lease: Option<Duration>,
    /// Ask for the token in this file, as a bearer token or as the password. It lets its holder read
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Let these operators acknowledge, recheck and revoke. Each line has a name and a token
    #[arg(long, value_name = "FILE")]
    operator_token_file: Vec<PathBuf>,
    /// Post each finding and each change of verdict here
    #[arg(long, value_name = "URL", env = "HYDRA_WEBHOOK", hide_env_values = true)]
    #[arg(requires = "webhook_secret_file")]
    webhook: Option<String>,
    /// Sign those posts with the secret in this file
    #[arg(long, value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,
    /// Allow a webhook on another host whose URL is http://, though the network can then read the alerts
    #[arg(long, requires = "webhook")]
    webhook_without_tls: bool,
    /// Post an outage only after this many attempts in a row got no answer
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    debounce: u32,
    /// Gather outages for this long and post them as one alert, and recoveries likewise [default: a period and a timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    group_outages: Option<Option<Duration>>,
    /// Keep history and alerts for this long
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    keep: Duration,
    /// Keep at most this many events, and as many alerts, for each device
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..))]
    keep_events: u32,
    /// Heal or reset a device by itself when it has a finding. The finding stays
    #[arg(long, value_name = "ACTION", ignore_case = true)]
    on_finding: Option<OnFinding>,
    /// Do that to one device at most once in this time
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration, requires = "on_finding")]
    on_finding_rest: Duration,
    /// And to at most one device in this time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration, requires = "on_finding")]
    on_finding_spacing: Duration,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stop_after: Option<Duration>,
    /// What to log: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    /// Log to this file, and not to standard error. It can be rotated at any time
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
        // If this fails, the page takes fewer connections.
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
        // None of these may kill. Log rotation sends the first two, and the log needs no telling.
        // The third comes past a limit on file size, where a write then fails as on a full disk.
        for number in [Signal::USR1, Signal::USR2, Signal::XFSZ] {
            drop(listen(number)?);
        }

        let opened = db.clone();
        let had_first_webhook = tokio::task::spawn_blocking(move || {
            opened.open_with_own_key_file()?.had_first_webhook()
        })
        .await??;
        let (tokens, secret) = self.secrets(had_first_webhook)?;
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
                    _ = hang_up.recv() => match self.secrets(had_first_webhook) {
                        Ok((new_tokens, new_secret)) => {
                            tokens.send_replace(new_tokens);
                            secret.as_ref().zip(new_secret).map(|(old, new)| old.send_replace(new));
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

    fn secrets(&self, had_first_webhook: bool) -> Result<(ApiTokens, Option<WebhookSecret>)> {
        let tokens = ApiTokens::load(self.token_file.as_deref(), &self.operator_token_file)?;
        let secret = self.webhook_secret_file.as_deref().map(WebhookSecret::load).transpose()?;
        if let Some(flaw) = secret.as_ref().and_then(|secret| secret.flaw.as_ref()) {
            // A receiver that was set up for the first release must not lose its alerts.
            ensure!(had_first_webhook, "{flaw}");
            warn(flaw);
        }
        let files = self
            .webhook_secret_file
            .iter()
            .chain(&self.token_file)
            .chain(&self.tls_key)
            .chain(&self.operator_token_file);
        files.for_each(|file| warn_if_exposed(file));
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
                listen.extend(Some(address).filter(|address| !listen.contains(address)));
            }
        }
        let udp = self.udp.clone();
        let tls = self.tls_cert.clone().zip(self.tls_key.clone());
        let lease = self.lease.unwrap_or(period.clamp(2 * SECOND, 15 * SECOND));
        ensure!(lease >= SECOND, "--lease must be a second or more");
        Ok(Settings {
            period,
            full_pass,
            mac: self.mac,
            timeout,
            expiry,
            load_time,
            udp,
            listen,
            tokens,
            tls,
            is_behind_proxy: self.behind_proxy,
            lease,
            debounce,
            keep,
            keep_events,
            remedy: self.on_finding.map(|action| Remedy {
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

/// Scripts read the first address of each kind from the second and third lines.
fn announce(db: &Database, watcher: &Watcher) {
    let pages = watcher.pages.iter().map(|url| format!("  page      {url}"));
    let check_ins = watcher.udp_addresses.iter().map(|address| format!("  check-in  {address}"));
    let mut lines: Vec<_> = pages.enumerate().chain(check_ins.enumerate()).collect();
    lines.sort_by_key(|(place, _)| *place);
    let lines: Vec<_> = lines.into_iter().map(|(_, line)| line).collect();
    terminal::out(format_args!("Watching {db}.\n{}", lines.join("\n")));
    notify(NotifyState::Ready);
}

/// It does nothing unless a service manager has started the watcher.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(false, &[state]);
}
