//! Fetches the crash log and the voters' records, which do not fit in a report.

use hydra_protocol::{BootId, CRASH_LOG_OPCODE, Command, CrashLog, Response, pack, unpack};
use zerocopy::{FromBytes, IntoBytes};

use super::Examiner;
use crate::backoff::Backoff;
use crate::transport::{ask_all, greet, random_nonce};
use crate::{Attestation, Error, Transport};

impl Examiner<'_> {
    /// Adds the latest crash, if the report counts any and the release keeps a crash log.
    pub(super) async fn ask_for_crash(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        let has_crashed = attestation.report.is_some_and(|report| report.health.crashes != 0);
        let can_be_named =
            self.reference.coverage().has_crash_log && attestation.measured_boot().is_some();
        if let Some(welcome) = attestation.welcome.filter(|_| has_crashed && can_be_named) {
            let logs: Vec<CrashLog> =
                self.records(transport, welcome.boot_id, CRASH_LOG_OPCODE, 1).await?;
            attestation.last_crash = logs.first().and_then(|log| self.reference.crash(&log.latest));
        }
        Ok(())
    }

    /// Sends `opcode` with each number below `count`, and returns the records. The list is empty
    /// unless the device gives them all in this boot. Attest answers these commands itself.
    pub(super) async fn records<T: FromBytes + IntoBytes>(
        &self,
        transport: &mut impl Transport,
        boot_id: BootId,
        opcode: u8,
        count: u8,
    ) -> Result<Vec<T>, Error> {
        // The first welcome's timestamp may have gone stale during a long measurement.
        let welcome = greet(transport, self.keys).await?.filter(|new| new.boot_id == boot_id);
        let Some(welcome) = welcome else { return Ok(Vec::new()) };
        let session = random_nonce();
        let seal = |number: u8| {
            let command = Command {
                session,
                number: u32::from(number).into(),
                opcode,
                reserved: [0; _],
                sequence: 0.into(),
                timestamp_ns: welcome.now_ns,
                boot_id,
                payload: pack(&number),
            };
            self.keys.seal(command).sealed().as_bytes().to_vec()
        };
        let commands = Vec::from_iter((0..count).map(seal));
        let accept = |datagram: &[u8]| {
            let response = self.keys.open::<Response>(datagram).filter(|r| r.session == session)?;
            let number = Some(response.number.get() as usize).filter(|n| *n < commands.len())?;
            Some((number, unpack(&response.result.payload)))
        };
        let records: Option<Vec<T>> =
            ask_all(transport, &commands, Backoff::default(), accept).await?.into_iter().collect();
        Ok(records.unwrap_or_default())
    }
}
