//! The program's commands besides `run`, which is a [`Pipeline`](crate::Pipeline). They print to standard output.

mod backfill;
mod check;
mod request;
mod reset;
mod skip;
mod status;
mod verify;

use std::fmt::Display;
use std::io::{self, Write};

pub use backfill::backfill;
pub use check::check;
pub use reset::reset;
pub use skip::skip;
pub use status::status;
pub use verify::verify;

/// Prints a line. A reader that has gone, such as `head`, changes neither the command's work nor its exit status.
fn print_line(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
