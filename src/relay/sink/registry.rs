//! Lists the built-in sinks, and reads the settings of the one that `sink.type` chooses.

use std::path::Path;
use std::time::Duration;

use wal2cdc_core::options::Settings;

use super::lines::LineFormat;
use super::position_config::PositionConfig;
use super::{Destination, file, kafka, opensearch, postgres, stdout, webhook};
use crate::convert::{AvroConfig, Converter, Converters};
use crate::error::{Error, Result};
use crate::postgres::Database;
use crate::settings::{ConfigProvider, Document};

/// Where the settings imply several sinks, the first of these is chosen.
static SINK_TYPES: &[SinkType] = &[
    kafka::TYPE,
    file::TYPE,
    postgres::TYPE,
    webhook::TYPE,
    opensearch::TYPE,
    #[cfg(feature = "kinesis")]
    super::kinesis::TYPE,
    #[cfg(feature = "pubsub")]
    super::pubsub::TYPE,
    #[cfg(feature = "pulsar")]
    super::pulsar::TYPE,
    stdout::TYPE,
];

/// What the configuration must know about a sink.
pub struct SinkType {
    /// Its word for `sink.type`.
    pub name: &'static str,
    /// The setting that chooses it when `sink.type` is not given.
    pub implied_by: Option<&'static str>,
    /// Its other settings, as candidates for "did you mean".
    pub other_names: &'static [&'static str],
    /// The starts of its settings' names. They are ignored under another sink, so that changing `sink.type` is
    /// enough to try things out.
    pub prefixes: &'static [&'static str],
    pub has_exactly_once: bool,
    /// Whether `AvroConverter` may be named.
    pub takes_avro: bool,
    /// Whether it stores the position itself, and so has no use for [`Common::position`].
    pub stores_position: bool,
    /// Whether it writes `format=record` objects, and so has use for [`Common::keep_position`].
    pub writes_lines: bool,
    /// Takes its settings from the document. It must not touch the destination.
    pub configure: fn(&mut Document, Common) -> Result<Box<dyn SinkConfig>>,
}

/// The settings that are not one sink's own.
pub struct Common<'a> {
    pub slot: &'a str,
    pub source: &'a Database,
    pub provider: &'a dyn ConfigProvider,
    pub converters: Converters,
    /// For keys and for values.
    pub avro: [Option<AvroConfig>; 2],
    pub exactly_once: bool,
    pub position: PositionConfig,
    /// `record.position`: whether a record that is written as a line keeps its `position`.
    pub keep_position: bool,
}

impl Common<'_> {
    pub fn line_format(&self) -> LineFormat {
        LineFormat { converters: self.converters, keep_position: self.keep_position }
    }
}

/// One sink's settings.
pub trait SinkConfig: Send + Sync {
    /// Makes the sink and its position store, without connecting.
    fn build(&self) -> Result<Destination>;

    /// Whether the settings give the sink a place of its own for dead letters.
    fn has_dead_letter_place(&self) -> bool {
        false
    }

    /// Whether the sink keeps a copy of the tables, and so needs their whole rows and their descriptions.
    fn is_copy(&self) -> bool {
        false
    }

    /// Lists the files that the sink and its position store write, each with the setting that names it.
    fn files(&self) -> Vec<(&'static str, &Path)> {
        vec![]
    }

    /// Gives the time after which the destination aborts a transaction, if the sink writes in transactions.
    fn transaction_timeout(&self) -> Option<Duration> {
        None
    }

    /// Whether a record can wait for the next commit before the destination shows it.
    fn shows_at_commit(&self) -> bool {
        self.transaction_timeout().is_some()
    }

    /// Whether the sink needs the unchanged TOAST values of a row whose key has changed.
    fn needs_moved_rows_whole(&self) -> bool {
        false
    }

    /// Refuses options under which the events are of no use to the sink.
    fn check_options(&self, _options: &Settings) -> Result<()> {
        Ok(())
    }
}

/// Takes the chosen sink's settings from the document, and notes that those of the others have no effect.
pub fn take_config(
    document: &mut Document,
    (source, slot): (&Database, &str),
    provider: &dyn ConfigProvider,
    converters: Converters,
) -> Result<Box<dyn SinkConfig>> {
    let chosen = choose(document)?;
    let connect_says =
        document.keyword("exactly.once.support", &[("requested", false), ("required", true)])?;
    let exactly_once = document.boolean("exactly.once")?.or(connect_says).unwrap_or(false);
    if exactly_once && !chosen.has_exactly_once {
        let able: Vec<_> =
            SINK_TYPES.iter().filter(|sink| sink.has_exactly_once).map(|sink| sink.name).collect();
        return Err(Error::fatal(format!("\"exactly.once\" needs sink.type={}", able.join(" or "))));
    }
    if converters.has_avro() && !chosen.takes_avro {
        let part = if converters.value == Converter::Avro { "value" } else { "key" };
        return Err(Error::fatal(format!(
            "\"{part}.converter\" cannot be Avro for sink.type={}",
            chosen.name
        ))
        .hint("Only the Kafka sink writes Avro. Use JSON."));
    }
    if !chosen.writes_lines {
        document.ignore_prefixed("record.position");
    }
    if chosen.stores_position {
        PositionConfig::ignore(document);
    }
    let position = PositionConfig::take(document, (source, slot), provider)?;
    let keep_position = document.boolean("record.position")?.unwrap_or(false);
    let avro = AvroConfig::take(document, converters)?;
    let config = (chosen.configure)(
        document,
        Common { slot, source, provider, converters, avro, exactly_once, position, keep_position },
    )?;
    for sink in SINK_TYPES {
        document.known_names.extend(sink.implied_by.iter().chain(sink.other_names));
        sink.prefixes.iter().for_each(|prefix| document.ignore_prefixed(prefix));
    }
    Ok(config)
}

fn choose(document: &mut Document) -> Result<&'static SinkType> {
    let names: Vec<_> = SINK_TYPES.iter().map(|sink| (sink.name, sink)).collect();
    let given = document.keyword("sink.type", &names)?;
    let is_implied = |sink: &&SinkType| sink.implied_by.is_some_and(|name| document.peek(name).is_some());
    given.or_else(|| SINK_TYPES.iter().find(is_implied)).ok_or_else(|| {
        let words: Vec<_> = SINK_TYPES.iter().map(|sink| sink.name).collect();
        Error::fatal("\"sink.type\" is missing").hint(format!(
            "Give one of: {}. For Kafka, sink.kafka.bootstrap.servers is enough.",
            words.join(", ")
        ))
    })
}
