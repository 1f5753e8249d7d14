//! The configuration: flat settings, or a Kafka Connect document for Debezium's PostgreSQL connector.
//!
//! Each part of the relay takes its own settings from the document, and the plugin gets the rest.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{self, Path};

use crate::convert::Converters;
use crate::error::{Error, Result};
use crate::metrics::MetricsConfig;
use crate::postgres::Database;
pub use crate::settings::{ConfigProvider, Isolated};
use crate::settings::{Document, MAX_BYTES, Setting, System};
use crate::sink::{self, BatchPolicy, DeadLetterConfig, Destination, SinkConfig};
use crate::source::snapshot::SnapshotConfig;
use crate::source::{DecodingPlugin, PgoutputConfig, PluginOptions, ReselectConfig, SourceConfig};

/// Stands for the configuration's file in a hint, until [`Config::name_file`] replaces it.
const UNNAMED_FILE: &str = "CONFIG.json";

/// A checked configuration.
pub struct Config {
    pub(crate) source: SourceConfig,
    pub(crate) snapshot_mode: SnapshotMode,
    /// `None` where the embedding program brings the sink.
    sink: Option<Box<dyn SinkConfig>>,
    converters: Converters,
    pub(crate) batch: BatchPolicy,
    pub(crate) dead_letters: DeadLetterConfig,
    pub(crate) metrics: MetricsConfig,
    /// Sums up the settings that shape or place the records, so that a command can tell a relay that runs under others.
    pub(crate) checksum: u32,
    /// The file's path as a shell takes it, for the commands that messages print.
    pub(crate) file: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SnapshotMode {
    Initial,
    NoData,
    InitialOnly,
}

const SNAPSHOT_MODES: [(&str, SnapshotMode); 4] = [
    ("initial", SnapshotMode::Initial),
    ("no_data", SnapshotMode::NoData),
    ("initial_only", SnapshotMode::InitialOnly),
    ("never", SnapshotMode::NoData),
];

impl Config {
    /// Reads a file that chooses one of the built-in sinks.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::fatal(cause.to_string()))
            .and_then(|_| Self::parse(&bytes, &System))
            .map(|config| config.with_file(path))
            .map_err(|error| Error { message: format!("{}: {}", path.display(), error.message), ..error })
    }

    /// Parses such a file's contents. `provider` looks up `${env:…}` and `${file:…}`.
    pub fn parse(bytes: &[u8], provider: &dyn ConfigProvider) -> Result<Self> {
        Self::take(&mut Document::parse(bytes, provider)?, provider, true)
    }

    /// Parses the settings of a program that brings its own sink. Those of the built-in sinks are refused.
    pub fn without_sink(json: &str) -> Result<Self> {
        Self::take(&mut Document::parse(json.as_bytes(), &System)?, &System, false)
    }

    /// Makes the built-in sink that the settings choose, with its position store. It does not connect yet.
    pub fn destination(&self) -> Result<Destination> {
        self.sink.as_ref().ok_or_else(|| Error::fatal("this configuration chooses no sink"))?.build()
    }

    /// Gives the converters that the settings name, for a sink that writes bytes.
    pub fn converters(&self) -> Converters {
        self.converters
    }

    fn with_file(mut self, path: &Path) -> Self {
        self.file = shell_word(&path.to_string_lossy());
        self.source.pgoutput.file = Some(self.file.clone());
        self
    }

    /// Puts the file's path into the commands that an error's hint gives.
    pub fn name_file(&self, error: Error) -> Error {
        Error { hint: error.hint.map(|hint| hint.replace(UNNAMED_FILE, &self.file)), ..error }
    }

