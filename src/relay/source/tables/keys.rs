//! Cuts a table into ranges of a unique index.
//!
//! The SQL names the index's own operators and collations. So it agrees with the index's order, whatever the types and
//! the `search_path` are, and each range costs only its own rows.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};

use super::{CapturedTable, sql_name};
use crate::error::Result;
use crate::postgres::{Connection, Row};

/// Makes values come out as text that reads back the same under any settings.
const EXACT_OUTPUT: &str = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; \
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex";

/// Lists the columns of the table `$table`'s unique B-trees on plain columns that are never null, the best index first.
const INDEX_COLUMNS: &str = "
    SELECT i.indexrelid, a.attname,
           (WITH RECURSIVE types (id, base) AS (
                SELECT oid, typbasetype FROM pg_catalog.pg_type WHERE oid = a.atttypid
                UNION ALL SELECT t.oid, t.typbasetype FROM pg_catalog.pg_type t JOIN types ON t.oid = types.base)
            SELECT pg_catalog.format_type(id, -1) FROM types WHERE base = 0),
           (SELECT pg_catalog.format('%s.%I', collnamespace::regnamespace, collname)
            FROM pg_catalog.pg_collation WHERE oid = i.indcollation[n]),
           i.indoption[n] & 1 <> 0, i.indoption[n] & 2 <> 0,
           (SELECT pg_catalog.json_agg(pg_catalog.format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
                                       ORDER BY m.amopstrategy)
            FROM pg_catalog.pg_opclass c
            JOIN pg_catalog.pg_amop m
              ON (m.amopfamily, m.amoplefttype, m.amoprighttype) = (c.opcfamily, c.opcintype, c.opcintype)
            JOIN pg_catalog.pg_operator o ON o.oid = m.amopopr
            WHERE c.oid = i.indclass[n]),
           a.attnotnull AND pg_catalog.has_column_privilege(i.indrelid, a.attnum, 'SELECT')
               AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint
                               WHERE conrelid = i.indrelid AND contype = 'n' AND NOT convalidated AND a.attnum = ANY (conkey))
    FROM pg_catalog.pg_index i
    JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
    JOIN pg_catalog.pg_am am ON am.oid = x.relam AND am.amname = 'btree'
    CROSS JOIN pg_catalog.generate_series(0, i.indnkeyatts - 1) n
    LEFT JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[n])
    WHERE i.indrelid = $table AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
    ORDER BY i.indisprimary DESC, i.indisreplident DESC, i.indnkeyatts, i.indexrelid, n";

/// A unique index by which a table can be read in ranges.
#[derive(Clone, Debug)]
pub struct Key {
    /// The index. A [`Bound`] holds only for it, and only until the table is rewritten.
    pub index: u32,
    /// Whether a column of it is masked or left out. Its bounds must then not be stored or logged.
    pub is_hidden: bool,
    table: String,
    columns: Vec<Column>,
}

/// The key of one row, as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound(pub Vec<String>);

#[derive(Clone, Debug)]
struct Column {
    name: String,
    /// Its type, or a domain's base type.
    data_type: String,
    collation: Option<String>,
    nulls_first: bool,
    /// By [`Comparison`].
    operators: [String; 5],
}

/// Where a value stands to another in the index's order.
#[derive(Clone, Copy)]
enum Comparison {
    Before,
    Until,
    Equal,
    After = 4,
}

impl Column {
    /// Reads a row of [`INDEX_COLUMNS`]. `None` for a column that is of no use.
    fn read(row: &Row) -> Result<Option<Self>> {
        let operators = row.get::<Option<&[u8]>>(6)?.and_then(|json| serde_json::from_slice(json).ok());
        let (Some(mut operators), Some(true)): (Option<[String; 5]>, _) = (operators, row.get(7)?) else {
            return Ok(None);
        };
        if row.get(4)? {
            operators.reverse();
        }
        let (name, data_type, collation) = (row.get(1)?, row.get(2)?, row.get(3)?);
        Ok(Some(Self { name, data_type, collation, nulls_first: row.get(5)?, operators }))
    }

    fn operand(&self) -> String {
        let collation = self.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
        format!("{}::{}{collation}", escape_identifier(&self.name), self.data_type)
    }

    fn compare(&self, comparison: Comparison, value: &str) -> String {
        let operator = &self.operators[comparison as usize];
        format!("{} {operator} {}::{}", self.operand(), escape_literal(value), self.data_type)
    }

    fn order(&self) -> String {
        let nulls = if self.nulls_first { "FIRST" } else { "LAST" };
        format!("{} USING {} NULLS {nulls}", self.operand(), self.operators[Comparison::Before as usize])
    }
}

