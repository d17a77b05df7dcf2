//! A connection's settings, from a URL and the environment, as `psql` reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

/// The variables that stand in for what a URL leaves out.
const VARIABLES: [(&str, &str); 20] = [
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
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    // The driver refuses these four. To ignore them would drop a check that the user relies on.
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
];

const SOCKET_FOLDER: &str = "/var/run/postgresql";
const PORT: u16 = 5432;

#[derive(Clone, PartialEq)]
pub struct Host {
    /// A host's name or address, or the folder of a socket.
    pub name: String,
    /// The address from `hostaddr`. With one, the name is used only for TLS and the password file.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

/// Pairs `host`, `hostaddr` and `port`. One port serves all hosts. An empty item means the default.
pub fn host_list(settings: &Settings) -> Result<Vec<Host>> {
    let list = |name: &str| {
        Vec::from_iter(settings.get(name).into_iter().flat_map(|list| list.split(',')))
    };
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(list);
    ensure!([0, names.len()].contains(&addresses.len()), "give one hostaddr for each host");
    ensure!([0, 1, names.len()].contains(&ports.len()), "give one port, or one for each host");
    let host = |(index, name): (usize, &&str)| {
        let address = addresses.get(index).filter(|text| !text.is_empty());
        let port = ports.get(index).or(ports.first()).filter(|text| !text.is_empty());
        let name = if name.is_empty() { address.unwrap_or(&SOCKET_FOLDER) } else { name };
        Ok(Host {
            name: name.to_string(),
            address: address.map(|text| text.parse()).transpose().context("hostaddr")?,
            port: port.map_or(Ok(PORT), |text| text.trim().parse()).context("port")?,
        })
    };
    names.iter().enumerate().map(host).collect()
}

/// A connection's settings, by the names that `psql` has for them.
pub type Settings = BTreeMap<String, String>;

/// Fills in missing settings from the environment, and the host and the user from their defaults.
pub fn complete(settings: &mut Settings) {
    for (name, variable) in VARIABLES {
        if let Some(value) = std::env::var(variable).ok().filter(|v| !v.is_empty()) {
            settings.entry(name.into()).or_insert(value);
        }
    }
    let host = settings.get("hostaddr").map_or(SOCKET_FOLDER, String::as_str).to_owned();
    settings.entry("host".into()).or_insert(host);
    if !settings.contains_key("user") {
        settings.extend(std::env::var("USER").map(|user| ("user".into(), user)));
    }
}

/// Parses `user:password@host:port,host:port/dbname?name=value`, in which each part is optional. No
/// error quotes the URL, because a typo can put the password anywhere in it.
pub fn parse_url(url: &str) -> Result<Settings> {
    const ESCAPE: &str = "write any @, / or ? in a password as %40, %2F or %3F, or use PGPASSWORD";
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, dbname) = url.split_once('/').unwrap_or((url, ""));
    let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    ensure!(!dbname.contains('@'), ESCAPE);
    let mut names = Vec::new();
    let mut ports = Vec::new();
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
    let host = names.join(",");
    let port = ports.join(",");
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
