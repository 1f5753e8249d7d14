//! Checked options in the form that plans and the encoder use.

use super::converters::CloudEvents;
use super::fields::{FieldEdit, FieldTransform};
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
use super::shard::Shard;
use super::transforms::{self, Transform, TransformStep};
use super::values::{ImageModes, ValueModes};
use super::{MAX_BATCH_BYTES, MAX_EVENT_BYTES};
use crate::envelope::{COMPACT_SOURCE, DEBEZIUM_SOURCE};
use crate::error::{Error, Result};
use crate::model::Operations;

const CONNECTOR_CLASS: &str = "io.debezium.connector.postgresql.PostgresConnector";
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
    /// With this, the schema of a value is that of its `data`.
    pub cloud_events: Option<CloudEvents>,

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
    pub shard: Option<Shard>,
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

    /// For the log: the options that are from an earlier release of Debezium, or have no effect.
    pub notices: Vec<String>,
}

impl Settings {
    /// Checks the options, and fills in their defaults. `slot` is the default `topic.prefix`.
    ///
    /// The error names all that is refused. [`Error::refusals`] gives them one by one.
    pub fn resolve(given: &Given, slot: &str) -> Result<Self> {
        let mut reader = OptionReader::new(given);
        let class = reader.given("connector.class");
        let is_connector = class.is_some();
        if let Some(Err(error)) = class.map(check_connector) {
            reader.refuse(error);
        }
        let preset = if is_connector { "debezium" } else { "readable" };
        reader.preset = reader.lenient(|| reader.or("defaults", preset).keyword())?;
        let [key_schemas, value_schemas] = reader.read_schemas(is_connector)?;
        reader.schemas = key_schemas || value_schemas;

        let r = &reader;
        let flag = |name| r.flag(name);
        let patterns = |name| r.lenient(|| r.patterns(&r.value(name)));
        let outbox_tables = patterns("outbox.table")?;
        let outbox_prefixes = patterns("outbox.prefix")?;
        let has_outbox =
            ["outbox.table", "outbox.prefix"].iter().any(|name| r.value(name).list().next().is_some());
        let topic_prefix =
            r.lenient(|| topic_prefix(&r.topic_prefix().unwrap_or_else(|| r.or("topic.prefix", slot))))?;
        let mut settings = Self {
            format: r.keyword("format")?,
            envelope: r.keyword("envelope")?,
            source_fields: source_fields(r)?,
            source_position: flag("source.position")?,
            record_position: flag("record.position")?,
            record_source: flag("record.source")?,
            record_transaction: flag("record.transaction")?,
            record_relation: flag("record.relation")?,
            reselect: r.lenient(|| Reselect::read(r))?,
            naming: Naming::read(r, &topic_prefix)?,
            topic_prefix,
            batch_bytes: r.lenient(|| r.value("batch.bytes").bytes(0, MAX_BATCH_BYTES))?,
            max_event_bytes: r.lenient(|| r.value("max.event.bytes").bytes(1, MAX_EVENT_BYTES))?,
            oversize: r.keyword("oversize.handling")?,
            key_schemas,
            value_schemas,
            fixed_schemas: flag("record.fixed.schemas")?,
            cloud_events: CloudEvents::read(r)?,
            before: r.lenient(|| ImageModes::read(r, "before.image"))?,
            after: r.lenient(|| ImageModes::read(r, "after.image"))?,
            missing_image: r.keyword("before.image.missing")?,
            fill_before: flag("before.image.fill")?,
            key_change: r.keyword("key.change")?,
            key_fallback: r.keyword("key.fallback")?,
            key_columns: r.lenient(|| KeyColumns::read(r))?,
            placeholder: r.lenient(|| placeholder(&r.value("unavailable.value.placeholder")))?,
            unavailable: r.keyword("unavailable.value.mode")?,
            schemas: r.filter("schema")?,
            tables: r.filter("table")?,
            columns: r.filter("column")?,
            strict_columns: patterns("column.strict.list")?,
            unmatched_rules: r.keyword("column.rules.unmatched")?,
            publications: r.lenient(|| Publications::read(r))?,
            generated_columns: flag("include.generated.columns")?,
            unknown_types: flag("include.unknown.datatypes")?,
            materialized_views: flag("include.materialized.views")?,
            via_partition_root: flag("publish.via.partition.root")?,
            via_inheritance_root: flag("publish.via.inheritance.root")?,
            match_partitions: flag("table.list.matches.partitions")?,
            shard: r.lenient(|| Shard::read(r))?,
            skipped: r.lenient(|| r.skipped_operations())?,
            unseen: r.lenient(|| Operations::read(&r.or("skipped.operations", "")))?,
            skip_unchanged: flag("skip.messages.without.change")?,
            tombstones: flag("tombstones.on.delete")?,
            origin: r.keyword("origin")?,
            message_prefixes: message_prefixes(r)?,
            schema_changes: flag("include.schema.changes")?,
            backfill_markers: flag("backfill.markers")?,
            logged_tables: r.lenient(|| logged::read(r))?,
            transaction_metadata: flag("provide.transaction.metadata")?,
            filtered_transactions: flag("include.filtered.transactions")?,
            heartbeat_ms: r.lenient(|| r.value("heartbeat.interval.ms").integer(i32::MAX as usize))?,
            streaming: flag("streaming")?,
            two_phase: flag("two.phase")?,
            modes: ValueModes::read(r)?,
            null_as_default: r.lenient(|| r.converter_value("replace.null.with.default")?.boolean())?,
            masks: masks::read(r),
            former_names: FormerNames::default(),
            described_columns: patterns("column.propagate.source.type")?,
            described_types: patterns("datatype.propagate.source.type")?,
            transforms: transforms::read(r, has_outbox)?,
            outbox_tables,
            outbox_prefixes,
            notices: Vec::new(),
        };
        reader.check_converters(&settings.transforms);
        let together = if settings.record_relation {
            settings.keep_rows_whole(&reader)
        } else {
            settings.check_preset(reader.preset).and_then(|()| settings.check_together())
        };
        // A default that stands in for a refused value may contradict the rest, so that comes first.
        settings.notices = reader.finish()?;
        together.map(|()| settings)
    }