impl Key {
    /// Finds the table's best key, and prefers one that is not hidden. It takes no lock.
    ///
    /// `None` also if the role may not select the key and `ctid` from the table itself, as a filter needs.
    pub fn find(connection: &mut Connection, table: &CapturedTable) -> Result<Option<Self>> {
        let oid =
            format!("{0}::oid AND pg_catalog.has_column_privilege({0}::oid, 'ctid', 'SELECT')", table.oid);
        let (rows, mut keys) = (connection.query(&INDEX_COLUMNS.replace("$table", &oid))?, Vec::new());
        for rows in rows.chunk_by(|a, b| a.get::<u32>(0).ok() == b.get(0).ok()) {
            let Some(columns) = rows.iter().map(Column::read).collect::<Result<Option<Vec<_>>>>()? else {
                continue;
            };
            let is_hidden = columns.iter().any(|column| table.hidden_columns.contains(&column.name));
            keys.push(Self { index: rows[0].get(0)?, is_hidden, table: sql_name(&table.name), columns });
        }
        Ok(keys.into_iter().min_by_key(|key| key.is_hidden))
    }

    /// Finds the key of the row that is `rows` rows after a bound, or after the start. `None` if fewer are left.
    ///
    /// It needs an open transaction, and unless it fails it leaves no lock and no setting behind.
    pub fn boundary(
        &self,
        connection: &mut Connection,
        after: Option<&Bound>,
        rows: u64,
    ) -> Result<Option<Bound>> {
        let names = self.list(|column| escape_identifier(&column.name));
        let (order, rows) = (self.list(Column::order), rows.max(1));
        let from = match after.map_or(vec!["true".into()], |bound| self.after(bound, 0)).as_slice() {
            [only] => format!("ONLY {} WHERE {only}", self.table),
            several => {
                let select = |condition| {
                    format!(
                        "(SELECT {names} FROM ONLY {} WHERE {condition} ORDER BY {order} LIMIT {rows})",
                        self.table
                    )
                };
                format!("({}) next", several.iter().map(select).collect::<Vec<_>>().join(" UNION ALL "))
            }
        };
        let found = connection.query(&format!(
            "SAVEPOINT boundary; {EXACT_OUTPUT}; SELECT {names} FROM {from} ORDER BY {order} OFFSET {} LIMIT 1; \
             ROLLBACK TO boundary; RELEASE boundary",
            rows - 1
        ))?;
        let read =
            |row: &Row| (0..self.columns.len()).map(|at| row.get(at)).collect::<Result<_>>().map(Bound);
        found.first().map(read).transpose()
    }

    /// Gives the filter for the rows after one bound, up to and with another. `None` for all rows.
    pub fn range(&self, after: Option<&Bound>, until: Option<&Bound>) -> Option<String> {
        let (low, high) = match (after, until) {
            (None, None) => return None,
            (Some(low), None) => return Some(any(&self.after(low, 0))),
            (None, Some(high)) => return Some(any(&self.until(high, 0))),
            (Some(low), Some(high)) => (low, high),
        };
        let shared = low.0.iter().zip(&high.0).take_while(|(low, high)| low == high).count();
        let shared = shared.min(self.columns.len() - 1);
        let between = format!("{} AND {}", self.after(low, shared)[0], self.until(high, shared)[0]);
        if shared + 1 == self.columns.len() {
            return Some(between);
        }
        // Each piece is one stretch of the index. They hold too much if two texts are the same value, as 1.0 and 1.00.
        let pieces = [vec![between], self.after(low, shared + 1), self.until(high, shared + 1)].concat();
        Some(format!(
            "{} AND ({} AND {}) IS TRUE",
            any(&pieces),
            any(&self.after(low, 0)),
            any(&self.until(high, 0))
        ))
    }

    /// The conditions for the rows after a bound that share at least `shared` of its values.
    fn after(&self, bound: &Bound, shared: usize) -> Vec<String> {
        (shared..self.columns.len()).map(|at| self.differs_at(bound, at, Comparison::After)).collect()
    }

    /// The same for the rows up to and with a bound.
    fn until(&self, bound: &Bound, shared: usize) -> Vec<String> {
        let count = self.columns.len();
        let comparison = |at| if at + 1 == count { Comparison::Until } else { Comparison::Before };
        (shared..count).map(|at| self.differs_at(bound, at, comparison(at))).collect()
    }

    fn differs_at(&self, bound: &Bound, at: usize, comparison: Comparison) -> String {
        let comparisons = std::iter::repeat_n(Comparison::Equal, at).chain([comparison]);
        let terms = self.columns.iter().zip(&bound.0).zip(comparisons);
        terms.map(|((column, value), how)| column.compare(how, value)).collect::<Vec<_>>().join(" AND ")
    }

    fn list(&self, item: impl Fn(&Column) -> String) -> String {
        self.columns.iter().map(item).collect::<Vec<_>>().join(", ")
    }
}

fn any(conditions: &[String]) -> String {
    format!("({})", conditions.join(" OR "))
}
