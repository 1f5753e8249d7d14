//! Checked options in the form that plans and the encoder use.

use rustc_hash::FxHashMap;

use super::connector::{self, STRING_CONVERTER};
use super::former_names::FormerNames;
use super::given::{Given, normalize};
use super::key_columns::KeyColumns;
use super::keywords::*;
use super::lists::{Filter, Patterns};
use super::logged::{self, LoggedTables};
use super::masks::{self, MaskRules};
use super::naming::{MAX_TOPIC_BYTES, Naming};
use super::publications::Publications;
use super::reader::{OptionReader, OptionValue, contradiction};
use super::reselect::Reselect;
use super::transforms::{self, Transform, TransformStep};
use super::{MAX_BATCH_BYTES, MAX_EVENT_BYTES};
use crate::envelope::{COMPACT_SOURCE, DEBEZIUM_SOURCE};
use crate::error::{Error, Result};
use crate::host::Cancel;
use crate::model::Operations;

const CONNECTOR_CLASS: &str = "io.debezium.connector.postgresql.PostgresConnector";
const CONVERTERS: [&str; 2] = ["key.converter", "value.converter"];
const MAX_PLACEHOLDER_BYTES: usize = 1024;

pub struct Settings {
    pub format: Format,
    pub envelope: Envelope,
    /// The fields that every `source` has, in order.
    pub source_fields: &'static [&'static str],
    pub source_position: bool,
    pub record_position: bool,
    pub record_source: bool,
    pub record_transaction: bool,
    pub record_relation: bool,
    pub reselect: Option<Reselect>,
    pub topic_prefix: String,
    pub naming: Naming,
    pub batch_bytes: usize,
    pub max_event_bytes: usize,
    pub oversize: Oversize,
    pub key_schemas: bool,
    pub value_schemas: bool,
    /// Whether a row that its table's schema misdescribes gets that schema all the same.
    pub fixed_schemas: bool,

    pub before: ImageModes<BeforeImage>,
    pub after: ImageModes<AfterImage>,
    pub missing_image: MissingImage,
    pub fill_before: bool,
    pub key_change: KeyChange,
    pub key_fallback: KeyFallback,
    pub key_columns: KeyColumns,
    pub placeholder: String,
    pub unavailable: UnavailableMode,

    pub schemas: Filter,
    pub tables: Filter,
    pub columns: Filter,
    pub strict_columns: Patterns,
    pub unmatched_rules: UnmatchedRules,
    pub publications: Option<Publications>,
    pub generated_columns: bool,
    pub unknown_types: bool,
    pub materialized_views: bool,
    pub via_partition_root: bool,
    pub via_inheritance_root: bool,
    pub match_partitions: bool,
    pub skipped: Operations,
    /// The skipped operations that do not even make a transaction count as filtered: Debezium leaves the ones
    /// that were listed out of its publication.
    pub unseen: Operations,
    pub skip_unchanged: bool,
    pub tombstones: bool,
    pub origin: Origin,
    pub message_prefixes: Filter,
    pub schema_changes: bool,
    pub backfill_markers: bool,
    /// In place of the filters, for the slot of the change logs.
    pub logged_tables: Option<LoggedTables>,

    pub transaction_metadata: bool,
    pub filtered_transactions: bool,
    pub heartbeat_ms: usize,
    pub streaming: bool,
    pub two_phase: bool,

    pub modes: ValueModes,
    pub null_as_default: bool,
    pub masks: MaskRules,
    pub former_names: FormerNames,
    pub described_columns: Patterns,
    pub described_types: Patterns,
    pub outbox_tables: Patterns,
    pub outbox_prefixes: Patterns,
    pub transforms: Vec<TransformStep>,
}

#[derive(Clone, Copy)]
pub struct ValueModes {
    pub decimal: DecimalMode,
    pub decimal_format: DecimalFormat,
    pub money_scale: Option<u8>,
    pub time: TimeMode,
    pub interval: IntervalMode,
    pub binary: BinaryMode,
    pub hstore: HstoreMode,
    pub json: JsonMode,
    pub bigint: BigintMode,
    pub other_types: OtherTypes,
    /// Whether values must fit a Kafka Connect schema.
    pub described: bool,
}

