//! The settings with which the rig boots a device in QEMU.

use std::path::PathBuf;

/// QEMU arguments under which the device's time is its instruction count, and idle time is skipped.
/// Without `sleep=off`, an idle guest's clock follows the host's, whose delays look like stalls.
pub const COUNTING: &[&str] = &["-icount", "shift=0,sleep=off"];

/// How to boot.
#[derive(Clone)]
pub struct Setup {
    pub board: &'static str,
    /// The Microkit configuration that the image was built for.
    pub config: &'static str,
    /// Whether to attach the folder's `counter.img`.
    pub counter: bool,
    /// Whether to attach an entropy source.
    pub rng: bool,
    /// A network back end in place of the forwarded port.
    pub netdev: Option<String>,
    /// More arguments for QEMU.
    pub arguments: Vec<String>,
    /// More variables for the board's `qemu.sh`.
    pub environment: Vec<(&'static str, PathBuf)>,
    /// The text on the console that marks the end of the boot. Empty for a system that prints none.
    pub ready: &'static str,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            board: crate::MACHINE.board,
            config: "release",
            counter: true,
            rng: true,
            netdev: None,
            arguments: Vec::new(),
            environment: Vec::new(),
            ready: "HYDRA is ready",
        }
    }
}

impl Setup {
    pub fn with(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }
}
