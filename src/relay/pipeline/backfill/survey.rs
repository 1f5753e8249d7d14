//! Lists the captured tables, and works out which of them have rows that the sink never got.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use postgres_protocol::escape::escape_literal;
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::transform::Delivery;

use super::catalog::{self, Relations};
use super::inventory::{Inventory, Standing};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::postgres::{Connection, Mode};
use crate::source::SourceConfig;
use crate::source::tables::{CapturedTable, TableReader, sql_name};

/// How many of a new table's first rows are asked for their age.
const SAMPLE_ROWS: u32 = 1000;

/// The tables at one moment.
#[derive(Default)]
pub struct TableListing {
    pub fingerprint: String,
    pub relations: Relations,
    pub captured: Vec<CapturedTable>,
}

/// What a survey needs. It runs on a thread and a connection of its own.
#[derive(Clone)]
pub struct Surveyor {
    pub source: SourceConfig,
    pub reader: Arc<dyn TableReader>,
}

/// Reads the encoder's options as the file gives them.
pub fn settings(source: &SourceConfig) -> Result<Settings> {
    Given::from_json(&source.plugin.json)
        .and_then(|given| Settings::resolve(&given, &source.slot))
        .map_err(|error| Error::fatal(&error.message).hint(&error.hint))
}

impl Surveyor {
    /// Lists the tables, and gives each the standing that follows from the one in `basis`.
    pub fn survey(&self, basis: &Inventory) -> Result<(TableListing, BTreeMap<u32, Standing>)> {
        let (settings, connection) =
            (settings(&self.source)?, &mut Connection::open(&self.source.database, Mode::Sql)?);
        connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.execute("SET LOCAL lock_timeout = '1s'")?;
        let listing = TableListing {
            fingerprint: catalog::fingerprint(connection)?,
            relations: catalog::relations(connection)?,
            captured: self.reader.tables(connection)?,
        };
        let sent = listing.captured.iter().filter(|table| table.delivery != Delivery::Dropped);
        let sent: HashMap<_, _> = sent.map(|table| (table.oid, table)).collect();
        // A table that was made under other options may have been streamed past.
        let trusts_new = basis.unsurveyed.is_none_or(|options| options == self.source.plugin.checksum());

        let mut standings = BTreeMap::new();
        for (&oid, relation) in listing.relations.iter().filter(|(_, relation)| !relation.is_partitioned) {
            let Some(table) = sent.get(&oid) else {
                let root = catalog::lineage(&listing.relations, oid)
                    .last()
                    .and_then(|root| listing.relations.get(&root));
                let root = root.filter(|_| relation.is_partition).unwrap_or(relation);
                let is_taken = settings.captures(&root.name, None, NoCancel).unwrap_or(false);
                standings.insert(oid, if is_taken { Standing::Unpublished } else { Standing::Excluded });
                continue;
            };
            let loaded = Standing::loaded(table);
            let standing = match basis.get(oid) {
                Some(kept @ (Standing::Unloaded | Standing::Missed | Standing::Due)) => kept,
                _ if table.delivery == Delivery::Outbox => loaded,
                _ if basis.was_left_unfinished(table) && has_pages(connection, oid)? => Standing::Unloaded,
                _ if !basis.is_taken => loaded,
                Some(Standing::Excluded) if has_pages(connection, oid)? => Standing::Unloaded,
                Some(Standing::Unpublished) if has_pages(connection, oid)? => Standing::Missed,
                Some(earlier @ Standing::Loaded(_)) if earlier != loaded && has_pages(connection, oid)? => {
                    Standing::Missed
                }
                None if !trusts_new && has_pages(connection, oid)? => Standing::Missed,
                None if had_rows_before_joining(connection, table, &settings)? => Standing::Missed,
                _ => loaded,
            };
            standings.insert(oid, standing);
        }
        connection.execute("ROLLBACK")?;
        Ok((listing, standings))
    }
}

/// Whether a table may have rows, counting those that are not committed yet.
pub fn has_pages(connection: &mut Connection, table: u32) -> Result<bool> {
    connection.query_one(&format!("SELECT pg_catalog.pg_relation_size({table}::oid) > 0 IS TRUE"))?.get(0)
}

/// Whether a table that is new since the last survey was filled before it was renamed, attached or published.
///
/// Each of these writes a catalog row, whose age is compared with that of the table's first rows.
fn had_rows_before_joining(
    connection: &mut Connection,
    table: &CapturedTable,
    settings: &Settings,
) -> Result<bool> {
    let (oid, mut joinings) = (table.oid, Vec::new());
    let is_filtered = settings.has_table_lists();
    if is_filtered || table.name == table.event_name {
        // A change of owner writes the row type too, and the dependency on the owner with it.
        joinings.push(format!(
            "SELECT t.xmin, t.cmin FROM pg_catalog.pg_type t WHERE t.typrelid = {oid}::oid AND NOT EXISTS (
                 SELECT FROM pg_catalog.pg_shdepend d
                 WHERE (d.classid, d.objid, d.deptype) = ('pg_catalog.pg_class'::regclass, t.typrelid, 'o')
                   AND d.xmin = t.xmin AND d.cmin = t.cmin)"
        ));
    }
    if is_filtered || table.name != table.event_name {
        joinings.push(format!("SELECT xmin, cmin FROM pg_catalog.pg_inherits WHERE inhrelid = {oid}::oid"));
    }
    if let Some(publications) =
        settings.publications.as_ref().filter(|publications| !publications.names.is_empty())
    {
        let names = publications.names.iter().map(|name| escape_literal(name)).collect::<Vec<_>>().join(", ");
        joinings.push(format!(
            "(SELECT r.xmin, r.cmin FROM pg_catalog.pg_publication_rel r
              JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid AND p.pubname IN ({names})
              WHERE r.prrelid = {oid}::oid ORDER BY r.oid LIMIT 1)"
        ));
    }
    if joinings.is_empty() || !has_pages(connection, oid)? {
        return Ok(false);
    }
    let may_read = format!("SELECT pg_catalog.has_table_privilege({oid}::oid, 'SELECT') IS TRUE");
    let is_older = format!(
        "EXISTS (SELECT FROM (SELECT xmin, cmin FROM ONLY {} LIMIT {SAMPLE_ROWS}) sample
                 WHERE CASE WHEN sample.xmin = joining.xmin THEN sample.cmin::text::int8 < joining.cmin::text::int8
                       ELSE NOT joining.xmin = made.xmin AND pg_catalog.age(sample.xmin) > pg_catalog.age(joining.xmin) END)",
        sql_name(&table.name)
    );
    // A table that cannot be read counts as filled if it joined in a later transaction than the one that made it.
    let test =
        if connection.query_one(&may_read)?.get(0)? { &is_older } else { "NOT joining.xmin = made.xmin" };
    let answer = connection.query_one(&format!(
        "SAVEPOINT sample;
         SELECT EXISTS (SELECT FROM ({}) joining, pg_catalog.pg_attribute made
                        WHERE (made.attrelid, made.attnum) = ({oid}::oid, -1) AND {test})",
        joinings.join(" UNION ALL ")
    ));
    connection.execute("ROLLBACK TO sample; RELEASE sample")?;
    match answer {
        Err(error) if error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => Ok(false),
        answer => answer?.get(0),
    }
}
