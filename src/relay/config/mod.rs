//! The configuration: flat settings, or those of Debezium's PostgreSQL connector in Kafka Connect or Debezium Server.
//!
//! Each part of the relay takes its own settings from the document, and the plugin gets the rest.

mod identities;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{self, Path};

pub(crate) use self::identities::{Identity, IdentityRule};
pub(crate) use self::tasks::{Heartbeat, TablePattern};
use crate::convert::Converters;
use crate::error::{Error, Result};
use crate::metrics::MetricsConfig;
use crate::postgres::Database;
pub use crate::settings::{ConfigProvider, Isolated};
use crate::settings::{Document, MAX_BYTES, Refusals, Setting, System};
use crate::sink::{self, BatchPolicy, DeadLetterConfig, Destination, SinkConfig};
use crate::source::snapshot::SnapshotConfig;
use crate::source::{DecodingPlugin, PgoutputConfig, PluginOptions, ReselectConfig, SourceConfig};

/// Stands for the configuration's file in a hint, until [`Config::name_file`] replaces it.
const UNNAMED_FILE: &str = "CONFIG.json";

/// A checked configuration.
pub struct Config {
    pub(crate) source: SourceConfig,
    pub(crate) snapshot_mode: SnapshotMode,
    /// `slot.drop.on.stop`.
    pub(crate) drops_slot: bool,
    /// `signal.data.collection`.
    pub(crate) signal_table: Option<String>,
    pub(crate) heartbeat: Option<Heartbeat>,
    pub(crate) identities: Vec<IdentityRule>,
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
    /// A load at each start of the process, and after a gap.
    Always,
    /// A first load, and another after a gap.
    WhenNeeded,
}

impl SnapshotMode {
    /// Whether a gap in the stream leads to a new load, and not to a stop.
    pub fn loads_after_gap(self) -> bool {
        matches!(self, Self::Always | Self::WhenNeeded)
    }
}

