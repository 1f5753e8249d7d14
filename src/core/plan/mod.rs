//! A plan is everything about one version of a table that does not depend on the row: which columns go
//! where, their keys, codecs and masks. Patterns and escaping are settled here, so that they cost nothing per row.

mod column;
mod declared;
mod default;
mod hiding;
mod key;
mod relation;
#[cfg(test)]
mod tests;
mod text;

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use column::ColumnPlan;
pub(crate) use hiding::ColumnNames;
pub use key::KeyFault;
pub use relation::{Relation, RelationColumn};
pub use text::TEXT_STORAGE;

use crate::capture;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::model::{
    Column, Generated, Identity, Operation, Published, Storage, Table, TableName, TextOutput, Type, TypeKind,
};
use crate::options::{AfterImage, BeforeImage, Settings, UnavailableMode};

/// An estimate of the memory for the codec of an element or field.
const INNER_TYPE_BYTES: usize = 128;

/// How the rows of one version of a table are encoded. Lists of columns are indexes into [`Plan::columns`].
pub struct Plan {
    pub name: TableName,
    pub partition: Option<TableName>,
    pub identity: Identity,
    pub before: BeforeImage,
    pub after: AfterImage,
    pub columns: Vec<ColumnPlan>,
    /// The columns of a whole image.
    pub sent: Vec<usize>,
    /// The record's key, in key order; empty for a table without one.
    pub key: Vec<usize>,
    /// Whether an old tuple holds the whole key, without which a change of key cannot be seen.
    pub key_is_logged: bool,
    pub key_fault: Option<KeyFault>,
    /// The key of a delete: the replica identity where the WAL lacks the real one.
    pub(crate) delete_key: Vec<usize>,
    /// The sent columns of the key, or of the identity for a table without a key.
    pub(crate) key_image: Vec<usize>,
    pub(crate) logged_image: Vec<usize>,
    /// Under `record.relation`.
    pub relation: Option<Box<Relation>>,
    pub(crate) published: Option<Box<Published>>,
    pub(crate) storage: Vec<Storage>,
    /// The columns in events whose values may be older than their types.
    pub(crate) versioned: Vec<(usize, TextOutput)>,
    /// `schema.table`, for transaction metadata.
    pub(crate) collection: Rc<str>,
    pub(crate) source: PlanSource,
    /// The topic of its records, before any transform.
    pub(crate) topic: String,
    /// Whether no warning is due that the replica identity is too weak.
    pub(crate) warned: Cell<bool>,
    /// The number of elements and fields inside its columns' types.
    inner_types: usize,
}

/// What a plan was made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PlanSource {
    Table,
    /// Named by `outbox.table`.
    OutboxTable,
    /// The fields of a logical message that `outbox.prefix` names.
    OutboxMessage,
}

impl Plan {
    pub fn compile(table: &Table, settings: &Settings, host: &dyn Host) -> Result<Self> {
        let names = capture::qualified_names(&table.name, table.partition.as_ref());
        let source = if settings.outbox_tables.matches_any(&names, host)? {
            PlanSource::OutboxTable
        } else {
            PlanSource::Table
        };
        Self::compile_from(source, table, settings, host)
    }

    pub(crate) fn compile_from(
        source: PlanSource,
        table: &Table,
        settings: &Settings,
        host: &dyn Host,
    ) -> Result<Self> {
        let names = capture::qualified_names(&table.name, table.partition.as_ref());
        let lineage: Vec<_> =
            names.iter().cloned().chain(table.ancestors.iter().map(TableName::to_string)).collect();
        let is_published = |column: &Column| {
            table.published.as_ref().is_none_or(|published| published.has_column(&column.name))
        };
        let (mut columns, mut sent) = (Vec::with_capacity(table.columns.len()), Vec::new());
        for (index, column) in table.columns.iter().enumerate() {
            host.allow_cancel();
            let column_names = ColumnNames::new(&column.name, &table.histories, &lineage, settings);
            let listed =
                source == PlanSource::OutboxMessage || column_names.is_listed(names.len(), settings, host)?;
            let mut plan = ColumnPlan::new(column, table, &column_names, listed, settings, host)?;
            let wanted = listed
                && !plan.is_withheld
                && is_published(column)
                && (settings.generated_columns || column.generated == Generated::No)
                && (settings.unknown_types || !column.data_type.is_unknown_to_debezium());
            sent.extend(wanted.then_some(index));
            if !listed {
                // It may still be in the key, where Debezium knows nothing of its constraints.
                (plan.not_null, plan.default) = (false, None);
            }
            columns.push(plan);
        }

        let mut key = key::choose(table, &names, settings, host)?;
        if !key.iter().all(|&index| is_published(&table.columns[index])) {
            key.clear();
        }
        let in_key: FxHashSet<_> = key.iter().copied().collect();
        let key_is_logged = key.iter().all(|&index| columns[index].logged);
        let delete_key = match &table.identity {
            Identity::Nothing => Vec::new(),
            Identity::Columns(positions) if !key_is_logged => key::columns_at(table, positions),
            _ => key.clone(),
        };
        let sent_where = |wanted: &dyn Fn(usize) -> bool| {
            sent.iter().copied().filter(|&index| wanted(index)).collect::<Vec<_>>()
        };
        let logged_image = sent_where(&|index| columns[index].logged);
        let key_image =
            if key.is_empty() { logged_image.clone() } else { sent_where(&|index| in_key.contains(&index)) };

        let outputs = table.columns.iter().map(|column| &column.data_type.output).enumerate();
        let is_used = |index| [&sent, &key, &delete_key].iter().any(|list| list.contains(&index));
        let versioned = outputs
            .filter(|(index, output)| output.is_versioned() && is_used(*index))
            .map(|(index, output)| (index, output.clone()))
            .collect();

        let mut plan = Self {
            name: table.name.clone(),
            partition: table.partition.clone(),
            identity: table.identity.clone(),
            before: settings.before.of(&names, host)?,
            after: settings.after.of(&names, host)?,
            relation: settings.record_relation.then(|| Box::new(Relation::of(table, &columns, &sent))),
            key_fault: KeyFault::of(table, &key, key_is_logged),
            columns,
            sent,
            key,
            key_is_logged,
            delete_key,
            key_image,
            logged_image,
            published: table.published.clone().map(Box::new),
            storage: table.layout.iter().map(|attribute| attribute.storage).collect(),
            versioned,
            collection: names[0].as_str().into(),
            source,
            topic: settings.naming.table_topic(&table.name),
            warned: Cell::new(false),
            inner_types: table.columns.iter().map(|column| inner_types(&column.data_type)).sum(),
        };
        plan.check_field_names()?;
        plan.settle_partial_images(&in_key, settings, host);
        Ok(plan)
    }

