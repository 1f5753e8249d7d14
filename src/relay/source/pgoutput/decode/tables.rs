//! Reads tables with plain queries, and encodes their rows in the relay.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use wal2cdc_core::capture::Decision;
use wal2cdc_core::encode::{Io, MessageSink, Position, Row, Transaction};
use wal2cdc_core::fingerprint::OptionSums;
use wal2cdc_core::host::Host;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::plan::Relation;
use wal2cdc_core::snapshot::{self, Neighbour};

use super::super::publish::PublicationState;
use super::Decoding;
use super::catalog::{Catalog, DatabaseFacts, Parts, TableFacts, TableQuery, Types};
use super::context::Context;
use super::describe::{Routing, Sources};
use super::host::refused;
use super::memory::{Lineage, Memory};
use super::message::TupleValue;
use super::rows::{RowBuffer, TextPlan};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::postgres::{Connection, text_settings};
use crate::source::SourceConfig;
use crate::source::tables::{CapturedTable, Marks, Part, TableReader, sql_name};

/// The server keeps the rows of one `FETCH` until it has them all.
const FETCHED_ROWS: u64 = 5000;
const SENT_BYTES: usize = 128 << 10;

struct Tables {
    decoding: Decoding,
    options: String,
    slot: String,
    publications: Vec<String>,
    database: OnceLock<DatabaseFacts>,
    sums: OnceLock<OptionSums>,
    /// Tells it from other readers.
    identity: Arc<()>,
}

thread_local! {
    /// The context of the last part, and its reader. With long lists it would cost more than a small table's rows.
    static LAST_CONTEXT: Cell<Option<(Arc<()>, Context)>> = const { Cell::new(None) };
}

/// A captured table, ready to be read.
struct Readable {
    plan: TextPlan,
    level: usize,
}

#[derive(Default)]
struct Lines(Vec<u8>);

impl MessageSink for Lines {
    fn send(&mut self, message: &[u8], _: bool) {
        self.0.extend_from_slice(message);
        self.0.push(b'\n');
    }
}

impl Decoding {
    /// Reads the rows that the stream would send.
    pub fn table_reader(&self, config: &SourceConfig, publications: &[String]) -> Arc<dyn TableReader> {
        Arc::new(Tables {
            decoding: self.clone(),
            options: config.plugin.json.clone(),
            slot: config.slot.clone(),
            publications: publications.to_vec(),
            database: OnceLock::new(),
            sums: OnceLock::new(),
            identity: Arc::default(),
        })
    }
}

/// Runs `work`, and then gives up the settings and the locks that it has taken.
fn briefly<T>(connection: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    connection.execute("SAVEPOINT wal2cdc_tables")?;
    let done = work(connection)?;
    connection.execute("ROLLBACK TO wal2cdc_tables; RELEASE wal2cdc_tables").map(|()| done)
}

impl Tables {
    fn context(&self, connection: &mut Connection) -> Result<Context> {
        let settings = Settings::resolve(&Given::from_json(&self.options).map_err(refused)?, &self.slot);
        let settings = Settings { batch_bytes: 0, heartbeat_ms: 0, ..settings.map_err(refused)? };
        let database = match self.database.get() {
            Some(known) => known,
            None => DatabaseFacts::read(connection).map(|facts| self.database.get_or_init(|| facts))?,
        };
        Ok(Context::new(settings, database.clone(), &self.publications, &self.decoding.warnings))
    }

    /// Makes a table's plan. `None` if it is not captured.
    fn open(
        &self,
        facts: &TableFacts,
        types: &mut Types,
        catalog: &mut Catalog,
        context: &Context,
    ) -> Result<Option<Readable>> {
        let Decision::Captured(route) =
            Lineage::of(facts).decide(&facts.name, Some(facts), Routing::Listed, context)?
        else {
            return Ok(None);
        };
        let (level, remembered) = (route.level, self.decoding.descriptions.get(facts.oid));
        let relation = facts.relation(level);
        let mut sources = Sources::new(context, &relation, Some(facts), level, remembered.as_deref(), None);
        sources.borrow_names(catalog, &self.decoding.descriptions)?;
        types.load(catalog, sources.type_oids(), false)?;
        let table = sources.table(&sources.description()?, level, types, &mut Parts::default());
        let plan = TextPlan::compile(&table, context)?;
        sources.check_rules(&table, &plan.plan, catalog)?;
        Ok(Some(Readable { plan, level }))
    }

