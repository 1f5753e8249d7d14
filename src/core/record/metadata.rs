//! The values of the envelope, its `source` and its `transaction`.

use super::schema_change::Argument;
use super::{Fact, Hole, Node, Object, RecordBuilder, RecordKind, Side, marker};
use crate::VERSION;
use crate::envelope::{CLOCKS, POSITION, TRANSACTION, resolve};
use crate::options::Envelope;
use crate::schema::Kind;

const SNAPSHOT_MARKS: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

pub(super) fn fact(kind: Kind, fact: Fact) -> Node {
    Node::Hole(kind.required(), Hole::Fact(fact))
}

fn number(of: Fact) -> Node {
    fact(Kind::Int64, of).optional(true)
}

impl RecordBuilder<'_> {
    /// Builds a field of the envelope. [`crate::envelope::has_field`] must hold for its path.
    pub fn metadata(&self, path: &str) -> Node {
        match resolve(path) {
            ("source", name) => self.source_field(name),
            ("transaction", name) if self.has_transaction() => transaction_field(name),
            ("transaction", name) => Node::null(transaction_field(name).head_mut().clone()),
            (_, "op") => Node::text(self.kind.op().unwrap_or("d")),
            (_, "ts_us") => number(Fact::NowMicros),
            (_, "ts_ns") => number(Fact::NowNanos),
            _ => number(Fact::NowMillis),
        }
    }

    fn source_field(&self, name: &str) -> Node {
        let table = self.plan.map(|plan| &plan.name);
        match name {
            "version" => Node::text(VERSION),
            "connector" => Node::text("postgresql"),
            "name" => Node::text(&self.settings.topic_prefix),
            "ts_ms" => number(Fact::CommitMillis).optional(self.settings.streaming),
            "ts_us" => number(Fact::CommitMicros),
            "ts_ns" => number(Fact::CommitNanos),
            "snapshot" => self.snapshot_mark(self.settings.null_as_default),
            "db" => Node::text(self.database),
            "sequence" => fact(Kind::String, Fact::Sequence).optional(true),
            "schema" if self.kind == RecordKind::SchemaChange => Argument::Schema.node(Kind::String),
            "table" if self.kind == RecordKind::SchemaChange => Argument::Table.node(Kind::String),
            "schema" if self.kind == RecordKind::Marker => marker::MarkerArgument::Schema.text(),
            "table" if self.kind == RecordKind::Marker => marker::MarkerArgument::Table.text(),
            "schema" => Node::text(table.map_or("", |table| &table.schema)),
            "table" => Node::text(table.map_or("", |table| &table.table)),
            "partition" => match self.plan.and_then(|plan| plan.partition.as_ref()) {
                Some(partition) => Node::text(&partition.table).optional(true),
                None => Node::null(Kind::String.required()),
            },
            "txId" => number(Fact::TransactionId),
            "subTxId" => number(Fact::SubtransactionId),
            "lsn" => number(Fact::Lsn),
            "origin" => fact(Kind::String, Fact::Origin).optional(true),
            "origin_lsn" => number(Fact::OriginLsn),
            "commit_lsn" => number(Fact::CommitLsn),
            "ordinal" => number(Fact::Ordinal),
            "last" => fact(Kind::Boolean, Fact::LastEvent).optional(true),
            _ => Node::null(Kind::Int64.required()),
        }
    }

    /// A field as `ExtractNewRecordState` adds it: optional and without a default. `None` for a missing column.
    pub fn added_field(&self, path: &str) -> Option<Node> {
        let mut node = match resolve(path) {
            (image @ ("before" | "after"), column) => {
                let side = if image == "before" { Side::Before } else { Side::After };
                let (plan, index) = self.plan.and_then(|plan| Some((plan, plan.find(column)?)))?;
                let mut column = self.column(plan, side, index, true);
                if self.kind.has_image(side) { column } else { Node::null(column.head_mut().clone()) }
            }
            ("source", "snapshot") => self.snapshot_mark(false),
            _ => self.metadata(path),
        };
        node.head_mut().default = None;
        Some(node.optional(true))
    }

    fn snapshot_mark(&self, puts_default_in: bool) -> Node {
        let mut schema =
            Kind::String.logical("io.debezium.data.Enum").parameter("allowed", SNAPSHOT_MARKS).optional(true);
        schema.default = Some("\"false\"".into());
        if self.kind == RecordKind::Read {
            return Node::Hole(schema, Hole::Fact(Fact::SnapshotMark));
        }
        // Debezium leaves it null, and its converter puts the default in.
        let left_null = self.settings.envelope == Envelope::Debezium && !puts_default_in;
        Node::Constant(schema, if left_null { "null" } else { "\"false\"" }.into())
    }

    pub fn source(&self) -> Node {
        let settings = self.settings;
        let mut names = settings.source_fields.to_vec();
        let is_ours = settings.extends_source();
        names.extend(
            (is_ours && self.plan.is_some_and(|plan| plan.partition.is_some())).then_some("partition"),
        );
        names.extend(settings.streaming.then_some("subTxId"));
        names.extend(POSITION.iter().filter(|_| settings.source_position));
        let fields = names.into_iter().map(|name| (name, self.source_field(name)));
        Object { has_notes: true, ..Object::new("io.debezium.connector.postgresql.Source", Some(1), fields) }
            .into()
    }

    fn has_transaction(&self) -> bool {
        self.settings.transaction_metadata && (self.kind.is_transactional() || self.kind.is_tombstone())
    }

    /// Builds the envelope's `transaction`. `None` where the envelope has no such field.
    pub(super) fn transaction(&self) -> Option<(&'static str, Node)> {
        let block =
            Object::new("event.block", Some(1), TRANSACTION.map(|name| (name, transaction_field(name))));
        let block = Node::from(Object { is_null: !self.has_transaction(), ..block }).optional(true);
        (self.settings.envelope == Envelope::Debezium || self.settings.transaction_metadata)
            .then_some(("transaction", block))
    }

    /// The times of processing.
    pub(super) fn clocks(&self) -> impl Iterator<Item = (&'static str, Node)> {
        let count = if self.settings.envelope == Envelope::Debezium { CLOCKS.len() } else { 1 };
        CLOCKS[..count].iter().map(|&name| (name, self.metadata(name)))
    }
}

fn transaction_field(name: &str) -> Node {
    match name {
        "id" => fact(Kind::String, Fact::TransactionName),
        "total_order" => fact(Kind::Int64, Fact::TotalOrder),
        _ => fact(Kind::Int64, Fact::CollectionOrder),
    }
}
