//! The jobs that run tests. `docs/design/testing.md` describes them.
//!
//! A test says what it needs in its `#[ignore = "needs ..."]`. A job wants some tests in some places;
//! the plan keeps those that this machine can run, and the last lines count the rest by cause.

mod catalog;
mod groups;
mod needs;
mod plan;
mod programs;
mod runner;

use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use crate::host::{Profile, cargo};
use crate::settings::{Board, is_on, words};
use crate::{arch, lint, setup};
use catalog::Test;
use plan::{Place, Plan, Run};
use runner::{Queue, Tally};

const SECOND_ARCHITECTURE: Place = Place::Sel4(&arch::RISCV64);

/// Runs the lints and all tests, with a sample of them on PostgreSQL and on the second architecture.
pub fn test(board: &Board) -> Result<()> {
    let has_second = board.arch.name != arch::RISCV64.name;
    if has_second && is_on("REQUIRE_SEL4") {
        setup::need_qemu(&SECOND_ARCHITECTURE.board()?)?;
    }
    setup::on_sel4_or_simulator(board, "test", |_| {
        let tests = catalog::build(&board.shell()?)?;
        let postgres = groups::load("postgres", &tests)?;
        let second = groups::load("second-architecture", &tests)?;
        let mut wanted = runs(&tests, Place::Host, |_| true);
        wanted.extend(runs(&tests, Place::Postgres, |test| postgres.contains(&test.name)));
        wanted.extend(runs(&tests, Place::Sel4(board.arch), |_| true));
        let is_sampled =
            |test: &Test| second.contains(&test.name) || test.needs(arch::RISCV64.title);
        wanted.extend(runs(&tests, SECOND_ARCHITECTURE, |test| has_second && is_sampled(test)));
        Job { board, has_lints: true, is_soak: false }.run(wanted)
    })
}

/// Runs the seL4 tests on the board's architecture.
pub fn test_board(board: &Board) -> Result<()> {
    setup::need_qemu(board)?;
    let tests = catalog::build(&board.shell()?)?;
    Job { board, has_lints: false, is_soak: false }.run(runs(
        &tests,
        Place::Sel4(board.arch),
        |_| true,
    ))
}

/// Runs the lints, and the quick tests that need only cargo.
pub fn check(board: &Board) -> Result<()> {
    let tests = catalog::build(&board.shell()?)?;
    let slow = groups::load("slow", &tests)?;
    let is_quick = |test: &Test| {
        test.needs.iter().all(|need| need == needs::SQLITE) && !slow.contains(&test.name)
    };
    Job { board, has_lints: true, is_soak: false }.run(runs(&tests, Place::Host, is_quick))
}

/// Runs the long tests, all fleet tests on PostgreSQL, and all seL4 tests on the second architecture.
pub fn soak(board: &Board) -> Result<()> {
    let tests = catalog::build(&board.shell()?)?;
    let long = groups::load("long-form", &tests)?;
    let is_long = |test: &Test| long.contains(&test.name) || test.needs(needs::LONG_RUN);
    let mut wanted = runs(&tests, Place::Host, is_long);
    wanted.extend(runs(&tests, Place::Sel4(&arch::AARCH64), is_long));
    wanted.extend(runs(&tests, Place::Postgres, |_| true));
    wanted.extend(runs(&tests, SECOND_ARCHITECTURE, |_| true));
    Job { board, has_lints: false, is_soak: true }.run(wanted)
}

fn runs(tests: &[Test], place: Place, is_wanted: impl Fn(&Test) -> bool) -> Vec<Run<'_>> {
    tests
        .iter()
        .filter(|test| place.suits(test) && is_wanted(test))
        .map(|test| Run { test, place })
        .collect()
}

/// The result of the lints: a line for each that could not run, or the first failure.
type Lints = Result<Vec<String>>;

struct Job<'a> {
    board: &'a Board,
    /// Whether the job also runs the lints and the examples in the crates' documentation.
    has_lints: bool,
    is_soak: bool,
}

