//! Which server to use, and how to connect to it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::{Settings, complete, parse_url};
use super::{password, tls};
use crate::fleet::store::new_run;

/// The settings that the driver does not read.
const OURS: [&str; 5] = ["passfile", "sslmode", "sslrootcert", "sslcert", "sslkey"];

/// A dead peer is noticed after about this long.
const SILENCE: Duration = Duration::from_secs(15);

/// A database on a server. It is shown without its password.
#[derive(Clone)]
pub struct Server {
    settings: Settings,
    /// The run of any watcher that uses it. All its sessions bear this in their name.
    pub(super) run: i64,
}

impl Server {
    /// `None` if this is not a PostgreSQL URL.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let (scheme, rest) = text.trim().split_once("://")?;
        ["postgres", "postgresql"].contains(&&*scheme.to_ascii_lowercase()).then(|| {
            let mut settings = parse_url(rest).context("--db is not a valid PostgreSQL URL")?;
            complete(&mut settings);
            Ok(Self { settings, run: new_run() })
        })
    }

    /// What a watcher's sessions are called, before its run.
    pub(super) const APPLICATION: &str = "hydra-verifier ";

    /// Reads the password and the certificates afresh, since they may have been renewed.
    pub(super) fn configure(&self) -> Result<(Config, MakeRustlsConnect)> {
        let theirs = self.settings.iter().filter(|(name, _)| !OURS.contains(&name.as_str()));
        let quote = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let text: String =
            theirs.map(|(name, value)| format!("{name}='{}' ", quote(value))).collect();
        let mut config: Config = text.parse()?;
        if config.get_password().is_none()
            && let Some(password) = password::look_up(&self.settings)?
        {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(SILENCE / 3);
        }
        config.application_name(format!("{}{}", Self::APPLICATION, self.run));
        config
            .tcp_user_timeout(SILENCE)
            .keepalives_idle(SILENCE / 3)
            .keepalives_interval(SILENCE / 3);

        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost"
                    || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
        let (mode, tls) = tls::configure(&self.settings, is_local)?;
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
            let server = Server { settings: parse_url(url).unwrap(), run: 0 };
            assert_eq!(server.to_string(), format!("postgres://{shown}"));
            assert_eq!(server.settings.get("password").map(String::as_str), password);
        }
        for url in ["a:s3/cret@db/f", "a:12/s3cret@db/f", "a:s3?cret@db/f", "a:12?s3cret@db/f"] {
            let refusal = parse_url(url).unwrap_err().to_string();
            assert!(refusal.contains("%2F") && !refusal.contains("cret"), "{refusal}");
        }
    }
}
