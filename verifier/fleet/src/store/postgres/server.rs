//! Which server to use, and how to connect to it.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::password;
use super::settings::{Host, Settings, complete, parse_url};
use super::tls::{self, Route};
use crate::store::new_run;

/// The settings that this crate applies itself, and so does not pass to the driver.
const READ_BY_US: [&str; 11] = [
    "host",
    "hostaddr",
    "port",
    "connect_timeout",
    "target_session_attrs",
    "load_balance_hosts",
    "passfile",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];

const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(15);

/// A database on a server. `Display` leaves out the password.
#[derive(Clone)]
pub struct Server {
    pub(super) settings: Settings,
    /// Whether only a server that can be written will do.
    pub(super) needs_primary: bool,
    /// The host that last gave this process a session.
    pub(super) last_host: Arc<Mutex<Option<Host>>>,
    /// The run of the watcher that uses this server, if one does. Every session's name includes it.
    pub(super) run: i64,
}

impl Server {
    /// Parses `--db`. Returns `None` if the text is not a PostgreSQL URL.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let (scheme, rest) = text.trim().split_once("://")?;
        ["postgres", "postgresql"].contains(&&*scheme.to_ascii_lowercase()).then(|| {
            let mut settings = parse_url(rest).context("--db is not a valid PostgreSQL URL")?;
            complete(&mut settings);
            Ok(Self::new(settings))
        })
    }

    fn new(settings: Settings) -> Self {
        Self { settings, needs_primary: false, last_host: Arc::default(), run: new_run() }
    }

    /// Returns the same database, on whichever of the hosts can be written.
    pub fn on_primary(&self) -> Self {
        Self { needs_primary: true, ..self.clone() }
    }

    /// The start of each session's `application_name`, which the run follows.
    pub(super) const APPLICATION: &str = "hydra-verifier ";

    /// Returns the driver's settings for one address of a host, or for a socket. The password and
    /// the certificates are read afresh, because they may have been renewed.
    pub(super) fn configure(
        &self,
        host: &Host,
        address: Option<IpAddr>,
    ) -> Result<(Config, MakeRustlsConnect)> {
        let for_driver =
            self.settings.iter().filter(|(name, _)| !READ_BY_US.contains(&name.as_str()));
        let quote = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let text: String =
            for_driver.map(|(name, value)| format!("{name}='{}' ", quote(value))).collect();
        let mut config: Config = text.parse()?;
        if config.get_password().is_none()
            && let Some(password) = password::look_up(&self.settings, host)?
        {
            config.password(password);
        }
        config.host(&host.name).port(host.port);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        config.application_name(format!("{}{}", Self::APPLICATION, self.run));
        config
            .tcp_user_timeout(DEAD_PEER_TIMEOUT)
            .keepalives_idle(DEAD_PEER_TIMEOUT / 3)
            .keepalives_interval(DEAD_PEER_TIMEOUT / 3);

        // Only `localhost` and literal addresses count as local. Any other name could be made to
        // point at loopback, where another user may be listening.
        let is_named_local = host.name == "localhost" || host.name.parse::<IpAddr>().is_ok();
        let route = match address {
            None => Route::Socket,
            Some(ip) if is_named_local && ip.to_canonical().is_loopback() => Route::Loopback,
            Some(_) => Route::Network,
        };
        let (mode, tls) = tls::configure(&self.settings, route)?;
        config.ssl_mode(mode);
        Ok((config, MakeRustlsConnect::new(tls)))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let get = |name: &str| self.settings.get(name).map_or("", String::as_str);
        let ports = get("port").split(',').cycle();
        let hosts = get("host").split(',').zip(ports).map(|(host, port)| {
            let host =
                if host.contains(':') { format!("[{host}]") } else { host.replace('/', "%2F") };
            if port.is_empty() { host } else { format!("{host}:{port}") }
        });
        let at = if get("user").is_empty() { "" } else { "@" };
        let hosts = Vec::from_iter(hosts).join(",");
        write!(f, "postgres://{}{at}{hosts}/{}", get("user"), get("dbname"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_psql_reads_them_and_shown_without_a_password() {
        for (url, shown, password) in [
            ("a:s3cr%2Ft@db:5/f", "a@db:5/f", Some("s3cr/t")),
            ("a:s3@cret@[::1]/f", "a@[::1]/f", Some("s3@cret")),
            ("one:1,two:2/f?password=s3+cret&user=a", "a@one:1,two:2/f", Some("s3+cret")),
            ("/f?host=/run/pg", "%2Frun%2Fpg/f", None),
        ] {
            let server = Server::new(parse_url(url).unwrap());
            assert_eq!(server.to_string(), format!("postgres://{shown}"));
            assert_eq!(server.settings.get("password").map(String::as_str), password);
        }
        for url in ["a:s3/cret@db/f", "a:12/s3cret@db/f", "a:s3?cret@db/f", "a:12?s3cret@db/f"] {
            let refusal = parse_url(url).unwrap_err().to_string();
            assert!(refusal.contains("%2F") && !refusal.contains("cret"), "{refusal}");
        }
    }
}
