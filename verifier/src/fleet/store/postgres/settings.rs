//! A connection's settings, from a URL and the environment, as `psql` reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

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

/// By the names that `psql` has for them.
pub type Settings = BTreeMap<String, String>;

/// Adds what the environment says, or else the default, of each setting that is missing.
pub fn complete(settings: &mut Settings) {
    for (name, variable) in VARIABLES {
        if let Some(value) = std::env::var(variable).ok().filter(|v| !v.is_empty()) {
            settings.entry(name.into()).or_insert(value);
        }
    }
    settings.entry("host".into()).or_insert("/var/run/postgresql".into());
    if !settings.contains_key("user") {
        settings.extend(std::env::var("USER").map(|user| ("user".into(), user)));
    }
}

/// `user:password@host:port,host:port/dbname?name=value`, in which each part is optional.
///
/// No error quotes any of it, because a slip can put a password anywhere.
pub fn parse_url(url: &str) -> Result<Settings> {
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
