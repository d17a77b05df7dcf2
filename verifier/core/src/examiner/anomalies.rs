//! Asks the inspector what it has found in the domains' live state.

use hydra_files::{Anomaly, Inspected, Region, WriteCursor};
use hydra_protocol::{ANOMALY_OPCODE, AnomalyRecord};

use super::Examiner;
use crate::{Attestation, Error, Transport};

impl Examiner<'_> {
    /// Adds the anomalies that count. One counts until its domain has been restarted, and `cursor`
    /// has been moved past it.
    pub(super) async fn ask_inspector(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        cursor: &WriteCursor,
    ) -> Result<(), Error> {
        let (Some(boot), Some(report), Some(welcome)) =
            (attestation.measured_boot(), attestation.report, attestation.welcome)
        else {
            return Ok(());
        };
        // The cursor keeps the number of anomalies seen under a made-up region's name.
        let counter =
            Region { pd: "inspector".into(), name: "anomalies".into(), ..Region::default() };
        let seen = cursor.last(&boot, &counter);
        let summary = report.live_state;
        if !summary.is_open() && summary.count().is_some_and(|count| u64::from(count) <= seen) {
            return Ok(());
        }

        let domains = self.reference.inspected();
        let records: Vec<AnomalyRecord> =
            self.records(transport, welcome.boot_id, ANOMALY_OPCODE, domains.len() as u8).await?;
        let selected = self.extents(attestation.query);
        let counts = |(domain, record): &(&Inspected, &AnomalyRecord)| {
            (record.is_open != 0 || u64::from(record.number.get()) > seen)
                && selected
                    .iter()
                    .any(|extent| self.reference.regions()[extent.region].pd == domain.pd)
        };
        let found = domains.iter().zip(&records).filter(counts);
        attestation.anomalies =
            found.map(|(domain, record)| self.reference.anomaly(domain, record)).collect();
        match records.iter().map(|record| record.number.get()).max() {
            // The report is authentic, so a network that drops the records hides nothing.
            None => attestation.anomalies.push(Anomaly::without_details()),
            Some(latest) if selected.len() == self.reference.regions().len() => {
                attestation.shown.record(&boot, &counter, latest.into());
            }
            Some(_) => {}
        }
        let has_anomaly = !attestation.anomalies.is_empty();
        attestation.amend(|evidence| evidence.has_anomaly = has_anomaly);
        Ok(())
    }
}
