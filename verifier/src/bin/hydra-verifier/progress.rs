//! Shows the progress of a long operation on standard error.

use std::io::IsTerminal;

use hydra_files::terminal;
use hydra_verifier::recovery::Progress;
use hydra_verifier::text::size;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A terminal gets a bar. A log gets a line for each step, and for each quarter of an image.
pub struct Display {
    bar: ProgressBar,
    quarters: Option<u64>,
}

impl Display {
    pub fn of_one_device() -> Self {
        Self::new(ProgressBar::no_length(), "{bar:40} {bytes} of {total_bytes} on its card")
    }

    pub fn of_devices(count: usize) -> Self {
        Self::new(ProgressBar::new(count as u64), "{bar:40} {pos} of {len} devices")
    }

    fn new(bar: ProgressBar, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), quarters: None }
    }

    pub fn devices_done(&self, count: usize) {
        self.bar.set_position(count as u64);
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Step(step) => {
                self.bar.finish_and_clear();
                terminal::err(step);
            }
            Progress::Written(done, all) if std::io::stderr().is_terminal() => {
                if self.bar.is_finished() {
                    self.bar.reset();
                }
                self.bar.set_length(all);
                self.bar.set_position(done);
            }
            Progress::Written(done, all) => {
                let quarters = Some(4 * done / all.max(1));
                if quarters != self.quarters {
                    self.quarters = quarters;
                    terminal::err(format_args!("{} of {} on its card", size(done), size(all)));
                }
            }
        }
    }
}
