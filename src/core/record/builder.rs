//! Each kind of record as Debezium lays it out, before any transform.

use std::cell::Cell;

use super::metadata::fact;
use super::{
    CONTROL_FIELDS, Fact, Hole, KEY_HEADERS, Needs, Node, Object, Record, RecordKind, Side, Variant,
};
use crate::codec::binary_schema;
use crate::host::Host;
use crate::model::Identity;
use crate::options::Settings;
use crate::plan::Plan;
use crate::schema::{Kind, Schema};

const COMMON: &str = "io.debezium.connector.common";
const POSTGRESQL: &str = "io.debezium.connector.postgresql";

/// Builds the record of one kind, for one table version and one variant of its rows.
pub struct RecordBuilder<'a> {
    pub settings: &'a Settings,
    pub database: &'a str,
    pub host: &'a dyn Host,
    /// `None` for the records that belong to no table.
    pub plan: Option<&'a Plan>,
    pub kind: RecordKind,
    pub variant: &'a Variant,
    /// What the record turned out to depend on.
    pub needs: Cell<Needs>,
}

/// Makes a hole for JSON that the encoder is given with each record.
pub fn argument(schema: Schema, index: usize) -> Node {
    Node::Hole(schema, Hole::Argument(index))
}

/// Makes a record that has no headers and is no row's envelope.
pub fn plain_record(topic: String, key: Object, value: Object) -> Record {
    Record {
        topic,
        key: Some(key.into()),
        value: Some(value.into()),
        headers: Vec::new(),
        delivery: Vec::new(),
        is_envelope: false,
    }
}

