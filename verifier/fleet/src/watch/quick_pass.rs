//! Has a device measure all its memory with its quickest MAC, and works out what that should give.
//!
//! That takes the release's very bytes, and reading them all for each device. So it gets one thread
//! for a share of the time, and only a few releases stay in memory.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_protocol::{Authentic, Keys, Welcome};
use prometheus::Histogram;
use tokio::sync::Semaphore;

use super::mailbox::Enrolment;
use crate::examine::ExpectedMemory;
use crate::handle::Fleet;
use crate::model::Observations;
use crate::sync::lock;
use crate::worker::Worker;
use hydra_verifier_core::transport::{random_nonce, run};
use hydra_verifier_core::{
    Algorithm, Answer, Diagnosis, Examiner, Query, Selection, Session, Transport,
};

/// The thread works for at most one part in so many of the time.
const SHARE: u32 = 4;

/// How far it may run ahead of that share, and how many passes may be under way.
const BURST: Duration = Duration::from_secs(4);
const MOST_AT_ONCE: usize = 32;

/// The bytes of the releases that stay in memory. The one that was used last always does.
const MOST_KEPT: usize = 32 << 20;

pub struct QuickPasses {
    worker: Worker,
    /// If set, no other is used.
    mac: Option<Algorithm>,
    turns: Semaphore,
    shared: Arc<Shared>,
}

struct Shared {
    /// When the work done so far will have been within the share.
    paid_until: Mutex<Instant>,
    /// The one that was used last comes first.
    kept: Mutex<VecDeque<Arc<Reference>>>,
    seconds: Histogram,
}

impl QuickPasses {
    pub fn new(worker: Worker, mac: Option<Algorithm>, seconds: Histogram) -> Self {
        let shared = Shared { paid_until: Instant::now().into(), kept: Mutex::default(), seconds };
        Self { worker, mac, turns: Semaphore::new(MOST_AT_ONCE), shared: shared.into() }
    }

    /// Whether the device's memory matches. `None` if no pass was made, which says nothing of it.
    pub async fn make(
        &self,
        transport: &mut impl Transport,
        (device, evidence, keys): (&Enrolment, &Observations, &Keys),
        welcome: Authentic<Welcome>,
        ExpectedMemory { reference, data }: &ExpectedMemory,
    ) -> Result<Option<bool>> {
        // The trees' own hash costs the device as much as that, and the watcher nothing.
        let mac = self.mac.or(reference.macs().next()).filter(|mac| *mac != Algorithm::HmacSha256);
        let seen = evidence.data.as_ref().map_or(0, |seen| seen.number);
        let choices = Vec::from_iter(data.all.iter().filter(|choice| seen < choice.until));
        let is_affordable = *lock(&self.shared.paid_until) < Instant::now() + BURST;
        let (Some(mac), [choice], true, Ok(_turn)) =
            (mac, &choices[..], is_affordable, self.turns.try_acquire())
        else {
            return Ok(None);
        };

        let mut query = Query::new(Selection::Regions((0..reference.regions().len()).collect()));
        query.mac = mac;
        let mut session = Session::new(keys, query, random_nonce);
        let answer = match session.welcomed(welcome) {
            None => run(transport, &mut session).await?,
            refusal => refusal,
        };
        let is_same_boot = session.welcome().is_some_and(|now| now.boot_id == welcome.boot_id);
        let Some(answer @ Answer::Report { request, .. }) = answer.filter(|_| is_same_boot) else {
            return Ok(None);
        };

        let bytes = reference.regions().iter().map(|region| region.end - region.start).sum();
        let mut expected = Box::new(keys.measurement(&request, mac, bytes));
        let shared = self.shared.clone();
        let release = hex::encode(reference.release());
        let number = device.number;
        let numbers = choice.numbers.clone();
        let work = self.worker.with(move |fleet| {
            let start = Instant::now();
            let memory = shared.memory(fleet, &release, number, &numbers);
            let fed = memory
                .map(|memory| memory.regions().iter().for_each(|r| expected.update(&r.bytes)));
            shared.pay(start);
            fed.map(|()| expected.finish())
        });
        let expected = work.await?;
        let examiner =
            Examiner { keys, platform: device.platform, reference, own: &choice.digests };
        Ok(match examiner.appraise_against(&session, &answer, |_| Some(expected)).diagnosis {
            Diagnosis::Matches => Some(true),
            Diagnosis::Differs => Some(false),
            _ => None,
        })
    }
}

impl Shared {
    /// What a device should hold, with the own bytes that have these numbers.
    fn memory(
        &self,
        fleet: &mut Fleet,
        release: &str,
        device: i64,
        numbers: &[i64],
    ) -> Result<Arc<Reference>> {
        let mut kept = lock(&self.kept);
        let place = kept.iter().position(|kept| hex::encode(kept.release()) == release);
        let shipped = match place.and_then(|place| kept.remove(place)) {
            Some(shipped) => shipped,
            None => fleet
                .read(|view| view.store.reference(release))?
                .context("a release has gone")?
                .into(),
        };
        kept.push_front(shipped.clone());
        let size =
            |kept: &Arc<Reference>| kept.regions().iter().map(|r| r.bytes.len()).sum::<usize>();
        while kept.len() > 1 && kept.iter().map(size).sum::<usize>() > MOST_KEPT {
            kept.pop_back();
        }
        if numbers.is_empty() {
            return Ok(shipped);
        }
        let given = fleet.read(|view| view.store.given_bytes(&[device]))?.into_values().flatten();
        let own = given.filter(|given| numbers.contains(&given.number)).map(|g| (g.part, g.bytes));
        Ok(shipped.personalised(&own.collect()).context("a device's own bytes have gone")?.into())
    }

    fn pay(&self, start: Instant) {
        let mut paid_until = lock(&self.paid_until);
        let time = start.elapsed();
        *paid_until = start.max(*paid_until) + time * SHARE;
        self.seconds.observe(time.as_secs_f64());
    }
}
