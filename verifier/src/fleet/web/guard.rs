//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::site::failure;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; \
    base-uri 'none'; frame-ancestors 'none'";

pub async fn guard(
    State(token): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Response {
    let [authorization, host] = [header::AUTHORIZATION, header::HOST]
        .map(|name| request.headers().get(name).and_then(|v| v.to_str().ok()).unwrap_or_default());
    match token {
        Some(token)
            if !presented(authorization)
                .is_some_and(|given| given.ct_eq(token.as_bytes()).into()) =>
        {
            let refusal = failure(
                StatusCode::UNAUTHORIZED,
                "give the token, as a bearer token or as the password",
            );
            return ([(header::WWW_AUTHENTICATE, r#"Basic realm="HYDRA""#)], refusal)
                .into_response();
        }
        // Any web site can point a name of its own at loopback, and read what answers there.
        None if !is_loopback(host) => {
            return failure(
                StatusCode::FORBIDDEN,
                "without --token-file, the host must be localhost or a loopback address",
            );
        }
        _ => {}
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

fn presented(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(Into::into);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}
