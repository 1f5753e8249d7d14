//! Schema-change events.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::subject::Subject;
use super::{Encoder, Io, Position};
use crate::codec::Codec;
use crate::error::Result;
use crate::host::Host;
use crate::model::TableName;
use crate::options::Settings;
use crate::record::RecordKind;
use crate::schema_change::{
    ChangeType, ColumnDefinition, ColumnDetails, ColumnTypes, Notice, PartitionChange,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TableChange<'a> {
    r#type: &'a str,
    id: String,
    previous_id: Option<String>,
    table: Option<TableJson<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TableJson<'a> {
    primary_key_column_names: &'a [String],
    columns: Vec<ColumnJson<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ColumnJson<'a> {
    name: &'a str,
    type_name: String,
    position: u32,
    optional: bool,
    number: i16,
    previous_name: Option<&'a str>,
    default_value_expression: Option<&'a str>,
    default_value: Option<Box<RawValue>>,
    enum_values: Option<&'a [String]>,
    renamed_enum_values: Option<Vec<RenamedLabel<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RenamedLabel<'a> {
    name: &'a str,
    previous_name: &'a str,
}

fn id(name: &TableName) -> String {
    format!("\"{}\".\"{}\"", name.schema.replace('"', "\"\""), name.table.replace('"', "\"\""))
}

fn partition(change: &PartitionChange) -> serde_json::Value {
    json!({"type": change.event.name(), "id": id(&change.name), "parentId": id(&change.parent), "bound": change.bound})
}

struct Payload<'a> {
    notice: &'a Notice,
    types: &'a dyn ColumnTypes,
    settings: &'a Settings,
    host: &'a dyn Host,
    /// Whether defaults, labels and partitions are listed.
    is_detailed: bool,
}

impl<'a> Payload<'a> {
    /// Writes a column's default. One schema cannot have every column's type, so with schemas the JSON is in a string.
    fn value(&self, column: &ColumnDefinition, stored: &[u8]) -> Option<Box<RawValue>> {
        let data_type = self.types.read(column)?;
        if !self.settings.unknown_types && data_type.is_unknown_to_debezium() {
            return None;
        }
        let text = Codec::choose(&data_type, &self.settings.modes).json(stored, self.host)?;
        RawValue::from_string(if self.settings.value_schemas { crate::json::quoted(&text) } else { text })
            .ok()
    }

    fn column(&self, position: u32, column: &'a ColumnDefinition) -> ColumnJson<'a> {
        let known = self.notice.details.get(&column.number);
        let details = known.filter(|_| self.is_detailed);
        let renamed = |details: &'a ColumnDetails| {
            details
                .renamed_labels
                .iter()
                .map(|(name, previous_name)| RenamedLabel { name, previous_name })
                .collect()
        };
        ColumnJson {
            name: &column.name,
            type_name: self.types.name(column),
            position,
            optional: !column.not_null,
            number: column.number,
            previous_name: known.and_then(|details| details.previous_name.as_deref()),
            default_value_expression: details.and_then(|details| details.default_expression.as_deref()),
            default_value: details.and_then(|details| self.value(column, details.default_value.as_deref()?)),
            enum_values: details.and_then(|details| details.labels.as_deref()),
            renamed_enum_values: details.filter(|details| details.labels.is_some()).map(renamed),
        }
    }

    /// Returns the record's arguments as JSON, in the order of `record::schema_change::Argument`.
    fn arguments(&self) -> [String; 8] {
        let notice @ Notice { change, table, .. } = self.notice;
        let definition = (*change != ChangeType::Drop).then(|| TableJson {
            primary_key_column_names: &notice.key,
            columns: (1..)
                .zip(&table.columns)
                .map(|(position, column)| self.column(position, column))
                .collect(),
        });
        let previous_id = notice.previous_name.as_ref().map(id);
        let changes =
            [TableChange { r#type: change.name(), id: id(&table.name), previous_id, table: definition }];
        let partitions =
            self.is_detailed.then(|| notice.partitions.iter().map(partition).collect::<Vec<_>>());
        [
            json!(table.name.schema).to_string(),
            json!(table.name.table).to_string(),
            table.oid.to_string(),
            serde_json::to_string(&changes).unwrap_or_default(),
            json!(notice.reasons.iter().map(|reason| reason.name()).collect::<Vec<_>>()).to_string(),
            notice.needs_backfill().to_string(),
            notice.captured.to_string(),
            json!(partitions).to_string(),
        ]
    }
}

impl Encoder {
    pub fn schema_change(
        &mut self,
        notice: &Notice,
        types: &dyn ColumnTypes,
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        let settings = self.settings();
        let payload = Payload { notice, types, settings, host: io.host, is_detailed: true };
        let mut values = payload.arguments();
        // The other half is for the envelope and its schema.
        if values.iter().map(String::len).sum::<usize>() > settings.max_event_bytes / 2 {
            values = Payload { is_detailed: false, ..payload }.arguments();
        }
        let arguments = values.each_ref().map(String::as_bytes);
        let subject = Subject { arguments: &arguments, ..Subject::new(RecordKind::SchemaChange, at) };
        self.stream.event(&subject, &notice.table.name.to_string().into(), io).map(drop)
    }
}
