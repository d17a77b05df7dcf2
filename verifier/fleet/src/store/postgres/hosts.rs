//! Finds a suitable server in a list of hosts, as libpq does.
//!
//! The driver takes such a list too, but its time limit covers only the TCP handshake, it knows
//! half of the values of `target_session_attrs`, and it gives all hosts the same password and TLS.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::server::Server;
use super::settings::{Host, Settings, host_list};
use crate::sync::lock;

/// The time limit for each address, unless `connect_timeout` sets one. libpq has no limit.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Session {
    pub client: Client,
    /// Whether the server is a standby, or its transactions are read-only by default.
    pub is_read_only: bool,
    is_standby: bool,
}

pub enum Failure {
    Driver(tokio_postgres::Error),
    /// The host is silent, has no address, or is not the kind of server that is wanted.
    Unsuitable(String),
}

/// What one pass over the hosts looks for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Wanted {
    /// Returns the passes that `target_session_attrs` asks for. By default a standby is the last
    /// resort, because it lags and does not see the locks that tell which watchers are alive.
    fn passes(settings: &Settings, needs_primary: bool) -> Result<&'static [Self]> {
        let attributes = settings.get("target_session_attrs").map(String::as_str);
        let passes: &[Self] = match attributes {
            None => &[Self::ReadWrite, Self::Any],
            Some("any") => &[Self::Any],
            Some("read-write") => &[Self::ReadWrite],
            Some("read-only") => &[Self::ReadOnly],
            Some("primary") => &[Self::Primary],
            Some("standby") => &[Self::Standby],
            Some("prefer-standby") => &[Self::Standby, Self::Any],
            Some(_) => bail!(
                "target_session_attrs is one of any, read-write, read-only, primary, standby and prefer-standby"
            ),
        };
        ensure!(
            !needs_primary || !matches!(passes, [Self::ReadOnly | Self::Standby]),
            "this command writes, which target_session_attrs={} does not allow",
            attributes.unwrap_or_default()
        );
        Ok(if needs_primary { &[Self::ReadWrite] } else { passes })
    }

    fn mismatch(self, session: &Session) -> Option<&'static str> {
        match self {
            Self::ReadWrite | Self::Primary if session.is_standby => Some("it is a standby"),
            Self::ReadWrite if session.is_read_only => Some("it is read-only"),
            Self::ReadOnly if !session.is_read_only => Some("it is not read-only"),
            Self::Standby if !session.is_standby => Some("it is not a standby"),
            _ => None,
        }
    }
}

/// Returns a session, or else each host that was tried and why it failed. The outer error is a
/// mistake in the settings.
pub async fn connect(server: &Server) -> Result<Result<Session, Vec<(String, Failure)>>> {
    let settings = &server.settings;
    let limit = time_limit(settings)?;
    let mut hosts = host_list(settings)?;
    match settings.get("load_balance_hosts").map(String::as_str) {
        None | Some("disable") => {}
        Some("random") => fastrand::shuffle(&mut hosts),
        Some(_) => bail!("load_balance_hosts is disable or random"),
    }
    // A watcher opens many sessions, and must not wait for the same silent host before each.
    let last_host = lock(&server.last_host).clone();
    hosts.sort_by_key(|host| Some(host) != last_host.as_ref());

    let mut failures = Vec::new();
    for wanted in Wanted::passes(settings, server.needs_primary)? {
        // A later pass is less strict, so it goes only to the hosts that gave a session.
        for host in std::mem::take(&mut hosts) {
            let addresses = match host.addresses(limit).await {
                Ok(addresses) => addresses,
                Err(error) => {
                    failures.push((host.to_string(), Failure::Unsuitable(format!("{error:#}"))));
                    continue;
                }
            };
            for address in addresses {
                let failure = match start(server, &host, address, limit).await? {
                    Err(failure) => failure,
                    Ok(session) => {
                        let Some(mismatch) = wanted.mismatch(&session) else {
                            *lock(&server.last_host) = Some(host);
                            return Ok(Ok(session));
                        };
                        failures.push((host.to_string(), Failure::Unsuitable(mismatch.into())));
                        hosts.push(host.clone());
                        break;
                    }
                };
                let is_final = failure.is_refusal();
                failures.push((host.to_string(), failure));
                if is_final {
                    return Ok(Err(failures));
                }
            }
        }
    }
    Ok(Err(failures))
}

impl Failure {
    /// Returns whether the server refused the session, as for a wrong password. libpq then tries no
    /// further host, unless the server is only starting or stopping.
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Driver(error) if error.code().is_some_and(|code| *code != SqlState::CANNOT_CONNECT_NOW))
    }
}

fn time_limit(settings: &Settings) -> Result<Duration> {
    let Some(text) = settings.get("connect_timeout") else { return Ok(CONNECT_TIMEOUT) };
    let seconds: i32 =
        text.trim().parse().ok().context("connect_timeout is a number of seconds")?;
    Ok(if seconds > 0 { Duration::from_secs(seconds as u64) } else { Duration::MAX })
}

impl Host {
    /// Returns the addresses to try, or a single `None` for a Unix socket.
    async fn addresses(&self, limit: Duration) -> Result<Vec<Option<IpAddr>>> {
        if self.address.is_some() || self.is_socket() {
            return Ok(vec![self.address]);
        }
        let found = timeout(limit, tokio::net::lookup_host((self.name.as_str(), self.port))).await;
        let found = found.map_err(|_| anyhow!("no name server answers"))?;
        Ok(found.context("cannot look it up")?.map(|address| Some(address.ip())).collect())
    }
}

/// Starts a session at one address. The outer error is a mistake in the settings.
async fn start(
    server: &Server,
    host: &Host,
    address: Option<IpAddr>,
    limit: Duration,
) -> Result<Result<Session, Failure>> {
    const STATE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')";
    let (config, tls) = server.configure(host, address)?;
    let session = async {
        let (client, driver) = config.connect(tls).await?;
        tokio::spawn(driver);
        let messages = client.simple_query(STATE).await?;
        let row = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let is = |column: usize, text: &str| row.is_some_and(|row| row.get(column) == Some(text));
        Ok(Session { is_standby: is(0, "t"), is_read_only: is(1, "on"), client })
    };
    Ok(match timeout(limit, session).await {
        Ok(session) => session.map_err(Failure::Driver),
        Err(_) => Err(Failure::Unsuitable("the server does not answer".into())),
    })
}
