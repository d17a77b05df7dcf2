//! Chooses the webhook's proxy from the usual environment variables.

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use ureq::Proxy;
use ureq::http::Uri;

/// Returns the proxy for `url`, if there is one. `variable` reads the environment.
pub fn for_url(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let read = |name: &str| {
        let mut spellings = [name.to_owned(), name.to_uppercase()].into_iter();
        spellings.find_map(|name| Some((variable(&name).filter(|v| !v.trim().is_empty())?, name)))
    };
    let (exceptions, _) = read("no_proxy").unwrap_or_default();
    if is_excepted(url, &exceptions) {
        return Ok(None);
    }
    let own = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    // The value may have a password, so no message repeats it.
    let parse = |(value, name): (String, String)| {
        Proxy::new(value.trim()).ok().with_context(|| format!("{name} is not a proxy's URL"))
    };
    read(&own).or_else(|| read("all_proxy")).map(parse).transpose()
}

fn is_excepted(url: &Uri, exceptions: &str) -> bool {
    // People also write ports, brackets, `*.` and spaces, which the matcher does not take.
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let port = format!(":{port}");
    let entries = exceptions.split([',', ' ']).map(|entry| match entry {
        "*" => "*,0.0.0.0/0,::/0",
        // The end of an address such as `::1` must not be taken for a port.
        _ if entry.starts_with("::") => entry,
        _ => entry.trim_end_matches(&port).trim_matches(['*', '[', ']']),
    });
    let exceptions = Vec::from_iter(entries).join(",");

    // The matcher answers only if it has a proxy. The real one would not do: the matcher ignores a
    // proxy that it cannot parse, and alerts must not bypass the proxy because of a typo.
    Matcher::builder().all("placeholder.invalid").no(exceptions).build().intercept(url).is_none()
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
            ("a.test:8080", "http://a.test", false),
            ("a.test,", "http://nota.test", false),
            ("localhost,127.0.0.0/8", "http://127.0.0.1:9", true),
            ("0.0.1", "http://127.0.0.1", false),
            ("::1", "http://[::1]:1", true),
            ("*.a.test:8080", "http://x.a.test:8080", true),
            ("127.0.0.1:9", "http://127.0.0.1:9", true),
            ("[::1]", "http://[::1]", true),
            ("*", "http://127.0.0.1", true),
        ] {
            let found = proxy(url, &[("http_proxy", "p:1"), ("NO_PROXY", exceptions)]);
            assert_eq!(found.is_none(), is_direct, "{exceptions} for {url}");
        }
    }
}
