//! Which server to use, from a URL and the environment, as `psql` reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{password, tls};
use crate::fleet::store::new_run;

/// The variables that stand in for what a URL leaves out.
const VARIABLES: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("dbname", "PGDATABASE"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// The settings that the driver does not read.
const OURS: [&str; 5] = ["passfile", "sslmode", "sslrootcert", "sslcert", "sslkey"];

/// A dead peer is noticed after about this long.
const SILENCE: Duration = Duration::from_secs(15);

pub type Settings = BTreeMap<String, String>;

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
            for (name, variable) in VARIABLES {
                if let Some(value) = std::env::var(variable).ok().filter(|v| !v.is_empty()) {
                    settings.entry(name.into()).or_insert(value);
                }
            }
            settings.entry("host".into()).or_insert("/var/run/postgresql".into());
            if !settings.contains_key("user") {
                settings.extend(std::env::var("USER").map(|user| ("user".into(), user)));
            }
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

/// `user:password@host:port,host:port/dbname?name=value`, in which each part is optional.
///
/// No error quotes any of it, because a slip can put a password anywhere.
fn parse_url(url: &str) -> Result<Settings> {
    const ESCAPE: &str = "write any @, / or ? in a password as %40, %2F or %3F, or use PGPASSWORD";
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, dbname) = url.split_once('/').unwrap_or((url, ""));
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    ensure!(!dbname.contains('@'), ESCAPE);
    let (mut names, mut ports) = (Vec::new(), Vec::new());
    for host in hosts.split(',') {
        let with_port = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
        let (name, port) = with_port.unwrap_or((host, ""));
        ensure!(
            port.is_empty() || port.parse::<u16>().is_ok(),
            "its port is not a number; {ESCAPE}"
        );
        names.push(name.trim_matches(['[', ']']));
        ports.push(port);
    }
    let (host, port) = (names.join(","), ports.join(","));
    let mut pairs = vec![("user", user), ("password", password), ("dbname", dbname)];
    pairs.extend([("host", host.as_str()), ("port", port.as_str())]);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let pair = pair.split_once('=').filter(|(name, _)| is_name(name));
        pairs.push(pair.with_context(|| format!("a parameter is not name=value; {ESCAPE}"))?);
    }
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    given
        .map(|(name, value)| Ok((name.into(), percent_decode_str(value).decode_utf8()?.into())))
        .collect()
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
