//! Schema events, found by comparing what pgoutput says of a table with what it said before.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use wal2cdc_core::model::{TableName, Type};
use wal2cdc_core::plan::Plan;
use wal2cdc_core::schema_change::{
    ChangeType, ColumnDefinition, ColumnDetails, ColumnTypes, Notice, Reason, TableDefinition,
};

use super::catalog::Catalog;
use super::describe::Sources;
use super::host::refused;
use super::memory::{Description, ParentName};
use crate::error::Result;

/// A table's schema and name, its columns, and its primary key's columns.
#[derive(Serialize, Deserialize)]
pub struct Outline(String, String, Vec<OutlineColumn>, Vec<String>);

/// A column's name, type and modifier, and its number or 0.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OutlineColumn(String, u32, i32, i16);

/// An event, with the names of its columns' types.
pub struct SchemaEvent {
    pub notice: Notice,
    type_names: HashMap<String, String>,
}

impl ColumnTypes for SchemaEvent {
    fn name(&self, column: &ColumnDefinition) -> String {
        self.type_names.get(&column.name).cloned().unwrap_or_default()
    }

    fn read(&self, _: &ColumnDefinition) -> Option<Type> {
        None
    }
}

impl Outline {
    /// Outlines the table whose name the events carry. Generated columns are left out, since not every server sends them.
    pub fn of(sources: &Sources, description: &Description, root: Option<&ParentName>) -> Self {
        let name = root.map_or_else(|| sources.relation.name.clone(), ParentName::name);
        let column = |position: usize| {
            let (source, number) = (&sources.columns[position], sources.number(position, root));
            let is_own = root.is_some() && description.lineage.is_inherited && number.is_none();
            let column = &source.column;
            (!source.is_generated() && !is_own).then(|| {
                OutlineColumn(column.name.clone(), column.type_oid, column.modifier, number.unwrap_or(0))
            })
        };
        let columns = sources.order(root).into_iter().filter_map(column).collect();
        // Children need not share their root's key.
        let inherited =
            root.filter(|_| description.lineage.is_inherited).and_then(|root| sources.ancestor(root));
        let key = inherited.map_or_else(|| sources.primary_key(description), |root| root.primary_key.clone());
        Self(name.schema, name.table, columns, key)
    }

    fn name(&self) -> TableName {
        TableName { schema: self.0.clone(), table: self.1.clone() }
    }

    /// The numbers are left out, since those of a dropped table are not known.
    fn checksum(&self) -> u32 {
        let columns: Vec<_> = self.2.iter().map(|column| (&column.0, column.1, column.2)).collect();
        crc32fast::hash(&serde_json::to_vec(&(&self.0, &self.1, columns, &self.3)).unwrap_or_default())
    }

    pub fn remember(&self, description: &mut Description) {
        (description.checksum, description.outline) =
            (Some(self.checksum()), serde_json::to_string(self).ok());
    }

    /// Gives the event that leads from an earlier description of table `oid` to this, if readers can see a change.
    pub fn event(
        &self,
        oid: u32,
        earlier: &Description,
        sources: &Sources,
        root: Option<&ParentName>,
        plan: &Plan,
        catalog: &mut Catalog,
    ) -> Result<Option<SchemaEvent>> {
        if earlier.checksum == Some(self.checksum()) {
            return Ok(None);
        }
        let sent = plan.sent.iter().map(|&index| plan.columns[index].position);
        let define = |position: usize| {
            let source = &sources.columns[position];
            ColumnDefinition {
                number: sources.number(position, root).unwrap_or(-1 - position as i16),
                name: source.column.name.clone(),
                type_oid: source.column.type_oid,
                modifier: source.column.modifier,
                not_null: source.live().is_some_and(|it| it.not_null),
                generated: source.is_generated(),
                implied: source.live().is_none_or(|it| it.not_null || it.default.is_some()),
                ..ColumnDefinition::default()
            }
        };
        let mut notice = Notice {
            change: if earlier.checksum.is_some() { ChangeType::Alter } else { ChangeType::Create },
            table: TableDefinition {
                oid,
                name: self.name(),
                columns: sent.map(define).collect(),
                ..Default::default()
            },
            key: self.3.clone(),
            previous_name: None,
            details: BTreeMap::new(),
            partitions: Vec::new(),
            reasons: BTreeSet::new(),
            rekeyed: false,
            captured: true,
        };
        match earlier.outline.as_deref().and_then(|json| serde_json::from_str::<Self>(json).ok()) {
            Some(old) => self.compare(old, sources, &mut notice)?,
            // Only the checksum was stored, so anything may have changed.
            None => notice
                .reasons
                .extend(earlier.checksum.iter().flat_map(|_| [Reason::Columns, Reason::Rewrite])),
        }
        if notice.change == ChangeType::Alter && notice.reasons.is_empty() {
            return Ok(None);
        }
        let columns = &notice.table.columns;
        let names =
            catalog.type_names(&columns.iter().map(|it| (it.type_oid, it.modifier)).collect::<Vec<_>>())?;
        let type_names = columns.iter().map(|column| column.name.clone()).zip(names).collect();
        Ok(Some(SchemaEvent { notice, type_names }))
    }

    fn compare(&self, old: Self, sources: &Sources, notice: &mut Notice) -> Result<()> {
        let Notice { table, details, reasons, .. } = notice;
        let is_same = |old: &OutlineColumn, name: &str, number: i16| {
            if old.3 > 0 && number > 0 { old.3 == number } else { old.0 == name }
        };
        for column in table.columns.iter().filter(|column| !column.generated) {
            let Some(was) = old.2.iter().find(|was| is_same(was, &column.name, column.number)) else {
                reasons.insert(Reason::Columns);
                reasons.extend(column.implied.then_some(Reason::Default));
                reasons.extend(old.2.iter().any(|was| was.0 == column.name).then_some(Reason::Replace));
                continue;
            };
            if was.0 != column.name {
                reasons.insert(Reason::Columns);
                let previous_name = Some(was.0.clone());
                details.insert(column.number, ColumnDetails { previous_name, ..ColumnDetails::default() });
            }
            // Whether the values were computed anew does not show.
            if (was.1, was.2) != (column.type_oid, column.modifier) {
                reasons.extend([Reason::Columns, Reason::Rewrite]);
            }
        }
        for dropped in old.2.iter().filter(|was| !self.2.iter().any(|new| is_same(was, &new.0, new.3))) {
            let (name, context) = (format!("{}.{}", old.name(), dropped.0), sources.context);
            let was_sent = context.settings.columns.allows(&name, &context.host).map_err(refused)?;
            reasons.extend(was_sent.then_some(Reason::Columns));
        }
        let former = |name: &String| {
            let new = self.2.iter().find(|new| new.0 == *name)?;
            Some(&old.2.iter().find(|was| is_same(was, name, new.3))?.0)
        };
        notice.rekeyed =
            !old.3.is_empty() && !self.3.is_empty() && self.3.iter().map(former).ne(old.3.iter().map(Some));
        notice.previous_name = Some(old.name()).filter(|name| *name != self.name());
        notice.reasons.extend((old.3 != self.3 || notice.rekeyed).then_some(Reason::Key));
        notice.reasons.extend(notice.previous_name.is_some().then_some(Reason::Name));
        Ok(())
    }
}
