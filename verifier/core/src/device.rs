//! The blocking interface to one device, over a UDP socket.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::typed::Address;
use hydra_files::{DeviceFile, FileError, PerDeviceDigests, Reference, WriteCursor, key};
use hydra_protocol::{Keys, Platform, Query, Service};

use crate::policy::Settings;
use crate::recovery::{Operation, OperationRun, Outcome, Progress, Timeouts, slot_damage};
use crate::udp::Connection;
use crate::vault::{Fingerprint, Secret, VaultQuery};
use crate::{Answer, Attestation, Error, Examiner, Session};

/// One device, with the address, keys and reference that are needed to attest it.
#[derive(Clone)]
pub struct Device {
    /// The host and UDP port at which the device listens.
    pub address: Address,
    /// The platform that the device is enrolled as. An answer from any other proves nothing.
    pub platform: Platform,
    /// The keys that are derived from the device key.
    pub keys: Keys,
    /// What the device's memory should hold, including its per-device bytes.
    pub reference: Arc<Reference>,
}

impl Device {
    /// The default time after its boot within which a device must load its self-loaded bytes.
    pub const LOAD_TIME: Duration = Settings::LOAD_TIME;

    /// Reads a device file, and the files that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::from_file(&DeviceFile::load(path)?, path)
    }

    /// Reads the files that a device file names. `path` is that file's name, for error messages.
    pub fn from_file(file: &DeviceFile, path: &Path) -> Result<Self, Error> {
        let unknown = || FileError::new(path, "it has no `address`", "add one, or use --address");
        let keys = Keys::new(&key::load(&file.key)?);
        let mut reference = Reference::load(&file.reference)?;
        let own = reference.read_per_device_bytes(&file.data, path, &Default::default())?;
        if !own.is_empty() {
            reference = reference.personalised(&own).expect("each part was read in its size");
        }
        let address = file.address.clone().ok_or_else(unknown)?;
        Ok(Self { address, platform: file.platform, keys, reference: Arc::new(reference) })
    }

    /// Challenges the device, retransmitting until it answers or `timeout` has passed.
    ///
    /// After the measurement, this ends any hold and finds the pages that differ or were written
    /// since `cursor`. Only an incremental query moves `cursor` on, and only
    /// [`Attestation::acknowledge`] moves it past an unexpected write.
    pub fn attest(
        &self,
        query: Query,
        cursor: &mut WriteCursor,
        timeout: Duration,
    ) -> Result<Attestation, Error> {
        self.attest_with(query, Some(cursor), timeout, Self::LOAD_TIME)
    }

    /// Works like [`Self::attest`], with `load_time` as the limit for
    /// [`crate::Diagnosis::Loading`].
    ///
    /// Without a cursor the record of writes is not read, which suits timing the locks. Malware
    /// that has come and gone is then missed, and [`Attestation::ignores_writes`] says so.
    pub fn attest_with(
        &self,
        query: Query,
        cursor: Option<&mut WriteCursor>,
        timeout: Duration,
        load_time: Duration,
    ) -> Result<Attestation, Error> {
        query.check().map_err(|why| Error::Query(why.into()))?;
        if let Err(cause) = query.selection.extents(self.reference.regions()) {
            return Err(Error::Query(cause.to_string()));
        }
        let mut connection = Connection::open(&self.address, timeout)?;
        let settings = Settings::new(self.platform).with_load_time(load_time);
        pollster::block_on(self.examiner().attest(&mut connection, query, cursor, &settings))
    }

    /// Asks a device that has just been attested whether its active slot is damaged.
    ///
    /// Returns a sentence that explains why the device runs an older release. The damage has no
    /// bearing on the verdict.
    pub fn slot_damage(&self, attestation: &Attestation, timeout: Duration) -> Option<String> {
        let welcome = attestation.welcome.filter(|welcome| welcome.cause == 0)?;
        if !self.reference.offers().has(Service::Update) {
            return None;
        }
        // A release that takes no commands never answers, and must not delay the verdict for long.
        let timeout = timeout.min(Timeouts::default().silence);
        let mut connection = Connection::open(&self.address, timeout).ok()?;
        pollster::block_on(slot_damage(&mut connection, &self.keys, &welcome, timeout)).ok()?
    }

    /// Carries out an operation, such as a reset, and measures whether it has taken effect.
    pub fn recover(
        &self,
        operation: &Operation,
        timeouts: Timeouts,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Outcome, Error> {
        self.recover_with(operation, timeouts, WriteCursor::default(), Self::LOAD_TIME, progress)
    }

    /// Works like [`Self::recover`], with the cursor and load time of [`Self::attest_with`].
    pub fn recover_with(
        &self,
        operation: &Operation,
        timeouts: Timeouts,
        cursor: WriteCursor,
        load_time: Duration,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Outcome, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let run = OperationRun::new(&mut connection, &self.keys, self.platform, timeouts, progress);
        let run = run.with_cursor(cursor).with_load_time(load_time);
        let expected = self.reference.clone().into();
        pollster::block_on(run.run(operation, Some(&expected)))
    }

    /// Fetches a key, evidence or a certificate request from the device's vault. The inner error
    /// says why the device did not supply it.
    pub fn fetch(
        &self,
        query: &VaultQuery,
        timeouts: Timeouts,
    ) -> Result<Result<Vec<u8>, Outcome>, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let mut quiet = |_| ();
        let run =
            OperationRun::new(&mut connection, &self.keys, self.platform, timeouts, &mut quiet);
        pollster::block_on(run.fetch(query, &self.reference))
    }

    /// Attests the device and, if it is trusted, gives a secret to its vault, which must be the
    /// `enrolled` one. The cursor and the load time are as for [`Self::attest_with`].
    pub fn deliver(
        &self,
        secret: &Secret,
        enrolled: Fingerprint,
        timeouts: Timeouts,
        cursor: WriteCursor,
        load_time: Duration,
    ) -> Result<Outcome, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let mut quiet = |_| ();
        let run =
            OperationRun::new(&mut connection, &self.keys, self.platform, timeouts, &mut quiet);
        let run = run.with_cursor(cursor).with_load_time(load_time);
        pollster::block_on(run.deliver(secret, enrolled, &self.reference.clone().into()))
    }

    /// Appraises the answer that ended `session`, by the measurement alone.
    pub fn appraise(&self, session: &Session, answer: &Answer) -> Attestation {
        self.examiner().appraise(session, answer)
    }

    /// Needs no per-device digests, because the reference already holds this device's bytes.
    fn examiner(&self) -> Examiner<'_> {
        let own = const { &PerDeviceDigests::NONE };
        Examiner { keys: &self.keys, platform: self.platform, reference: &self.reference, own }
    }
}
