//! Renames the copy's tables as the source has, and retires those that it captures no longer.

use std::collections::{BTreeMap, HashMap, HashSet};

use postgres_protocol::escape::escape_identifier as quoted;
use tracing::warn;

use super::super::Ddl;
use super::super::state::{CopiedTable, State};
use super::{CopyTable, Statement, run};
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::definitions::{CatalogTable, TableDefinition};

const MAX_NAME_BYTES: usize = 63;

/// Appends a suffix to as much of a name as PostgreSQL would keep.
pub fn spare_name(name: &str, suffix: &str) -> String {
    format!("{}{suffix}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - suffix.len())])
}

pub struct Names<'a> {
    pub connection: &'a mut Connection,
    pub state: &'a mut State,
    pub ddl: Ddl,
    /// The captured tables.
    pub wanted: &'a BTreeMap<u32, TableDefinition>,
}

impl Names<'_> {
    /// Retires the tables that are not wanted. `left` has those of them that the source still has.
    pub fn retire(&mut self, left: &BTreeMap<u32, CatalogTable>) -> Result<()> {
        let new = self.wanted.values().filter(|table| !self.state.tables.contains_key(&table.oid));
        let inherited: HashSet<_> = new.map(TableDefinition::sql_name).collect();
        let is_unwanted =
            |entry: &&CopiedTable| !entry.is_retired && !self.wanted.contains_key(&entry.definition.oid);
        for entry in self.state.tables.values().filter(is_unwanted).cloned().collect::<Vec<_>>() {
            let (oid, name) = (entry.definition.oid, entry.definition.sql_name());
            // The rows of one that has been attached go on under its parent's name.
            let is_gone = left.get(&oid).is_none_or(|table| table.has_parent);
            let is_inherited = inherited.contains(&name);
            if self.ddl == Ddl::All && is_gone && !is_inherited {
                run(
                    self.connection,
                    self.ddl,
                    &format!("table {name}"),
                    &[Statement::needed(format!("DROP TABLE IF EXISTS {name}"))],
                )?;
                self.state.remove_table(self.connection, oid)?;
                continue;
            }
            if !is_inherited {
                warn!(
                    hint = format!("To remove it, run DROP TABLE {name}; in the copy's database."),
                    "the copy keeps table {name} as it is: the source has dropped it, or captures it no longer"
                );
            }
            self.state.put_table(self.connection, CopiedTable { is_retired: true, ..entry })?;
        }
        Ok(())
    }

    /// Gives the wanted tables their present names, and lists those whose rows must be compared because of it.
    pub fn rename(&mut self) -> Result<Vec<u32>> {
        let unwanted = self.state.tables.iter().filter(|(oid, _)| !self.wanted.contains_key(oid));
        let holders: HashMap<_, _> =
            unwanted.map(|(oid, entry)| (entry.definition.sql_name(), *oid)).collect();
        let old_name = |new: &TableDefinition| Some(self.state.tables.get(&new.oid)?.definition.sql_name());
        let renamed: Vec<_> = self
            .wanted
            .values()
            .filter(|new| old_name(new).is_some_and(|old| old != new.sql_name()))
            .collect();
        let (targets, mut due): (HashSet<_>, _) =
            (renamed.iter().map(|new| new.sql_name()).collect(), Vec::new());
        if self.ddl != Ddl::None {
            for new in &renamed {
                let old = self.state.tables[&new.oid].definition.clone();
                if targets.contains(&old.sql_name()) || old.schema != new.schema {
                    self.move_to(
                        old.oid,
                        &old.schema,
                        &spare_name(&old.name, &format!("_renamed_{}", old.oid)),
                    )?;
                }
            }
        }
        for new in renamed {
            self.state.check_unclaimed(self.connection, &new.sql_name())?;
            if let Some(&holder) = holders.get(&new.sql_name()) {
                if self.ddl == Ddl::None {
                    self.state.remove_table(self.connection, holder)?;
                } else {
                    self.move_to(holder, &new.schema, &spare_name(&new.name, &format!("_dropped_{holder}")))?;
                }
            }
            due.extend((!self.move_to(new.oid, &new.schema, &new.name)?).then_some(new.oid));
        }
        Ok(due)
    }

    /// Renames a table and its key. False if the copy lacks it, or under `none` has a table of the new name.
    fn move_to(&mut self, oid: u32, schema: &str, name: &str) -> Result<bool> {
        let mut entry = self.state.tables[&oid].clone();
        let old = entry.definition.clone();
        (entry.definition.schema, entry.definition.name) = (schema.into(), name.into());
        let new_name = entry.definition.sql_name();
        let is_done = self.ddl == Ddl::None && CopyTable::find(self.connection, &new_name)?.is_some();
        let table = CopyTable::find(self.connection, &old.sql_name())?.filter(|_| !is_done);
        if let Some(table) = &table {
            let mut statements = Vec::new();
            if old.schema != schema {
                statements.extend(Statement::for_schema(self.connection, schema)?);
                statements.push(Statement::needed(format!(
                    "ALTER TABLE {} SET SCHEMA {}",
                    table.name,
                    quoted(schema)
                )));
            }
            if old.name != name {
                let moved = format!("{}.{}", quoted(schema), quoted(&old.name));
                statements.push(Statement::needed(format!("ALTER TABLE {moved} RENAME TO {}", quoted(name))));
            }
            let key_name = spare_name(name, "_pkey");
            if let Some(key) = table
                .primary_key()
                .filter(|key| key.name == spare_name(&old.name, "_pkey") && key.name != key_name)
            {
                let action = format!("RENAME CONSTRAINT {} TO {}", quoted(&key.name), quoted(&key_name));
                statements.push(Statement::optional(format!("ALTER TABLE {new_name} {action}")));
            }
            run(self.connection, self.ddl, &format!("table {new_name}"), &statements)?;
        }
        self.state.put_table(self.connection, entry)?;
        Ok(table.is_some())
    }
}
