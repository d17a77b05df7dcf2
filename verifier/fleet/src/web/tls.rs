//! TLS for the page, with a certificate that is read again when it is renewed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use tokio_rustls::TlsAcceptor;

use crate::pem;
use crate::service::health::{CERTIFICATE, Health};
use crate::sync::lock;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    health: Arc<Health>,
    current: Arc<Mutex<(Contents, TlsAcceptor)>>,
}

/// What the certificate's file and the key's file held when they were last loaded.
type Contents = [Option<Vec<u8>>; 2];

impl Tls {
    pub fn load((certificate, key): (PathBuf, PathBuf), health: Arc<Health>) -> Result<Self> {
        let contents = contents(&certificate, &key);
        let current = Arc::new(Mutex::new((contents, acceptor(&certificate, &key)?)));
        Ok(Self { certificate, key, health, current })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        lock(&self.current).1.clone()
    }

    /// Loads renewed files. The old certificate stays while the new files do not match each other.
    pub async fn follow_renewals(self) -> Result<()> {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let tls = self.clone();
            self.health.note(CERTIFICATE, tokio::task::spawn_blocking(move || tls.renew()).await?);
        }
    }

    fn renew(&self) -> Result<()> {
        let contents = contents(&self.certificate, &self.key);
        if contents != lock(&self.current).0 {
            let renewed = (contents, acceptor(&self.certificate, &self.key)?);
            *lock(&self.current) = renewed;
            tracing::info!("{} was read again", self.certificate.display());
        }
        Ok(())
    }
}

fn contents(certificate: &Path, key: &Path) -> Contents {
    [certificate, key]
        .map(|path| hydra_files::read_text(path, "").ok().map(|text| text.as_bytes().into()))
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(pem::certificates(certificate)?, pem::private_key(key)?)
        .with_context(|| {
            format!("{} is not the key of {}", key.display(), certificate.display())
        })?;
    Ok(Arc::new(config).into())
}
