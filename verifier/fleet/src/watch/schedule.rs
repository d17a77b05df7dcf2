//! Starts each device's attempt when it is due.
//!
//! An attempt has a task of its own, so none waits for another. A device between attempts has no
//! task and no timer, which is a fifth of what it would cost in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, Id, JoinSet, yield_now};
use tokio::time::{Instant, sleep_until};

use super::mailbox::{Mailbox, Reach};
use super::poller::{Poller, PollerContext};
use crate::sync::lock;

/// The share of a period from one attempt to the next. The rest is for the attempt itself, so that
/// a change is seen within one period.
const JITTER: std::ops::Range<f64> = 0.8..0.95;

/// The least time between attempts that are off the schedule, since anyone can replay a welcome.
const REST: Duration = Duration::from_millis(500);

/// How many attempts start in one round of the runtime's tasks. A watcher that has more to do than
/// it can finishes what it has begun, and the other devices' verdicts expire.
const MOST_STARTS: usize = 64;

/// A device's first verdict is slow to store. None is sought while so many devices' outcomes are
/// waiting, which would only fill the memory. The device is put off by up to [`REST`].
const MOST_UNRECORDED: usize = 12_000;

/// The devices that this watcher attests.
#[derive(Default)]
pub struct Schedule {
    state: Mutex<State>,
    /// An attempt may be due sooner than was known.
    changed: Notify,
}

#[derive(Default)]
struct State {
    devices: BTreeMap<i64, (Arc<Mailbox>, Phase)>,
    /// Those that are waiting, by when each is due.
    queue: BTreeSet<(Instant, i64)>,
}

enum Phase {
    /// It has no poller until its state has been read from the store.
    Waiting { due: Instant, rested: Instant, poller: Option<Box<Poller>> },
    /// `wanted` is when the next attempt is to start, if one was asked for during this one.
    Attempting { task: AbortHandle, wanted: Option<Instant> },
}

/// What an attempt's task gives back.
struct Turn {
    number: i64,
    /// `None` if it only made the poller, whose first attempt is then due.
    began: Option<Instant>,
    poller: Option<Box<Poller>>,
}

impl Schedule {
    pub fn has(&self, number: i64) -> bool {
        lock(&self.state).devices.contains_key(&number)
    }

    /// Adds a device that it does not have. Its first attempt is made after `delay`.
    pub fn add(&self, number: i64, mailbox: Arc<Mailbox>, delay: Duration) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let phase = Phase::Waiting { due: now + delay, rested: now, poller: None };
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

    /// Asks for an attempt within `delay`, or as soon after that as the device has rested.
    pub fn hasten(&self, number: i64, delay: Duration) {
        let State { devices, queue } = &mut *lock(&self.state);
        let at = Instant::now() + delay;
        match devices.get_mut(&number) {
            Some((_, Phase::Waiting { due, rested, .. })) => {
                queue.remove(&(*due, number));
                *due = at.max(*rested).min(*due);
                queue.insert((*due, number));
                self.changed.notify_one();
            }
            Some((_, Phase::Attempting { wanted, .. })) => {
                *wanted = Some(wanted.map_or(at, |earlier| earlier.min(at)));
            }
            None => {}
        }
    }

    /// It ends only if an attempt panics.
    pub async fn run(self: Arc<Self>, context: Arc<PollerContext>) -> Result<()> {
        let mut tasks = JoinSet::new();
        let period = context.settings.period;
        loop {
            let next = lock(&self.state).start_due(&context, &mut tasks);
            yield_now().await;
            let mut ended = tokio::select! {
                () = sleep_until(next.unwrap_or_else(|| Instant::now() + period)) => None,
                () = self.changed.notified() => None,
                Some(ended) = tasks.join_next_with_id() => Some(ended),
            };
            while let Some(ended) = ended.take().or_else(|| tasks.try_join_next_with_id()) {
                match ended {
                    Ok((task, turn)) => lock(&self.state).put_back(task, turn, period),
                    Err(error) if error.is_panic() => return Err(error.into()),
                    Err(_) => {}
                }
            }
        }
    }
}

impl State {
    /// Returns when the next is due.
    fn start_due(
        &mut self,
        context: &Arc<PollerContext>,
        tasks: &mut JoinSet<Turn>,
    ) -> Option<Instant> {
        let began = Instant::now();
        let is_behind = context.inbox.devices_waiting() > MOST_UNRECORDED;
        let due = self.queue.extract_if(..=(began, i64::MAX), |_| true).take(MOST_STARTS);
        for (_, number) in Vec::from_iter(due) {
            let Some((mailbox, phase)) = self.devices.get_mut(&number) else { continue };
            let Phase::Waiting { poller, due, .. } = phase else { continue };
            if poller.is_none() && is_behind {
                *due = began + REST.mul_f64(0.5 + fastrand::f64() / 2.0);
                self.queue.insert((*due, number));
                continue;
            }
            let context = context.clone();
            let mailbox = mailbox.clone();
            let poller = poller.take();
            let task = tasks.spawn(async move {
                let Some(mut poller) = poller else {
                    let poller = Poller::resume(&context, &mailbox).await;
                    return Turn { number, began: poller.is_none().then_some(began), poller };
                };
                // Boxed, so that the task is small while it waits for the store.
                Box::pin(poller.take_turn(&context, &mailbox)).await;
                Turn { number, began: Some(began), poller: Some(poller) }
            });
            *phase = Phase::Attempting { task, wanted: None };
        }
        self.queue.first().map(|(due, _)| *due)
    }

    fn put_back(&mut self, id: Id, Turn { number, began, poller }: Turn, period: Duration) {
        // The device may have been removed since, and even added again.
        if let Some((_, phase)) = self.devices.get_mut(&number)
            && let Phase::Attempting { task, wanted } = phase
            && task.id() == id
        {
            let share = JITTER.start + (JITTER.end - JITTER.start) * fastrand::f64();
            let after = |time: Duration| began.map_or_else(Instant::now, |began| began + time);
            let usual = after(period.mul_f64(share));
            let rested = after(REST);
            let due = wanted.map_or(usual, |wanted| wanted.max(rested).min(usual));
            *phase = Phase::Waiting { due, rested, poller };
            self.queue.insert((due, number));
        }
    }
}