/// An image mode, and the tables that get another.
pub struct ImageModes<Mode> {
    pub general: Mode,
    /// With the option's name.
    pub exceptions: Vec<(String, Patterns, Mode)>,
}

impl Settings {
    /// Checks the options, and fills in their defaults. `slot` is the default `topic.prefix`.
    pub fn resolve(given: &Given, slot: &str) -> Result<Self> {
        let mut reader = OptionReader::new(given);
        let is_connector = reader.given("connector.class").map(check_connector).transpose()?.is_some();
        reader.preset =
            reader.or("defaults", if is_connector { "debezium" } else { "readable" }).keyword()?;
        let schemas = reader.or("schemas.enable", if is_connector { "true" } else { "false" });
        let key_schemas = reader.or("key.converter.schemas.enable", schemas.text);
        let value_schemas = reader.or("value.converter.schemas.enable", schemas.text);
        schemas.boolean()?;
        let [string_key, string_value] =
            CONVERTERS.map(|name| given.get(name).map(str::trim) == Some(STRING_CONVERTER));
        let (key_schemas, value_schemas) =
            (key_schemas.boolean()? && !string_key, value_schemas.boolean()? && !string_value);
        reader.schemas = key_schemas || value_schemas;

        let r = &reader;
        let flag = |name| r.value(name).boolean();
        let outbox_tables = r.patterns(&r.value("outbox.table"))?;
        let outbox_prefixes = r.patterns(&r.value("outbox.prefix"))?;
        let topic_prefix = topic_prefix(&r.or("topic.prefix", slot))?;
        let mut settings = Self {
            format: r.value("format").keyword()?,
            envelope: r.value("envelope").keyword()?,
            source_fields: source_fields(r)?,
            source_position: flag("source.position")?,
            record_position: flag("record.position")?,
            record_source: flag("record.source")?,
            record_transaction: flag("record.transaction")?,
            record_relation: flag("record.relation")?,
            reselect: Reselect::read(r)?,
            naming: Naming::read(r, &topic_prefix)?,
            topic_prefix,
            batch_bytes: r.value("batch.bytes").bytes(0, MAX_BATCH_BYTES)?,
            max_event_bytes: r.value("max.event.bytes").bytes(1, MAX_EVENT_BYTES)?,
            oversize: r.value("oversize.handling").keyword()?,
            key_schemas,
            value_schemas,
            fixed_schemas: flag("record.fixed.schemas")?,
            before: ImageModes::read(r, "before.image")?,
            after: ImageModes::read(r, "after.image")?,
            missing_image: r.value("before.image.missing").keyword()?,
            fill_before: flag("before.image.fill")?,
            key_change: r.value("key.change").keyword()?,
            key_fallback: r.value("key.fallback").keyword()?,
            key_columns: KeyColumns::read(r)?,
            placeholder: placeholder(&r.value("unavailable.value.placeholder"))?,
            unavailable: r.value("unavailable.value.mode").keyword()?,
            schemas: r.filter("schema")?,
            tables: r.filter("table")?,
            columns: r.filter("column")?,
            strict_columns: r.patterns(&r.value("column.strict.list"))?,
            unmatched_rules: r.value("column.rules.unmatched").keyword()?,
            publications: Publications::read(r)?,
            generated_columns: flag("include.generated.columns")?,
            unknown_types: flag("include.unknown.datatypes")?,
            materialized_views: flag("include.materialized.views")?,
            via_partition_root: flag("publish.via.partition.root")?,
            via_inheritance_root: flag("publish.via.inheritance.root")?,
            match_partitions: flag("table.list.matches.partitions")?,
            skipped: Operations::read(&r.value("skipped.operations"))?,
            unseen: Operations::read(&r.or("skipped.operations", ""))?,
            skip_unchanged: flag("skip.messages.without.change")?,
            tombstones: flag("tombstones.on.delete")?,
            origin: r.value("origin").keyword()?,
            message_prefixes: message_prefixes(r)?,
            schema_changes: flag("include.schema.changes")?,
            backfill_markers: flag("backfill.markers")?,
            logged_tables: logged::read(r)?,
            transaction_metadata: flag("provide.transaction.metadata")?,
            filtered_transactions: flag("include.filtered.transactions")?,
            heartbeat_ms: r.value("heartbeat.interval.ms").integer(i32::MAX as usize)?,
            streaming: flag("streaming")?,
            two_phase: flag("two.phase")?,
            modes: ValueModes::read(r)?,
            null_as_default: r.converter_value("replace.null.with.default")?.boolean()?,
            masks: masks::read(r)?,
            former_names: FormerNames::default(),
            described_columns: r.patterns(&r.value("column.propagate.source.type"))?,
            described_types: r.patterns(&r.value("datatype.propagate.source.type"))?,
            transforms: transforms::read(r, !outbox_tables.is_empty() || !outbox_prefixes.is_empty())?,
            outbox_tables,
            outbox_prefixes,
        };
        settings.check_converters(&reader)?;
        // Before a post-processor's own settings are refused as unknown.
        reader
            .given("post.processors")
            .map(|names| connector::accept(&names.name, names.text))
            .transpose()?;
        reader.finish()?;
        if settings.record_relation {
            return settings.keep_rows_whole(&reader).map(|()| settings);
        }
        if settings.schema_changes && reader.preset == Preset::Flink {
            return Err(contradiction("include.schema.changes", "defaults", "Flink takes row events only."));
        }
        if settings.backfill_markers && reader.preset == Preset::Flink {
            return Err(contradiction("backfill.markers", "defaults", "Flink takes row events only."));
        }
        settings.check_together()?;
        Ok(settings)
    }