    fn fingerprint(&self, readable: &Readable, facts: &TableFacts) -> Result<u32> {
        let sums = match self.sums.get() {
            Some(known) => known,
            None => Given::from_json(&self.options)
                .map(|given| self.sums.get_or_init(|| OptionSums::of(&given)))
                .map_err(refused)?,
        };
        // The numbers tell a column from one that was dropped, and had its name and place.
        let selected: HashSet<_> = readable.selected(facts).flatten().collect();
        let numbers = facts.live().filter(|it| selected.contains(&it.name)).map(|it| it.number.to_string());
        let filters = readable.filter_trees(facts).into_iter().map(str::to_owned);
        Ok(sums.fingerprint(&readable.plan.plan, &numbers.chain(filters).collect::<Vec<_>>()))
    }

    /// Lists the captured tables. With `for_snapshot` only those of a first load, which must be readable.
    fn list(&self, connection: &mut Connection, for_snapshot: bool) -> Result<Vec<CapturedTable>> {
        let context = &self.context(connection)?;
        let Context { settings, host, .. } = context;
        let only =
            Given::from_json(&self.options).and_then(|given| given.snapshot_tables()).map_err(refused)?;
        let (mut types, mut ranked) = (context.types(), Vec::new());
        briefly(connection, |connection| {
            let catalog = &mut Catalog::new(connection, context.database.encoding)?;
            let mut oids = Vec::new();
            for table in catalog.list_tables()?.into_iter().filter(|table| !table.is_partitioned) {
                let may_be_captured =
                    table.has_parent || settings.captures(&table.name, None, host).map_err(refused)?;
                oids.extend(may_be_captured.then_some(table.oid));
            }
            for batch in oids.chunks(Catalog::BATCH) {
                for facts in catalog.tables(batch, &context.query())? {
                    let Some(readable) = self.open(&facts, &mut types, catalog, context)? else { continue };
                    let plan = &readable.plan.plan;
                    let is_in_snapshot =
                        only.is_empty() || only.matches_any(&plan.names(), host).map_err(refused)?;
                    if for_snapshot && !is_in_snapshot {
                        continue;
                    } else if for_snapshot {
                        readable.check_privileges(&facts)?;
                    }
                    let in_clear: Vec<_> = plan.columns_in_clear().collect();
                    let columns = facts.live().map(|attribute| attribute.name.clone());
                    let table = CapturedTable {
                        oid: facts.oid,
                        name: facts.name.clone(),
                        event_name: plan.name.clone(),
                        is_in_snapshot,
                        delivery: plan.delivery(settings, host),
                        hidden_columns: columns.filter(|name| !in_clear.contains(&name.as_str())).collect(),
                        key_fault: plan.key_fault,
                        has_partial_moves: snapshot::has_partial_moves(settings, plan),
                        fingerprint: self.fingerprint(&readable, &facts)?,
                        coverage: facts.listings.iter().map(|listing| listing.version).collect(),
                        relation: plan.relation.clone().map(|relation| {
                            let row_filter = Relation::sum_filters(&readable.filter_trees(&facts));
                            Box::new(Relation { row_filter, ..*relation })
                        }),
                    };
                    ranked.push((snapshot::rank(settings, plan, host).map_err(refused)?, table));
                }
            }
            Ok(())
        })?;
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(ranked.into_iter().map(|(_, table)| table).collect())
    }
}

impl TableReader for Tables {
    fn recall(&self, state: Option<serde_json::Value>) -> Result<()> {
        Memory::open(PublicationState::read(state)?.decoder, 0, &self.decoding.descriptions).map(drop)
    }

    fn tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>> {
        self.list(connection, false)
    }

    fn snapshot_tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>> {
        self.list(connection, true)
    }

