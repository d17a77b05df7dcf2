//! A device, and everything needed to judge it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::typed::Address;
use hydra_files::{DeviceFile, FileError, Looks, Reference, key};
use hydra_protocol::{Keys, Nonce, Platform, Query, Refusal, Unlock, Unlocked};

use crate::udp::Connection;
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
    /// Reads a device file, and the files that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::from_file(&DeviceFile::load(path)?, path)
    }

    /// Reads the files that are named by the device file from `path`.
    pub fn from_file(file: &DeviceFile, path: &Path) -> Result<Self, Error> {
        let unknown = || FileError::new(path, "it has no `address`", "add one, or use --address");
        let (keys, mut reference) =
            (Keys::new(&key::load(&file.key)?), Reference::load(&file.reference)?);
        let own = reference.read_own_bytes(&file.data, path)?;
        if !own.is_empty() {
            reference = reference.personalised(&own).expect("each part was read in its size");
        }
        let address = file.address.clone().ok_or_else(unknown)?;
        Ok(Self { address, platform: file.platform, keys, reference: Arc::new(reference) })
    }

    /// Challenges the device, retransmitting until it answers or `timeout` has passed.
    ///
    /// It then ends any hold, and finds the pages that differ or were written since `looks`. Only
    /// an incremental query reads and updates `looks`.
    pub fn attest(
        &self,
        query: Query,
        looks: &mut Looks,
        timeout: Duration,
    ) -> Result<Attestation, Error> {
        let mut connection = Connection::open(&self.address, timeout)?;
        let mut attestation = self.challenge(&mut connection, query)?;
        if query.hold_ms > 0 {
            self.unlock(&mut connection, &mut attestation)?;
        }
        match (&attestation.finding, query.incremental) {
            (Finding::Matches | Finding::Differs, Some(_)) => {
                self.follow_up_look(&mut connection, &mut attestation, looks)?;
            }
            (Finding::Differs, None) => self.locate(&mut connection, &mut attestation)?,
            _ => {}
        }
        Ok(attestation)
    }

    pub(crate) fn challenge(
        &self,
        connection: &mut Connection,
        query: Query,
    ) -> Result<Attestation, Error> {
        query.check().map_err(|why| Error::Query(why.into()))?;
        if let Err(cause) = query.selection.extents(self.reference.regions()) {
            return Err(Error::Query(cause.to_string()));
        }
        let mut session = Session::new(&self.keys, query, random_nonce);
        Ok(match connection.run(&mut session)? {
            Some(answer) => self.appraise(&session, &answer),
            None if session.welcome().is_some() => Attestation::new(&session, Finding::Unfinished),
            None => Attestation::new(
                &session,
                Finding::Silent { send_error: connection.send_error.take() },
            ),
        })
    }

    /// Ends the hold. If this is lost, the device ends it by itself when its time is up.
    fn unlock(
        &self,
        connection: &mut Connection,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let Some(report) = attestation.report else { return Ok(()) };
        let unlock = self.keys.seal(Unlock { request: report.request, padding: [0; _] });
        let name = unlock.sealed().tag();
        let outcome =
            connection.ask(&unlock, |datagram| match self.keys.open::<Unlocked>(datagram) {
                Some(unlocked) => (unlocked.unlock == *name).then_some(Some(unlocked.consistency)),
                None => (self.keys.open::<Refusal>(datagram)?.request == *name).then_some(None),
            })?;
        attestation.unlocked = outcome.flatten();
        Ok(())
    }
}

pub(crate) fn random_nonce() -> Nonce {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).expect("the operating system gives random numbers");
    nonce
}
