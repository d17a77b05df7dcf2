//! A device, and everything needed to judge it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::typed::Address;
use hydra_files::{DeviceFile, Reference, key};
use hydra_protocol::{Keys, Nonce, Platform, Query};

use crate::udp::{self, Ending};
use crate::{Attestation, Error, Finding, Session};

/// A device, and everything needed to judge it.
#[derive(Clone)]
pub struct Device {
    /// Where it listens.
    pub address: Address,
    /// What it is enrolled as. An answer from any other platform proves nothing.
    pub platform: Platform,
    /// The keys shared with it.
    pub keys: Keys,
    /// What its memory should hold.
    pub reference: Arc<Reference>,
}

impl Device {
    /// Reads a device file, and the key and reference that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::from_file(&DeviceFile::load(path)?)
    }

    /// Reads the key and reference that a device file names.
    pub fn from_file(file: &DeviceFile) -> Result<Self, Error> {
        Ok(Self {
            address: file.address.clone(),
            platform: file.platform,
            keys: Keys::new(&key::load(&file.key)?),
            reference: Arc::new(Reference::load(&file.reference)?),
        })
    }

    /// Challenges the device, retransmitting until it answers or `timeout` has passed.
    pub fn attest(&self, query: Query, timeout: Duration) -> Result<Attestation, Error> {
        if let Err(cause) = query.selection.extents(self.reference.regions()) {
            return Err(Error::Selection(cause.to_string()));
        }
        let mut session = Session::new(&self.keys, query, random_nonce);
        let finding = match udp::exchange(&mut session, &self.address, timeout)? {
            Ending::Answered(answer) => return Ok(self.appraise(&session, &answer)),
            Ending::TimedOut(_) if session.welcome().is_some() => Finding::Unfinished,
            Ending::TimedOut(send_error) => Finding::Silent { send_error },
        };
        Ok(Attestation { finding, query, welcome: session.welcome().copied(), report: None })
    }
}

fn random_nonce() -> Nonce {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).expect("the operating system gives random numbers");
    nonce
}
