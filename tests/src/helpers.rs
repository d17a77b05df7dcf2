//! Assertions and fixtures that several test programs share. Each helper panics on failure.

use std::process::Command;

use hydra_files::PerDeviceRange;

/// Waits until `done` returns true.
#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    crate::poll(|| Ok(done())).unwrap();
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    crate::stdout_of(command).unwrap()
}

/// Runs a command. Returns its exit code, and its standard output followed by its standard error.
pub fn code_and_text(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().expect(&text), text)
}

/// Runs a command that must exit with `code` and print `fragment`, and returns all that it printed.
#[track_caller]
pub fn assert_prints(command: &mut Command, code: i32, fragment: &str) -> String {
    let (actual, text) = code_and_text(command);
    assert!(actual == code && text.contains(fragment), "{command:?} gave {actual}: {text}");
    text
}

#[track_caller]
pub fn assert_contains(text: &str, fragment: &str) {
    assert!(text.contains(fragment), "{fragment:?} is not in:\n{text}");
}

/// Returns a range of the workload's per-device bytes. Unless the loader has `placed` them, the
/// workload loads them itself.
pub fn per_device(name: &str, start: u64, length: u64, placed: bool) -> PerDeviceRange {
    PerDeviceRange {
        name: format!("workload/{name}"),
        start,
        end: start + length,
        padded: false,
        placed,
    }
}
