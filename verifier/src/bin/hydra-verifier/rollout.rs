//! The `rollout` commands, which take a group to a release through canaries and waves.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hydra_verifier::fleet::model::{RolloutPlan, RolloutState, StagedRollout, StagedStatus, word};
use hydra_verifier::fleet::{Database, Edit};

use crate::arguments::{ReleaseArguments, Soak, TimeoutArguments, duration_or_zero};
use crate::output::{Format, Table, warn};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Have the watcher update a group: first its canaries, and then wave after wave
    Start(Start),
    /// Show how each group's roll-out stands
    Status {
        #[command(flatten)]
        which: RolloutChoice,
        /// Wait until the roll-out stops. Exit with 0 if it is done without a failure, or else 4
        #[arg(long)]
        wait: bool,
    },
    /// Start no more updates for now
    Pause(RolloutChoice),
    /// Go on after a pause or a halt
    Resume {
        #[command(flatten)]
        which: RolloutChoice,
        /// Try the devices that failed again
        #[arg(long)]
        retry: bool,
    },
    /// End the roll-out, and the updates that are under way. Updated devices keep the release
    Abort(RolloutChoice),
}

#[derive(Args)]
pub struct RolloutChoice {
    /// The roll-out's group [default: the only one that has a roll-out]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    release: ReleaseArguments,
    /// The group to update
    #[arg(long, value_name = "NAME")]
    group: String,
    /// How many devices go first, or what share of the group. One failure among them halts the rest
    #[arg(long, value_name = "N|N%", default_value = "1", value_parser = amount)]
    canaries: Amount,
    /// How many devices are in each later wave
    #[arg(long, value_name = "N|N%", default_value = "25%", value_parser = amount)]
    wave: Amount,
    /// How many updates may be under way at once
    #[arg(long, value_name = "N|N%", default_value = "50", value_parser = amount)]
    at_once: Amount,
    /// Halt once more than this share of a wave has failed
    #[arg(long, value_name = "N%", default_value = "10%", value_parser = percent)]
    max_failures: usize,
    /// How long a wave must stay healthy before the next
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration_or_zero)]
    wait: Duration,
    #[command(flatten)]
    soak: Soak,
    #[command(flatten)]
    timeouts: TimeoutArguments,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy)]
enum Amount {
    Devices(usize),
    Percent(usize),
}

impl Amount {
    fn of(self, devices: usize) -> usize {
        match self {
            Self::Devices(count) => count.min(devices),
            Self::Percent(share) => (devices * share).div_ceil(100),
        }
    }
}

fn percent(text: &str) -> Result<usize, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|number| *number <= 100).ok_or("give a whole share from 0% to 100%")
}

fn amount(text: &str) -> Result<Amount, &'static str> {
    let amount =
        percent(text).map(Amount::Percent).ok().or(text.trim().parse().ok().map(Amount::Devices));
    amount
        .filter(|amount| amount.of(100) > 0)
        .ok_or("give a number of devices above zero, or a share such as 5%")
}

impl Command {
    /// Runs the command, and returns the exit code.
    pub fn run(self, db: &Database) -> Result<u8> {
        match self {
            Self::Start(start) => start.run(db),
            Self::Status { which, wait } => return which.status(db, wait),
            Self::Pause(RolloutChoice { group, format }) => change(db, &format, |edit| {
                edit.steer_rollout(group.as_deref(), StagedRollout::pause)
            }),
            Self::Resume { which: RolloutChoice { group, format }, retry } => {
                change(db, &format, |edit| {
                    edit.steer_rollout(group.as_deref(), |rollout| rollout.resume(retry))
                })
            }
            Self::Abort(RolloutChoice { group, format }) => {
                change(db, &format, |edit| edit.abort_rollout(group.as_deref()))
            }
        }
        .map(|()| 0)
    }
}

impl Start {
    fn run(self, db: &Database) -> Result<()> {
        let release = self.release.load()?;
        change(db, &self.format, |edit| {
            let devices = edit.members(&self.group)?.len();
            ensure!(devices > 0, "the group {} has no device", self.group);
            let plan = RolloutPlan {
                canaries: self.canaries.of(devices),
                wave: self.wave.of(devices),
                at_once: self.at_once.of(devices),
                most_failures_percent: self.max_failures,
                wait: self.wait,
                soak: self.soak.soak,
                timeouts: self.timeouts.into(),
            };
            edit.start_rollout(&self.group, &release, plan)
        })
    }
}

fn change(
    db: &Database,
    format: &Format,
    work: impl FnOnce(&mut Edit) -> Result<StagedRollout>,
) -> Result<()> {
    let (status, is_watched) = db
        .open()?
        .change(|edit| Ok((work(edit)?.status(edit.policy()?), edit.moment.is_watched())))?;
    if status.state == RolloutState::Running && !is_watched {
        warn("no watcher is running, so nothing happens until `watch` is started");
    }
    format.print(&status, describe)
}

impl RolloutChoice {
    fn status(self, db: &Database, wait: bool) -> Result<u8> {
        let mut fleet = db.open()?;
        let group = self.group.as_deref();
        let all = loop {
            let all = fleet.read(|view| match group.is_some() || wait {
                true => Ok(vec![view.rollout(group)?.status(view.policy()?)]),
                false => view.staged_rollouts(),
            })?;
            if !wait || (all[0].state != RolloutState::Running && all[0].updating == 0) {
                break all;
            }
            std::thread::sleep(POLL_INTERVAL);
        };
        self.format.print(&all, |table, all| match &all[..] {
            [] => table.row(&[&"No roll-out has been started."]),
            all => all.iter().for_each(|status| describe(table, status)),
        })?;
        let is_clean =
            |status: &StagedStatus| status.state == RolloutState::Done && status.failed.is_empty();
        Ok(if !wait || all.iter().all(is_clean) { 0 } else { 4 })
    }
}

fn describe(table: &mut Table, status: &StagedStatus) {
    let StagedStatus { group, release, reason, .. } = status;
    table.row(&[&format!("{group} to {release}: {}: {reason}", word(status.state))]);
    table.row(&[&"  started", &status.started]);
    table.row(&[&"  devices", &status.counts()]);
    for failed in &status.failed {
        table.row(&[&format!("  {}", failed.id), &failed.reason]);
    }
}
