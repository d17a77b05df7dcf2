//! TLS to the server, by `sslmode` and the certificates that go with it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use super::settings::Settings;
use crate::pem;

/// Checks as much of the server's certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    /// Without roots, any certificate is accepted.
    roots: Option<RootCertStore>,
    /// The certificates in `sslrootcert`. A self-signed server's own may be among them.
    given: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Socket,
    Loopback,
    Network,
}

/// Builds the TLS settings. Unlike in `psql`, a server on another host is verified by default,
/// because whoever can pose as the server decides verdicts.
pub fn configure(settings: &Settings, route: Route) -> Result<(SslMode, ClientConfig)> {
    let get = |name: &str| settings.get(name).map(String::as_str);
    let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
    let root_file = get("sslrootcert").map(Path::new).or(usual.as_deref().filter(|p| p.exists()));
    let is_local = route != Route::Network;
    let default = if is_local && get("sslrootcert").is_none() { "prefer" } else { "verify-full" };
    let (mode, checks_issuer, checks_name) = match get("sslmode").unwrap_or(default) {
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, false, false),
        "require" => (SslMode::Require, root_file.is_some(), false),
        "verify-ca" => (SslMode::Require, true, false),
        "verify-full" => (SslMode::Require, true, true),
        _ => bail!("sslmode is one of disable, prefer, require, verify-ca and verify-full"),
    };
    // A server offers no TLS on its socket, so libpq ignores the mode there.
    let is_socket = route == Route::Socket;
    let mode = if is_socket { SslMode::Disable } else { mode };
    let checks_issuer = checks_issuer && !is_socket;
    let root_file = root_file.filter(|path| checks_issuer && *path != "system");
    let given = root_file.map(pem::certificates).transpose()?.unwrap_or_default();
    let roots = checks_issuer.then(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match root_file {
            Some(_) => given.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        roots
    });
    // Anyone can get a certificate from the system's authorities, so the name must then be checked.
    let checks_name = checks_name || (checks_issuer && root_file.is_none());

    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, given, checks_name, algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate) = get("sslcert").filter(|_| !is_socket) else {
        return Ok((mode, builder.with_no_client_auth()));
    };
    let chain = pem::certificates(certificate.as_ref())?;
    let key = pem::private_key(get("sslkey").unwrap_or(certificate).as_ref())?;
    Ok((mode, builder.with_client_auth_cert(chain, key).context("sslkey does not fit sslcert")?))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = self.roots.as_ref().filter(|_| !self.given.contains(own)) {
            let own = ParsedCertificate::try_from(own)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&own, roots, issuers, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
