//! Notes which columns a feed hides, and under which names, so that its rules outlast renames.
//!
//! That happens when the feed is made or altered, and for a later column before the command that could lose it.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wal2cdc_core::Result;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{FormerNames, Settings};

use crate::pg::catalog::inheritance::descendants;
use crate::pg::fmgr::ddl::Renaming;
use crate::pg::fmgr::spi::{self, Latest};
use crate::pg::locks::{Lock, Mode};
use crate::pg::server::Server;
use crate::pg::snapshot;
use crate::plugin::feed_table::find_feed;

const USERS_TABLES: &str = "SELECT c.oid, nspname::text, relname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'm', 'f') AND relpersistence <> 't' AND NOT relispartition";

/// The columns of the tables $1, or column $2 alone. With $3, each also as its ancestors have it.
const COLUMNS: &str = "
    WITH RECURSIVE lineage (member, named) AS (
        SELECT oid, oid FROM unnest($1) oid
        UNION SELECT member, inhparent FROM lineage JOIN pg_inherits ON inhrelid = named WHERE $3
    )
    SELECT nspname::text, relname::text, a.attname::text, named, a.attnum::int,
           member, own.attnum::int, t.typcategory IN ('S', 'E')
    FROM lineage JOIN pg_class c ON c.oid = named JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = named AND a.attnum > 0 AND NOT a.attisdropped AND a.attname = coalesce($2, a.attname)
    JOIN pg_attribute own ON own.attrelid = member AND own.attname = a.attname JOIN pg_type t ON t.oid = own.atttypid";

const EXTENSION_MEMBERS: &str = "oid IN (
    SELECT objid FROM pg_depend
    WHERE (classid, refclassid, refobjid, deptype) = ('pg_class'::regclass, 'pg_extension'::regclass, $1, 'e'))";

/// How often one backend looks for the names of dropped tables.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

