//! What a table's plan and templates know for the relay's reselect post-processor.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::ops::Range;

use crate::capture::declared_key;
use crate::codec::{Codec, Mask, SchemaMismatch};
use crate::error::Result;
use crate::host::Host;
use crate::json;
use crate::model::{Table, TextOutput};
use crate::options::{Reselect, Settings};
use crate::plan::{ColumnPlan, Plan};
use crate::record::reselect::ColumnSchemas;
use crate::schema::Schema;

/// Which values of a table can be fetched, and by which key.
pub(crate) struct ReselectPlan {
    pub oid: u32,
    /// The columns that a row is looked up by, each with the codec for its text form.
    pub key: Vec<(usize, Codec)>,
    /// The columns that can be fetched, each with its form.
    pub columns: Vec<(usize, u64)>,
}

impl ReselectPlan {
    /// Has no columns for a table without a key.
    pub fn compile(table: &Table, plan: &Plan, reselect: &Reselect, host: &dyn Host) -> Result<Self> {
        let key = if reselect.option.event_key { plan.key.clone() } else { own_key(table) };
        let (names, mut columns) = (plan.names(), Vec::new());
        // A record's key must not depend on what is fetched.
        for &index in plan.sent.iter().filter(|index| !key.is_empty() && !plan.key.contains(index)) {
            let column = &plan.columns[index];
            let can_lack = !column.is_virtual
                && !matches!(column.mask.as_deref(), Some(Mask::Fixed(_)))
                && (reselect.option.nulls || plan.storage[column.position].length.is_none());
            let names: Vec<_> = names.iter().map(|table| format!("{table}:{}", column.name)).collect();
            if can_lack && reselect.columns.allows_any(&names, host)? {
                columns.push((index, form(column)));
            }
        }
        let as_text = |index: usize| {
            // A type with a codec of its own is not otherwise printed, so nothing has asked for fixed settings.
            let output = TextOutput { obeys_settings: true, ..table.columns[index].data_type.output.clone() };
            (index, Codec::Output(output, None))
        };
        Ok(Self { oid: table.oid, key: key.into_iter().map(as_text).collect(), columns })
    }
}

/// Chooses the primary key, else the replica identity's index, else a unique one.
fn own_key(table: &Table) -> Vec<usize> {
    let positions = match declared_key(&table.primary_key, &table.identity) {
        [] => &table.unique_key,
        declared => declared,
    };
    let index = |at: &usize| table.columns.iter().position(|column| column.position == *at);
    positions.iter().map(index).collect::<Option<_>>().unwrap_or_default()
}

/// Sums up all that decides a value's JSON.
fn form(column: &ColumnPlan) -> u64 {
    let mut hasher = DefaultHasher::new();
    (discriminant(&column.codec), column.codec.schema()).hash(&mut hasher);
    column.mask.as_deref().map(discriminant).hash(&mut hasher);
    match column.mask.as_deref() {
        Some(Mask::Hash(hash, digits)) => {
            (discriminant(&hash.algorithm), &hash.salt, hash.of_utf8, digits).hash(&mut hasher);
        }
        Some(Mask::Truncate(len)) => len.hash(&mut hasher),
        Some(Mask::Fixed(_)) | None => {}
    }
    hasher.finish()
}

/// A part of a template's constant text that a fetched value can change.
pub(crate) struct TextPlace {
    pub range: Range<usize>,
    pub kind: TextPlaceKind,
}

pub(crate) enum TextPlaceKind {
    Schema(usize, ColumnSchemas),
    FlagsSchema,
    FlagsHeader,
}

impl TextPlace {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.range.len()
    }
}

/// Writes a schema without its closing brace, so that a field's name can follow.
pub(crate) fn open_schema(schema: &Schema) -> String {
    let mut text = json::rendered(|out| schema.write(out));
    text.pop();
    text
}

pub(super) fn column_schemas(usual: Schema, settings: &Settings) -> ColumnSchemas {
    let null_fits =
        settings.fixed_schemas || (usual.optional && (usual.default.is_none() || !settings.null_as_default));
    let text = open_schema(&usual);
    let for_null = if null_fits { text.clone() } else { open_schema(&SchemaMismatch::Null.adapt(usual)) };
    ColumnSchemas { usual: text, for_null }
}
