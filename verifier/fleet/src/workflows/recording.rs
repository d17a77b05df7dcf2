//! Stores what a watcher produces: its outcomes, the fleet's clock, and its claims on devices.

use anyhow::Result;

use crate::clock;
use crate::model::{DeviceState, DeviceStatus, Outcome, WatcherState};
use crate::rules::{Backlog, Run, Transition};
use crate::store::Access;
use crate::transaction::{Fleet, View};

impl Fleet {
    /// Stores outcomes in one transaction. Returns each status that has entered the history.
    pub(crate) fn record(
        &mut self,
        outcomes: &Backlog,
        run: i64,
        debounce: u32,
    ) -> Result<Vec<DeviceStatus>> {
        let mut access = Access::Record;
        loop {
            let mut view = self.begin(access)?;
            // Read the host's clock after the store's, so that a pause makes attempts look older.
            let clock_offset_ms = view.moment.now.steady_ms - clock::now().steady_ms;
            view.take_as_recording(run);
            let run = Run { id: run, debounce, clock_offset_ms };
            if let Some(news) = view.record_outcomes(outcomes, run, access)? {
                let has_new_entries = view.commit()?;
                self.mirror_if(has_new_entries);
                return Ok(news);
            }
            access = Access::Write;
        }
    }

    /// Stores the fleet's own clock if that is due, and then adds whatever a failed command left
    /// out of the logs. Any watcher may call this at any time.
    pub(crate) fn tick(&mut self) -> Result<()> {
        let next = |view: &View| view.store.header.clock.tick(view.moment.now.steady_ms);
        if self.read(|view| Ok(next(view)))?.is_none() {
            return Ok(());
        }
        self.access(Access::Record, |view| {
            next(view).map_or(Ok(()), |clock| view.store.set_clock(clock))
        })?;
        self.update_logs()
    }

    /// Claims, for the watcher `run`, those of these devices that their owners do not reach.
    pub(crate) fn claim(&mut self, devices: &[i64], run: i64) -> Result<()> {
        let claims = |view: &View| -> Result<Vec<DeviceState>> {
            let is_claimed = |device: &DeviceState| {
                let mut transition = Transition::new(device.clone(), view.moment.clone());
                transition.claim(run);
                transition.device != *device
            };
            Ok(view.store.devices(devices)?.into_iter().filter(is_claimed).collect())
        };
        // Most check-ins change nothing, so read first and hold up no other writer.
        if self.read(claims)?.is_empty() {
            return Ok(());
        }
        self.access(Access::Write, |view| {
            for device in claims(view)? {
                view.update(&device, |device, _| device.claim(run))?;
            }
            Ok(())
        })
    }
}

impl View<'_> {
    /// Applies the outcomes. Returns `None` if a device with a finding has passed to another
    /// watcher: storing that needs exclusive access, so that the new owner cannot write meanwhile.
    fn record_outcomes(
        &self,
        outcomes: &Backlog,
        run: Run,
        access: Access,
    ) -> Result<Option<Vec<DeviceStatus>>> {
        let mut news = Vec::new();
        let mut lacks_access = false;
        self.store.for_devices(&outcomes.devices(), |devices| {
            for mut device in devices {
                let waiting = outcomes.of(device.number);
                let is_owner = self.moment.is_owner(run.id, device.number, device.claimed_by);
                if access == Access::Record && !is_owner {
                    lacks_access |= waiting.iter().any(Outcome::has_finding);
                    continue;
                }
                for outcome in waiting {
                    let has_rebooted = outcome.shows_reboot_since(&device.observations);
                    let last_job = if has_rebooted { self.job(device.number)? } else { None };
                    let done = self.update(&device, |transition, policy| {
                        transition.last_job = last_job;
                        transition.record(outcome, policy, run)
                    })?;
                    device = done.device;
                    news.extend(done.news);
                }
            }
            Ok(())
        })?;
        Ok((!lacks_access).then_some(news))
    }

    /// Treats the watcher `run` as recording, even if it was behind: this write is how it catches
    /// up.
    fn take_as_recording(&mut self, run: i64) {
        let recording = |mut watcher: WatcherState| {
            if watcher.run == run {
                watcher.is_alive = true;
                watcher.is_vouching = true;
            }
            watcher
        };
        self.moment.watchers = self.moment.watchers.iter().cloned().map(recording).collect();
    }
}
