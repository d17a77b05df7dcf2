//! PostgreSQL's password file, whose lines are `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::settings::Settings;

/// The password in the first line that fits one of the hosts.
pub fn look_up(settings: &Settings) -> Result<Option<String>> {
    let usual = || std::env::home_dir().map(|home| home.join(".pgpass")).filter(|p| p.exists());
    let Some(path) = settings.get("passfile").map(PathBuf::from).or_else(usual) else {
        return Ok(None);
    };
    let text = hydra_files::read_text(&path, "check PGPASSFILE")?;
    ensure!(
        path.metadata()?.permissions().mode() & 0o077 == 0,
        "others can read {}; run chmod 600 on it",
        path.display()
    );
    let get = |name: &str| settings.get(name).map(String::as_str);
    let (user, ports) = (get("user").unwrap_or_default(), get("port").unwrap_or_default());
    let hosts = get("host").unwrap_or_default().split(',').zip(ports.split(',').cycle());
    Ok({ hosts }.find_map(|(host, port)| {
        let host = if host.starts_with('/') { "localhost" } else { host };
        let port = if port.is_empty() { "5432" } else { port };
        let wanted = [host, port, get("dbname").unwrap_or(user), user];
        text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
            let fits = fields.iter().zip(wanted).all(|(field, own)| field == "*" || field == own);
            fields.into_iter().nth(wanted.len()).filter(|_| fits)
        })
    }))
}

/// A backslash takes the next character as it is.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
