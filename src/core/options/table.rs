//! The one table of options. It drives parsing, the SQL view and the reference page.

use super::keywords::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionType {
    Boolean,
    Integer,
    /// A number of bytes, with or without a unit.
    Bytes,
    Text,
    List,
    /// Regular expressions that must match a whole name, in any letter case.
    Patterns,
    Json,
    Keyword(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// A part in angle brackets stands for the user's own text.
    pub name: &'static str,
    pub kind: OptionType,
    pub meaning: &'static str,
    readable: &'static str,
    debezium: Option<&'static str>,
    flink: Option<&'static str>,
    /// Replaces the readable default, which no Kafka Connect schema describes.
    with_schemas: Option<&'static str>,
}

impl OptionType {
    pub fn describe(self) -> String {
        match self {
            Self::Boolean => "boolean".into(),
            Self::Integer => "integer".into(),
            Self::Bytes => "bytes".into(),
            Self::Text => "text".into(),
            Self::List => "list".into(),
            Self::Patterns => "patterns".into(),
            Self::Json => "json".into(),
            Self::Keyword(words) => words.join(" | "),
        }
    }
}

impl Spec {
    /// Empty where there is none.
    pub fn default(&self, preset: Preset, schemas: bool) -> &'static str {
        let of_preset = match preset {
            Preset::Readable => None,
            Preset::Debezium => self.debezium,
            Preset::Flink => self.flink,
        };
        of_preset.or(self.with_schemas.filter(|_| schemas)).unwrap_or(self.readable)
    }

    const fn debezium(self, default: &'static str) -> Self {
        Self { debezium: Some(default), ..self }
    }

    const fn flink(self, default: &'static str) -> Self {
        Self { flink: Some(default), ..self }
    }

    const fn with_schemas(self, default: &'static str) -> Self {
        Self { with_schemas: Some(default), ..self }
    }
}

const fn option(name: &'static str, kind: OptionType, readable: &'static str, meaning: &'static str) -> Spec {
    Spec { name, kind, meaning, readable, debezium: None, flink: None, with_schemas: None }
}

const fn keyword<K: Keyword>(name: &'static str, readable: &'static str, meaning: &'static str) -> Spec {
    option(name, OptionType::Keyword(K::WORDS), readable, meaning)
}

const fn boolean(name: &'static str, readable: &'static str, meaning: &'static str) -> Spec {
    option(name, OptionType::Boolean, readable, meaning)
}

const fn patterns(name: &'static str, meaning: &'static str) -> Spec {
    option(name, OptionType::Patterns, "", meaning)
}

use OptionType::{Bytes, Integer, Json, List, Text};