    fn take(document: &mut Document, provider: &dyn ConfigProvider, has_sink: bool) -> Result<Self> {
        let checksum = checksum(document);
        let database = Database::take(document, provider)?;
        let slot = slot_name(document)?;
        let converters = Converters::take(document)?;
        let sink = if has_sink {
            Some(sink::take_config(document, (&database, &slot), provider, converters)?)
        } else {
            refuse_built_in_settings(document, converters)?;
            None
        };
        let dead_letters =
            DeadLetterConfig::take(document, sink.as_ref().is_some_and(|sink| sink.has_dead_letter_place()))?;
        refuse_shared_files(sink.iter().flat_map(|sink| sink.files()).chain(dead_letters.file()))?;
        let is_copy = sink.as_ref().is_some_and(|sink| sink.is_copy());
        if let Some((setting, _)) = dead_letters.file().filter(|_| is_copy) {
            return Err(Error::fatal(format!("\"{setting}\" cannot be used for a PostgreSQL copy"))
                .hint("A copy leaves no row out. It stops at one that is refused, and says what mends it."));
        }
        let failover = document.boolean("slot.failover")?.unwrap_or(false);
        let snapshot_mode =
            document.keyword("snapshot.mode", &SNAPSHOT_MODES)?.unwrap_or(SnapshotMode::Initial);
        let batch = BatchPolicy::take(document, sink.as_ref().and_then(|sink| sink.transaction_timeout()))?;
        let metrics = MetricsConfig::take(document)?;
        let decoding = DecodingPlugin::take(document)?;
        let pgoutput = PgoutputConfig::take(document)?;
        let snapshot = SnapshotConfig::take(document)?;
        // A copy keeps its own value where the stream lacks one.
        let reselect = ReselectConfig::take(document)?.filter(|_| !is_copy);
        // Last: it takes all that is left.
        let with_source = !has_sink || metrics.address.is_some();
        let plugin = PluginOptions::take(document, &slot, converters, with_source, is_copy)?;
        let source =
            SourceConfig { database, slot, failover, decoding, plugin, pgoutput, snapshot, reselect };
        Ok(Self {
            source,
            snapshot_mode,
            sink,
            converters,
            batch,
            dead_letters,
            metrics,
            checksum,
            file: UNNAMED_FILE.into(),
        })
    }
}

fn checksum(document: &Document) -> u32 {
    const CONNECTIONS: [&str; 6] =
        ["database.", "driver.", "metrics.", "sink.kafka.", "sink.postgres.", "producer.override."];
    const REGISTRY: [&str; 3] = [".schema.registry.", ".basic.auth.", ".bearer.auth."];
    let counts = |setting: &&Setting| {
        !CONNECTIONS.iter().any(|start| setting.name.starts_with(start))
            && !REGISTRY.iter().any(|part| setting.name.contains(part))
    };
    let line = |setting: &Setting| format!("{}={}", setting.name, setting.text().unwrap_or_default());
    document
        .settings
        .iter()
        .filter(counts)
        .fold(0, |sum, setting| sum ^ crc32fast::hash(line(setting).as_bytes()))
}

/// Quotes a word for a shell, where that is needed.
pub(crate) fn shell_word(word: &str) -> String {
    shell_words::quote(word).into_owned()
}

fn slot_name(document: &mut Document) -> Result<String> {
    let default = if document.peek("connector.class").is_some() { "debezium" } else { "wal2cdc" };
    let name = document.text("slot.name")?.unwrap_or(default.into());
    if name.len() > 63 || !name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_') {
        return Err(Error::fatal(format!("\"slot.name\" cannot be \"{name}\""))
            .hint("A slot's name has up to 63 lower-case letters, digits and underscores."));
    }
    Ok(name)
}

/// Refuses one file for two purposes. A stored position would replace the records in it.
fn refuse_shared_files<'a>(files: impl Iterator<Item = (&'static str, &'a Path)>) -> Result<()> {
    let mut settings = HashMap::new();
    for (setting, file) in files {
        if let Some(other) = settings.insert(path::absolute(file).unwrap_or_else(|_| file.into()), setting) {
            return Err(Error::fatal(format!("\"{other}\" and \"{setting}\" are both {}", file.display()))
                .hint("Give each a file of its own."));
        }
    }
    Ok(())
}

/// Refuses the settings that only a built-in sink can honour, and that would otherwise be ignored.
fn refuse_built_in_settings(document: &Document, converters: Converters) -> Result<()> {
    if converters.has_avro() {
        return Err(Error::fatal("AvroConverter is for the built-in Kafka sink")
            .hint("Set schemas.enable=true instead. Each record then has its Kafka Connect schema."));
    }
    match ["exactly.once", "exactly.once.support", "record.position"]
        .iter()
        .find_map(|name| document.peek(name))
    {
        Some(setting) => Err(Error::fatal(format!("\"{}\" is for the built-in sinks", setting.key))
            .hint("Remove it. The program's own sink decides that.")),
        None => Ok(()),
    }
}
