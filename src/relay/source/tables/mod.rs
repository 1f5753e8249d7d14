//! Reads the captured tables' rows as `r` records, part by part, for first loads and backfills.

pub mod keys;

use std::borrow::Borrow;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use wal2cdc_core::model::TableName;
use wal2cdc_core::plan::{KeyFault, Relation};
use wal2cdc_core::snapshot::Neighbour;
use wal2cdc_core::transform::Delivery;

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::Connection;

/// Reads tables under the snapshot of a connection's open transaction. Several threads may use it at once.
pub trait TableReader: Send + Sync {
    /// False if the server lacks the functions that list tables and read parts.
    fn can_read_parts(&self) -> bool {
        true
    }

    /// Takes up what a stream has stored with its position, for a process that has no stream.
    fn recall(&self, _state: Option<serde_json::Value>) -> Result<()> {
        Ok(())
    }

    /// Lists the tables that hold captured rows, in the order of a snapshot.
    fn tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>>;

    /// Lists the tables of a first load. It fails if it is plain already that one cannot be read.
    ///
    /// From then on a read fails, as a transient error, once a feed's stored options have changed.
    fn snapshot_tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>> {
        Ok(self.tables(connection)?.into_iter().filter(|table| table.is_in_snapshot).collect())
    }

    /// Fails as `snapshot_tables` would, and leaves later reads free to go by other options.
    fn check_snapshot_tables(&self, connection: &mut Connection) -> Result<()> {
        self.snapshot_tables(connection).map(drop)
    }

    /// Gives a number that grows by one with each change of a feed's stored options, under the connection's snapshot.
    fn feed_version(&self, _connection: &mut Connection) -> Result<u64> {
        Ok(0)
    }

    /// Gives the query for a whole first load, a record a row, if the server can neither list tables nor read parts.
    fn whole_snapshot(&self) -> Option<String> {
        None
    }

    /// Gives `send` a part's records, some whole lines at a time or none, and returns the number of rows.
    ///
    /// The table may stay locked until the transaction ends. After an error of `send` the connection is of no use.
    fn read(
        &self,
        connection: &mut Connection,
        part: &Part,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<u64>;
}

/// Writes oids as an SQL array.
pub fn oid_array(oids: impl IntoIterator<Item = impl Borrow<u32>>) -> String {
    let oids: Vec<_> = oids.into_iter().map(|oid| oid.borrow().to_string()).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

/// Whether an error says that the table was truncated, rewritten, renamed or dropped after the snapshot was taken.
pub fn is_overtaken(error: &Error) -> bool {
    // A serialization failure, or no such table, schema or column.
    ["40001", "42P01", "3F000", "42703"].iter().any(|code| error.has_sqlstate(code))
}

/// Runs a query whose rows are lines of text, gives them to `send` as they arrive, and counts them.
pub fn read_lines(
    connection: &mut Connection,
    sql: &str,
    send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
) -> Result<u64> {
    connection.start_query(sql)?;
    let (mut rows, mut count) = (Vec::new(), 0);
    while connection.next_rows(&mut rows)? {
        let texts = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<&[u8]>>>()?;
        let mut lines = Vec::with_capacity(texts.iter().map(|text| text.len() + 1).sum());
        for text in texts {
            lines.extend_from_slice(text);
            lines.push(b'\n');
        }
        count += rows.len() as u64;
        rows.clear();
        // Also without lines, so that the caller can give up on a query that waits.
        send(lines)?;
    }
    Ok(count)
}

/// Gives the filter for the rows that a transaction or a later one has written.
pub fn changed_since(xid: u32) -> String {
    format!("pg_catalog.age(xmin) <= pg_catalog.age('{xid}'::xid)")
}

/// Writes texts as an array for SQL.
pub fn text_array(texts: &[String]) -> String {
    format!("ARRAY[{}]::text[]", texts.iter().map(|text| escape_literal(text)).collect::<Vec<_>>().join(","))
}

/// Quotes a table's name for SQL.
pub fn sql_name(name: &TableName) -> String {
    format!("{}.{}", escape_identifier(&name.schema), escape_identifier(&name.table))
}

/// A plain table, a partition or a child by inheritance. A partitioned table holds no rows, and is none.
#[derive(Clone, Debug)]
pub struct CapturedTable {
    pub oid: u32,
    pub name: TableName,
    /// The name that its events carry.
    pub event_name: TableName,
    /// False if `snapshot.include.collection.list` leaves it out.
    pub is_in_snapshot: bool,
    /// What the transforms make of its rows.
    pub delivery: Delivery,
    /// The columns that are masked or left out, whose values must not be stored or logged either.
    pub hidden_columns: Vec<String>,
    pub key_fault: Option<KeyFault>,
    /// Whether the stream may lack some of a row whose key changes, even if the row has no TOAST value.
    pub has_partial_moves: bool,
    /// Sums up its names, its columns, its row filters and the options that shape its records.
    pub fingerprint: u32,
    /// What its records say of it under `record.relation`.
    pub relation: Option<Box<Relation>>,
    /// Under pgoutput, a number for each publication that has it. Changes may have been left out when one is replaced.
    pub coverage: Vec<i32>,
}

impl CapturedTable {
    /// Sums up the fingerprint and the table's file. Rows that were sent under another version are stale.
    pub fn version(&self, file: u32) -> u32 {
        crc32fast::hash([self.fingerprint, file].map(u32::to_be_bytes).as_flattened())
    }
}

/// Some of one table's own rows, and how their events are marked and numbered.
#[derive(Clone)]
pub struct Part {
    pub table: CapturedTable,
    /// A Boolean expression in SQL over the table's columns. `None` for all rows.
    pub filter: Option<String>,
    pub marks: Marks,
    /// `source.commit_lsn`, which is 0 in a first load.
    pub commit_lsn: Lsn,
    /// The events' ordinals follow this one.
    pub ordinal: u64,
    /// Whether the table counts as overtaken if it has another fingerprint by now, or is no longer captured.
    pub checks_fingerprint: bool,
}

/// How `source.snapshot` is chosen.
#[derive(Clone, Copy)]
pub enum Marks {
    /// By each row's neighbours. The part's last record comes three times, as `Encoder::end_part` sends it.
    Snapshot {
        /// What precedes the part's first row.
        before: Neighbour,
        /// `source.lsn`: the snapshot's position.
        lsn: Lsn,
    },
    Incremental,
}
