//! Explains why the copy has refused a row: the table, the row, and the statement that mends it.

use postgres_protocol::escape::escape_identifier as quoted;
use wal2cdc_core::model::TableName;

use super::super::schema::CopyColumn;
use super::super::session::of_copy;
use super::Pair;
use super::differences::STAGE;
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, ServerFields};
use crate::source::tables::sql_name;

const SHOWN_BYTES: usize = 200;

/// Finds the line that the context of a `COPY`'s error names. In any language its number follows the table's name.
fn line_number(context: &str, table: &str) -> Option<usize> {
    let rest = context.lines().find_map(|line| line.split_once("COPY")?.1.split_once(table))?.1;
    rest.split(|letter: char| !letter.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// Rewords the error of a commit, at which the deferred constraints are checked.
pub fn explain_commit(error: Error) -> Error {
    let Some(ServerFields { schema: Some(schema), table: Some(table), constraint: Some(constraint), .. }) =
        error.fields.as_deref().cloned().filter(|_| !error.transient)
    else {
        return of_copy(error);
    };
    let name = TableName { schema, table };
    let remedy = format!("ALTER TABLE {} DROP CONSTRAINT {}", sql_name(&name), quoted(&constraint));
    refusal(error, "a row", &name, Some(remedy))
}

fn refusal(error: Error, row: &str, table: &TableName, remedy: Option<String>) -> Error {
    let mend = remedy.map_or("Mend the cause in the copy's database".into(), |statement| {
        format!("Run {statement}; in the copy's database")
    });
    let or_row = if error.sqlstate.as_ref().is_some_and(|code| code.starts_with('2')) {
        ", or mend the row in the source"
    } else {
        ""
    };
    Error {
        message: format!("the copy refuses {row} of table {}: {}", table.quoted(), error.message),
        hint: Some(format!("{mend}{or_row}. Then start the relay again.")),
        sqlstate: None,
        ..error
    }
}

impl Pair<'_> {
    /// Rewords an error of the copy's server. `sent` has the table and the lines of the `COPY` that has failed.
    pub(super) fn explain(&self, error: Error, sent: Option<(&str, &[u8])>) -> Error {
        if error.transient {
            return of_copy(error);
        }
        if error.has_sqlstate(LOCK_NOT_AVAILABLE) {
            let name = &self.layout.table.name;
            return Error::transient(format!(
                "another session has locked the copy's table {name}, or a row of it"
            ));
        }
        let fields = error.fields.clone().unwrap_or_default();
        let row = sent.and_then(|sent| self.refused_row(&fields, sent)).unwrap_or("a row".into());
        let remedy = self.remedy(&error, &fields);
        refusal(error, &row, &self.definition.table_name(), remedy)
    }

    fn refused_row(&self, fields: &ServerFields, (target, lines): (&str, &[u8])) -> Option<String> {
        let table = STAGE
            .strip_prefix("pg_temp.")
            .filter(|_| target == STAGE)
            .unwrap_or(&self.layout.table.short_name);
        let line = lines
            .split(|byte| *byte == b'\n')
            .nth(line_number(fields.context.as_ref()?, table)?.checked_sub(1)?)?;
        let values: Vec<_> = str::from_utf8(line).ok()?.split('\t').collect();
        let place = |name: &String| self.layout.written().position(|(_, column)| column.sql_name() == *name);
        let key: Vec<_> =
            self.key_names().iter().filter_map(|name| values.get(place(name)?).copied()).collect();
        let text = if key.is_empty() { values } else { key }.join(",");
        Some(format!("the row {}({})", self.key_label(), &text[..text.floor_char_boundary(SHOWN_BYTES)]))
    }

    fn remedy(&self, error: &Error, fields: &ServerFields) -> Option<String> {
        let (table, name) = (&self.layout.table, &self.layout.table.name);
        let index = table.indexes.iter().find(|index| Some(&index.name) == fields.constraint.as_ref());
        let rounds = |column: &CopyColumn| {
            column.may_round() && index.is_some_and(|it| it.columns.contains(&column.name))
        };
        if let Some(statement) = self.retyping(rounds) {
            return Some(statement);
        }
        let index = index.filter(|index| !index.is_constraint);
        Some(match (error.sqlstate.as_deref()?, &fields.constraint, &fields.column) {
            ("23502", _, Some(column)) => {
                let key = table.primary_key().filter(|key| key.columns.contains(column));
                let first =
                    key.map_or(String::new(), |key| format!("DROP CONSTRAINT {}, ", quoted(&key.name)));
                format!("ALTER TABLE {name} {first}ALTER {} DROP NOT NULL", quoted(column))
            }
            ("23514", None, _) if table.is_partitioned() => {
                let default = quoted(&format!("{}_default", table.short_name));
                format!(
                    "CREATE TABLE {}.{default} PARTITION OF {name} DEFAULT",
                    quoted(&self.definition.schema)
                )
            }
            (_, Some(constraint), _) => match (index, fields.schema.as_ref().zip(fields.domain.as_ref())) {
                (Some(index), _) => format!("DROP INDEX {}", index.sql_name),
                (_, Some((schema, domain))) => format!(
                    "ALTER DOMAIN {}.{} DROP CONSTRAINT {}",
                    quoted(schema),
                    quoted(domain),
                    quoted(constraint)
                ),
                _ => format!("ALTER TABLE {name} DROP CONSTRAINT {}", quoted(constraint)),
            },
            (INSUFFICIENT_PRIVILEGE, ..) if table.has_row_security => {
                format!("ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY, OWNER TO the relay's role")
            }
            (INSUFFICIENT_PRIVILEGE, ..) => {
                format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO the relay's role")
            }
            (code, ..) if code.starts_with("22") => self.retyping(|_| true)?,
            _ => return None,
        })
    }

    /// Gives the statements that give some columns the source's types, if they have others.
    fn retyping(&self, is_meant: impl Fn(&CopyColumn) -> bool) -> Option<String> {
        let pairs = self.definition.columns.iter().zip(&self.layout.columns);
        let retyped = pairs.filter(|(wanted, found)| wanted.type_name != found.type_name && is_meant(found));
        let statements = retyped.map(|(wanted, found)| {
            let (table, column, to) = (&self.layout.table.name, found.sql_name(), &wanted.type_name);
            let retype = format!("ALTER TABLE {table} ALTER {column} TYPE {to} USING {column}::text::{to}");
            match found.has_sequence && !["smallint", "integer", "bigint"].contains(&to.as_str()) {
                true => format!("ALTER TABLE {table} ALTER {column} DROP IDENTITY; {retype}"),
                false => retype,
            }
        });
        statements.reduce(|all, next| format!("{all}; {next}"))
    }
}

#[cfg(test)]
mod tests {
    use super::line_number;

    #[test]
    fn the_line_is_found_behind_a_name_with_digits() {
        assert_eq!(line_number("COPY t2, line 31, column c4: \"5\"", "t2"), Some(31));
        assert_eq!(line_number("PL/pgSQL function f() line 3\nCOPY t2, Zeile 7", "t2"), Some(7));
        assert_eq!(line_number("SQL statement", "t2"), None);
    }
}
