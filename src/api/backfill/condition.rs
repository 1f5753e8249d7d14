//! A backfill's `condition`: the caller's own SQL.
//!
//! It runs as the caller, over only the columns that the caller may read. Its text is taken from the call and never
//! from what is stored, so no role runs another's.

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::load::Load;
use super::{Run, refusals, tables};
use crate::pg::catalog::privileges::has_row_security;
use crate::pg::catalog::relation::Relation;
use crate::pg::error::with_context;
use crate::pg::fmgr::{role, spi};
use crate::pg::locks::{Lock, Mode};
use crate::pg::scan::candidates::{Candidates, ORDINAL, ROWS};
use crate::pg::scan::key::{KeyScan, Selection};
use crate::pg::{catalog, encoding, settings};

const HINT: &str = "A condition is one Boolean expression over the table's columns, as after WHERE. \
                    It runs with the caller's rights, and may not write.";

pub struct Condition {
    /// In the database's encoding, and in parentheses.
    text: Vec<u8>,
    shown: String,
    caller: u32,
    search_path: String,
}

/// A condition, ready for the rows of one table.
pub struct Selector<'a> {
    condition: &'a Condition,
    context: String,
    query: Vec<u8>,
    columns: Vec<usize>,
}

impl Condition {
    /// Checks that the text is one expression. It must run with the caller's role and settings.
    pub fn parse(given: Vec<u8>) -> Result<Self> {
        // The newline ends a comment. Only one whole expression is valid both with and without the parentheses.
        let text = [b"(", &given[..], b"\n)"].concat();
        let is_one = |text: &[u8]| spi::count_statements(&[b"SELECT WHERE ", text].concat()) == 1;
        if !with_context("invalid condition", HINT, || is_one(&given) && is_one(&text)) {
            return Err(Error::option("invalid condition: it has more than one statement", HINT));
        }
        Ok(Self {
            text,
            shown: encoding::to_string(&given),
            caller: role::current_user(),
            search_path: settings::current("search_path").unwrap_or_default(),
        })
    }

    pub fn shown(&self) -> &str {
        &self.shown
    }

    /// All that decides which rows it takes.
    pub fn meaning(&self) -> (&[u8], u32, &str) {
        (&self.text, self.caller, &self.search_path)
    }

    fn run<T>(&self, context: &str, work: impl FnOnce() -> T) -> T {
        with_context(context, HINT, || role::as_reader(self.caller, &self.search_path, work))
    }

    /// The condition calls the table by the name of `subject`. As in a query, a column may be read through any table
    /// above.
    pub fn selector(&self, table: &Relation, subject: u32) -> Result<Selector<'_>> {
        let (lineage, name) = (tables::lineage(table), table.name(&mut Vec::new()).quoted());
        let denied = |why: &str, hint| {
            Error::new(
                Code::InsufficientPrivilege,
                format!("cannot backfill table {name} with a condition: {why}"),
                hint,
            )
        };
        if lineage.iter().any(|&table| has_row_security(table, self.caller)) {
            return Err(denied(
                "row-level security applies to the caller",
                "Call it as the table's owner or as a role with BYPASSRLS, or without a condition.",
            ));
        }
        // The tuple has no value for a virtual column.
        let readable = "SELECT attnum::int8 - 1 FROM pg_attribute own
                        WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' AND EXISTS (
                            SELECT FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
                            WHERE c.oid = ANY ($2) AND a.attname = own.attname
                              AND has_schema_privilege($3, c.relnamespace, 'USAGE')
                              AND has_column_privilege($3, c.oid, a.attnum, 'SELECT'))
                        ORDER BY 1";
        let position = |row: &spi::Row| usize::try_from(row.value::<i64>(0)).unwrap_or_default();
        let columns = spi::query(readable, &[&table.oid(), &lineage, &self.caller], position);
        if columns.is_empty() {
            return Err(denied(
                "permission denied",
                "Grant the caller SELECT on the columns that the condition reads.",
            ));
        }
        let alias = "SELECT quote_ident(relname) FROM pg_class WHERE oid = $1";
        let alias: Vec<u8> = spi::scalar(alias, &[&subject]).unwrap_or_default();
        let (ordinal, rows) = (ORDINAL.to_bytes(), ROWS.to_bytes());
        let query =
            [b"SELECT \"", ordinal, b"\" FROM \"", rows, b"\" ", &alias, b" WHERE ", &self.text].concat();
        Ok(Selector {
            condition: self,
            context: format!("the condition fails on table {name}"),
            query,
            columns,
        })
    }
}

impl Selector<'_> {
    pub fn apply<T>(&self, window: usize, scan: impl FnOnce(&Selection) -> T) -> T {
        let choose = |rows: Candidates| self.condition.run(&self.context, || rows.select(&self.query));
        scan(&Selection { columns: &self.columns, window, choose: &choose })
    }
}

impl Run<'_> {
    /// The table that a condition is written for.
    pub(super) fn subject(&self, load: &Load) -> u32 {
        self.table.unwrap_or(load.root)
    }

    /// Checks the condition's names, types and privileges, and tries it on the first rows of each member.
    pub(super) fn try_condition(&self, load: &Load) -> Result<()> {
        let Some(condition) = &self.condition else { return Ok(()) };
        let subject = self.subject(load);
        self.step_on(subject, || {
            Lock::Table(subject, Mode::AccessShare).acquire();
            let name =
                catalog::names::quoted_name(subject).ok_or_else(|| refusals::overtaken(&self.feed, load))?;
            let query = [b"SELECT FROM ONLY ", &name[..], b" WHERE ", &condition.text, b" LIMIT 0"].concat();
            let context = format!("invalid condition for table {}", catalog::names::shown_name(subject));
            condition.run(&context, || spi::with_latest_snapshot(|latest| latest.query(query, &[], |_| ())));
            Ok(())
        })?;
        let try_on = |table| {
            Lock::Table(table, Mode::RowShare).acquire();
            let member = self.inspect(table, &self.feed()?.0)?.map(|(member, _)| member);
            let Some(basis) = member.filter(|member| member.has_rows).and_then(|member| member.basis) else {
                return Ok(());
            };
            let mut scan = KeyScan::open(basis.key_index, &[])?;
            let selector = condition.selector(&scan.relation(), subject)?;
            spi::with_latest_snapshot(|_| {
                selector.apply(self.chunk_rows, |selection| scan.look_ahead(selection))
            })?;
            scan.close();
            Ok(())
        };
        load.members.iter().try_for_each(|member| self.step_on(member.oid, || try_on(member.oid)))
    }
}
