//! One step of a sync, in the copy's open transaction: the definitions, or one table's rows.

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::escape_identifier;
use tracing::{info, warn};

use super::super::rows::{Pair, Reading};
use super::super::schema::columns::{self, NewColumns};
use super::super::schema::names::Names;
use super::super::schema::{self, CopyTable, Statement, partitions, types};
use super::super::state::{CopiedTable, State};
use super::super::{Ddl, hiding};
use super::{Cut, Extent, StreamFacts};
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::definitions::{self, TableDefinition};
use crate::source::tables::CapturedTable;

/// After this many rows the copy's planner needs new statistics.
const ANALYZED_ROWS: u64 = 1000;

pub struct SyncStep<'a> {
    pub copy: &'a mut Connection,
    pub state: &'a mut State,
    pub ddl: Ddl,
    pub stream: &'a StreamFacts,
}

impl SyncStep<'_> {
    fn run(&mut self, table: &TableDefinition, statements: &[Statement]) -> Result<()> {
        schema::run(self.copy, self.ddl, &format!("table {}", table.table_name().quoted()), statements)
    }

    /// Gives the tables that have become due.
    pub fn follow(
        &mut self,
        cut: &Cut,
        source: &mut Connection,
        due: &BTreeSet<u32>,
    ) -> Result<BTreeSet<u32>> {
        let taken: BTreeSet<_> = cut.tables.values().map(|table| (&table.schema, &table.name)).collect();
        types::make_way(self.copy, self.state, self.ddl, |it| taken.contains(&(&it.schema, &it.name)))?;
        let mut names =
            Names { connection: self.copy, state: self.state, ddl: self.ddl, wanted: &cut.tables };
        names.retire(&cut.left)?;
        let mut found = BTreeSet::from_iter(names.rename()?);
        let is_changed = |oid: &u32| {
            self.state.types.get(oid).is_some_and(|old| types::changes_values(old, &cut.types[oid]))
        };
        let changed: BTreeSet<_> = cut.types.keys().copied().filter(is_changed).collect();
        types::follow(self.copy, self.state, self.ddl, &cut.types, |table| cut.tables.contains_key(&table))?;

        for new in cut.tables.values() {
            let Some(old) = self.state.tables.get(&new.oid).cloned() else { continue };
            let has_changed_type =
                types::with_parts(&cut.types, new.type_oids()).iter().any(|it| changed.contains(&it.oid));
            let mut is_due =
                old.is_retired || has_changed_type || due.contains(&new.oid) || found.contains(&new.oid);
            if !is_settled(&old, new, cut) {
                is_due = is_due || has_other_rows(cut, &old, new, source)?;
                is_due |= self.alter(old, new, source, is_due)?;
            }
            found.extend(is_due.then_some(new.oid));
        }
        Ok(found)
    }

    /// Alters a table's columns, stores its new definition, and says whether its rows may differ now.
    fn alter(
        &mut self,
        old: CopiedTable,
        new: &TableDefinition,
        source: &mut Connection,
        is_due: bool,
    ) -> Result<bool> {
        let mut entry = CopiedTable::new(new, self.stream.rules.sum, Some(&old));
        let Some(table) = CopyTable::find(self.copy, &new.sql_name())? else {
            return self.state.put_table(self.copy, entry).map(|()| true);
        };
        if old.definition.columns != new.columns {
            hiding::warn_of_generated(source, new)?;
        }
        let mut added = NewColumns {
            generations: self.generations(source, new, Some((&old.definition, &table)))?,
            ..NewColumns::default()
        };
        let is_added =
            |number| number > old.definition.last_number && old.definition.column(number).is_none();
        for column in new.columns.iter().filter(|column| !is_due && is_added(column.number)) {
            added.fills.insert(
                column.number,
                definitions::fill(source, old.definition.members.keys().copied(), &column.name)?,
            );
        }
        added.doubt_filled(self.copy, new, &table)?;
        let alteration = columns::alter(&old, new, &table, &added, self.ddl, is_due);
        self.run(new, &alteration.statements)?;
        for column in alteration.kept.iter().filter(|column| !old.kept.contains(column)) {
            warn!(
                hint = format!(
                    "To remove it, run ALTER TABLE {} DROP {}; in the copy's database.",
                    table.name,
                    escape_identifier(column)
                ),
                "the copy keeps column \"{column}\" of table {} with its values: the source sends it no longer",
                table.name
            );
        }
        entry.kept = alteration.kept;
        if table.is_partitioned() && new.members.keys().ne(old.definition.members.keys()) {
            let statements = partitions::add_missing(source, self.copy, new.oid)?;
            self.run(new, &statements)?;
        }
        if !alteration.is_due {
            self.tighten(&entry)?;
        }
        self.state.put_table(self.copy, entry).map(|()| alteration.is_due)
    }

    /// Prints the expressions of the generated columns that the copy is to get anew, and to compute itself.
    fn generations(
        &mut self,
        source: &mut Connection,
        new: &TableDefinition,
        old: Option<(&TableDefinition, &CopyTable)>,
    ) -> Result<BTreeMap<i16, String>> {
        let is_new = |column: &&definitions::ColumnDefinition| {
            old.is_none_or(|(old, table)| {
                old.column(column.number) != Some(column) || table.column(&column.name).is_none()
            })
        };
        let mut found = BTreeMap::new();
        for column in new.columns.iter().filter(|column| column.generation.is_some()).filter(is_new) {
            let Some(generation) = definitions::generation(source, new.oid, column.number)? else { continue };
            if generation.may_use_locale && definitions::locale(source)? != definitions::locale(self.copy)? {
                // Only the plugin is sure to send the values.
                if !self.stream.is_pgoutput && generation.is_stored {
                    continue;
                }
                warn!(
                    hint = "verify tells whether the values differ. If so, give the copy's database the source's locale.",
                    "the copy computes column \"{}\" of table {} under another locale than the source",
                    column.name,
                    new.table_name().quoted()
                );
            }
            found.insert(column.number, generation.sql);
        }
        Ok(found)
    }

    fn tighten(&mut self, entry: &CopiedTable) -> Result<()> {
        let table = CopyTable::get(self.copy, &entry.definition.sql_name())?;
        self.run(&entry.definition, &schema::tighten(entry, &table))
    }

    pub fn sync_table(&mut self, cut: &Cut, oid: u32, extent: Extent, source: &mut Reading) -> Result<u64> {
        let new = &cut.tables[&oid];
        let name = new.sql_name();
        let mut known = self.state.tables.get(&oid).cloned();
        if known.is_none() {
            hiding::warn_of_generated(source.connection, new)?;
            self.state.check_unclaimed(self.copy, &name)?;
            let predecessor = self
                .state
                .tables
                .values()
                .find(|it| (&it.definition.schema, &it.definition.name) == (&new.schema, &new.name));
            if let Some(oid) = predecessor.map(|entry| entry.definition.oid) {
                known = self.state.remove_table(self.copy, oid)?.map(|entry| renumbered(entry, new));
            }
        }
        let found = CopyTable::find(self.copy, &name)?;
        let is_foreign = known.is_none() && found.is_some();
        if let Some(table) = found {
            let mut statements = Vec::from_iter(partitions::detach(self.copy, self.state, &table)?);
            if table.is_partitioned() {
                statements.extend(partitions::add_missing(source.connection, self.copy, oid)?);
            }
            self.run(new, &statements)?;
            let old = known.unwrap_or_else(|| CopiedTable {
                definition: new.clone(),
                is_adopted: true,
                ..CopiedTable::default()
            });
            self.alter(old, new, source.connection, true)?;
        } else {
            let mut statements = Vec::from_iter(Statement::for_schema(self.copy, &new.schema)?);
            statements.extend(schema::create(
                new,
                &self.generations(source.connection, new, None)?,
                self.ddl,
            ));
            self.run(new, &statements)?;
            self.state.put_table(self.copy, CopiedTable::new(new, self.stream.rules.sum, None))?;
        }

        let mut rows = 0;
        if extent == Extent::Rows {
            rows = Pair::new(new, &cut.members[&oid], CopyTable::get(self.copy, &name)?)?
                .repair(source, self.copy, is_foreign)?;
            info!(table = cut.name(oid), rows, "a table of the copy is equal to the source's");
        }
        (source.progress)("building its key".into());
        self.tighten(&self.state.tables[&oid].clone())?;
        if rows >= ANALYZED_ROWS {
            self.copy.execute(&format!("ANALYZE {name}"))?;
        }
        Ok(rows)
    }
}