thread_local! {
    static SWEPT_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The columns whose names are to be noted.
#[derive(Default)]
struct TableColumns {
    tables: Vec<u32>,
    only: Option<String>,
    with_ancestors: bool,
    /// What a rename makes of their schema's name, their table's or their own.
    new_name: [Option<String>; 3],
}

struct FeedRules {
    name: String,
    settings: Settings,
    /// Read directly: a query would make serializable migrations conflict with each other.
    known: FormerNames,
}

/// The feeds of that name, or all. One whose options cannot be read sends nothing, and must not fail a user's command.
fn feeds(latest: &Latest, name: Option<&str>) -> Vec<FeedRules> {
    let names = "SELECT name FROM wal2cdc._feeds WHERE name = coalesce($1, name)";
    let feed = |name: String| {
        let stored = find_feed(&name).ok()??;
        Some(FeedRules {
            settings: Settings::resolve(&stored.options, &name).ok()?,
            known: stored.former_names,
            name,
        })
    };
    latest.query(names, &[&name], |row| row.value(0)).into_iter().filter_map(feed).collect()
}

fn tables_where(latest: &Latest, condition: &str, value: u32) -> Vec<u32> {
    let tables = format!(
        "SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'm', 'f') AND relpersistence <> 't' AND {condition}"
    );
    latest.query(tables, &[&value], |row| row.value(0))
}

impl FeedRules {
    fn store(&self, names: Vec<Value>) {
        let insert = "INSERT INTO wal2cdc._former_names
            SELECT DISTINCT $1, n.*, CASE WHEN later_name IS NOT NULL THEN (SELECT pg_current_wal_insert_lsn() - '0/0') END
            FROM jsonb_to_recordset($2::jsonb) n (relation oid, column_number int2, name text, is_text boolean, later_name text)";
        if !names.is_empty() {
            spi::execute(insert, &[&self.name.as_str(), &Value::from(names).to_string().as_str()]);
        }
    }

    /// A pattern that is too costly for a name fails the feed's reads, and is no reason to fail here.
    fn hides(&self, name: String, server: &Server) -> bool {
        self.settings.hides(&[name], server).unwrap_or(true)
    }

    fn note_columns(&self, latest: &Latest, columns: &TableColumns, server: &Server) -> Result<()> {
        let mut hidden = Vec::new();
        let TableColumns { tables, only, with_ancestors, new_name } = columns;
        latest.scan(COLUMNS, &[tables, &only.as_deref(), with_ancestors], |row| {
            let parts = [0, 1, 2].map(|at| row.value::<String>(at));
            let number = |at| row.value::<i64>(at) as i16;
            let mut names = vec![parts.join(".")];
            names.extend(self.known.behind(&names));
            names.extend(self.known.of(row.value(3), number(4)));
            let (relation, column_number): (u32, _) = (row.value(5), number(6));
            let is_text = row.value::<bool>(7) || self.known.was_text(&names);
            let renamed = || [0, 1, 2].map(|at| new_name[at].as_ref().unwrap_or(&parts[at]).as_str()).join(".");
            let later_name = new_name.iter().any(Option::is_some).then(renamed);
            let noted = self.known.history(relation, column_number).filter(|past| later_name.is_none() && past.was_text >= is_text);
            names.retain(|name| noted.as_ref().is_none_or(|past| !past.names.contains(name)));
            for name in names.into_iter().filter(|name| self.hides(name.clone(), server)) {
                hidden.push(json!({"relation": relation, "column_number": column_number, "name": name, "is_text": is_text, "later_name": later_name}));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if !hidden.is_empty() {
            self.store(hidden);
            sweep();
        }
        Ok(())
    }

    /// Forgets the names that no rule matches any more, which is how a user shows a column again.
    fn forget_unmatched(&self, latest: &Latest, server: &Server) {
        let names = "SELECT DISTINCT name FROM wal2cdc._former_names WHERE feed = $1 AND column_number > 0";
        let mut names: Vec<String> = latest.query(names, &[&self.name.as_str()], |row| row.value(0));
        names.retain(|name| !self.hides(name.clone(), server));
        let forget =
            "DELETE FROM wal2cdc._former_names WHERE feed = $1 AND name = ANY ($2) AND column_number > 0";
        spi::execute(forget, &[&self.name.as_str(), &names.iter().map(String::as_str).collect::<Vec<_>>()]);
    }

    /// Notes the tables that the lists capture, for [`renamed_tables`].
    fn note_tables(&self, latest: &Latest, server: &Server) {
        spi::execute(
            "DELETE FROM wal2cdc._former_names WHERE feed = $1 AND column_number = 0",
            &[&self.name.as_str()],
        );
        if !self.settings.has_table_lists() {
            return;
        }
        let tables = latest.query(USERS_TABLES, &[], |row| (row.value::<u32>(0), name_at(row, 1)));
        let captured = tables.into_iter().filter(|(_, name)| self.captures(name, server));
        let noted = |(oid, name): (u32, TableName)| json!({"relation": oid, "column_number": 0, "name": name.to_string(), "is_text": false});
        self.store(captured.map(noted).collect());
    }

    fn captures(&self, table: &TableName, server: &Server) -> bool {
        self.settings.captures(table, None, server).unwrap_or(true)
    }
}

/// Forgets dropped tables, so that a job that swaps tables leaves nothing to pile up. It waits for nobody.
///
/// A backlog may still have a table's rows, so its names are first only marked. Of each rename, the newest row stays.
/// So does the newest that says that a name was a text column's, for as long as a column has that name.
fn sweep() {
    if snapshot::is_kept_by_transaction() || SWEPT_AT.get().is_some_and(|at| at.elapsed() < SWEEP_INTERVAL) {
        return;
    }
    SWEPT_AT.set(Some(Instant::now()));
    let forget = "DELETE FROM wal2cdc._former_names WHERE ctid = ANY (ARRAY(
        SELECT f.ctid FROM wal2cdc._former_names f JOIN pg_replication_slots ON slot_name = feed AND restart_lsn > gone_at
        WHERE (later_name IS NULL OR EXISTS (
            SELECT FROM wal2cdc._former_names newer WHERE (newer.feed, newer.name, newer.later_name) = (f.feed, f.name, f.later_name)
            AND newer.renamed_at_lsn > f.renamed_at_lsn AND newer.renamed_at_lsn < restart_lsn - '0/0'))
        AND (NOT is_text OR EXISTS (
            SELECT FROM wal2cdc._former_names newer WHERE (newer.feed, newer.name) = (f.feed, f.name) AND newer.is_text
            AND (newer.gone_at IS NULL OR (newer.gone_at, newer.ctid) > (f.gone_at, f.ctid))
        ) OR NOT EXISTS (
            SELECT FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
            WHERE starts_with(f.name, (nspname || '.' || relname || '.') COLLATE \"default\")
              AND f.name = (nspname || '.' || relname || '.' || attname) COLLATE \"default\"))
        FOR UPDATE OF f SKIP LOCKED))";
    spi::execute(forget, &[]);
    let mark =
        "UPDATE wal2cdc._former_names SET gone_at = pg_current_wal_insert_lsn() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM wal2cdc._former_names f
        WHERE gone_at IS NULL AND column_number > 0 AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)
        FOR UPDATE SKIP LOCKED))";
    spi::execute(mark, &[]);
}

fn name_at(row: &spi::Row, column: usize) -> TableName {
    TableName { schema: row.value(column), table: row.value(column + 1) }
}

/// Brings a feed's former names up to date, after it was made, restored, altered or dropped.
pub fn note_feed(name: &str, lists_changed: bool) -> Result<()> {
    let server = Server::new();
    spi::with_latest_snapshot(|latest| {
        let Some(feed) = feeds(latest, Some(name)).pop() else {
            spi::execute("DELETE FROM wal2cdc._former_names WHERE feed = $1", &[&name]);
            return Ok(());
        };
        feed.forget_unmatched(latest, &server);
        if lists_changed {
            feed.note_tables(latest, &server);
        }
        if !feed.settings.has_column_rules() {
            return Ok(());
        }
        let tables = tables_where(latest, "oid >= $1", 16384);
        feed.note_columns(latest, &TableColumns { tables, ..TableColumns::default() }, &server)
    })?;
    sync_trigger();
    Ok(())
}

/// Keeps the event trigger for as long as a feed has a mask or an exclusion.
///
/// A transaction that changes a feed has written to the table of names. So the trigger goes only if nobody else has.
pub fn sync_trigger() {
    let is_needed = || {
        spi::with_latest_snapshot(|latest| feeds(latest, None))
            .iter()
            .any(|feed| feed.settings.has_column_rules())
    };
    let names = "SELECT 'wal2cdc._former_names'::regclass::oid FROM pg_event_trigger WHERE evtname = 'wal2cdc_renames'";
    match spi::with_latest_snapshot(|latest| latest.query(names, &[], |row| row.value(0))).pop() {
        None if is_needed() => spi::execute("SELECT wal2cdc._make_rename_trigger()", &[]),
        Some(names) if !is_needed() && Lock::Table(names, Mode::Share).try_acquire() && !is_needed() => {
            spi::execute("SELECT wal2cdc._drop_rename_trigger()", &[])
        }
        _ => 0,
    };
}

/// Notes the names that a user's command is about to change. It locks none of their tables, and writes only if a rule
/// matches.
pub fn note_before(command: Renaming) -> Result<()> {
    let server = Server::new();
    let family = |table| [table].into_iter().chain(descendants(table)).collect();
    spi::with_latest_snapshot(|latest| {
        let typed = |composite| {
            let of_type = "reloftype = (SELECT reltype FROM pg_class WHERE oid = $1)";
            tables_where(latest, of_type, composite).into_iter().flat_map(family).collect()
        };
        let renamed = |tables, only, new_name| TableColumns { tables, only, with_ancestors: false, new_name };
        let columns = match command {
            Renaming::Schema(schema, new) => {
                renamed(tables_where(latest, "relnamespace = $1", schema), None, [Some(new), None, None])
            }
            Renaming::Move(table, new) => renamed(vec![table], None, [Some(new), None, None]),
            Renaming::MoveExtension(extension, new) => {
                renamed(tables_where(latest, EXTENSION_MEMBERS, extension), None, [Some(new), None, None])
            }
            Renaming::Table(table, new) => renamed(vec![table], None, [None, Some(new), None]),
            Renaming::Column(table, old, new) => renamed(family(table), Some(old), [None, None, Some(new)]),
            Renaming::Attribute(composite, old, new) => {
                renamed(typed(composite), Some(old), [None, None, Some(new)])
            }
            Renaming::Retype(table) => TableColumns { tables: family(table), ..TableColumns::default() },
            Renaming::RetypeAttribute(composite) => {
                TableColumns { tables: typed(composite), ..TableColumns::default() }
            }
            Renaming::Drop(tables) => {
                let lasting = tables.into_iter().flat_map(|table| tables_where(latest, "oid = $1", table));
                TableColumns { tables: lasting.collect(), ..TableColumns::default() }
            }
            Renaming::Detach(table) => {
                TableColumns { tables: family(table), with_ancestors: true, ..TableColumns::default() }
            }
        };
        if columns.tables.is_empty() {
            return Ok(());
        }
        let mut hiding = feeds(latest, None).into_iter().filter(|feed| feed.settings.has_column_rules());
        hiding.try_for_each(|feed| feed.note_columns(latest, &columns, &server))
    })
}

/// Lists each table that the feed's lists captured and that has lost its name, with whether they still do.
pub fn renamed_tables(name: &str) -> Vec<Value> {
    let renamed = "SELECT f.name, relation, nspname::text, relname::text FROM wal2cdc._former_names f
        LEFT JOIN pg_class c ON c.oid = relation LEFT JOIN pg_namespace n ON n.oid = relnamespace
        WHERE feed = $1 AND column_number = 0 AND f.name IS DISTINCT FROM (nspname || '.' || relname) COLLATE \"default\"";
    let server = Server::new();
    spi::with_latest_snapshot(|latest| {
        let Some(feed) = feeds(latest, Some(name)).pop() else { return Vec::new() };
        let tables = latest
            .query(renamed, &[&name], |row| (row.value::<String>(0), row.value::<u32>(1), name_at(row, 2)));
        let describe = |(former, relation, present): (String, u32, TableName)| {
            let is_lost = !present.table.is_empty() && !feed.captures(&present, &server);
            json!({"former": former, "relation": relation, "is_lost": is_lost, "has_schema_events": feed.settings.schema_changes})
        };
        tables.into_iter().map(describe).collect()
    })
}
