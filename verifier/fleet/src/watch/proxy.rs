//! The proxy that the environment names for a URL, as curl and most other programs read it.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

/// `variable` reads the environment.
pub fn for_url(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let read = |name: &str| {
        let mut spellings = [name.to_owned(), name.to_uppercase()].into_iter();
        spellings.find_map(|name| Some((variable(&name).filter(|v| !v.trim().is_empty())?, name)))
    };
    let (exceptions, _) = read("no_proxy").unwrap_or_default();
    if exceptions.split([',', ' ']).any(|exception| covers(&exception.to_ascii_lowercase(), url)) {
        return Ok(None);
    }
    let own = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    // The value may have a password, so no message repeats it.
    let parse = |(value, name): (String, String)| {
        Proxy::new(value.trim()).ok().with_context(|| format!("{name} is not a proxy's URL"))
    };
    read(&own).or_else(|| read("all_proxy")).map(parse).transpose()
}

/// An exception is `*`, a network, or an address or a domain with or without a port.
fn covers(exception: &str, url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let without_port = exception.strip_suffix(&format!(":{port}")).unwrap_or(exception);
    let domain = without_port.trim_start_matches('*').trim_matches('.');
    exception == "*"
        || match address(&host) {
            Some(ip) => {
                [exception, without_port].map(address).contains(&Some(ip))
                    || exception.parse::<IpNet>().is_ok_and(|network| network.contains(&ip))
            }
            None => host == domain || host.ends_with(&format!(".{domain}")),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, environment: &[(&str, &str)]) -> Option<String> {
        let variable =
            |name: &str| environment.iter().find(|(n, _)| *n == name).map(|(_, v)| v.to_string());
        for_url(&url.parse().unwrap(), variable).unwrap().map(|proxy| proxy.host().into())
    }

    #[test]
    fn each_scheme_has_its_own_variable_in_either_case() {
        let all = [
            ("ALL_PROXY", "socks5h://all:1"),
            ("HTTP_PROXY", "upper:1"),
            ("http_proxy", "http://lower:1/"),
        ];
        assert_eq!(proxy("http://a.test", &all).unwrap(), "lower");
        assert_eq!(proxy("http://a.test", &all[..2]).unwrap(), "upper");
        assert_eq!(proxy("https://a.test", &all).unwrap(), "all");
        assert_eq!(proxy("https://a.test", &[("https_proxy", ""), ("http_proxy", "x:1")]), None);
    }

    #[test]
    fn exceptions_are_read_as_people_write_them() {
        for (exceptions, url, is_direct) in [
            ("*", "http://a.test", true),
            ("b.test, A.Test", "http://hooks.a.test", true),
            (".a.test", "http://a.test", true),
            ("*.a.test:8080", "http://x.a.test:8080", true),
            ("a.test:8080", "http://a.test", false),
            ("a.test,", "http://nota.test", false),
            ("localhost,127.0.0.0/8", "http://127.0.0.1:9", true),
            ("127.0.0.1:9", "http://127.0.0.1:9", true),
            ("0.0.1", "http://127.0.0.1", false),
            ("::1", "http://[::1]:1", true),
            ("[::1]", "http://[::1]", true),
        ] {
            let found = proxy(url, &[("http_proxy", "p:1"), ("NO_PROXY", exceptions)]);
            assert_eq!(found.is_none(), is_direct, "{exceptions} for {url}");
        }
    }
}
