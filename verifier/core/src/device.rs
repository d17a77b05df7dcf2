//! A device, and everything needed to judge it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hydra_files::typed::Address;
use hydra_files::{DeviceFile, FileError, OwnDigests, Reference, WriteCursor, key};
use hydra_protocol::{Keys, Platform, Query, Service};

use crate::policy::Settings;
use crate::recovery::{Operation, OperationRun, Outcome, Progress, Timeouts, slot_damage};
use crate::udp::Connection;
use crate::vault::{Fingerprint, Secret, Wanted};
use crate::{Answer, Attestation, Error, Examiner, Session};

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
    /// How long after its boot a device may take to load its own bytes, unless told otherwise.
    pub const LOAD_TIME: Duration = Settings::LOAD_TIME;

    /// Reads a device file, and the files that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::from_file(&DeviceFile::load(path)?, path)
    }

    /// Reads the files that are named by the device file from `path`.
    pub fn from_file(file: &DeviceFile, path: &Path) -> Result<Self, Error> {
        let unknown = || FileError::new(path, "it has no `address`", "add one, or use --address");
        let keys = Keys::new(&key::load(&file.key)?);
        let mut reference = Reference::load(&file.reference)?;
        let own = reference.read_own_bytes(&file.data, path)?;
        if !own.is_empty() {
            reference = reference.personalised(&own).expect("each part was read in its size");
        }
        let address = file.address.clone().ok_or_else(unknown)?;
        Ok(Self { address, platform: file.platform, keys, reference: Arc::new(reference) })
    }

    /// Challenges the device, retransmitting until it answers or `timeout` has passed.
    ///
    /// It then ends any hold, and finds the pages that differ or were written since `cursor`. Only
    /// an incremental query moves `cursor` on, and only [`Attestation::acknowledge`] moves it past
    /// an unexpected write.
    pub fn attest(
        &self,
        query: Query,
        cursor: &mut WriteCursor,
        timeout: Duration,
    ) -> Result<Attestation, Error> {
        self.attest_with_load_time(query, cursor, timeout, Self::LOAD_TIME)
    }

    /// The same, with another limit for [`crate::Diagnosis::Loading`].
    pub fn attest_with_load_time(
        &self,
        query: Query,
        cursor: &mut WriteCursor,
        timeout: Duration,
        load_time: Duration,
    ) -> Result<Attestation, Error> {
        self.examine(query, Some(cursor), timeout, load_time)
    }

    /// The same without reading the record of writes, to time or compare the locks. Malware that
    /// has come and gone is missed, and [`Attestation::ignores_writes`] says so.
    pub fn attest_ignoring_writes(
        &self,
        query: Query,
        timeout: Duration,
        load_time: Duration,
    ) -> Result<Attestation, Error> {
        self.examine(query, None, timeout, load_time)
    }

    fn examine(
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

    /// Asks a device that offers updates, and has just answered, whether its kept slot is damaged.
    ///
    /// The answer is a sentence. It explains why a device runs an older release, and is no part of the verdict.
    pub fn slot_damage(&self, attestation: &Attestation, timeout: Duration) -> Option<String> {
        let welcome = attestation.welcome.filter(|welcome| welcome.cause == 0)?;
        if !self.reference.offers().has(Service::Update) {
            return None;
        }
        // A release that takes no orders never answers, and the verdict must not wait long for that.
        let patience = timeout.min(Timeouts::default().silence);
        let mut connection = Connection::open(&self.address, patience).ok()?;
        pollster::block_on(slot_damage(&mut connection, &self.keys, &welcome, patience)).ok()?
    }

    /// Has the device do something, and measures whether it has.
    pub fn recover(
        &self,
        task: &Operation,
        patience: Timeouts,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Outcome, Error> {
        self.recover_with(task, patience, WriteCursor::default(), Self::LOAD_TIME, progress)
    }

    /// The same, with the cursor and the load time that [`Self::attest_with_load_time`] would get.
    pub fn recover_with(
        &self,
        task: &Operation,
        patience: Timeouts,
        cursor: WriteCursor,
        load_time: Duration,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Outcome, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let run = OperationRun::new(&mut connection, &self.keys, self.platform, patience, progress)
            .with_cursor(cursor)
            .with_load_time(load_time);
        pollster::block_on(run.run(task, Some(&self.reference.clone().into())))
    }

    /// Fetches something from the device's vault, or says why it could not.
    pub fn fetch(
        &self,
        wanted: &Wanted,
        patience: Timeouts,
    ) -> Result<Result<Vec<u8>, Outcome>, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let mut quiet = |_| ();
        let run =
            OperationRun::new(&mut connection, &self.keys, self.platform, patience, &mut quiet);
        pollster::block_on(run.fetch(wanted, &self.reference))
    }

    /// Attests the device and, if it is trusted, gives a secret to its vault, which must be the
    /// `enrolled` one. The cursor and the load time are as for [`Self::attest_with_load_time`].
    pub fn deliver(
        &self,
        secret: &Secret,
        enrolled: Fingerprint,
        patience: Timeouts,
        cursor: WriteCursor,
        load_time: Duration,
    ) -> Result<Outcome, Error> {
        let mut connection = Connection::open(&self.address, Duration::MAX)?;
        let mut quiet = |_| ();
        let run =
            OperationRun::new(&mut connection, &self.keys, self.platform, patience, &mut quiet)
                .with_cursor(cursor)
                .with_load_time(load_time);
        pollster::block_on(run.deliver(secret, enrolled, &self.reference.clone().into()))
    }

    /// Judges the answer that ended `session`, by the measurement alone.
    pub fn appraise(&self, session: &Session, answer: &Answer) -> Attestation {
        self.examiner().appraise(session, answer)
    }

    /// Its reference has its own bytes in it already.
    fn examiner(&self) -> Examiner<'_> {
        static NONE: OwnDigests = OwnDigests::NONE;
        Examiner {
            keys: &self.keys,
            platform: self.platform,
            reference: &self.reference,
            own: &NONE,
        }
    }
}