    fn read(
        &self,
        connection: &mut Connection,
        part: &Part,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<u64> {
        let last = LAST_CONTEXT.take().filter(|(reader, _)| Arc::ptr_eq(reader, &self.identity));
        let mut context = last.map_or_else(|| self.context(connection), |(_, context)| Ok(context))?;
        let (opened, xid) = briefly(connection, |connection| {
            let catalog = &mut Catalog::new(connection, context.database.encoding)?;
            let query = TableQuery { row_filters: true, ..context.query() };
            let facts = catalog.tables(&[part.table.oid], &query)?.pop();
            let facts = facts.ok_or_else(|| overtaken(&part.table.name, "was dropped"))?;
            let readable = self.open(&facts, &mut context.types(), catalog, &context)?;
            Ok((readable.map(|readable| (facts, readable)), catalog.snapshot()?.xmax))
        })?;
        if part.checks_fingerprint {
            let (facts, readable) =
                opened.as_ref().ok_or_else(|| overtaken(&part.table.name, "ceased to be captured"))?;
            if self.fingerprint(readable, facts)? != part.table.fingerprint {
                return Err(overtaken(&part.table.name, "got other columns, masks or filters"));
            }
        }
        let Some((facts, readable)) = opened else { return Ok(0) };
        readable.check_privileges(&facts)?;
        let rows = briefly(connection, |connection| {
            // A filter is parsed under the session's own settings. Rows that a policy hides would be missed in silence.
            connection.execute("SET LOCAL row_security = off")?;
            let query = readable.query(&facts, part.filter.as_deref());
            connection.query_with(&format!("DECLARE wal2cdc_rows NO SCROLL CURSOR FOR {query}"), &[])?;
            connection.execute(&text_settings("LOCAL", context.database.encoding))?;
            check_unchanged(connection, &facts)?;
            encode(connection, &readable.plan, part, xid, &mut context, send)
        });
        LAST_CONTEXT.set(Some((Arc::clone(&self.identity), context)));
        rows
    }
}

impl Readable {
    /// The names of the columns that have values, by position. `None` for those that no record uses.
    fn selected(&self, facts: &TableFacts) -> impl Iterator<Item = Option<String>> {
        let columns = facts.relation(self.level).columns.into_iter().enumerate();
        columns.map(|(position, column)| self.plan.uses(position).then_some(column.name))
    }

    /// The stored row filters, of which a row must meet one. None if all rows are published.
    fn filter_trees<'a>(&self, facts: &'a TableFacts) -> Vec<&'a str> {
        let trees = facts.listings_at(self.level).map(|listing| listing.filter_tree.as_deref());
        let mut trees: Vec<_> = trees.collect::<Option<_>>().unwrap_or_default();
        trees.sort_unstable();
        trees
    }

    /// The names of the columns that the row filters read.
    fn filtered(&self, facts: &TableFacts) -> impl Iterator<Item = String> {
        let owner = self.level.checked_sub(1).and_then(|above| facts.parents().nth(above));
        let name = move |number: i16| match owner {
            Some(owner) => {
                owner.numbers.iter().zip(&owner.columns).find(|(it, _)| **it == number).map(|(_, name)| name)
            }
            None => facts.live().find(|it| it.number == number).map(|it| &it.name),
        };
        let references =
            self.filter_trees(facts).into_iter().flat_map(|tree| tree.split(":varattno ").skip(1));
        references.filter_map(move |rest| name(rest.split(' ').next()?.parse().ok()?).cloned())
    }

    fn check_privileges(&self, facts: &TableFacts) -> Result<()> {
        let may_select = |name: String| facts.live().any(|it| it.name == name && it.may_select);
        let mut used = self.selected(facts).flatten().chain(self.filtered(facts));
        let error = if !facts.may_use_schema || !used.all(may_select) {
            let (table, schema) = (sql_name(&facts.name), escape_identifier(&facts.name.schema));
            Error::fatal(format!("permission denied for table {}", facts.name)).hint(format!(
                "Run GRANT USAGE ON SCHEMA {schema} and GRANT SELECT ON {table} to the relay's role."
            ))
        } else if facts.has_row_security {
            Error::fatal(format!("row-level security would hide rows of table {}", facts.name))
                .hint("Use a role with BYPASSRLS, or leave the table out of the options.")
        } else {
            return Ok(());
        };
        Err(Error { sqlstate: Some(INSUFFICIENT_PRIVILEGE.into()), ..error })
    }

    fn query(&self, facts: &TableFacts, filter: Option<&str>) -> String {
        let columns =
            self.selected(facts).map(|name| name.map_or("NULL".into(), |name| escape_identifier(&name)));
        // A row is published if any publication takes it.
        let listings = facts.listings_at(self.level).map(|listing| listing.row_filter.as_deref());
        let published =
            listings.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).map(|all| all.join(" OR "));
        format!(
            "SELECT {} FROM ONLY {} WHERE ({}) AND ({}\n)",
            columns.collect::<Vec<_>>().join(", "),
            sql_name(&facts.name),
            published.as_deref().unwrap_or("true"),
            filter.unwrap_or("true")
        )
    }
}