/// Whether a table's entry needs no change.
pub fn is_settled(entry: &CopiedTable, new: &TableDefinition, cut: &Cut) -> bool {
    let is_current = new.hidden.is_empty() || entry.rules == cut.stream.rules.sum;
    entry.definition == *new && is_current && !entry.is_retired && entry.unchecked_members.is_empty()
}

/// Whether a table may have gained or lost rows, or got other values, without events.
fn has_other_rows(
    cut: &Cut,
    old: &CopiedTable,
    new: &TableDefinition,
    source: &mut Connection,
) -> Result<bool> {
    let was = &old.definition;
    // A rewrite also clears the value that a new column has in the old rows.
    let is_rewrite_shown = cut.stream.shows_rewrites()
        && new.members.keys().eq([&new.oid])
        && new.columns.iter().all(|column| was.column(column.number).is_some());
    let is_kept =
        |(oid, file): (&u32, &u32)| new.members.get(oid).is_some_and(|now| now == file || is_rewrite_shown);
    // What is written to a partition while it is detached, or to a table that a publication has let go, is not sent.
    let was_away = was.links.iter().any(|(oid, writers)| new.links.get(oid) != Some(writers))
        || !was.coverage.is_subset(&new.coverage);
    let is_unclear = cut.stream.is_pgoutput && (was_away || may_have_reused_name(was, new));
    if is_unclear || !was.members.iter().all(is_kept) {
        return Ok(true);
    }
    let is_new = |member: &&CapturedTable| {
        !was.members.contains_key(&member.oid) || old.unchecked_members.contains(&member.oid)
    };
    for member in cut.members[&new.oid].iter().filter(is_new) {
        if new.members[&member.oid] != member.oid || definitions::has_brought_rows(source, member)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a name may have stood for another column than it does now. pgoutput's rows have only names to go by.
fn may_have_reused_name(was: &TableDefinition, new: &TableDefinition) -> bool {
    let is_reused = |column: &definitions::ColumnDefinition| {
        was.columns.iter().any(|it| it.name == column.name && it.number != column.number)
    };
    let is_dropped = |number: i16| new.column(number).is_none() && !new.hidden.contains_key(&number);
    let last_sent = new.columns.last().map_or(0, |column| column.number);
    new.columns.iter().any(is_reused) || (was.last_number + 1..last_sent).any(is_dropped)
}

/// Makes the entry of a table that is gone stand for the one that has taken its name. Columns go by their names.
fn renumbered(mut entry: CopiedTable, new: &TableDefinition) -> CopiedTable {
    let table = &mut entry.definition;
    let number = |column: &definitions::ColumnDefinition| {
        new.columns.iter().find(|it| it.name == column.name).map_or(-column.number, |it| it.number)
    };
    table.primary_key = table.primary_key.iter().filter_map(|old| table.column(*old)).map(number).collect();
    table.columns.iter_mut().for_each(|column| column.number = number(column));
    entry
}
