//! Gives the captured tables the replica identities that `replica.identity.autoset.values` asks for.

use std::time::Duration;

use postgres_protocol::escape::escape_identifier;
use tracing::{info, warn};
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::model::TableName;

use super::chore::Chore;
use crate::config::{Config, Identity, IdentityRule, TablePattern};
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::{Connection, Mode};
use crate::source::Finding;
use crate::source::tables::sql_name;
use crate::stop::StopHandle;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The server's refusals of a change to a table whose publications cannot send its identity.
const UNPUBLISHABLE: [&str; 2] = ["55000", "42P10"];

const TABLES: &str = "
    SELECT n.nspname, c.relname, rn.nspname, r.relname, c.relreplident::text,
           (SELECT x.relname FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
            WHERE i.indrelid = c.oid AND i.indisreplident),
           (SELECT pg_catalog.json_agg(x.relname) FROM pg_catalog.pg_index i
            JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid WHERE i.indrelid = c.oid),
           (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped LIMIT 1),
           pg_catalog.pg_has_role(c.relowner, 'USAGE')
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_class r ON r.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid)
    JOIN pg_catalog.pg_namespace rn ON rn.oid = r.relnamespace
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384 ORDER BY 1, 2";

/// A table whose identity is not the one that is asked for.
struct Change {
    table: TableName,
    statement: String,
    any_column: Option<String>,
    is_owner: bool,
}

/// Alters the tables that differ. Those that are in use are tried again for as long as the result lives.
pub(super) fn set(config: &Config, stop: &StopHandle) -> Result<Option<Chore>> {
    if config.identities.is_empty() {
        return Ok(None);
    }
    let mut connection = Connection::open(&config.source.database, Mode::Sql)?;
    connection.interrupt_on(stop);
    let mut left = plan(config, &mut connection)?;
    apply(&mut left, &mut connection)?;
    for change in &left {
        warn!(
            "the table {} is in use, and keeps its replica identity until it is free",
            change.table.quoted()
        );
    }
    let retry = move |connection: &mut Connection| {
        apply(&mut left, connection).map(|()| (!left.is_empty()).then_some(RETRY_INTERVAL))
    };
    Ok(Some(Chore::start(&config.source.database, "cannot set a replica identity", RETRY_INTERVAL, retry)))
}

/// Says what a start would alter, and alters nothing.
pub fn findings(config: &Config) -> Result<Vec<Finding>> {
    if config.identities.is_empty() {
        return Ok(Vec::new());
    }
    let changes = plan(config, &mut Connection::open(&config.source.database, Mode::Sql)?)?;
    let finding = |Change { table, statement, is_owner, .. }| {
        let (severity, problem, fix) = if is_owner {
            ("note", format!("The next start runs: {statement}"), None)
        } else {
            ("warning", "The relay's role may not set its replica identity.".into(), Some(statement))
        };
        Finding { severity: severity.into(), object: table.quoted(), problem, fix }
    };
    Ok(changes.into_iter().map(finding).collect())
}

fn plan(config: &Config, connection: &mut Connection) -> Result<Vec<Change>> {
    let settings = config.source.plugin.settings(&config.source.slot)?;
    let compile = |rule: &IdentityRule| Some((TablePattern::new(&rule.tables)?, rule.identity.clone()));
    let rules: Vec<_> = config.identities.iter().filter_map(compile).collect();
    let mut changes = Vec::new();
    for row in connection.query(TABLES)? {
        let table = TableName { schema: row.get(0)?, table: row.get(1)? };
        let root = TableName { schema: row.get(2)?, table: row.get(3)? };
        let is_captured =
            [&table, &root].iter().any(|name| settings.captures(name, None, NoCancel).unwrap_or(false));
        let of = |name| {
            rules.iter().filter(move |(pattern, _)| is_captured && pattern.matches(name)).map(|it| &it.1)
        };
        // A partition's own identity decides what the WAL has, so it takes its root's. An index is one table's.
        let inherited = || of(&root).find(|identity| !matches!(identity, Identity::Index(_)));
        let mut wanted = of(&table);
        let Some(identity) = wanted.next().or_else(inherited) else { continue };
        if wanted.any(|other| other != identity) {
            return Err(Error::fatal(format!(
                "\"replica.identity.autoset.values\" gives the table {} two identities",
                table.quoted()
            ))
            .hint("Let only one of its patterns match the table."));
        }
        let (kind, index): (String, Option<String>) = (row.get(4)?, row.get(5)?);
        let (is_set, clause) = match identity {
            Identity::Default => (kind == "d", "DEFAULT".into()),
            Identity::Full => (kind == "f", "FULL".into()),
            Identity::Nothing => (kind == "n", "NOTHING".into()),
            Identity::Index(name) => {
                let all: Vec<String> =
                    serde_json::from_str(&row.get::<Option<String>>(6)?.unwrap_or_default())
                        .unwrap_or_default();
                let name = if all.contains(name) { name.clone() } else { name.to_ascii_lowercase() };
                (index.as_ref() == Some(&name), format!("USING INDEX {}", escape_identifier(&name)))
            }
        };
        if !is_set {
            let statement = format!("ALTER TABLE ONLY {} REPLICA IDENTITY {clause};", sql_name(&table));
            changes.push(Change { table, statement, any_column: row.get(7)?, is_owner: row.get(8)? });
        }
    }
    Ok(changes)
}

/// Makes the changes, and leaves those in the list whose tables are in use. One that is refused is only logged.
fn apply(changes: &mut Vec<Change>, connection: &mut Connection) -> Result<()> {
    for index in (0..changes.len()).rev() {
        let Change { table, statement, .. } = &changes[index];
        let outcome = alter(&changes[index], connection);
        connection.execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        match outcome {
            Ok(()) => info!("ran {statement}"),
            Err(error) if error.has_sqlstate(LOCK_NOT_AVAILABLE) => continue,
            Err(error) if error.transient => return Err(error),
            Err(error) => warn!(
                hint = error.hint.unwrap_or_else(|| format!("Mend that, or let its owner run: {statement}")),
                "the table {} keeps its replica identity: {}",
                table.quoted(),
                error.message
            ),
        }
        changes.remove(index);
    }
    Ok(())
}

/// Alters a table in a transaction that it leaves open. Fails if the application could then not change its rows.
fn alter(change: &Change, connection: &mut Connection) -> Result<()> {
    // Queries on the table queue behind this statement while it waits. A synchronous standby may be the relay itself.
    let settings = "SET LOCAL lock_timeout = '50ms'; SET LOCAL synchronous_commit = local";
    connection.execute(&format!("BEGIN; {settings}; {}", change.statement))?;
    let name = sql_name(&change.table);
    let update = change
        .any_column
        .iter()
        .map(|it| format!("UPDATE ONLY {name} SET {} = DEFAULT", escape_identifier(it)));
    for statement in update.chain([format!("DELETE FROM ONLY {name}")]) {
        let planned = connection.execute(&format!("SAVEPOINT trial; EXPLAIN {statement}"));
        connection.execute("ROLLBACK TO trial")?;
        if planned.is_err_and(|error| UNPUBLISHABLE.iter().any(|code| error.has_sqlstate(code))) {
            return Err(Error::fatal(
                "under the new one a publication would make its UPDATE and DELETE fail",
            )
            .hint(
                "Choose another identity in replica.identity.autoset.values, or change that publication.",
            ));
        }
    }
    Ok(())
}
