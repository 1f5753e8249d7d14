//! An outbox without a table: a logical message that holds the row as a JSON object. Its fields become the
//! columns of a made-up table, so that the outbox transform treats both alike.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::value::RawValue;

use super::messages::{Message, content_text};
use super::rows::deform;
use super::{Encoder, Io, Position, Row, RowValues};
use crate::cache::Cache;
use crate::error::{Code, Error, Result};
use crate::model::{Attribute, Column, Generated, Storage, Table, TableName, Type, TypeKind};
use crate::plan::{Plan, PlanSource};
use crate::record::RecordKind;
use crate::template::PreparedPlan;

const MAX_FIELDS: usize = 1600;
pub const PLAN_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FieldType {
    Text,
    Integer,
    Bool,
    Json,
}

/// A message's prefix, and its fields' names and types.
type Signature = (String, Vec<(String, FieldType)>);
pub type OutboxPlans = Cache<Signature, Rc<PreparedPlan>>;

/// Adds a field's value to the row, and returns the type that it has there.
fn push(value: &RawValue, row: &mut RowValues) -> FieldType {
    let json = value.get();
    if json == "null" {
        row.push_null();
        FieldType::Text
    } else if let Ok(text) = serde_json::from_str::<String>(json) {
        row.push(text.as_bytes());
        FieldType::Text
    } else if let Ok(integer) = json.parse::<i64>() {
        row.push(&integer.to_le_bytes());
        FieldType::Integer
    } else if let Ok(boolean) = json.parse::<bool>() {
        row.push(&[boolean.into()]);
        FieldType::Bool
    } else {
        row.push(json.as_bytes());
        FieldType::Json
    }
}

fn table((prefix, fields): &Signature) -> Table {
    let column = |(position, (name, field_type)): (usize, &(String, FieldType))| Column {
        name: name.clone(),
        position,
        data_type: Type::plain(match field_type {
            FieldType::Text => TypeKind::Text,
            FieldType::Integer => TypeKind::Int8,
            FieldType::Bool => TypeKind::Bool,
            FieldType::Json => TypeKind::Json,
        }),
        not_null: false,
        generated: Generated::No,
        default: None,
    };
    Table {
        name: TableName { schema: String::new(), table: prefix.clone() },
        layout: vec![Attribute { storage: Storage { length: None, align: 1 }, missing: None }; fields.len()],
        columns: fields.iter().enumerate().map(column).collect(),
        ..Table::default()
    }
}

impl Encoder {
    /// Sends a message as an outbox row. Returns why not, if it is none and is yet to be sent.
    pub(super) fn outbox_message(
        &mut self,
        message: Message,
        at: Position,
        io: &mut Io,
    ) -> Result<Option<Error>> {
        let text = content_text(message.content, io.host);
        let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text)
            .ok()
            .filter(|fields| fields.len() <= MAX_FIELDS);
        let Some(fields) = fields else {
            if self.passes_message_on(at, io)? {
                return Ok(None);
            }
            return Ok(Some(Error::option(
                format!(
                    "an outbox message with the prefix {} is no JSON object, and is sent as a plain message",
                    message.prefix
                ),
                "Write it like {\"id\": 1, \"aggregatetype\": \"order\", \"aggregateid\": \"7\", \"payload\": {}}.",
            )));
        };
        let mut row = RowValues::default();
        let fields = fields.into_iter().map(|(name, value)| (name, push(value, &mut row))).collect();
        let signature = (message.prefix.to_owned(), fields);
        let plan = match self.outbox_plans.get(&signature) {
            Some(plan) => Rc::clone(plan),
            None => {
                let plan = Plan::compile_from(
                    PlanSource::OutboxMessage,
                    &table(&signature),
                    &self.settings,
                    io.host,
                )?;
                let plan = Rc::new(PreparedPlan::new(plan, &self.settings, io.host));
                self.outbox_plans.insert(signature, Rc::clone(&plan), plan.bytes());
                plan
            }
        };
        let kind = if message.transactional { RecordKind::Create } else { RecordKind::Read };
        let (mut events, spans) = self.row_events(at);
        let change = deform(&plan, None, Some(Row::Values(&row)), spans)?;
        match events.row(kind, change, io) {
            Err(error) if error.code == Code::InvalidOption => Ok(Some(error)),
            sent => sent.map(|()| None),
        }
    }
}
