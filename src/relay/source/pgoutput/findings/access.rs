//! Which captured tables the relay's role cannot read whole. The stream needs no such right, but a load does.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier;
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::model::TableName;

use crate::error::Result;
use crate::postgres::Connection;
use crate::source::Finding;
use crate::source::pgoutput::publish::{PublicationSurvey, Table, reading};

const LIMITED_TABLES: &str = "
    SELECT * FROM (
        SELECT c.oid, has_schema_privilege(relnamespace, 'USAGE') AS has_schema, row_security_active(c.oid) AS is_secured,
               has_any_column_privilege(c.oid, 'SELECT') AS has_some,
               CASE WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN to_json(ARRAY(
                   SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                     AND NOT has_column_privilege(c.oid, attnum, 'SELECT'))) END AS denied
        FROM pg_class c WHERE relkind = 'r' AND relpersistence <> 't' AND c.oid >= 16384) t
    WHERE NOT has_schema OR is_secured OR denied IS NOT NULL";

#[derive(Default)]
struct Limits {
    lacks_schema: bool,
    lacks_columns: bool,
    has_row_security: bool,
}

/// Gives a warning for each such table, by its oid.
pub fn read(
    survey: &PublicationSurvey,
    user: &str,
    connection: &mut Connection,
) -> Result<BTreeMap<u32, Finding>> {
    let captured: BTreeMap<_, _> = survey.captured().map(|table| (table.oid, table)).collect();
    let mut found = BTreeMap::new();
    for row in reading(connection, |connection| connection.query(LIMITED_TABLES))? {
        let Some(table) = captured.get(&row.get::<Option<u32>>(0)?.unwrap_or_default()) else { continue };
        let is = |index, value| row.get::<Option<bool>>(index).map(|found| found == Some(value));
        let denied =
            row.get::<Option<String>>(4)?.and_then(|json| serde_json::from_str::<Vec<String>>(&json).ok());
        let limits = Limits {
            lacks_schema: is(1, false)?,
            lacks_columns: is(3, false)?
                || denied.iter().flatten().any(|column| is_sent(survey, table, column)),
            has_row_security: is(2, true)?,
        };
        found.extend(judge(&table.name, &limits, user).map(|finding| (table.oid, finding)));
    }
    Ok(found)
}

/// Whether a column is known to be sent. A publication's column list may leave out any.
fn is_sent(survey: &PublicationSurvey, table: &Table, column: &str) -> bool {
    let publications = survey.publications();
    survey.catalog.partition_lineage(table).all(|level| {
        let is_narrowed =
            publications.iter().any(|it| it.entries.get(&level.oid).is_some_and(|it| it.is_narrowed));
        !is_narrowed
            && survey.settings.columns.allows(&format!("{}.{column}", level.name), NoCancel).unwrap_or(true)
    })
}

fn judge(table: &TableName, limits: &Limits, user: &str) -> Option<Finding> {
    let (name, user) = (table.quoted(), escape_identifier(user));
    let grants = [
        limits
            .lacks_schema
            .then(|| format!("GRANT USAGE ON SCHEMA {} TO {user};", escape_identifier(&table.schema))),
        limits.lacks_columns.then(|| format!("GRANT SELECT ON {name} TO {user};")),
        limits.has_row_security.then(|| format!("ALTER ROLE {user} BYPASSRLS;")),
    ];
    let fix = grants.into_iter().flatten().reduce(|all, grant| format!("{all} {grant}"))?;
    let cause = if limits.lacks_schema || limits.lacks_columns {
        "The relay's role may not read it"
    } else {
        "Row security can hide its rows from the relay's role"
    };
    let problem = format!("{cause}, so a snapshot or backfill of it fails.");
    Some(Finding { severity: "warning".into(), object: name, problem, fix: Some(fix) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_grants_all_that_is_lacking() {
        let table = TableName { schema: "Shop".into(), table: "t".into() };
        let fix = |limits| judge(&table, &limits, "a b").and_then(|finding| finding.fix);
        assert_eq!(fix(Limits::default()), None);
        assert_eq!(
            fix(Limits { lacks_schema: true, lacks_columns: true, has_row_security: false }).unwrap(),
            r#"GRANT USAGE ON SCHEMA "Shop" TO "a b"; GRANT SELECT ON "Shop".t TO "a b";"#
        );
        let secured = Limits { has_row_security: true, ..Limits::default() };
        assert_eq!(fix(secured).unwrap(), r#"ALTER ROLE "a b" BYPASSRLS;"#);
    }
}
