//! Reads PostgreSQL's password file, whose lines are `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::settings::{Host, Settings};

/// Returns the password in the first line that fits the host.
pub fn look_up(settings: &Settings, host: &Host) -> Result<Option<String>> {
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
    let user = get("user").unwrap_or_default();
    let port = host.port.to_string();
    let fits = |fields: &Vec<String>, name: &str| {
        let wanted = [name, &port, get("dbname").unwrap_or(user), user];
        fields.iter().zip(wanted).all(|(field, own)| field == "*" || field == own)
    };
    let lines = text.lines().filter(|line| !line.starts_with('#')).map(fields);
    let mut fitting = lines
        .filter(|line| fits(line, &host.name) || (host.is_socket() && fits(line, "localhost")));
    Ok(fitting.find_map(|fields| fields.into_iter().nth(4)))
}

/// Splits a line at its colons. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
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
