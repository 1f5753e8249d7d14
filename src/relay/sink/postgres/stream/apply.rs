//! Makes the statements for summed-up changes: deletes, then rows that change their key, then other updates, then inserts.

use std::iter::repeat_n;

use super::super::schema::{CopyColumn, list};
use super::arrays::Arrays;
use super::changes::{Changes, PendingRow};
use super::mapping::{Layout, Matching};
use super::values::{Value, Values, write_line};
use super::writer::{Command, IfFewer};
use crate::postgres::binary_rows;

/// From this many rows on, a better plan is worth two more round trips.
const MANY_ROWS: usize = 100;

pub fn commands(changes: &Changes) -> Vec<Command> {
    let (layout, mut commands) = (&*changes.layout, Vec::new());
    if changes.is_emptied {
        // TRUNCATE would wait for readers, and show an empty table to their earlier snapshots.
        commands.push(Command::Sql(format!("DELETE FROM {}", layout.table.rows())));
    }
    let live = changes.rows.iter().filter(|pending| pending.count > 0);
    match &layout.matching {
        Matching::Key { key, is_unique } => {
            let mut writer = KeyedWriter { commands: &mut commands, layout, key, is_unique: *is_unique };
            let must_replace = writer.must_replace();
            let updated = live.clone().filter(|pending| pending.origin.is_some());
            let (replaced, mut updated): (Vec<_>, Vec<_>) =
                updated.partition(|pending| must_replace || pending.is_moved);
            // Neighbouring keys share pages.
            updated.sort_by_key(|pending| &pending.origin);
            writer.delete(&changes.deleted);
            writer.replace(&replaced);
            writer.update(&updated);
        }
        Matching::Row { indexed } => commands.extend(delete_equal(layout, indexed, &changes.rows)),
        Matching::Nothing => {}
    }
    let new = live.filter(|pending| pending.origin.is_none());
    commands.extend(insert(layout, new.flat_map(|pending| repeat_n(&pending.row, pending.count as usize))));
    commands
}

/// Copies rows in: in the binary format if that takes all their values, since the server then has less to parse.
fn insert<'a>(layout: &Layout, rows: impl Iterator<Item = &'a Values> + Clone) -> Option<Command> {
    rows.clone().next()?;
    let sql = format!("COPY {} FROM STDIN", layout.target(&layout.table.name));
    let formats: Option<Vec<_>> = layout.written().map(|(_, column)| column.binary_format()).collect();
    let texts = rows.clone().map(|row| layout.pick(row.texts()));
    if let Some(rows) = formats.and_then(|formats| binary_rows(&formats, texts)) {
        return Some(Command::Copy { sql: format!("{sql} (FORMAT binary)"), rows });
    }
    let mut lines = Vec::new();
    rows.for_each(|row| write_line(layout.pick(row.iter()), &mut lines));
    Some(Command::Copy { sql, rows: lines })
}

fn numbered(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |index| format!("{prefix}{index}"))
}

/// Compares a column with a value as the column would store it.
fn equals(column: &CopyColumn, value: &str) -> String {
    let CopyColumn { type_name, base_type, operator_schema, .. } = column;
    // A domain over an enum has no equality of its own.
    let stored = format!(
        "t.{}{}",
        column.sql_name(),
        if column.is_enum { format!("::{base_type}") } else { String::new() }
    );
    let rounded = if column.may_round() { format!("::{type_name}") } else { String::new() };
    format!("{stored} OPERATOR({operator_schema}.=) {value}{rounded}::{base_type}")
}

struct KeyedWriter<'a> {
    commands: &'a mut Vec<Command>,
    layout: &'a Layout,
    key: &'a [usize],
    is_unique: bool,
}

