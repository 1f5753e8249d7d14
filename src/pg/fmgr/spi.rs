//! Queries. Unlike pgrx's own, they take a transaction id only if they write.
//!
//! A statement's text is in the database's encoding.

use std::ffi::{CString, c_char, c_int};
use std::ops::ControlFlow;
use std::ptr::null;

use pgrx::pg_sys::{self, Datum, Oid};
use wal2cdc_core::Result;

use crate::pg::backend;
use crate::pg::encoding::c_string;
use crate::pg::memory::{MemoryContext, slice};
use crate::pg::nodes::cells;
use crate::pg::snapshot::{self, Take};
pub use crate::pg::tuple::Row;
use crate::pg::value::{FromSql, Parameter};

pub type Parameters<'a> = &'a [&'a dyn Parameter];

const ROWS_PER_FETCH: i64 = 64;

/// Runs `work` with a connection, whose memory is current meanwhile. After an error the abort closes it.
pub(super) fn connected<T>(options: u32, work: impl FnOnce() -> T) -> T {
    connect(options);
    let result = work();
    finish();
    result
}

fn connect(options: u32) {
    backend::require_transaction();
    // SAFETY: there is a transaction.
    unsafe { pg_sys::SPI_connect_ext(options as c_int) };
}

fn finish() {
    // SAFETY: only `connected` calls this, whose work has copied what it read of the connection's memory.
    unsafe { pg_sys::SPI_finish() };
}

/// A statement with its parameters, which lie in its connection's memory.
struct Statement {
    text: CString,
    types: Vec<Oid>,
    values: Vec<Datum>,
    nulls: Vec<c_char>,
}

impl Statement {
    /// Gives `run` the statement, and a connection that cannot commit.
    fn with<T>(text: &[u8], parameters: Parameters, run: impl FnOnce(&mut Self) -> T) -> T {
        connected(0, || run(&mut Self::bind(text, parameters)))
    }

    fn bind(text: &[u8], parameters: Parameters) -> Self {
        let (types, values): (_, Vec<_>) = parameters.iter().map(|parameter| parameter.bind()).unzip();
        Self {
            text: c_string(text),
            types,
            values: values.iter().map(|value| value.unwrap_or(Datum::null())).collect(),
            nulls: values.iter().map(|value| if value.is_some() { b' ' } else { b'n' } as c_char).collect(),
        }
    }

    fn parts(&mut self) -> (*const c_char, c_int, *mut Oid, *mut Datum, *const c_char) {
        let count = self.types.len() as c_int;
        (self.text.as_ptr(), count, self.types.as_mut_ptr(), self.values.as_mut_ptr(), self.nulls.as_ptr())
    }

    /// Returns what `read` makes of each row, and the number of rows that the statement affected.
    fn run<T>(&mut self, read_only: bool, read: impl FnMut(&Row) -> T) -> (Vec<T>, u64) {
        let (rows, affected) = self.execute(read_only);
        (rows.iter().map(read).collect(), affected)
    }

    fn execute(&mut self, read_only: bool) -> (Vec<Row<'_>>, u64) {
        if read_only {
            snapshot::active();
        }
        let (text, count, types, values, nulls) = self.parts();
        // SAFETY: the three lists have one entry for each parameter.
        unsafe { pg_sys::SPI_execute_with_args(text, count, types, values, nulls, read_only, 0) };
        // SAFETY: the result lasts as long as the connection, and so as long as the statement.
        unsafe { (rows(pg_sys::SPI_tuptable), pg_sys::SPI_processed) }
    }

    /// Visits the rows through a cursor, a few at a time.
    fn fetch(&mut self, visit: &mut dyn FnMut(&Row) -> Result<ControlFlow<()>>) -> Result<()> {
        snapshot::active();
        let (text, count, types, values, nulls) = self.parts();
        let options = (pg_sys::CURSOR_OPT_NO_SCROLL | pg_sys::CURSOR_OPT_FAST_PLAN) as c_int;
        let open = pg_sys::SPI_cursor_open_with_args;
        // SAFETY: the three lists have one entry for each parameter.
        let cursor = unsafe { open(null(), text, count, types, values, nulls, true, options) };
        let mut memory = MemoryContext::for_rows();
        let outcome = 'fetch: loop {
            // SAFETY: the cursor is open.
            unsafe { pg_sys::SPI_cursor_fetch(cursor, true, ROWS_PER_FETCH) };
            // SAFETY: the table lasts until it is freed below.
            let (table, fetched) = unsafe { (pg_sys::SPI_tuptable, rows(pg_sys::SPI_tuptable)) };
            if fetched.is_empty() {
                break Ok(());
            }
            for row in &fetched {
                match memory.scope(|| visit(row)) {
                    Ok(ControlFlow::Continue(())) => {}
                    outcome => break 'fetch outcome.map(drop),
                }
            }
            // SAFETY: its rows have been visited.
            unsafe { pg_sys::SPI_freetuptable(table) };
        };
        // SAFETY: it is not used again.
        unsafe { pg_sys::SPI_cursor_close(cursor) };
        outcome
    }
}