    pub fn has_schemas(&self) -> bool {
        self.key_schemas || self.value_schemas
    }

    /// Whether `source` has wal2cdc's own fields wherever they apply, and not only Debezium's.
    pub fn extends_source(&self) -> bool {
        self.envelope == Envelope::Compact || self.source_position
    }

    /// Whether plans use the columns' defaults, which take some work to read.
    pub fn needs_defaults(&self) -> bool {
        self.fill_before
    }

    /// Whether a filled before image has the defaults of nullable columns. Debezium's converter puts them in,
    /// and so does its rewriting of a delete.
    pub fn fills_nullable(&self) -> bool {
        let rewrites = |step: &TransformStep| matches!(&step.transform, Transform::Flatten(flatten) if flatten.fills_nullable);
        self.null_as_default || self.transforms.iter().any(rewrites)
    }

    /// Refuses a converter that does not write JSON. Only an outbox has a key or value that is one string.
    fn check_converters(&self, reader: &OptionReader) -> Result<()> {
        let has_outbox = self.transforms.iter().any(|step| matches!(step.transform, Transform::Outbox(_)));
        for converter in CONVERTERS.iter().filter_map(|name| reader.given(name)) {
            if !(has_outbox && converter.trimmed() == STRING_CONVERTER) {
                connector::accept(&converter.name, converter.text)?;
            }
        }
        Ok(())
    }

    /// Refuses settings that contradict each other.
    pub fn check_together(&self) -> Result<()> {
        let indescribable = [
            (self.modes.decimal == DecimalMode::Number, "decimal.handling.mode", "precise, string or double"),
            (self.modes.json == JsonMode::Embed, "json.handling.mode", "string"),
            (self.unavailable == UnavailableMode::Placeholder, "unavailable.value.mode", "typed or omit"),
        ];
        if let Some((_, name, choices)) =
            indescribable.iter().find(|(chosen, ..)| *chosen && self.has_schemas())
        {
            let hint = format!("A Kafka Connect schema cannot describe this mode. Set {name} to {choices}.");
            return Err(contradiction("schemas.enable", name, &hint));
        }
        let drops_source =
            |step: &TransformStep| matches!(step.transform, Transform::Flatten(_) | Transform::Outbox(_));
        if self.streaming && self.transforms.iter().any(drops_source) {
            return Err(Error::option(
                "option \"streaming\" cannot be used with a flatten or outbox transform",
                "Their events lack source.lsn, which tells what a STREAM_ABORT takes back. Pass streaming=false.",
            ));
        }
        if self.record_position && self.format != Format::Record {
            return Err(contradiction(
                "record.position",
                "format",
                "Pass format=record, or use source.position.",
            ));
        }
        if self.record_source && self.format != Format::Record {
            return Err(contradiction("record.source", "format", "Pass format=record."));
        }
        if self.reselect.is_some() && self.format != Format::Record {
            return Err(contradiction("record.reselect", "format", "Pass format=record."));
        }
        Ok(())
    }
}

