//! Prints lines. Unlike `println!`, these functions do not panic if the reader has gone away.

use std::fmt::Display;
use std::io::Write;

/// Writes a line to standard output.
pub fn out(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Writes a line to standard error.
pub fn err(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