/// # Safety
/// `table` must be null, or live for `'a`.
unsafe fn rows<'a>(table: *mut pg_sys::SPITupleTable) -> Vec<Row<'a>> {
    // SAFETY: the caller's promise.
    let Some(table) = (unsafe { table.as_ref() }) else { return Vec::new() };
    // SAFETY: a table holds that many tuples.
    let tuples = unsafe { slice(table.vals, table.numvals as usize) };
    // SAFETY: each fits the table's descriptor.
    tuples.iter().map(|&tuple| unsafe { Row::new(tuple, table.tupdesc) }).collect()
}

/// Runs a statement, and returns the number of rows that it affected.
pub fn execute(text: impl AsRef<[u8]>, parameters: Parameters) -> u64 {
    Statement::with(text.as_ref(), parameters, |statement| statement.run(false, |_| ()).1)
}

/// Runs a query under the transaction's isolation level.
pub fn query<T>(text: impl AsRef<[u8]>, parameters: Parameters, read: impl FnMut(&Row) -> T) -> Vec<T> {
    Statement::with(text.as_ref(), parameters, |statement| statement.run(false, read).0)
}

/// The first column of a query's first row.
pub fn scalar<T: FromSql>(text: impl AsRef<[u8]>, parameters: Parameters) -> Option<T> {
    query(text, parameters, |row| row.get(0)).into_iter().next()?
}

/// Runs a read-only query that can name `relation`, as a trigger's can name a transition table.
///
/// # Safety
/// The relation's name, descriptor and store must be live and fit each other.
pub(in crate::pg) unsafe fn query_over<T>(
    relation: &mut pg_sys::EphemeralNamedRelationData,
    text: &[u8],
    read: impl FnMut(&Row) -> T,
) -> Vec<T> {
    Statement::with(text, &[], |statement| {
        // SAFETY: the caller's promise. The relation outlives the connection.
        unsafe { pg_sys::SPI_register_relation(relation) };
        statement.run(true, read).0
    })
}

/// Counts the statements in a text. Raises the parser's error if that is not SQL.
pub fn count_statements(text: &[u8]) -> usize {
    let text = c_string(text);
    // SAFETY: it takes a C string and returns a list.
    unsafe { cells(pg_sys::raw_parser(text.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT)) }.len()
}

/// One view of all that is committed now, and of the transaction's own work, whatever its isolation level.
/// Functions that its queries call share that view if they are STABLE.
pub struct Latest(());

pub fn with_latest_snapshot<T>(work: impl FnOnce(&Latest) -> T) -> T {
    snapshot::with_active(Take::Latest, || work(&Latest(())))
}

impl Latest {
    pub fn query<T>(
        &self,
        text: impl AsRef<[u8]>,
        parameters: Parameters,
        read: impl FnMut(&Row) -> T,
    ) -> Vec<T> {
        Statement::with(text.as_ref(), parameters, |statement| statement.run(true, read).0)
    }

    /// Visits a query's rows one by one, in flat memory, until `visit` breaks off.
    pub fn scan(
        &self,
        text: impl AsRef<[u8]>,
        parameters: Parameters,
        mut visit: impl FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        Statement::with(text.as_ref(), parameters, |statement| statement.fetch(&mut visit))
    }
}