fn overtaken(table: &TableName, change: &str) -> Error {
    let error = Error::transient(format!("table {table} {change} after the snapshot was taken"));
    Error { sqlstate: Some("40001".into()), ..error }
}

/// Checks that a locked table is as the snapshot has it. The functions here go by the present.
fn check_unchanged(connection: &mut Connection, facts: &TableFacts) -> Result<()> {
    let (oid, name) = (facts.oid, escape_literal(&sql_name(&facts.name)));
    let names =
        facts.live().map(|it| format!("({}, {})", it.number, escape_literal(&it.name))).collect::<Vec<_>>();
    let row = connection.query_one(&format!(
        "SELECT to_regclass({name})::oid IS DISTINCT FROM '{oid}', pg_relation_filenode('{oid}') IS DISTINCT FROM {}, \
         EXISTS (SELECT FROM (VALUES {}) columns (number, name) WHERE name <> \
          (pg_identify_object_as_address('pg_class'::regclass, '{oid}', number)).object_names[3])",
        facts.file,
        if names.is_empty() { "(0, NULL)".into() } else { names.join(", ") },
    ))?;
    let changes =
        ["was renamed or replaced", "was truncated or rewritten", "had a column renamed or dropped"];
    for (index, change) in changes.into_iter().enumerate() {
        if row.get(index)? {
            return Err(overtaken(&facts.name, change));
        }
    }
    Ok(())
}

/// Fetches the cursor's rows, and sends their records.
fn encode(
    connection: &mut Connection,
    plan: &TextPlan,
    part: &Part,
    xid: u32,
    context: &mut Context,
    send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
) -> Result<u64> {
    let (mut encoder, xid, commit_time) = (context.encoder(), Some(xid), Some(context.host.now()));
    encoder.begin(Transaction { xid, commit_lsn: Some(part.commit_lsn.0), commit_time, origin: None });
    encoder.number_after(part.ordinal);
    let (before, lsn) = match part.marks {
        Marks::Snapshot { before, lsn } => (Some(before), lsn),
        Marks::Incremental => (None, part.commit_lsn),
    };
    let previous = |row: u64| before.map(|before| if row == 0 { before } else { Neighbour::SameTable });
    let (mut buffer, mut lines, mut rows, mut count) =
        (RowBuffer::default(), Lines::default(), Vec::new(), 0);
    let (mut asked, mut fetched) = (0, 0);
    while fetched == asked {
        asked += FETCHED_ROWS;
        connection.start_query(&format!("FETCH {FETCHED_ROWS} FROM wal2cdc_rows"))?;
        while connection.next_rows(&mut rows)? {
            for row in &rows {
                let values = || row.columns().map(|text| text.map_or(TupleValue::Null, TupleValue::Text));
                plan.fill(&mut buffer, values).map_err(|column| plan.refuse(column))?;
                fetched += 1;
                context.host.free_memory();
                if !plan.plan.takes_row(Row::Values(&buffer.row), encoder.settings(), &context.host) {
                    continue;
                }
                let mark = previous(count)
                    .map_or(snapshot::INCREMENTAL, |it| snapshot::mark(it, Neighbour::SameTable));
                let (at, io) =
                    (Position { lsn: lsn.0, xid }, &mut Io { host: &context.host, sink: &mut lines });
                encoder.read(&plan.plan, Row::Values(&buffer.row), mark, at, io).map_err(refused)?;
                count += 1;
                // With a schema each, the records of one read are many times its size.
                if lines.0.len() >= SENT_BYTES {
                    send(std::mem::replace(&mut lines.0, Vec::with_capacity(2 * SENT_BYTES)))?;
                }
            }
            let next = Vec::with_capacity(lines.0.len());
            send(std::mem::replace(&mut lines.0, next))?;
        }
    }
    let io = &mut Io { host: &context.host, sink: &mut lines };
    match previous(count.saturating_sub(1)) {
        Some(previous) => encoder.end_part(previous, io),
        None => drop(encoder.commit(lsn.0, io).map_err(refused)?),
    }
    send(lines.0).map(|()| count)
}