impl RecordBuilder<'_> {
    /// Notes that the record depends on something in the row.
    pub fn need(&self, change: impl FnOnce(&mut Needs)) {
        let mut needs = self.needs.get();
        change(&mut needs);
        self.needs.set(needs);
    }

    pub fn record(&self) -> Record {
        match (self.plan, self.kind) {
            (Some(plan), _) => self.row_record(plan),
            (None, RecordKind::Begin | RecordKind::End) => self.boundary_record(),
            (None, RecordKind::Control) => self.control_record(),
            (None, RecordKind::Heartbeat) => self.heartbeat_record(),
            (None, RecordKind::SchemaChange) => self.schema_change_record(),
            (None, RecordKind::Marker) => self.marker_record(),
            (None, _) => self.message_record(),
        }
    }

    /// Makes the hole for one column's value. Keys are not `masked`.
    pub fn column(&self, plan: &Plan, side: Side, index: usize, masked: bool) -> Node {
        let is_described = masked && self.settings.has_schemas() && self.kind.has_image(side);
        self.need(|needs| needs.column_mismatches[side as usize] |= is_described);
        Node::Hole(self.column_schema(plan, side, index, masked), Hole::Column { side, index, masked })
    }

    pub fn column_schema(&self, plan: &Plan, side: Side, index: usize, masked: bool) -> Schema {
        self.host.allow_cancel();
        let schema = plan.columns[index].schema(masked);
        self.need(|needs| needs.mismatches |= self.settings.has_schemas());
        if self.settings.fixed_schemas {
            // Both images have one schema, which is that of the table before the column became `NOT NULL`.
            let was_nullable =
                [Side::Before, Side::After].iter().any(|&it| self.variant.mismatch(it, index).is_some());
            return Schema { optional: schema.optional || was_nullable, ..schema };
        }
        match self.variant.mismatch(side, index) {
            Some(mismatch) => mismatch.adapt(schema),
            None => schema,
        }
    }

    /// Whether a row's schema must allow a null in every column: a flattened delete is there even where the WAL has
    /// none of the row.
    pub fn may_be_blank(&self, side: Side) -> bool {
        side == Side::Before
            && self.plan.is_some_and(|plan| plan.identity == Identity::Nothing)
            && !self.settings.fixed_schemas
    }

    fn key(&self, plan: &Plan, topic: &str, side: Side) -> Option<Node> {
        let columns = if side == Side::Before { &plan.delete_key } else { &plan.key };
        let fields = columns
            .iter()
            .map(|&index| (plan.columns[index].field.as_str(), self.column(plan, side, index, false)));
        (!columns.is_empty()).then(|| {
            Object::new(&self.settings.naming.schemas.schema_name(topic, "Key"), None, fields).into()
        })
    }

    fn row_record(&self, plan: &Plan) -> Record {
        use RecordKind::*;
        let topic = plan.topic.clone();
        let schema_name = |suffix| self.settings.naming.schemas.schema_name(&topic, suffix);
        let image = |side: Side| {
            let row = Object::new::<String>(&schema_name("Value"), None, []);
            Node::from(Object { row: Some(side), is_null: !self.kind.has_image(side), ..row }).optional(true)
        };
        if let Some(relation) = &plan.relation {
            let described = serde_json::to_string(relation).expect("plain data serializes");
            let fields = [
                ("relation", Node::Constant(Kind::String.required(), described)),
                ("op", self.metadata("op")),
                ("before", image(Side::Before)),
                ("after", image(Side::After)),
            ];
            let (value, headers, delivery) =
                (Some(Object::new("", None, fields).into()), Vec::new(), Vec::new());
            return Record { topic, key: None, value, headers, delivery, is_envelope: false };
        }
        let envelope = || {
            let mut fields = vec![
                ("before", image(Side::Before)),
                ("after", image(Side::After)),
                ("source", self.source()),
            ];
            fields.extend(self.transaction());
            fields.push(("op", self.metadata("op")));
            fields.extend(self.clocks());
            Object::new(&schema_name("Envelope"), Some(2), fields).into()
        };
        let other_key = match self.kind {
            MovedDelete | MovedTombstone => Some((KEY_HEADERS[0], Side::After)),
            MovedCreate => Some((KEY_HEADERS[1], Side::Before)),
            _ => None,
        };
        if self.settings.key_schemas && self.kind != Truncate {
            self.need(|needs| needs.key_mismatches = Some(self.kind.key_side()));
        }
        Record {
            key: self.key(plan, &topic, self.kind.key_side()).filter(|_| self.kind != Truncate),
            value: (!self.kind.is_tombstone()).then(envelope),
            headers: other_key
                .and_then(|(name, side)| Some((name.to_owned(), self.key(plan, &topic, side)?)))
                .into_iter()
                .collect(),
            delivery: Vec::new(),
            is_envelope: !self.kind.is_tombstone(),
            topic,
        }
    }

    fn message_record(&self) -> Record {
        let prefix = ("prefix", argument(Kind::String.optional(), 0));
        let content = ("content", argument(binary_schema(self.settings.modes.binary).optional(true), 1));
        let mut fields =
            vec![("op", self.metadata("op")), ("ts_ms", self.metadata("ts_ms")), ("source", self.source())];
        fields.extend(self.transaction());
        fields.push((
            "message",
            Object::new(&format!("{POSTGRESQL}.Message"), Some(1), [prefix.clone(), content]).into(),
        ));
        plain_record(
            self.settings.naming.message_topic.clone(),
            Object::new(&format!("{POSTGRESQL}.MessageKey"), Some(1), [prefix]),
            Object::new(&format!("{POSTGRESQL}.MessageValue"), Some(1), fields),
        )
    }

    fn boundary_record(&self) -> Record {
        let id = ("id", fact(Kind::String, Fact::TransactionName));
        let collection = Kind::of_fields([
            ("data_collection", Kind::String.required()),
            ("event_count", Kind::Int64.required()),
        ]);
        let collections =
            Kind::Array(Box::new(collection.logical("event.collection").optional(true))).optional();
        let (status, count, collections) = if self.kind == RecordKind::Begin {
            ("BEGIN", Node::null(Kind::Int64.required()), Node::null(collections))
        } else {
            ("END", fact(Kind::Int64, Fact::TotalOrder).optional(true), argument(collections, 0))
        };
        let time = ("ts_ms", fact(Kind::Int64, Fact::CommitMillis).optional(self.settings.streaming));
        let fields = [
            ("status", Node::text(status)),
            id.clone(),
            ("event_count", count),
            ("data_collections", collections),
            time,
        ];
        plain_record(
            self.settings.naming.transaction_topic.clone(),
            Object::new(&format!("{COMMON}.TransactionMetadataKey"), Some(1), [id]),
            Object::new(&format!("{COMMON}.TransactionMetadataValue"), Some(1), fields),
        )
    }

    fn control_record(&self) -> Record {
        let fields = CONTROL_FIELDS.iter().enumerate().map(|(index, &name)| {
            let kind = if matches!(name, "status" | "gid") { Kind::String } else { Kind::Int64 };
            (name, argument(kind.optional(), index))
        });
        plain_record(
            self.settings.naming.transaction_topic.clone(),
            Object::new("wal2cdc.ControlKey", Some(1), fields.clone().filter(|(name, _)| *name == "txId")),
            Object::new("wal2cdc.Control", Some(1), fields),
        )
    }

    fn heartbeat_record(&self) -> Record {
        let prefix = self.settings.topic_prefix.as_str();
        plain_record(
            self.settings.naming.heartbeat_topic.clone(),
            Object::new(&format!("{COMMON}.ServerNameKey"), Some(1), [("serverName", Node::text(prefix))]),
            Object::new(
                &format!("{COMMON}.Heartbeat"),
                Some(1),
                [("ts_ms", fact(Kind::Int64, Fact::NowMillis))],
            ),
        )
    }
}