impl KeyedWriter<'_> {
    /// Whether an `UPDATE` could fail although the rows are valid in the end, as when two exchange a unique value.
    fn must_replace(&self) -> bool {
        let Layout { table, columns, .. } = self.layout;
        let has_key = |names: &[String]| self.key.iter().all(|&index| names.contains(&columns[index].name));
        table.indexes.iter().any(|index| index.is_unique && !has_key(&index.columns))
            || self.layout.written().any(|(index, column)| column.is_identity && !self.key.contains(&index))
    }

    fn key_columns(&self) -> impl Iterator<Item = &CopyColumn> {
        self.key.iter().map(|&index| &self.layout.columns[index])
    }

    fn has_key(&self) -> String {
        let terms = self.key_columns().enumerate().map(|(at, column)| equals(column, &format!("s.k{at}")));
        terms.collect::<Vec<_>>().join(" AND ")
    }

    /// Adds a statement that finds rows by their keys. Left to itself, the planner would hash all the table for a batch.
    fn look_up(&mut self, sql: String, arrays: Arrays, rows: usize, if_fewer: IfFewer) {
        let is_key = |name: &String| self.key_columns().any(|column| column.name == *name);
        let is_served = self.layout.table.primary_key().is_some_and(|index| index.columns.iter().all(is_key));
        let allow_scans = |value| {
            let settings =
                ["hashjoin", "mergejoin", "seqscan"].map(|it| format!("SET LOCAL enable_{it} = {value};"));
            (is_served && rows >= MANY_ROWS).then(|| Command::Sql(settings.concat()))
        };
        let change = Some(arrays.change(sql, rows as u64, if_fewer));
        self.commands.extend([allow_scans("off"), change, allow_scans("DEFAULT")].into_iter().flatten());
    }

    /// A row that is missing already does no harm.
    fn delete(&mut self, keys: &[Values]) {
        if keys.is_empty() {
            return;
        }
        let mut arrays = Arrays::new(numbered("k", self.key.len()));
        keys.iter().for_each(|key| arrays.push(key.iter()));
        arrays.convert(self.key_columns());
        let sql = format!(
            "DELETE FROM {} t USING {} WHERE {}",
            self.layout.table.rows(),
            arrays.source(),
            self.has_key()
        );
        self.look_up(sql, arrays, keys.len(), if self.is_unique { IfFewer::GoOn } else { IfFewer::Fail });
    }

    /// Gives each row's old key, its values, and in `lacks` a 1 for each that is unchanged. Also gives the SQL for each
    /// column's new value, in which `kept` names the copy's own.
    fn arrays(&self, rows: &[&PendingRow], kept: impl Fn(usize) -> String) -> (Arrays, Vec<String>) {
        let width = self.layout.columns.len();
        let mut arrays =
            Arrays::new(numbered("k", self.key.len()).chain(numbered("c", width)).chain(["lacks".into()]));
        let mut is_ever_lacking = vec![false; width];
        for PendingRow { origin, row, .. } in rows {
            let mut lacks = Value::Null;
            if !row.is_whole() {
                let marks: Vec<_> = row.iter().map(|value| value == Value::Unchanged).collect();
                is_ever_lacking.iter_mut().zip(&marks).for_each(|(ever, now)| *ever |= now);
                lacks = Value::Text(marks.into_iter().map(|mark| b'0' + u8::from(mark)).collect());
            }
            arrays.push(origin.iter().flat_map(Values::iter).chain(row.iter()).chain([lacks]));
        }
        arrays.convert(self.key_columns().chain(&self.layout.columns));
        let value = |(index, column): (usize, &CopyColumn)| match format!("s.c{index}::{}", column.base_type)
        {
            sent if !is_ever_lacking[index] => sent,
            sent => format!(
                "CASE WHEN substr(s.lacks, {}, 1) = '1' THEN {} ELSE {sent} END",
                index + 1,
                kept(index)
            ),
        };
        (arrays, self.layout.columns.iter().enumerate().map(value).collect())
    }

    /// Deletes all the rows before it inserts any again. One that the copy lacks is inserted if it is whole.
    fn replace(&mut self, rows: &[&PendingRow]) {
        if rows.is_empty() {
            return;
        }
        let (layout, (arrays, values)) = (self.layout, self.arrays(rows, |index| format!("gone.c{index}")));
        let old = layout
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| format!("t.{} AS c{index}", column.sql_name()));
        let own =
            layout.own().enumerate().map(|(index, column)| format!("t.{} AS o{index}", column.sql_name()));
        let targets =
            layout.written().map(|(_, column)| column).chain(layout.own()).map(CopyColumn::sql_name);
        let written = layout.written().map(|(index, _)| values[index].clone());
        let sql = format!(
            "WITH s AS MATERIALIZED (SELECT * FROM {}),
                  gone AS (DELETE FROM {} t USING s WHERE {} RETURNING s.n, {})
             INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM s LEFT JOIN gone USING (n)
             WHERE (gone.n IS NOT NULL OR (s.lacks IS NULL AND {})) AND (SELECT count(*) FROM gone) >= 0",
            arrays.source(),
            layout.table.rows(),
            self.has_key(),
            list(old.chain(own)),
            layout.table.name,
            list(targets),
            list(written.chain(numbered("gone.o", layout.own().count()))),
            self.is_unique,
        );
        self.commands.push(arrays.change(sql, rows.len() as u64, IfFewer::Fail));
    }

    fn update(&mut self, rows: &[&PendingRow]) {
        let layout = self.layout;
        let changeable: Vec<_> = layout.written().filter(|(index, _)| !self.key.contains(index)).collect();
        if rows.is_empty() || changeable.is_empty() {
            return self.replace(rows);
        }
        let (arrays, values) = self.arrays(rows, |index| format!("t.{}", layout.columns[index].sql_name()));
        let (table, source, has_key) = (layout.table.rows(), arrays.source(), self.has_key());
        let assignments = list(
            changeable.iter().map(|(index, column)| format!("{} = {}", column.sql_name(), values[*index])),
        );
        let update = format!("UPDATE {table} t SET {assignments} FROM {source} WHERE {has_key}");
        let sent = layout.written().map(|(index, column)| format!("s.c{index}::{}", column.base_type));
        let insert = format!(
            "INSERT INTO {} OVERRIDING SYSTEM VALUE SELECT {} FROM {source}
             WHERE s.lacks IS NULL AND NOT EXISTS (SELECT FROM {table} t WHERE {has_key})",
            layout.target(&layout.table.name),
            list(sent)
        );
        self.look_up(
            update,
            arrays,
            rows.len(),
            if self.is_unique { IfFewer::Run(insert) } else { IfFewer::Fail },
        );
    }
}

