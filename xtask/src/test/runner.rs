//! Runs tests side by side, each in a process of its own, while the builds that later ones need go on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::plan::{Place, Run};
use super::programs::{self, Build};

/// The runs that have not started, and the builds that have finished.
pub struct Queue<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    waiting: Vec<Run<'a>>,
    built: BTreeSet<Build>,
}

impl<'a> Queue<'a> {
    pub fn new(waiting: Vec<Run<'a>>) -> Self {
        Self {
            state: Mutex::new(State { waiting, built: BTreeSet::new() }),
            changed: Condvar::new(),
        }
    }

    fn change(&self, change: impl FnOnce(&mut State<'a>)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    pub fn note_build(&self, build: Build) {
        self.change(|state| _ = state.built.insert(build));
    }

    pub fn add(&self, runs: Vec<Run<'a>>) {
        self.change(|state| state.waiting.extend(runs));
    }

    /// Drops the runs that have not started, because a build has failed.
    pub fn cancel(&self) {
        self.change(|state| state.waiting.clear());
    }

    /// Waits for a run whose builds are done. Returns `None` once no run is left.
    fn next(&self) -> Option<Run<'a>> {
        let mut state = self.state.lock().unwrap();
        while !state.waiting.is_empty() {
            let is_ready =
                |run: &Run| programs::needed_by(run).all(|build| state.built.contains(&build));
            if let Some(position) = state.waiting.iter().position(is_ready) {
                return Some(state.waiting.remove(position));
            }
            state = self.changed.wait(state).unwrap();
        }
        None
    }
}

/// The results so far.
#[derive(Default)]
pub struct Tally {
    /// How many tests have passed in each place.
    pub passed: BTreeMap<&'static str, usize>,
    /// The name and the output of each test that has failed.
    pub failed: Vec<(String, String)>,
}

/// Empties the queue with this many tests at a time. `is_soak` asks for each test's long form, and
/// prints its output, which has the figures.
pub fn run_all(queue: &Queue, width: usize, is_soak: bool, tally: &Mutex<Tally>) {
    let work = || {
        while let Some(run) = queue.next() {
            let start = Instant::now();
            let (has_passed, output) =
                run_one(run, is_soak).unwrap_or_else(|error| (false, format!("{error:#}")));
            let name = format!("{} ({})", run.test.name, run.place.name());
            let verdict = if has_passed { "ok" } else { "FAILED" };
            let shown = if is_soak || !has_passed { &output[..] } else { "" };
            print!("{verdict:>6} {:6.1} s  {name}\n{shown}", start.elapsed().as_secs_f64());
            let mut tally = tally.lock().unwrap();
            match has_passed {
                true => *tally.passed.entry(run.place.name()).or_default() += 1,
                false => tally.failed.push((name, output)),
            }
        }
    };
    thread::scope(|scope| (0..width).for_each(|_| _ = scope.spawn(work)));
}

/// Returns whether the test passed, and what it printed.
fn run_one(Run { test, place }: Run, is_soak: bool) -> Result<(bool, String)> {
    let sh = place.board()?.shell()?;
    sh.set_var(if is_soak { "HYDRA_SOAK" } else { "HYDRA_SHORTCUTS" }, "1");
    sh.set_var(
        "HYDRA_TEST_STORE",
        if matches!(place, Place::Postgres) { "postgres" } else { "sqlite" },
    );
    // The output goes to a file, because a server that outlives its test would hold a pipe open.
    let log: PathBuf = sh.create_dir(format!("build/test/logs/{}", place.name()))?.join(&test.name);
    let file = File::create(&log)?;
    sh.change_dir(&test.folder);
    let command = sh.cmd(&test.binary).args([
        "--exact",
        test.path(),
        "--include-ignored",
        "--nocapture",
        "--quiet",
    ]);
    let status = Command::from(command)
        .stdin(Stdio::null())
        .stdout(file.try_clone()?)
        .stderr(file)
        .status()?;
    let output = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    Ok((status.success() && output.contains("test result: ok. 1 passed"), output))
}