const SNAPSHOT_MODES: [(&str, SnapshotMode); 8] = [
    ("initial", SnapshotMode::Initial),
    ("no_data", SnapshotMode::NoData),
    ("initial_only", SnapshotMode::InitialOnly),
    ("always", SnapshotMode::Always),
    ("when_needed", SnapshotMode::WhenNeeded),
    ("never", SnapshotMode::NoData),
    ("schema_only", SnapshotMode::NoData),
    ("exported", SnapshotMode::Initial),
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

    /// Parses such a file's contents. `provider` looks up `${env:…}`, `${file:…}` and `${dir:…}`.
    pub fn parse(bytes: &[u8], provider: &dyn ConfigProvider) -> Result<Self> {
        Self::build(bytes, provider, true)
    }

    /// Parses the settings of a program that brings its own sink. Those of the built-in sinks are refused.
    pub fn without_sink(json: &str) -> Result<Self> {
        Self::build(json.as_bytes(), &System, false)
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

    fn build(bytes: &[u8], provider: &dyn ConfigProvider, has_sink: bool) -> Result<Self> {
        let mut refusals = Refusals::default();
        let mut document = Document::read(bytes, provider, &mut refusals)?;
        let config = Self::take(&mut document, provider, has_sink, &mut refusals);
        refusals.finish()?;
        config.ok_or_else(|| Error::fatal("the configuration is incomplete"))
    }

    /// Lets every part take its settings, also after a refusal. The result counts only if there has been none.
    fn take(
        document: &mut Document,
        provider: &dyn ConfigProvider,
        has_sink: bool,
        refusals: &mut Refusals,
    ) -> Option<Self> {
        let checksum = checksum(document);
        let database = refusals.take(document, &["database", "driver"], |it| Database::take(it, provider));
        let database = database.or_else(stand_in_database)?;
        let slot = refusals.take(document, &[], slot_name)?;
        let converters = refusals.take(
            document,
            &["key.converter", "value.converter", "header.converter"],
            Converters::take,
        )?;
        let mut sinks_own = vec!["sink", "exactly.once", "record.position"];
        sinks_own.extend(["key.converter", "value.converter"].iter().filter(|_| converters.has_avro()));
        let sink = refusals.take(document, &sinks_own, |document| {
            if has_sink {
                sink::take_config(document, (&database, &slot), provider, converters).map(Some)
            } else {
                refuse_built_in_settings(document, converters).map(|()| None)
            }
        });
        let sink = sink.flatten();
        let is_copy = sink.as_ref().is_some_and(|sink| sink.is_copy());
        let dead_letters = refusals.take(document, &["errors"], |it| take_dead_letters(it, sink.as_deref()));
        let failover = refusals.take(document, &[], |it| it.boolean("slot.failover"));
        let drops_slot = refusals.take(document, &[], |it| it.boolean("slot.drop.on.stop"));
        let snapshot_mode = refusals.take(document, &[], |it| it.keyword("snapshot.mode", &SNAPSHOT_MODES));
        let batch = refusals.take(document, &["sink.commit"], |it| BatchPolicy::take(it, sink.as_deref()));
        let metrics = refusals.take(document, &["metrics"], MetricsConfig::take);
        let decoding = refusals.take(document, &[], DecodingPlugin::take);
        let pgoutput = refusals.take(document, &[], PgoutputConfig::take);
        let snapshot = refusals.take(document, &[], SnapshotConfig::take);
        let moves_rows = sink.as_ref().is_some_and(|sink| sink.needs_moved_rows_whole());
        let reselect =
            refusals.take(document, &["post.processors"], |it| ReselectConfig::take(it, moves_rows));
        let signal_table = refusals.take(document, &[], |it| tasks::take_signal_table(it, is_copy));
        let heartbeat = refusals.take(document, &[], Heartbeat::take);
        let identities = refusals.take(document, &[], IdentityRule::take);
        // Last: it takes all that is left.
        let with_source = !has_sink || metrics.as_ref().is_some_and(|metrics| metrics.address.is_some());
        let (plugin, refused) = refusals
            .take(document, &[], |it| PluginOptions::take(it, &slot, converters, with_source, is_copy))?;
        refused.into_iter().for_each(|refusal| refusals.add(refusal));
        if let (Some(sink), Ok(options)) = (&sink, plugin.settings(&slot)) {
            sink.check_options(&options).unwrap_or_else(|refusal| refusals.add(refusal));
        }
        let source = SourceConfig {
            database,
            slot,
            failover: failover?.unwrap_or(false),
            decoding: decoding?,
            plugin,
            pgoutput: pgoutput?,
            snapshot: snapshot?,
            // A copy keeps its own value where the stream lacks one.
            reselect: reselect?.filter(|_| !is_copy),
        };
        Some(Self {
            source,
            snapshot_mode: snapshot_mode?.unwrap_or(SnapshotMode::Initial),
            drops_slot: drops_slot?.unwrap_or(false),
            signal_table: signal_table?,
            heartbeat: heartbeat?,
            identities: identities?,
            sink,
            converters,
            batch: batch?,
            dead_letters: dead_letters?,
            metrics: metrics?,
            checksum,
            file: UNNAMED_FILE.into(),
        })
    }
}

/// Gives a source in place of one that was refused, so that the other settings can still be checked.
fn stand_in_database() -> Option<Database> {
    let settings = b"database.hostname=refused.invalid\ndatabase.user=none\ndatabase.dbname=none";
    let mut document = Document::read(settings, &Isolated, &mut Refusals::default()).ok()?;
    Database::take(&mut document, &Isolated).ok()
}

fn take_dead_letters(document: &mut Document, sink: Option<&dyn SinkConfig>) -> Result<DeadLetterConfig> {
    let dead_letters =
        DeadLetterConfig::take(document, sink.is_some_and(|sink| sink.has_dead_letter_place()))?;
    refuse_shared_files(sink.iter().flat_map(|sink| sink.files()).chain(dead_letters.file()))?;
    if let Some((setting, _)) = dead_letters.file().filter(|_| sink.is_some_and(|sink| sink.is_copy())) {
        return Err(Error::fatal(format!("\"{setting}\" cannot be used for a PostgreSQL copy"))
            .hint("A copy leaves no row out. It stops at one that is refused, and says what mends it."));
    }
    Ok(dead_letters)
}

fn checksum(document: &Document) -> u32 {
    const CONNECTIONS: [&str; 12] = [
        "database.",
        "driver.",
        "metrics.",
        "producer.override.",
        "sink.http.",
        "sink.kafka.",
        "sink.kinesis.",
        "sink.opensearch.",
        "sink.position.postgres.",
        "sink.postgres.",
        "sink.pubsub.",
        "sink.pulsar.",
    ];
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
