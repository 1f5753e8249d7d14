//! Writes one line a record to standard output. A line counts as delivered once it is written.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use super::lines::LineFormat;
use super::position_config::PositionConfig;
use super::registry::{SinkConfig, SinkType};
use super::{Destination, Sink};
use crate::error::{Error, Result};
use crate::record::Record;

pub const TYPE: SinkType = SinkType {
    name: "stdout",
    implied_by: None,
    other_names: &[],
    prefixes: &[],
    has_exactly_once: false,
    takes_avro: true,
    stores_position: false,
    writes_lines: true,
    configure: |_, common| {
        Ok(Box::new(StdoutConfig { format: common.line_format(), position: common.position }))
    },
};

struct StdoutConfig {
    position: PositionConfig,
    format: LineFormat,
}

impl SinkConfig for StdoutConfig {
    fn build(&self) -> Result<Destination> {
        Ok(self.position.destination(StdoutSink { format: self.format }))
    }

    fn files(&self) -> Vec<(&'static str, &Path)> {
        self.position.file().into_iter().collect()
    }
}

struct StdoutSink {
    format: LineFormat,
}

impl Sink for StdoutSink {
    fn send(&mut self, records: &[Record]) -> Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(&self.format.lines(records)).and_then(|()| out.flush()).map_err(failed)
    }

    fn flush(&mut self) -> Result<()> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
        if out.metadata().is_ok_and(|about| about.is_file()) {
            out.sync_data().map_err(failed)?;
        }
        Ok(())
    }
}

fn failed(cause: io::Error) -> Error {
    Error::fatal(format!("cannot write to standard output: {cause}"))
}
