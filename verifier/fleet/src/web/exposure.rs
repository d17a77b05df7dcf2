//! Decides at which addresses the page may be served, given what protects it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};

/// What keeps others from reading the fleet, and from reading API tokens on the network.
#[derive(Clone, Copy)]
pub struct Protection {
    /// Whether reading needs an API token.
    pub has_token: bool,
    /// Whether the watcher serves TLS, or the user has said that a proxy in front of it does.
    pub has_tls: bool,
}

impl Protection {
    /// Refuses an address that others can reach, unless both protections are there.
    pub fn check(self, address: SocketAddr) -> Result<()> {
        if address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        ensure!(self.has_token, "others can reach --listen {address}, so it needs --token-file");
        ensure!(
            self.has_tls,
            "tokens would reach --listen {address} in the clear; give --tls-cert and --tls-key, \
             or --behind-proxy if only a TLS proxy can reach that address"
        );
        Ok(())
    }
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_but_loopback_needs_a_token_and_tls() {
        let check = |address: &str, has_token, has_tls| {
            let checked = Protection { has_token, has_tls }.check(address.parse().unwrap());
            checked.map_err(|error| error.to_string())
        };
        for address in ["127.0.0.1:80", "127.1.2.3:80", "[::1]:80", "[::ffff:127.0.0.1]:80"] {
            assert_eq!(check(address, false, false), Ok(()));
        }
        for address in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "[::ffff:192.0.2.1]:80"] {
            assert!(check(address, false, true).unwrap_err().contains("needs --token-file"));
            assert!(check(address, true, false).unwrap_err().contains("--behind-proxy"));
            assert_eq!(check(address, true, true), Ok(()));
        }
    }
}
