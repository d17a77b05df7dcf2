//! A quick pass: a device measures all its memory with its quickest MAC, and the watcher computes
//! the same MAC over the release.
//!
//! The watcher must read all the release's bytes for each device. So this work gets one thread for
//! a share of the time, and only a few releases stay in memory.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hydra_files::Reference;
use hydra_protocol::{Authentic, Keys, Welcome};
use prometheus::Histogram;
use tokio::sync::Semaphore;

use super::examination::ExpectedMemory;
use super::planner::Planner;
use crate::service::worker::Worker;
use crate::sync::lock;
use crate::transaction::Fleet;
use hydra_verifier_core::transport::{random_nonce, run};
use hydra_verifier_core::{
    Algorithm, Answer, Diagnosis, Examiner, Query, Selection, Session, Transport,
};

/// The thread works for at most one part in this many of the time.
const SHARE_DIVISOR: u32 = 4;

/// How far the thread may run ahead of its share, and how many passes may be under way.
const BURST: Duration = Duration::from_secs(4);
const MOST_AT_ONCE: usize = 32;

/// The limit for the releases that stay in memory. The most recently used release always stays.
const MOST_CACHED_BYTES: usize = 32 << 20;

pub struct QuickPasses {
    worker: Worker,
    /// The MAC that the user has chosen, in place of each release's quickest.
    mac: Option<Algorithm>,
    permits: Semaphore,
    state: Arc<HashingState>,
}

struct HashingState {
    /// When enough time will have passed for the work so far to be within the thread's share.
    within_share_at: Mutex<Instant>,
    /// The most recently used release comes first.
    cached: Mutex<VecDeque<Arc<Reference>>>,
    seconds: Histogram,
}

impl QuickPasses {
    pub fn new(worker: Worker, mac: Option<Algorithm>, seconds: Histogram) -> Self {
        let state = HashingState {
            within_share_at: Instant::now().into(),
            cached: Mutex::default(),
            seconds,
        };
        Self { worker, mac, permits: Semaphore::new(MOST_AT_ONCE), state: state.into() }
    }

    /// Returns whether the device's memory matches, or `None` if no pass could be made.
    pub async fn make(
        &self,
        transport: &mut impl Transport,
        Planner { enrolment: device, observations, .. }: &Planner,
        keys: &Keys,
        welcome: Authentic<Welcome>,
        ExpectedMemory { reference, data }: &ExpectedMemory,
    ) -> Result<Option<bool>> {
        // A quick pass with the trees' own hash would cost the device as much as a full pass.
        let mac = self.mac.or(reference.macs().next()).filter(|mac| *mac != Algorithm::HmacSha256);
        let seen = observations.data.as_ref().map_or(0, |seen| seen.number);
        let choices = Vec::from_iter(data.all.iter().filter(|choice| seen < choice.until));
        let is_affordable = *lock(&self.state.within_share_at) < Instant::now() + BURST;
        let (Some(mac), [choice]) = (mac, &choices[..]) else { return Ok(None) };
        let Some(_permit) = self.permits.try_acquire().ok().filter(|_| is_affordable) else {
            return Ok(None);
        };

        let mut query = Query::new(Selection::Regions((0..reference.regions().len()).collect()));
        query.mac = mac;
        let mut session = Session::new(keys, query, random_nonce);
        let answer = match session.accept_welcome(welcome) {
            None => run(transport, &mut session).await?,
            refusal => refusal,
        };
        let is_same_boot = session.welcome().is_some_and(|now| now.boot_id == welcome.boot_id);
        let Some(answer @ Answer::Report { request, .. }) = answer.filter(|_| is_same_boot) else {
            return Ok(None);
        };

        let bytes = reference.regions().iter().map(|region| region.end - region.start).sum();
        let mut expected = Box::new(keys.measurement(&request, mac, bytes));
        let state = self.state.clone();
        let release = hex::encode(reference.release());
        let number = device.number;
        let numbers = choice.numbers.clone();
        let work = self.worker.with(move |fleet| {
            let start = Instant::now();
            let memory = state.memory(fleet, &release, number, &numbers);
            let fed = memory
                .map(|memory| memory.regions().iter().for_each(|r| expected.update(&r.bytes)));
            state.charge(start);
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

impl HashingState {
    /// Returns what a device should hold, with the per-device bytes that have these `numbers`.
    fn memory(
        &self,
        fleet: &mut Fleet,
        release: &str,
        device: i64,
        numbers: &[i64],
    ) -> Result<Arc<Reference>> {
        let mut cached = lock(&self.cached);
        let place = cached.iter().position(|cached| hex::encode(cached.release()) == release);
        let shipped = match place.and_then(|place| cached.remove(place)) {
            Some(shipped) => shipped,
            None => {
                let stored = fleet.read(|view| view.store.reference(release))?;
                stored.context("a release has gone")?.into()
            }
        };
        cached.push_front(shipped.clone());
        let size =
            |cached: &Arc<Reference>| cached.regions().iter().map(|r| r.bytes.len()).sum::<usize>();
        while cached.len() > 1 && cached.iter().map(size).sum::<usize>() > MOST_CACHED_BYTES {
            cached.pop_back();
        }
        if numbers.is_empty() {
            return Ok(shipped);
        }
        let given = fleet.read(|view| view.store.given_bytes(&[device]))?.into_values().flatten();
        let own = given.filter(|given| numbers.contains(&given.number)).map(|g| (g.part, g.bytes));
        Ok(shipped.personalised(&own.collect()).context("the per-device bytes have gone")?.into())
    }

    fn charge(&self, start: Instant) {
        let mut within_share_at = lock(&self.within_share_at);
        let time = start.elapsed();
        *within_share_at = start.max(*within_share_at) + time * SHARE_DIVISOR;
        self.seconds.observe(time.as_secs_f64());
    }
}
