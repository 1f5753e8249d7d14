//! Matches the source's rows with the copy's inside the copy's database, and lists or mends those without a match.

use super::super::schema::{CopyColumn, list};
use super::checksums::Ranges;
use super::{Pair, Reading};
use crate::error::Result;
use crate::postgres::{Connection, Row};

pub(super) const STAGE: &str = "pg_temp.wal2cdc_rows";
/// A row for each of the copy's rows that is wrong (`part`, `place`), and each of the source's that it needs (`staged`).
const DIFFERENCES: &str = "pg_temp.wal2cdc_differences";
const LISTED_KEYS: u32 = 100;
const SHOWN_CHARACTERS: u32 = 200;

/// The rows of a table that differ in one way.
pub struct Difference {
    /// `different`, `missing` or `extra`.
    pub kind: String,
    pub rows: u64,
    /// The first of them, each as `(id)=(7)`.
    pub keys: Vec<String>,
}

impl Pair<'_> {
    /// Fills the temporary tables, unless the checksums are equal.
    pub(super) fn find_differences(&self, source: &mut Reading, copy: &mut Connection) -> Result<bool> {
        let ranges = match self.has_masks() {
            true => None,
            false => self.differing_ranges(source, copy, [&self.key_text(), &self.row_text()])?,
        };
        let filter = match ranges {
            Some(Ranges::None) => return Ok(false),
            Some(Ranges::Some(filter)) => Some(filter),
            Some(Ranges::All) | None => None,
        };
        let (table, names) = (self.layout.table.rows(), self.layout.written_names());
        let stage = format!("CREATE TEMP TABLE {STAGE} AS SELECT {names} FROM {table} WITH NO DATA");
        copy.execute(&stage).map_err(|error| self.explain(error, None))?;
        self.load(source, copy, STAGE, filter.as_deref())?;

        (source.progress)("matching the rows".into());
        // Equal rows are numbered, so that each is matched once. Those that are left are paired by their keys.
        let numbered = |rows: &str| {
            format!(
                "SELECT *, row_number() OVER (PARTITION BY digest) AS n FROM (
                     SELECT tableoid, ctid, {}, sha256(convert_to({}, 'UTF8')) FROM {rows}) hashed (part, place, key, digest)",
                self.key_text(),
                self.row_text()
            )
        };
        let sql = format!(
            "ANALYZE {STAGE};
             CREATE TEMP TABLE {DIFFERENCES} AS
             WITH unmatched AS MATERIALIZED (
                 SELECT *, row_number() OVER (PARTITION BY place IS NULL, key) AS n FROM (
                     SELECT found.part, found.place, wanted.place AS staged, coalesce(found.key, wanted.key) AS key
                     FROM ({}) found FULL JOIN ({}) wanted USING (digest, n)
                     WHERE found.place IS NULL OR wanted.place IS NULL) left_over)
             SELECT key, part, place, staged
             FROM (SELECT key, n, part, place FROM unmatched WHERE staged IS NULL) wrong
             FULL JOIN (SELECT key, n, staged FROM unmatched WHERE place IS NULL) needed USING (key, n);
             ANALYZE {DIFFERENCES}",
            numbered(&format!("{table} WHERE {}", filter.as_deref().unwrap_or("true"))),
            numbered(STAGE),
        );
        copy.execute(&sql).map_err(|error| self.explain(error, None)).map(|()| true)
    }

    /// Gives what stands before a key's values in a message.
    pub(super) fn key_label(&self) -> String {
        let key = self.key_names();
        if key.is_empty() { String::new() } else { format!("({})=", list(key).replace('"', "")) }
    }

    pub(super) fn list_differences(&self, copy: &mut Connection) -> Result<Vec<Difference>> {
        let rows = copy.query(&format!(
            "SELECT kind, count(*), json_agg(left(key, {SHOWN_CHARACTERS}) ORDER BY n) FILTER (WHERE n <= {LISTED_KEYS}) FROM (
                 SELECT *, row_number() OVER (PARTITION BY kind ORDER BY length(key), key) AS n FROM (
                     SELECT key, CASE WHEN place IS NULL THEN 'missing' WHEN staged IS NULL THEN 'extra' ELSE 'different' END AS kind
                     FROM {DIFFERENCES}) named) numbered
             GROUP BY kind ORDER BY kind"
        ))?;
        let read = |row: &Row| {
            let keys =
                row.json::<Vec<String>>(2)?.iter().map(|key| format!("{}{key}", self.key_label())).collect();
            Ok(Difference { kind: row.get(0)?, rows: row.get(1)?, keys })
        };
        rows.iter().map(read).collect()
    }

    /// Mends the rows and drops the temporary tables. Gives the number of rows mended, and of extra ones that are kept.
    pub(super) fn mend(&self, copy: &mut Connection, keeps_extra: bool) -> Result<(u64, u64)> {
        let layout = &self.layout;
        let (table, name) = (layout.table.rows(), &layout.table.name);
        let delete = format!(
            "DELETE FROM {table} t USING {DIFFERENCES} d WHERE t.tableoid = d.part AND t.ctid = d.place"
        );
        let staged = || layout.written().map(|(_, column)| format!("s.{}", column.sql_name()));
        let own = || layout.own().enumerate();
        let returned = own().map(|(index, column)| format!("t.{} AS o{index}", column.sql_name()));
        let targets =
            list(layout.written().map(|(_, column)| column).chain(layout.own()).map(CopyColumn::sql_name));
        let mut statements = Vec::from_iter((!keeps_extra).then(|| format!("{delete} AND d.staged IS NULL")));
        // All the wrong rows go before any comes back, since they may hold each other's unique values.
        statements.extend(layout.written().next().map(|_| {
            format!(
                "WITH gone AS ({delete} AND d.staged IS NOT NULL RETURNING {})
                 INSERT INTO {name} ({targets}) OVERRIDING SYSTEM VALUE SELECT {} FROM gone JOIN {STAGE} s ON s.ctid = gone.staged
                 WHERE (SELECT count(*) FROM gone) >= 0",
                list(["d.staged".into()].into_iter().chain(returned)),
                list(staged().chain(own().map(|(index, _)| format!("gone.o{index}")))),
            )
        }));
        statements.push(format!(
            "INSERT INTO {} OVERRIDING SYSTEM VALUE SELECT {} FROM {DIFFERENCES} d JOIN {STAGE} s ON s.ctid = d.staged WHERE d.place IS NULL",
            layout.target(name),
            list(staged())
        ));
        statements.push(format!(
            "SELECT count(*), count(*) FILTER (WHERE staged IS NULL AND {keeps_extra}) FROM {DIFFERENCES}"
        ));
        statements.push(format!("DROP TABLE {STAGE}, {DIFFERENCES}"));
        let counts = copy.query_one(&statements.join(";"))?;
        let (all, kept): (u64, u64) = (counts.get(0)?, counts.get(1)?);
        Ok((all - kept, kept))
    }
}
