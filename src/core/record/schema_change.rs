//! The record of a schema change, after those of Debezium's connectors for other databases.

use super::builder::{argument, plain_record};
use super::{Node, Object, Record, RecordBuilder};
use crate::schema::{Kind, Schema};

/// The arguments of [`super::RecordKind::SchemaChange`].
#[derive(Clone, Copy)]
pub(super) enum Argument {
    Schema,
    Table,
    RelationId,
    TableChanges,
    Reasons,
    Backfill,
    Captured,
    Partitions,
}

impl Argument {
    pub(super) fn node(self, kind: Kind) -> Node {
        argument(kind.required(), self as usize)
    }
}

fn array(of: Schema) -> Kind {
    Kind::Array(Box::new(of))
}

fn partition_change() -> Schema {
    Kind::of_fields([
        ("type", Kind::String.required()),
        ("id", Kind::String.required()),
        ("parentId", Kind::String.required()),
        ("bound", Kind::String.optional()),
    ])
    .logical("wal2cdc.PartitionChange")
}

fn table_change() -> Schema {
    let label =
        Kind::of_fields([("name", Kind::String.required()), ("previousName", Kind::String.required())]);
    let column = Kind::of_fields([
        ("name", Kind::String.required()),
        ("typeName", Kind::String.required()),
        ("position", Kind::Int32.required()),
        ("optional", Kind::Boolean.required()),
        ("number", Kind::Int32.required()),
        ("previousName", Kind::String.optional()),
        ("defaultValueExpression", Kind::String.optional()),
        ("defaultValue", Kind::String.logical("io.debezium.data.Json").optional(true)),
        ("enumValues", array(Kind::String.required()).optional()),
        ("renamedEnumValues", array(label.logical("wal2cdc.RenamedEnumValue")).optional()),
    ]);
    let table = Kind::of_fields([
        ("primaryKeyColumnNames", array(Kind::String.required()).required()),
        ("columns", array(column.logical("wal2cdc.Column")).required()),
    ]);
    Kind::of_fields([
        ("type", Kind::String.required()),
        ("id", Kind::String.required()),
        ("previousId", Kind::String.optional()),
        ("table", table.logical("wal2cdc.Table").optional(true)),
    ])
    .logical("wal2cdc.TableChange")
}

impl RecordBuilder<'_> {
    pub(super) fn schema_change_record(&self) -> Record {
        let database = ("databaseName", Node::text(self.database));
        let mut fields = vec![("source", self.source())];
        fields.extend(self.transaction());
        fields.extend([
            ("op", self.metadata("op")),
            ("ts_ms", self.metadata("ts_ms")),
            database.clone(),
            ("schemaName", Argument::Schema.node(Kind::String)),
            ("relationId", Argument::RelationId.node(Kind::Int64)),
            ("tableChanges", Argument::TableChanges.node(array(table_change()))),
            ("reasons", Argument::Reasons.node(array(Kind::String.required()))),
            ("backfill", Argument::Backfill.node(Kind::Boolean)),
            ("captured", Argument::Captured.node(Kind::Boolean)),
            ("partitions", argument(array(partition_change()).optional(), Argument::Partitions as usize)),
        ]);
        plain_record(
            self.settings.naming.schema_change_topic(),
            Object::new("wal2cdc.SchemaChangeKey", Some(1), [database]),
            Object::new("wal2cdc.SchemaChange", Some(1), fields),
        )
    }
}
