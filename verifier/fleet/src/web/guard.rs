//! Decides who may make a request, and limits what a browser may do with the answer.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::errors::failure;
use super::exposure::is_loopback;
use super::layout::Visitor;
use super::site::Site;
use crate::service::credentials::Role;

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn guard(State(site): State<Site>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let role = presented_token(text(headers, "authorization"))
        .and_then(|token| site.tokens.borrow().role(&token));
    let needs_token = site.tokens.borrow().is_needed_to_read();
    let can_sign_in = site.tokens.borrow().have_operators();
    let is_action = ![Method::GET, Method::HEAD].contains(request.method());
    if needs_token && role.is_none() {
        // A `Basic` challenge makes a browser prompt for a password, which a script does not want.
        let is_scripted = is_action || text(headers, "sec-fetch-dest") == "empty";
        let challenge =
            if is_scripted { r#"Bearer realm="HYDRA""# } else { r#"Basic realm="HYDRA""# };
        let refusal = failure(
            StatusCode::UNAUTHORIZED,
            "give the token, as a bearer token or as the password",
        );
        return ([(header::WWW_AUTHENTICATE, challenge)], refusal).into_response();
    }
    let host = text(headers, "host").parse::<Authority>();
    // Against DNS rebinding: any web site can point its own name at loopback, and read the answers.
    if !needs_token && !host.is_ok_and(|host| is_loopback(host.host())) {
        let message = "without --token-file, the host must be localhost or a loopback address";
        return failure(StatusCode::FORBIDDEN, message);
    }
    if is_action && is_from_another_site(headers) {
        return failure(StatusCode::FORBIDDEN, "no other site may ask for an action");
    }
    let operator = if let Some(Role::Operator(name)) = role { Some(name) } else { None };
    request.extensions_mut().insert(Visitor { operator, can_sign_in });
    next.run(request).await
}

pub async fn add_security_headers(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Detects a forged request. A browser sends a remembered password with any site's request, but
/// also says which site made the request.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        ("same-origin", _) | ("", "") => false,
        ("", origin) => {
            origin.split_once("://").is_none_or(|(_, host)| host != text(headers, "host"))
        }
        _ => true,
    }
}

fn presented_token(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(Into::into);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}