impl Job<'_> {
    fn run(mut self, mut wanted: Vec<Run>) -> Result<()> {
        let only = words("ONLY");
        if !only.is_empty() {
            let chosen = groups::with_words(&only, wanted.iter().map(|run| run.test))?;
            wanted.retain(|run| chosen.contains(&run.test.name));
            self.has_lints = false;
        }
        let (wanted, left_to_soak): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|run| self.is_soak || !run.test.needs(needs::LONG_RUN));
        let Plan { runs, not_run } = Plan::new(wanted)?;
        let (tally, lints) = self.execute(&runs)?;

        for (name, output) in &tally.failed {
            println!("\n==== {name}\n{output}");
        }
        let places =
            Vec::from_iter(tally.passed.iter().map(|(place, count)| format!("{place} {count}")));
        println!("\nPassed: {} ({})", tally.passed.values().sum::<usize>(), places.join(", "));
        println!("Left to `make soak`: {}", left_to_soak.len());
        println!("Could not run: {}", not_run.values().sum::<usize>());
        not_run.iter().for_each(|(cause, count)| println!("NOT RUN: {count} for want of {cause}."));
        lints.iter().flatten().for_each(|line| println!("{line}"));
        let failed = String::from_iter(tally.failed.iter().map(|(name, _)| format!("\n  {name}")));
        ensure!(failed.is_empty(), "Failed: {}{failed}", tally.failed.len());
        lints.context("The lints have failed")?;
        ensure!(
            only.is_empty() || !runs.is_empty(),
            "None of the tests that ONLY chose could run."
        );
        Ok(())
    }

    /// Runs the tests, and returns their results and that of the lints. Fails if a build does.
    fn execute(&self, runs: &[Run]) -> Result<(Tally, Lints)> {
        // A long run measures the device, and a guest with four cores crawls if it shares the host.
        let (alone, together) =
            runs.iter().partition(|run| run.test.needs(needs::SEVERAL_CORES) || self.is_soak);
        let queue = Queue::new(together);
        let tally = Mutex::default();
        programs::start_kit(self.board)?;
        let lints = thread::scope(|scope| {
            // Tests often wait, so one more than there are cores keeps the cores busy.
            let width = thread::available_parallelism().map_or(1, usize::from) + 1;
            let queue = &queue;
            let tally = &tally;
            scope.spawn(move || runner::run_all(queue, width, self.is_soak, tally));
            let builds = scope.spawn(|| self.build_and_lint(runs, queue)).join();
            builds
                .unwrap_or_else(|_| Err(anyhow!("a build has panicked")))
                .inspect_err(|_| queue.cancel())
        })?;
        queue.add(alone);
        runner::run_all(&queue, 1, self.is_soak, &tally);
        Ok((tally.into_inner().expect("no thread has panicked"), lints))
    }

    /// Does the work that goes on beside the tests, in the time that they leave.
    fn build_and_lint(&self, runs: &[Run], queue: &Queue) -> Result<Lints> {
        // On Linux a priority belongs to one thread, and the processes that it starts inherit it.
        if cfg!(target_os = "linux") {
            rustix::process::nice(10)?;
        }
        thread::scope(|scope| {
            // Linking a domain takes only one core, and the host's lints can use the other.
            let host = self.has_lints.then(|| scope.spawn(|| lint::for_host(self.board)));
            for arch in arch::ALL {
                programs::build(arch, runs, |build| queue.note_build(build))?;
            }
            let Some(host) = host else { return Ok(Ok(Vec::new())) };
            let rest = self.lint_devices_and_run_examples();
            let host = host.join().unwrap_or_else(|_| Err(anyhow!("a lint has panicked")));
            Ok(host.and_then(|skipped| Ok([skipped, rest?].concat())))
        })
    }

    fn lint_devices_and_run_examples(&self) -> Lints {
        let skipped = lint::for_devices(self.board)?;
        println!("Running the examples in the crates' documentation");
        let sh = self.board.shell()?;
        let examples = cargo(&sh, "test").args([
            "--quiet",
            "--profile",
            Profile::Checked.name(),
            "--workspace",
            "--doc",
        ]);
        let output = examples.ignore_status().output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        Ok(skipped)
    }
}