    fn check_field_names(&self) -> Result<()> {
        let mut seen = FxHashMap::default();
        for column in self.sent.iter().chain(&self.key).map(|&index| &self.columns[index]) {
            if let Some(other) =
                seen.insert(&column.field, &column.name).filter(|other| **other != column.name)
            {
                return Err(Error::option(
                    format!(
                        "columns \"{other}\" and \"{}\" of table {} would have the same name",
                        column.name, self.name
                    ),
                    "Pass field.name.adjustment.mode=avro_unicode, or exclude one of them.",
                ));
            }
        }
        Ok(())
    }

    /// Decides what stands in for the columns that an image lacks, and so which columns a schema can require.
    fn settle_partial_images(&mut self, key: &FxHashSet<usize>, settings: &Settings, host: &dyn Host) {
        let fills = self.fills(settings);
        let before_is_whole = match self.before {
            BeforeImage::Available | BeforeImage::Full => {
                fills || !matches!(self.identity, Identity::Columns(_))
            }
            _ => false,
        };
        let whole = before_is_whole
            && self.after == AfterImage::Full
            && settings.unavailable != UnavailableMode::Omit;
        for (index, column) in self.columns.iter_mut().enumerate() {
            let in_key = key.contains(&index);
            // A made-up key would point a consumer at the wrong row.
            let unknown_key = in_key && !column.logged && self.identity != Identity::Nothing;
            let always_there = whole || (in_key && !unknown_key);
            column.required = column.not_null && always_there;
            if fills && !column.logged && !unknown_key {
                column.make_fill(settings, host);
            }
            if !always_there {
                // A converter would put it in where an image leaves the column out.
                column.default = None;
            }
        }
    }

    pub(crate) fn fills(&self, settings: &Settings) -> bool {
        settings.fill_before && self.before == BeforeImage::Available
    }

    /// Whether a snapshot or backfill sends the row: a publication's filter may leave it out.
    pub fn takes_existing(&self, tuple: &[u8]) -> bool {
        self.published.as_ref().is_none_or(|published| published.takes_existing(tuple))
    }

    /// The attributes that a publication's filters read.
    pub fn filtered_positions(&self) -> impl Iterator<Item = usize> {
        let rules = self.published.iter().flat_map(|published| &published.rules);
        rules.flat_map(|rule| &rule.filter).flat_map(|filter| filter.positions()).copied()
    }

    #[inline]
    pub(crate) fn takes(&self, operation: Operation, tuple: Option<&[u8]>) -> bool {
        self.published.as_ref().is_none_or(|published| published.takes(operation, tuple))
    }

    /// Estimates the memory that it takes. Enum labels are shared, and do not count.
    pub fn bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(ColumnPlan::bytes).sum();
        size_of::<Self>()
            + self.collection.len()
            + self.topic.len()
            + columns
            + self.inner_types * INNER_TYPE_BYTES
    }

    /// The names of the sent columns that have no mask.
    pub fn columns_in_clear(&self) -> impl Iterator<Item = &str> {
        let sent = self.sent.iter().map(|&index| &self.columns[index]);
        sent.filter(|column| column.mask.is_none()).map(|column| column.name.as_str())
    }

    /// What patterns may call the table.
    pub fn names(&self) -> Vec<String> {
        capture::qualified_names(&self.name, self.partition.as_ref())
    }

    /// The table whose replica identity counts.
    pub fn leaf(&self) -> &TableName {
        self.partition.as_ref().unwrap_or(&self.name)
    }

    /// A sent column's index.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.sent.iter().copied().find(|&index| self.columns[index].field == name)
    }

    pub(crate) fn describe_column(&self, index: usize) -> String {
        format!("column \"{}\" of table {}", self.columns[index].name, self.name)
    }
}

fn inner_types(data_type: &Type) -> usize {
    match &data_type.kind {
        TypeKind::Array { element, .. } => 1 + inner_types(element),
        TypeKind::Composite { fields, .. } => {
            fields.iter().map(|field| 1 + inner_types(&field.data_type)).sum()
        }
        _ => 0,
    }
}