#[rustfmt::skip] // One option a row reads as the table that it is.
pub static OPTIONS: &[Spec] = &[
    keyword::<Preset>("defaults", "readable", "The preset that supplies default values. Any option given wins."),
    option("config", Json, "", "All options as one JSON object, or a Kafka Connect document."),
    option("connector.class", Text, "", "Debezium's PostgreSQL connector class. Selects defaults=debezium and schemas.enable=true."),

    keyword::<Format>("format", "event", "The event alone, or a Kafka record with topic, key, value and headers."),
    keyword::<Envelope>("envelope", "compact", "The fields around before and after: the short set, or Debezium's.").debezium("debezium"),
    boolean("source.position", "true", "Adds commit_lsn, ordinal, last and all of unavailable to source.").debezium("false"),
    boolean("record.position", "false", "With format=record, adds a position object to each record, tombstones included."),
    boolean("record.source", "false", "With format=record, adds the schema, table and op to each record of a table, whatever transforms do to its value."),
    boolean("record.transaction", "false", "With record.position, adds xid and the commit's ts_us to the position of each transaction's first record."),
    boolean("record.relation", "false", "For the relay's own reading: gives whole rows as PostgreSQL's text, with their table's description, for a copy."),
    boolean("record.fixed.schemas", "false", "For the relay's own reading: gives a row its table's usual schema, even if a value does not fit it."),
    option("record.reselect", Json, "", "For the relay's own reading: marks the values that its reselect post-processor is to fetch."),
    option("topic.prefix", Text, "", "source.name and the start of each topic. By default database.server.name, or else the slot's name."),
    option("topic.delimiter", Text, ".", "What joins the parts of a topic."),
    option("topic.naming.strategy", Text, "io.debezium.schema.SchemaTopicNamingStrategy", "DefaultTopicNamingStrategy leaves the schema out of a table's topic. SchemaUnicodeTopicNamingStrategy and DefaultUnicodeTopicNamingStrategy write _ and what Kafka refuses as _uXXXX."),
    option("topic.transaction", Text, "transaction", "The last part of the topic of BEGIN and END."),
    option("topic.heartbeat.prefix", Text, "__debezium-heartbeat", "The first part of the topic of heartbeats."),
    option("topic.heartbeat.name", Text, "", "The whole topic of heartbeats."),
    option("batch.bytes", Bytes, "0", "Packs events of one transaction into messages of about this size, one a line. 0 is off."),
    option("max.event.bytes", Bytes, "512MB", "The largest event, judged before the memory is spent. At most 900MB."),
    keyword::<Oversize>("oversize.handling", "error", "Whether a larger event stops the read, or loses its largest values and says so."),
    boolean("schemas.enable", "false", "Wraps key and value in Kafka Connect's schema and payload."),
    boolean("key.converter.schemas.enable", "", "schemas.enable for keys alone."),
    boolean("value.converter.schemas.enable", "", "schemas.enable for values alone."),
    keyword::<NameAdjustment>("schema.name.adjustment.mode", "none", "Replaces what Avro forbids in a schema's name with _ or with _uXXXX."),
    keyword::<NameAdjustment>("field.name.adjustment.mode", "none", "The same for the names of columns."),

    keyword::<BeforeImage>("before.image", "available", "What before holds on update and delete.").flink("full"),
    keyword::<AfterImage>("after.image", "full", "What after holds on insert and update."),
    patterns("before.image.<mode>.tables", "Tables that get this before image, whatever before.image says."),
    patterns("after.image.<mode>.tables", "Tables that get this after image, whatever after.image says."),
    keyword::<MissingImage>("before.image.missing", "flag", "When the WAL lacks the old row that was asked for: flag the event, or stop.").flink("error"),
    boolean("before.image.fill", "false", "Fills the columns that the WAL left out of an available before image with defaults and zeros, as Debezium does.").debezium("true"),
    keyword::<KeyChange>("key.change", "split", "Whether an update of the key is a delete and a create, or stays one update."),
    keyword::<KeyFallback>("key.fallback", "identity", "The key of a table without a primary key: its replica identity index, or else any unique index.").debezium("unique.index"),
    option("message.key.columns", Text, "", "Keys of your choice, as table:column,column;table:column. Both parts are patterns."),
    option("unavailable.value.placeholder", Text, super::DEFAULT_PLACEHOLDER, "Stands for a value that the event does not have. After hex: it is given as hex digits."),
    keyword::<UnavailableMode>("unavailable.value.mode", "placeholder", "Sends the placeholder as a string, or in the column's own type as Debezium does, or leaves the column out.").debezium("typed").with_schemas("typed"),

    patterns("schema.include.list", "The schemas to capture."),
    patterns("schema.exclude.list", "The schemas to leave out."),
    patterns("table.include.list", "The tables to capture, as schema.table."),
    patterns("table.exclude.list", "The tables to leave out, as schema.table."),
    patterns("column.include.list", "The columns to send, as schema.table.column. A record's key keeps its columns."),
    patterns("column.exclude.list", "The columns to leave out, as schema.table.column."),
    patterns("column.strict.list", "The columns to leave out, and not to send in full, if their mask cannot apply to their type."),
    keyword::<UnmatchedRules>("column.rules.unmatched", "warn", "What a read does when a mask or exclusion names a column that is not there."),
    option("publication.name", List, "", "Publications that give the tables, operations, columns, rows and the names of partitions. The lists narrow them. A Kafka Connect document with plugin.name=pgoutput means dbz_publication, where that exists."),
    keyword::<AutocreateMode>("publication.autocreate.mode", "disabled", "The plugin makes no publication; the relay does for pgoutput. all_tables reads a missing one as FOR ALL TABLES; filtered lets the lists alone decide.").debezium("all_tables"),
    boolean("include.generated.columns", "true", "Sends generated columns.").debezium("false"),
    boolean("include.materialized.views", "false", "Captures the changes of REFRESH MATERIALIZED VIEW CONCURRENTLY."),
    boolean("publish.via.partition.root", "true", "Sends a partition's rows under the root table's name and column order.").debezium("false"),
    boolean("publish.via.inheritance.root", "false", "Captures children by inheritance under their topmost parent's name, with its columns."),
    boolean("table.list.matches.partitions", "true", "Whether the table lists also go by the name of a partition that is sent under its root.").debezium("false"),
    option("shard", Text, "", "Takes only one share of the keys, such as 2/4 for the second of four."),
    option("skipped.operations", List, "none", "Operations to leave out: c, u, d and t, or none.").debezium("t").flink("t"),
    boolean("skip.messages.without.change", "false", "Leaves out updates that change no sent column. Needs REPLICA IDENTITY FULL."),
    boolean("tombstones.on.delete", "true", "With format=record, follows each delete with a null value for its key.").flink("false"),
    keyword::<Origin>("origin", "any", "none leaves out transactions that were replicated from elsewhere."),
    option("message.prefix.include.list", OptionType::Patterns, "", "The prefixes of the logical messages to send.").debezium(".*"),
    patterns("message.prefix.exclude.list", "Sends all logical messages but those with these prefixes."),

    boolean("include.schema.changes", "false", "Sends an event when DDL changes a captured table's columns, key, name or rows."),
    boolean("backfill.markers", "false", "Sends an event with op b before and after each table's backfill."),
    option("log.tables", List, "", "For the change logs' own reading: tables as oid:before:after, in place of the filters."),

    boolean("provide.transaction.metadata", "false", "Sends BEGIN and END events, and each event's place in its transaction."),
    boolean("include.filtered.transactions", "false", "Sends BEGIN and END also where all rows were filtered out, as Debezium does.").debezium("true"),
    option("heartbeat.interval.ms", Integer, "0", "Sends a heartbeat at most this often while only uncaptured tables change. 0 is off."),
    boolean("streaming", "false", "Sends a large transaction while it is in progress."),
    boolean("two.phase", "false", "Sends a prepared transaction at PREPARE TRANSACTION, and its outcome later."),

    keyword::<DecimalMode>("decimal.handling.mode", "number", "numeric and money: exact numbers, Connect decimals, strings or doubles.").debezium("precise").with_schemas("string"),
    keyword::<DecimalFormat>("decimal.format", "base64", "How a Connect decimal is written."),
    option("money.fraction.digits", Integer, "", "The scale of money as a Connect decimal. By default that of the server's currency."),
    keyword::<TimeMode>("time.precision.mode", "iso", "date, time and timestamp: ISO 8601, or one of Debezium's forms.").debezium("adaptive"),
    keyword::<IntervalMode>("interval.handling.mode", "iso", "interval: an ISO 8601 duration, microseconds, or a duration with every part.").debezium("numeric"),
    keyword::<BinaryMode>("binary.handling.mode", "bytes", "bytea and message contents. bytes is base64 with the schema type bytes."),
    keyword::<HstoreMode>("hstore.handling.mode", "text", "hstore: PostgreSQL's text, a string of JSON, or an object.").debezium("json"),
    keyword::<JsonMode>("json.handling.mode", "string", "json and jsonb: a string, or nested in the event."),
    keyword::<BigintMode>("bigint.handling.mode", "number", "bigint: exact digits, or a string for readers that would round them."),
    keyword::<OtherTypes>("other.types.mode", "text", "Bits, points, PostGIS, vectors, composites and unknown types: text and objects, or Debezium's forms.").debezium("debezium"),
    keyword::<VarbitMode>("varbit.handling.mode", "padded", "varbit in Debezium's form: with a zero byte for each leading zero, or in Debezium's own bytes, which lose those."),
    boolean("include.unknown.datatypes", "true", "Sends columns of the types that Debezium does not know.").debezium("false"),
    boolean("replace.null.with.default", "true", "Whether a filled before image has a nullable column's default. A real NULL always stays."),

    patterns("column.mask.with.<n>.chars", "Columns whose values become this many asterisks."),
    patterns("column.truncate.to.<n>.chars", "Columns whose values are cut to this length."),
    patterns("column.mask.hash.<algorithm>.with.salt.<salt>", "Columns whose values become a salted hash of Java's serialized string."),
    patterns("column.mask.hash.v2.<algorithm>.with.salt.<salt>", "Columns whose values become a salted hash of their UTF-8."),
    patterns("column.propagate.source.type", "Columns whose schemas give their declared type, length and scale."),
    patterns("datatype.propagate.source.type", "The same by type, as schema.table.type."),

    option("transforms", List, "", "The names of Kafka Connect transforms, in order. Each takes transforms.<name>.type and its settings."),
    option("predicates", List, "", "The names of Kafka Connect predicates. Each takes predicates.<name>.type and its settings."),
    boolean("flatten", "false", "Sends the row in place of the envelope. flatten.<setting> takes the settings of ExtractNewRecordState."),
    patterns("outbox.table", "Outbox tables, whose inserts become events of their own. outbox.<setting> takes the settings of EventRouter."),
    patterns("outbox.prefix", "Prefixes of logical messages that hold an outbox row as a JSON object."),
    keyword::<PayloadExpansion>("payload.expansion.mode", "exact", "An expanded outbox payload as it was written, or as Debezium rebuilds it.").debezium("debezium"),
    option("route.topic.regex", Text, "", "Topics to rename. route.<setting> takes the other settings of ByLogicalTableRouter."),
    option("route.topic.replacement", Text, "", "The new topic, with $1 for the first group."),
];