/// Deletes as many of each row's equals as its count says. Their text is compared, since some types have no equality.
fn delete_equal(layout: &Layout, indexed: &[usize], rows: &[PendingRow]) -> Option<Command> {
    let mut arrays = Arrays::new(numbered("c", layout.columns.len()).chain(["wanted".into()]));
    let mut expected = 0;
    for pending in rows.iter().filter(|pending| pending.count < 0) {
        let count = pending.count.unsigned_abs();
        arrays.push(pending.row.iter().chain([Value::Text(count.to_string().into_bytes().into())]));
        expected += count;
    }
    if expected == 0 {
        return None;
    }
    let stored = list(layout.written().map(|(_, column)| format!("t.{}", column.sql_name())));
    let sent = list(layout.written().map(|(index, column)| format!("s.c{index}::{}", column.type_name)));
    let narrowed: String = indexed
        .iter()
        .map(|&index| format!(" AND {}", equals(&layout.columns[index], &format!("s.c{index}"))))
        .collect();
    let (table, source) = (layout.table.rows(), arrays.source());
    let sql = format!(
        "DELETE FROM {table} doomed USING (
             SELECT t.tableoid AS part, t.ctid AS place, s.wanted::int8, row_number() OVER (PARTITION BY s.n) AS rank
             FROM {table} t, {source} WHERE ROW({stored})::text COLLATE \"C\" = ROW({sent})::text{narrowed}) found
         WHERE found.rank <= found.wanted AND doomed.tableoid = found.part AND doomed.ctid = found.place"
    );
    Some(arrays.change(sql, expected, IfFewer::Fail))
}
