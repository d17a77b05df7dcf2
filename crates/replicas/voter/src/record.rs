//! Keeps the record of divergences, which attest passes on to verifiers.

use hydra_protocol::{Divergence, Faults, Remedy, Symptom};

use crate::{Machine, NoMajority, Voter};

#[derive(Default)]
pub struct Record {
    faults: Faults,
    /// Whether the damage that caused the latest divergence has yet to be found.
    is_unexplained: bool,
}

impl Record {
    fn latest(&mut self) -> &mut Divergence {
        let Faults { count, latest, .. } = &mut self.faults;
        &mut latest[count.get() as usize % latest.len()]
    }
}

impl<M: Machine> Voter<'_, M> {
    pub(crate) fn note_divergence(&mut self, cause: NoMajority, remedy: Remedy) {
        self.add(cause, remedy);
        self.post();
    }

    /// Records damage that is about to be repaired. `region` is the measured region, if any. If the
    /// copy has an unexplained divergence, the damage is recorded as the cause of that.
    #[cold]
    pub(crate) fn note_damage(&mut self, copy: usize, address: u64, region: Option<u8>) {
        let number = copy as u8 + 1;
        if !(self.record.is_unexplained && [0, number].contains(&self.record.latest().copy)) {
            self.add(NoMajority::at(0, Symptom::Memory), Remedy::Repaired);
        }
        let found = self.record.latest();
        found.copy = number;
        found.address = address.into();
        found.is_measured = region.is_some().into();
        let found = *found;
        let Record { faults, is_unexplained } = &mut self.record;
        if let Some(region) = region {
            faults.changes = faults.changes.get().saturating_add(1).into();
            faults.changed_regions |= 1 << region;
            faults.changed[copy] = found;
        }
        *is_unexplained = false;
        self.post();
    }

    /// Records `remedy` as the outcome of every divergence that was still being worked on.
    pub(crate) fn record_remedy(&mut self, remedy: Remedy) {
        let Record { faults, is_unexplained } = &mut self.record;
        let all = faults.latest.iter_mut().chain(&mut faults.changed);
        all.filter(|found| found.remedy == Remedy::Rebuilding as u8)
            .for_each(|found| found.remedy = remedy as u8);
        faults.restarts += u32::from(remedy == Remedy::Restarted);
        *is_unexplained = false;
        self.post();
    }

    #[inline(never)]
    pub(crate) fn post(&mut self) {
        self.record.faults.serving = self.live.count() as u8;
        self.machine.post(&self.record.faults);
    }

    #[cold]
    fn add(&mut self, NoMajority { symptom, copy, address }: NoMajority, remedy: Remedy) {
        let number = self.record.faults.count.get().saturating_add(1).into();
        self.record.faults.count = number;
        self.record.is_unexplained = remedy == Remedy::Rebuilding;
        *self.record.latest() = Divergence {
            number,
            copy: copy.map_or(0, |copy| copy as u8 + 1),
            symptom: symptom as u8,
            remedy: remedy as u8,
            is_measured: 0,
            address: address.into(),
            time_ns: self.machine.now_ns().into(),
        };
    }
}
