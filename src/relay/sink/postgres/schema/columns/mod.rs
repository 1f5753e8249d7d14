//! The statements that take a table's columns from one definition to the next.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::{escape_identifier as quoted, escape_literal};

use super::super::Ddl;
use super::super::state::CopiedTable;
use super::create::{declare, set_default};
use super::names::spare_name;
use super::{CopyColumn, CopyTable, Statement};
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::definitions::{ColumnDefinition, Fill, TableDefinition};

const TEXT: u32 = 25;
const VARCHAR: u32 = 1043;

/// What only the source can tell of new columns, by their numbers.
#[derive(Default)]
pub struct NewColumns {
    pub fills: BTreeMap<i16, Fill>,
    pub generations: BTreeMap<i16, String>,
}

impl NewColumns {
    /// Forgets the fill of each that the user has made in the copy already, and has values in.
    pub fn doubt_filled(
        &mut self,
        connection: &mut Connection,
        new: &TableDefinition,
        copy: &CopyTable,
    ) -> Result<()> {
        for (number, fill) in self.fills.iter_mut().filter(|(_, fill)| **fill == Fill::Null) {
            let Some(column) = new.column(*number).and_then(|it| copy.column(&it.name)) else { continue };
            let sql = format!(
                "SELECT FROM {} WHERE {} IS DISTINCT FROM NULL LIMIT 1",
                copy.rows(),
                column.sql_name()
            );
            if !connection.query(&sql)?.is_empty() {
                *fill = Fill::Unknown;
            }
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Alteration {
    pub statements: Vec<Statement>,
    /// Whether the rows may differ from the source's afterwards.
    pub is_due: bool,
    /// See [`CopiedTable::kept`].
    pub kept: Vec<String>,
}

/// Whether a change of type that has not rewritten the table leaves each value's text as it was.
pub fn keeps_text(old_type: u32, new_type: u32) -> bool {
    old_type == new_type || [old_type, new_type].iter().all(|oid| matches!(*oid, TEXT | VARCHAR))
}

/// Works out how to alter the copy's table. A column that the user has altered already, or has typed otherwise, is left.
pub fn alter(
    old: &CopiedTable,
    new: &TableDefinition,
    copy: &CopyTable,
    added: &NewColumns,
    ddl: Ddl,
    is_due: bool,
) -> Alteration {
    let mut planner = Planner {
        table: &copy.name,
        present: copy.columns.iter().map(|column| (column.name.clone(), column)).collect(),
        alteration: Alteration { kept: old.kept.clone(), ..Alteration::default() },
        ddl,
    };
    let was = &old.definition;
    if let Some(key) = copy.primary_key().filter(|key| key.columns == was.names(&was.primary_key))
        && was.primary_key != new.primary_key
    {
        planner.push_unless_none(format!("DROP CONSTRAINT {}", quoted(&key.name)));
    }
    planner.alteration.is_due = is_due || was.row_filters != new.row_filters;
    // Generated columns go first, since they depend on others.
    let mut dropped: Vec<_> =
        was.columns.iter().filter(|column| new.column(column.number).is_none()).collect();
    dropped.sort_by_key(|column| column.generation.is_none());
    for column in dropped {
        // pgoutput cannot tell the values of a column from those of its successor.
        planner.alteration.is_due |= new.columns.iter().any(|it| it.name == column.name);
        planner.drop_column(column);
    }
    let mut pairs: Vec<_> = new.columns.iter().map(|column| (was.column(column.number), column)).collect();
    planner.free_names(&new.columns);
    planner.rename(pairs.iter().filter_map(|(old, new)| Some(((*old)?, *new))).collect());
    // A column cannot be retyped while another is generated from it.
    pairs.sort_by_key(|(old, new)| {
        !(old.is_some_and(|old| old.generation.is_some()) && new.generation.is_none())
    });
    for (old, column) in pairs {
        let (fill, generation) = (added.fills.get(&column.number), added.generations.get(&column.number));
        if ddl == Ddl::None {
            let former = old.or_else(|| was.columns.iter().find(|it| it.name == column.name));
            planner.ask_for_generation(former, column, generation);
        }
        match (old, planner.present.get(&column.name).copied()) {
            (Some(old), Some(present)) => planner.change(old, column, present, generation),
            (None, Some(_)) => {
                planner.alteration.is_due |= fill != Some(&Fill::Null) || !column.is_in_clear()
            }
            (_, None) => planner.add(column, fill.filter(|_| old.is_none()), generation),
        }
    }
    planner.alteration
}

struct Planner<'a> {
    table: &'a str,
    /// The copy's columns, by the names that they have after the statements so far.
    present: BTreeMap<String, &'a CopyColumn>,
    alteration: Alteration,
    ddl: Ddl,
}

impl Planner<'_> {
    fn sql(&self, action: &str) -> String {
        format!("ALTER TABLE {} {action}", self.table)
    }

    fn push(&mut self, action: String) {
        self.alteration.statements.push(Statement::needed(self.sql(&action)));
    }

    /// Adds a statement without which the copy may yet take the rows. Under `none` a refused row then names it.
    fn push_unless_none(&mut self, action: String) {
        if self.ddl != Ddl::None {
            self.push(action);
        }
    }

    fn push_rename(&mut self, from: &str, to: &str) {
        if let Some(column) = self.present.remove(from) {
            self.present.insert(to.into(), column);
            self.push(format!("RENAME {} TO {}", quoted(from), quoted(to)));
        }
    }

    fn spare_name(&self, name: &str, suffix: &str) -> String {
        let names = (1..).map(|count| {
            spare_name(name, &if count == 1 { suffix.into() } else { format!("{suffix}{count}") })
        });
        names.into_iter().find(|name| !self.present.contains_key(name)).unwrap_or_default()
    }

    fn drop_column(&mut self, column: &ColumnDefinition) {
        let (Some(present), name) = (self.present.get(&column.name).copied(), quoted(&column.name)) else {
            return;
        };
        if self.ddl == Ddl::All {
            self.present.remove(&column.name);
            return self.push(format!("DROP {name}"));
        }
        let default = if present.is_generated { "EXPRESSION" } else { "DEFAULT" };
        for (has, what) in [(present.not_null, "NOT NULL"), (present.has_default, default)] {
            self.alteration
                .statements
                .extend(has.then(|| Statement::optional(self.sql(&format!("ALTER {name} DROP {what}")))));
        }
        self.alteration.kept.push(column.name.clone());
    }

    /// Moves kept columns aside whose names the source has given to others.
    fn free_names(&mut self, wanted: &[ColumnDefinition]) {
        for column in wanted {
            let Some(at) = self.alteration.kept.iter().position(|kept| *kept == column.name) else {
                continue;
            };
            self.alteration.kept.remove(at);
            if self.ddl == Ddl::None {
                self.alteration.is_due = true;
            } else if self.present.contains_key(&column.name) {
                let spare = self.spare_name(&column.name, "_dropped");
                self.push_rename(&column.name, &spare);
                self.alteration.kept.push(spare);
            }
        }
    }

    fn rename(&mut self, pairs: Vec<(&ColumnDefinition, &ColumnDefinition)>) {
        let mut moves: Vec<_> = pairs.iter().map(|(old, new)| (old.name.clone(), &new.name)).collect();
        moves.retain(|(from, to)| from != *to && self.present.contains_key(from));
        // Under `none` nothing tells whether the user has exchanged two names already, so the rows are compared.
        let is_taken = |(_, to): &(String, &String)| self.present.contains_key(*to);
        if self.ddl == Ddl::None && moves.iter().all(is_taken) {
            self.alteration.is_due |= !moves.is_empty();
            return;
        }
        let targets: BTreeSet<_> = moves.iter().map(|(_, to)| *to).collect();
        for (from, _) in moves.iter_mut().filter(|(from, _)| targets.contains(from)) {
            let spare = self.spare_name(from, "_renamed");
            self.push_rename(from, &spare);
            *from = spare;
        }
        moves.iter().for_each(|(from, to)| self.push_rename(from, to));
    }

    fn add(&mut self, column: &ColumnDefinition, fill: Option<&Fill>, generation: Option<&String>) {
        let (name, plain) = (quoted(&column.name), format!("ADD {}", declare(column, None)));
        let fill = fill.filter(|_| column.is_in_clear()).unwrap_or(&Fill::Unknown);
        self.alteration.is_due |= *fill == Fill::Unknown;
        match (generation, fill) {
            (Some(_), _) => {
                let generated = Statement::needed(self.sql(&format!("ADD {}", declare(column, generation))));
                self.alteration.statements.push(generated.or(self.sql(&plain)));
            }
            (None, Fill::Value(value)) => {
                self.push(format!("{plain} DEFAULT {}", escape_literal(value).trim_start()));
                self.push_unless_none(format!("ALTER {name} DROP DEFAULT"));
            }
            (None, _) => self.push(plain),
        }
        if column.default.is_some() {
            self.alteration.statements.push(Statement::optional(self.sql(&set_default(column))));
        }
    }

    fn change(
        &mut self,
        old: &ColumnDefinition,
        new: &ColumnDefinition,
        present: &CopyColumn,
        generation: Option<&String>,
    ) {
        let (name, keeps_values) =
            (quoted(&new.name), keeps_text(old.type_oid, new.type_oid) && old.masks == new.masks);
        self.alteration.is_due |= !keeps_values;
        if self.ddl == Ddl::None {
            return;
        }
        let is_retyped =
            (old.type_oid, old.modifier, old.is_text) != (new.type_oid, new.modifier, new.is_text);
        if present.is_generated
            && old.generation.is_some()
            && (is_retyped || old.generation != new.generation)
        {
            if generation.is_some() {
                self.push(format!("DROP {name}"));
                return self.add(new, None, generation);
            }
            self.push(format!("ALTER {name} DROP EXPRESSION"));
            self.alteration.is_due = true;
        }
        if present.not_null && old.not_null && !new.not_null {
            self.alteration
                .statements
                .push(Statement::optional(self.sql(&format!("ALTER {name} DROP NOT NULL"))));
        }
        // A type that has been renamed or replaced is no longer called what it was.
        let is_as_made = present.type_name == old.type_name || old.type_name.contains('.');
        let is_retyped = is_retyped && is_as_made && present.type_name != new.type_name;
        if is_retyped {
            self.retype(old, new, keeps_values);
        }
        if old.default != new.default || (is_retyped && new.default.is_some()) {
            self.alteration.statements.push(Statement::optional(self.sql(&set_default(new))));
        }
    }

    /// Under `none`, asks for a change of a column that the copy still computes as the source once did. No row would be
    /// refused for it.
    fn ask_for_generation(
        &mut self,
        old: Option<&ColumnDefinition>,
        new: &ColumnDefinition,
        generation: Option<&String>,
    ) {
        if !old.is_some_and(|old| old.generation.is_some() && old.generation != new.generation) {
            return;
        }
        self.alteration.is_due = true;
        let (name, present) =
            (quoted(&new.name), self.present.get(&new.name).and_then(|it| it.generation.as_ref()));
        match generation {
            _ if present.is_none() || present == generation => {}
            Some(_) => self.push(format!("DROP {name}, ADD {}", declare(new, generation))),
            None => self.push(format!("ALTER {name} DROP EXPRESSION")),
        }
    }

    /// Values that do not convert are given up, since the table is due. A default that the source lacks is the user's, and
    /// stays if it can.
    fn retype(&mut self, old: &ColumnDefinition, column: &ColumnDefinition, keeps_values: bool) {
        let (name, to) = (quoted(&column.name), &column.type_name);
        let (retype, converted) = (format!("ALTER {name} TYPE {to}"), format!("{name}::text::{to}"));
        let strip = self.sql(&format!("ALTER {name} DROP IDENTITY IF EXISTS, ALTER {name} DROP DEFAULT"));
        let using = |value: &str| self.sql(&format!("{retype} USING {value}"));
        let mut ways = Vec::from_iter(match keeps_values {
            true => Some(self.sql(&retype)),
            false => old.default.is_none().then(|| using(&converted)),
        });
        ways.push(format!("{strip}; {}", using(&converted)));
        if self.alteration.is_due {
            ways.push(format!("{strip}, ALTER {name} DROP NOT NULL; {}", using("NULL")));
            ways.push(format!("DELETE FROM {}; {strip}; {}", self.table, using("NULL")));
        }
        self.alteration.statements.push(Statement { ways, is_needed: true });
    }
}
