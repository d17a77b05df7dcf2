//! Lines for a terminal. Unlike `println!`, these do not panic if nobody reads them any more.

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