    fn check_preset(&self, preset: Preset) -> Result<()> {
        let events =
            [(self.schema_changes, "include.schema.changes"), (self.backfill_markers, "backfill.markers")];
        match events.iter().find(|(is_sent, _)| *is_sent && preset == Preset::Flink) {
            Some((_, name)) => Err(contradiction(name, "defaults", "Flink takes row events only.")),
            None => Ok(()),
        }
    }

    /// Gives each of [`Settings::notices`] as a warning.
    pub fn warnings(&self) -> impl Iterator<Item = Error> {
        self.notices.iter().map(|notice| Error::option(notice, "Update the options to end this warning."))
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

    /// Whether a `MaskField` names this field.
    pub(crate) fn masks_field(&self, field: &str) -> bool {
        self.transforms.iter().any(|step| {
            matches!(&step.transform, Transform::Fields(FieldTransform { edit: FieldEdit::Mask { fields, .. }, .. })
                if fields.contains(field))
        })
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
        let drops_source = self.transforms.iter().any(|step| step.transform.may_drop_source());
        if self.cloud_events.is_some() && drops_source {
            return Err(Error::option(
                "CloudEventsConverter cannot be used with a transform that takes the envelope's source away",
                "A CloudEvent is made of the whole envelope. Remove the transform, or value.converter.",
            ));
        }
        if self.cloud_events.is_some() && (self.streaming || self.two_phase) {
            let name = if self.streaming { "streaming" } else { "two.phase" };
            return Err(contradiction(
                "value.converter",
                name,
                "No CloudEvent tells a transaction's outcome.",
            ));
        }
        if self.streaming && drops_source {
            return Err(Error::option(
                "option \"streaming\" cannot be used with a flatten or outbox transform, or another that drops source",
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
    Ok(match reader.keyword("envelope")? {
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
