//! Starts each device's attempt when it is due.
//!
//! Each attempt has a task of its own, so none waits for another. Between attempts a device has no
//! task and no timer, which saves memory in a large fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, Id, JoinSet, yield_now};
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::mailbox::{Mailbox, Reach};
use super::planner::{MIN_GAP, next_attempt};
use super::poller::Poller;
use crate::service::health::READING;
use crate::sync::lock;

/// How many attempts start in one round of the runtime's tasks. An overloaded watcher thus finishes
/// the attempts that it has begun, and lets the other devices' verdicts expire.
const MOST_STARTS: usize = 64;

/// While more devices than this have outcomes waiting, first attempts are put off by up to
/// [`MIN_GAP`]. A first verdict is slow to store, so more of them would only fill the memory.
const MOST_UNRECORDED: usize = 12_000;

/// The devices that this watcher attests.
#[derive(Default)]
pub struct Schedule {
    state: Mutex<State>,
    /// Wakes the loop in [`run`] when an attempt may be due sooner than the loop expects.
    changed: Notify,
}

#[derive(Default)]
struct State {
    devices: BTreeMap<i64, (Arc<Mailbox>, Phase)>,
    /// The waiting devices, ordered by when each is due.
    queue: BTreeSet<(Instant, i64)>,
}

enum Phase {
    /// There is no poller until the device's state is read. `earliest` limits [`Schedule::hasten`].
    Waiting { due: Instant, earliest: Instant, poller: Option<Box<Poller>> },
    /// `wanted` is when the next attempt is to start, if one was asked for during this one.
    Attempting { task: AbortHandle, wanted: Option<Instant> },
}

/// What an attempt's task gives back.
struct Ended {
    number: i64,
    /// `None` if the task only made the poller, whose first attempt is then due at once.
    began: Option<Instant>,
    poller: Option<Box<Poller>>,
}

impl Schedule {
    pub fn has(&self, number: i64) -> bool {
        lock(&self.state).devices.contains_key(&number)
    }

    /// Adds a device that is not on the schedule. Its first attempt is made after `delay`.
    pub fn add(&self, number: i64, mailbox: Arc<Mailbox>, delay: Duration) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let phase = Phase::Waiting { due: now + delay, earliest: now, poller: None };
        state.devices.insert(number, (mailbox, phase));
        state.queue.insert((now + delay, number));
        self.changed.notify_one();
    }

    /// Ends any attempt at the device, and forgets what its poller knew.
    pub fn remove(&self, number: i64) {
        let mut state = lock(&self.state);
        let Some((mailbox, phase)) = state.devices.remove(&number) else { return };
        match phase {
            Phase::Waiting { due, .. } => _ = state.queue.remove(&(due, number)),
            Phase::Attempting { task, .. } => task.abort(),
        }
        mailbox.set_reach(Reach::Nowhere);
    }

    /// Asks for an attempt within `delay`, but no sooner than [`MIN_GAP`] after the last one began.
    pub fn hasten(&self, number: i64, delay: Duration) {
        let State { devices, queue } = &mut *lock(&self.state);
        let at = Instant::now() + delay;
        match devices.get_mut(&number) {
            Some((_, Phase::Waiting { due, earliest, .. })) => {
                queue.remove(&(*due, number));
                *due = at.max(*earliest).min(*due);
                queue.insert((*due, number));
                self.changed.notify_one();
            }
            Some((_, Phase::Attempting { wanted, .. })) => {
                *wanted = Some(wanted.map_or(at, |earlier| earlier.min(at)));
            }
            None => {}
        }
    }
}

/// Starts the attempts as they become due, and returns only if one of them panics.
pub async fn run(shared: Arc<Shared>) -> Result<()> {
    let Schedule { state, changed } = &shared.schedule;
    let period = shared.settings.timing.period;
    let mut tasks = JoinSet::new();
    loop {
        let next = lock(state).start_due(&shared, &mut tasks);
        yield_now().await;
        let mut ended = tokio::select! {
            () = sleep_until(next.unwrap_or_else(|| Instant::now() + period)) => None,
            () = changed.notified() => None,
            Some(ended) = tasks.join_next_with_id() => Some(ended),
        };
        while let Some(ended) = ended.take().or_else(|| tasks.try_join_next_with_id()) {
            match ended {
                Ok((task, ended)) => lock(state).put_back(task, ended, period, Instant::now()),
                Err(error) if error.is_panic() => return Err(error.into()),
                Err(_) => {}
            }
        }
    }
}

impl State {
    /// Starts the attempts that are due, and returns when the next one is.
    fn start_due(&mut self, shared: &Arc<Shared>, tasks: &mut JoinSet<Ended>) -> Option<Instant> {
        let began = Instant::now();
        let is_behind = shared.inbox.devices_waiting() > MOST_UNRECORDED;
        let due = self.queue.extract_if(..=(began, i64::MAX), |_| true).take(MOST_STARTS);
        for (_, number) in Vec::from_iter(due) {
            let Some((mailbox, phase)) = self.devices.get_mut(&number) else { continue };
            let Phase::Waiting { poller, due, .. } = phase else { continue };
            if poller.is_none() && is_behind {
                *due = began + MIN_GAP.mul_f64(0.5 + fastrand::f64() / 2.0);
                self.queue.insert((*due, number));
                continue;
            }
            let shared = shared.clone();
            let mailbox = mailbox.clone();
            let poller = poller.take();
            let task = tasks.spawn(async move {
                let Some(mut poller) = poller else {
                    let poller = Poller::resume(&shared, &mailbox).await;
                    return Ended { number, began: poller.is_none().then_some(began), poller };
                };
                // The box keeps the task small while a new poller waits for the store.
                if let Err(error) = Box::pin(poller.attempt(&shared, &mailbox)).await {
                    shared.health.note::<()>(READING, Err(error));
                }
                Ended { number, began: Some(began), poller: Some(poller) }
            });
            *phase = Phase::Attempting { task, wanted: None };
        }
        self.queue.first().map(|(due, _)| *due)
    }

    /// Queues the next attempt at a device whose task has ended.
    fn put_back(&mut self, id: Id, ended: Ended, period: Duration, now: Instant) {
        let Ended { number, began, poller } = ended;
        // The device may have been removed since, and even added again.
        if let Some((_, phase)) = self.devices.get_mut(&number)
            && let Phase::Attempting { task, wanted } = phase
            && task.id() == id
        {
            let usual = began.map_or(now, |began| next_attempt(began, period, fastrand::f64()));
            let earliest = began.map_or(now, |began| began + MIN_GAP);
            let due = wanted.map_or(usual, |wanted| wanted.max(earliest).min(usual));
            *phase = Phase::Waiting { due, earliest, poller };
            self.queue.insert((due, number));
        }
    }
}
