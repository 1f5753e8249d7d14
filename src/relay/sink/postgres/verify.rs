//! Compares the copy with its source under two snapshots that the relay has taken at one position.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_literal;

use super::rows::{Difference, Pair, Reading};
use super::schema::{CopyTable, types};
use super::session::of_copy;
use super::sink::PostgresSink;
use super::source::SourceCatalog;
use super::state::{Checkpoint, CopiedTable, State};
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::definitions::{self, Members};
use crate::source::tables::TableReader;

pub struct Verifier {
    copy: Connection,
    state: State,
    today: SourceCatalog,
    /// `None` until the first comparison.
    members: Option<Members>,
}

impl Verifier {
    pub fn new(sink: &PostgresSink, source_id: &str, snapshot: &str) -> Result<Self> {
        let mut copy = sink.connect()?;
        let import = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {}",
            escape_literal(snapshot)
        );
        let state =
            copy.execute(&import).and_then(|()| State::read(&mut copy, source_id)).map_err(of_copy)?;
        Ok(Self { copy, state, today: SourceCatalog::new(sink.config.source.clone()), members: None })
    }

    /// Gives the stored position that the snapshot shows.
    pub fn position(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        Ok(Checkpoint::read(&mut self.copy, source_id)
            .map_err(of_copy)?
            .map(|checkpoint| checkpoint.position))
    }

    /// Gives the names of the tables that the copy follows, by the source's oids.
    pub fn tables(&self) -> BTreeMap<u32, String> {
        let live = self.state.tables.iter().filter(|(_, entry)| !entry.is_retired);
        live.map(|(oid, entry)| (*oid, entry.definition.table_name().quoted())).collect()
    }

    /// Lists a table's differences. It fails, as a transient error, if a migration has come after the snapshots.
    pub fn compare(&mut self, table: u32, source: &mut Reading) -> Result<Vec<Difference>> {
        if self.members.is_none() {
            self.members = Some(definitions::group(source.reader.tables(source.connection)?));
        }
        let (entry, members) =
            (self.state.tables[&table].clone(), self.members.as_mut().and_then(|all| all.remove(&table)));
        let members = members.unwrap_or_default();
        if !members.iter().map(|member| &member.oid).all(|oid| entry.definition.members.contains_key(oid))
            || members.len() != entry.definition.members.len()
        {
            return Err(overtaken(&entry));
        }
        self.copy.execute("SAVEPOINT comparison")?;
        let mut compare = || {
            let (name, gone) = (entry.definition.sql_name(), |what: String| Difference {
                kind: what,
                rows: 0,
                keys: Vec::new(),
            });
            let Some(found) = CopyTable::find(&mut self.copy, &name)? else {
                return Ok(vec![gone("the table is missing".into())]);
            };
            match entry.definition.columns.iter().find(|column| found.column(&column.name).is_none()) {
                Some(column) => Ok(vec![gone(format!("column \"{}\" is missing", column.name))]),
                None => Pair::new(&entry.definition, &members, found)?.compare(source, &mut self.copy),
            }
        };
        let compared = compare();
        if !compared.as_ref().is_ok_and(Vec::is_empty) && self.is_overtaken(&entry, source.reader)? {
            return Err(overtaken(&entry));
        }
        let differences = compared?;
        self.copy.execute("ROLLBACK TO comparison; RELEASE comparison").map(|()| differences)
    }

    /// Whether the source's table has been altered since. DDL is not hidden from a snapshot, on either side.
    fn is_overtaken(&mut self, entry: &CopiedTable, reader: &dyn TableReader) -> Result<bool> {
        let (then, known) = (&entry.definition, &self.state.types);
        self.today.read(|source| {
            let mut members = definitions::group(reader.tables(source)?);
            members.retain(|owner, _| *owner == then.oid);
            let is_same = definitions::describe(source, &members)?
                .get(&then.oid)
                .map_or(then.members.is_empty(), |now| now == then);
            let now = definitions::describe_types(source, then.type_oids())?;
            let has_changed = |(oid, new)| known.get(oid).is_none_or(|old| types::changes_values(old, new));
            Ok(!is_same || now.iter().any(has_changed))
        })
    }
}

fn overtaken(entry: &CopiedTable) -> Error {
    Error::transient(format!(
        "table {} was altered after the snapshots were taken",
        entry.definition.table_name().quoted()
    ))
}
