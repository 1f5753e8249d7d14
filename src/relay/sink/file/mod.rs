//! Appends one line a record to a file. By default the position is in a second file.

mod line_file;

use std::path::{Path, PathBuf};

pub(super) use self::line_file::LineFile;
use super::lines::LineFormat;
use super::position_config::PositionConfig;
use super::registry::{SinkConfig, SinkType};
use super::{Destination, Sink, position_file};
use crate::error::Result;
use crate::record::Record;

const PATH: &str = "sink.file.path";

pub const TYPE: SinkType = SinkType {
    name: "file",
    implied_by: Some(PATH),
    other_names: &[],
    prefixes: &[PATH],
    has_exactly_once: false,
    takes_avro: true,
    stores_position: false,
    writes_lines: true,
    configure: |document, common| {
        let (path, format) = (PathBuf::from(document.required(PATH)?), common.line_format());
        let position = common.position.or_file(position_file::with_suffix(&path, ".position"));
        Ok(Box::new(FileConfig { path, position, format }))
    },
};

struct FileConfig {
    path: PathBuf,
    position: PositionConfig,
    format: LineFormat,
}

impl SinkConfig for FileConfig {
    fn build(&self) -> Result<Destination> {
        let sink = FileSink { file: LineFile::new(self.path.clone(), PATH), format: self.format };
        Ok(self.position.destination(sink))
    }

    fn files(&self) -> Vec<(&'static str, &Path)> {
        [(PATH, self.path.as_path())].into_iter().chain(self.position.file()).collect()
    }
}

struct FileSink {
    file: LineFile,
    format: LineFormat,
}

impl Sink for FileSink {
    fn check(&mut self) -> Result<()> {
        self.file.check()
    }

    fn open(&mut self) -> Result<()> {
        self.file.open()
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        self.file.append(&self.format.lines(records))
    }

    fn flush(&mut self) -> Result<()> {
        self.file.sync()
    }
}
