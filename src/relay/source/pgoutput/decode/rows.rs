//! Puts a row's text values into the form that the encoder takes.

use wal2cdc_core::encode::RowValues;
use wal2cdc_core::model::Table;
use wal2cdc_core::template::PreparedPlan;

use super::context::Context;
use super::host::refused;
use super::message::TupleValue;
use crate::error::{Error, Result};

/// A buffer that one huge value has grown is not kept.
const KEPT_BYTES: usize = 1 << 20;

/// A plan for rows that come as text.
pub struct TextPlan {
    pub plan: PreparedPlan,
    /// For each attribute, its column in the plan, if records use it.
    used: Vec<Option<usize>>,
}

/// A row, and the buffers that outlive it.
#[derive(Default)]
pub struct RowBuffer {
    pub row: RowValues,
    value: Vec<u8>,
    bytes: usize,
}

/// The column of a plan whose text is not of its type.
pub struct UnreadableColumn(usize);

impl TextPlan {
    pub fn compile(table: &Table, context: &Context) -> Result<Self> {
        let plan = PreparedPlan::compile(table, &context.settings, &context.host).map_err(refused)?;
        if let Some(column) = plan
            .key
            .iter()
            .map(|&index| &plan.columns[index])
            .find(|it| it.is_virtual && plan.relation.is_none())
        {
            return Err(Error::fatal(format!(
                "the key of table {} has the generated column \"{}\", which pgoutput does not send",
                table.name, column.name
            ))
            .hint("Give the table another key with message.key.columns, or leave it out with table.exclude.list."));
        }
        let mut used = vec![None; table.layout.len()];
        for (index, _) in plan.used_columns().into_iter().enumerate().filter(|(_, is_used)| *is_used) {
            used[plan.columns[index].position] = Some(index);
        }
        Ok(Self { plan, used })
    }

    pub fn uses(&self, position: usize) -> bool {
        self.used[position].is_some() || self.plan.lookup_key().any(|key| key == position)
    }

    /// Reads a row. `values` gives them in the order of the attributes, and may end early.
    #[inline]
    pub fn fill<'a, I: Iterator<Item = TupleValue<'a>>>(
        &self,
        buffer: &mut RowBuffer,
        values: impl Fn() -> I,
    ) -> std::result::Result<(), UnreadableColumn> {
        if std::mem::take(&mut buffer.bytes) > KEPT_BYTES {
            *buffer = RowBuffer::default();
        }
        let (RowBuffer { row, value, bytes }, mut given) = (buffer, values());
        row.clear();
        for index in &self.used {
            match (given.next(), *index) {
                (Some(TupleValue::Text(text)), Some(index)) => {
                    *bytes += text.len();
                    row.push(self.plan.columns[index].read_text(text, value).ok_or(UnreadableColumn(index))?);
                }
                (Some(TupleValue::Unchanged), _) => row.push_unchanged(),
                _ => row.push_null(),
            }
        }
        for position in self.plan.lookup_key() {
            row.push_key_text(match values().nth(position) {
                Some(TupleValue::Text(text)) => Some(text),
                _ => None,
            });
        }
        Ok(())
    }

    /// Makes the error, which does not show the value: it may be hidden.
    pub fn refuse(&self, UnreadableColumn(index): UnreadableColumn) -> Error {
        let (column, table) = (&self.plan.columns[index].name, &self.plan.name);
        Error::fatal(format!(
            "column \"{column}\" of table {table} has a value that cannot be read as its type"
        ))
        .hint("column.exclude.list and table.exclude.list let the relay move on.")
    }
}
