//! Parses addresses and ranges as people type them, and makes untrusted text safe to print.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::str::FromStr;

use hydra_protocol::DEFAULT_PORT;

/// Text that cannot be parsed. The message says why, and what would be valid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

/// A host, by name or number, and a UDP port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name that has not been looked up, or an IP address. An IPv6 address has no brackets.
    pub host: String,
    /// The port is never zero.
    pub port: u16,
}

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        // The last colon of an IPv6 address without a port, as in `::1` or `[::1]`, starts no port.
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<Ipv6Addr>().is_err() && !text.ends_with(']') => {
                (host, port.trim().parse().ok().filter(|port| *port != 0))
            }
            _ => (text, Some(DEFAULT_PORT)),
        };
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_name = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
        match port {
            Some(port) if is_name || host.parse::<Ipv6Addr>().is_ok() => {
                Ok(Self { host: host.into(), port })
            }
            _ => Err(ParseError(format!(
                "{text:?} is not HOST or HOST:PORT with a port from 1 to 65535"
            ))),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Parses a hexadecimal address, with or without `0x`, as linkers and debuggers print it.
pub fn memory_address(text: &str) -> Result<u64, ParseError> {
    let text = text.trim();
    let lower = text.to_ascii_lowercase().replace('_', "");
    let digits = lower.strip_prefix("0x").unwrap_or(&lower);
    u64::from_str_radix(digits, 16)
        .map_err(|_| ParseError(format!("{text:?} is not a 64-bit hexadecimal address")))
}

/// Parses `START..END`, in which `END` is the address after the last byte.
pub fn memory_range(text: &str) -> Result<Range<u64>, ParseError> {
    let (start, end) = text.split_once("..").ok_or_else(|| {
        ParseError(format!("{text:?} is not a range; write START..END, as in 0x200000..0x201000"))
    })?;
    let range = memory_address(start)?..memory_address(end)?;
    if range.is_empty() {
        let why = "it is empty or reversed; END is the address after the last byte";
        return Err(ParseError(format!("{range:#x?}: {why}")));
    }
    Ok(range)
}

/// Returns whether a character can control a terminal, start a line, or reverse the text after it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each terminal control character with U+FFFD, so that untrusted text is safe to print.
pub fn printable(text: &str) -> String {
    text.replace(is_terminal_control, "\u{fffd}")
}