fn check_connector(class: OptionValue) -> Result<()> {
    let class_name = normalize(class.text);
    if [CONNECTOR_CLASS, "PostgresConnector", "Postgres"].iter().any(|known| normalize(known) == class_name) {
        return Ok(());
    }
    Err(class.invalid(format!("wal2cdc stands in for {CONNECTOR_CLASS} only.")))
}

fn source_fields(reader: &OptionReader) -> Result<&'static [&'static str]> {
    Ok(match reader.value("envelope").keyword()? {
        Envelope::Compact => logged::source_fields(reader).unwrap_or(&COMPACT_SOURCE),
        Envelope::Debezium => &DEBEZIUM_SOURCE,
    })
}

fn topic_prefix(value: &OptionValue) -> Result<String> {
    let prefix = Some(value.trimmed()).filter(|prefix| (1..=MAX_TOPIC_BYTES).contains(&prefix.len()));
    prefix
        .map(str::to_owned)
        .ok_or_else(|| value.invalid(format!("Use a name of 1 to {MAX_TOPIC_BYTES} bytes.")))
}

fn placeholder(value: &OptionValue) -> Result<String> {
    let text = match value.text.strip_prefix("hex:") {
        Some(digits) => hex::decode(digits.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok()),
        None => Some(value.text.to_owned()),
    };
    text.filter(|text| text.len() <= MAX_PLACEHOLDER_BYTES)
        .ok_or_else(|| value.invalid(format!("Use at most {MAX_PLACEHOLDER_BYTES} bytes of UTF-8.")))
}

/// Reads the lists of message prefixes. Unlike the other lists, these have a default that depends on the preset.
fn message_prefixes(reader: &OptionReader) -> Result<Filter> {
    const INCLUDE: &str = "message.prefix.include.list";
    Ok(match reader.filter("message.prefix")? {
        Filter::Exclude(none) if none.is_empty() => match reader.value(INCLUDE) {
            all if all.text == ".*" => Filter::Exclude(none),
            _ => Filter::Include(none),
        },
        filter => filter,
    })
}

impl ValueModes {
    fn read(r: &OptionReader) -> Result<Self> {
        Ok(Self {
            decimal: r.value("decimal.handling.mode").keyword()?,
            decimal_format: r.converter_value("decimal.format")?.keyword()?,
            money_scale: r
                .given("money.fraction.digits")
                .map(|digits| digits.integer(18))
                .transpose()?
                .map(|digits| digits as u8),
            time: r.value("time.precision.mode").keyword()?,
            interval: r.value("interval.handling.mode").keyword()?,
            binary: r.value("binary.handling.mode").keyword()?,
            hstore: r.value("hstore.handling.mode").keyword()?,
            json: r.value("json.handling.mode").keyword()?,
            bigint: r.value("bigint.handling.mode").keyword()?,
            other_types: r.value("other.types.mode").keyword()?,
            described: r.schemas,
        })
    }
}

impl<Mode: Keyword> ImageModes<Mode> {
    fn read(reader: &OptionReader, option: &str) -> Result<Self> {
        let mut images = Self { general: reader.value(option).keyword()?, exceptions: Vec::new() };
        // For each pattern so far, the exception that lists it.
        let mut listed = FxHashMap::default();
        for (word, mode) in Mode::WORDS.iter().zip(Mode::VALUES) {
            let Some(value) = reader.given(&format!("{option}.{word}.tables")) else { continue };
            let tables = reader.patterns(&value)?;
            for table in tables.list() {
                let first = *listed.entry(table.text.to_ascii_lowercase()).or_insert(images.exceptions.len());
                if let Some((other, ..)) = images.exceptions.get(first) {
                    return Err(contradiction(
                        other,
                        &value.name,
                        &format!("List {} in only one of them.", table.text),
                    ));
                }
            }
            images.exceptions.push((value.name, tables, *mode));
        }
        Ok(images)
    }

    /// The mode of the table with these names. Of several lists that name it, the first by mode wins.
    pub fn of(&self, names: &[String], cancel: impl Cancel) -> Result<Mode> {
        for (_, tables, mode) in &self.exceptions {
            if tables.matches_any(names, cancel)? {
                return Ok(*mode);
            }
        }
        Ok(self.general)
    }
}
