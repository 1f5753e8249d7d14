//! Runs `wal2cdc.check()` with the relay's options, and tries whether the server loads the plugin.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use crate::error::{INSUFFICIENT_PRIVILEGE, Result};
use crate::postgres::{Row, Server};
use crate::source::choice::{Trial, try_plugin};
use crate::source::pgoutput::server_findings;
use crate::source::{Finding, SourceConfig};

/// Gives the function's findings, and those that the relay finds by itself and the function has not given.
pub fn read(server: &mut Server, config: &SourceConfig, has_extension: bool) -> Result<Vec<Finding>> {
    let mut found = run_check(server, config, has_extension)?;
    for own in server_findings(server, config)? {
        match found.iter_mut().find(|it| it.object == own.object) {
            Some(same) if own.severity == "error" => same.severity = own.severity,
            Some(_) => {}
            None => found.push(own),
        }
    }
    if let Trial::Refused(cause) = try_plugin(server)? {
        let install = cause.hint.unwrap_or("Install wal2cdc on the server.".into());
        found.push(Finding {
            severity: "error".into(),
            object: "decoding.plugin".into(),
            problem: format!("the server will not load wal2cdc: {}", cause.message),
            fix: Some(format!("{install} Or set decoding.plugin=pgoutput, which needs nothing installed.")),
        });
    }
    Ok(found)
}

/// Gives the function's findings, or a warning if it cannot be run.
fn run_check(server: &mut Server, config: &SourceConfig, has_extension: bool) -> Result<Vec<Finding>> {
    if !has_extension {
        return Ok(vec![not_run("the extension is missing", "CREATE EXTENSION wal2cdc;".into())]);
    }
    let feed = server.slot(&config.slot)?.map_or("NULL".into(), |_| escape_literal(&config.slot));
    let options = escape_literal(&config.plugin.json);
    let sql = format!(
        "SELECT severity, object, problem, fix FROM wal2cdc.check(feed => {feed}, options => {options})"
    );
    match server.connection.query(&sql) {
        Ok(rows) => rows.iter().map(finding).collect(),
        Err(error) if error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => {
            let user = escape_identifier(&config.database.user);
            Ok(vec![not_run(&error.message, format!("GRANT EXECUTE ON FUNCTION wal2cdc.check TO {user};"))])
        }
        Err(error) => Err(error),
    }
}

fn finding(row: &Row) -> Result<Finding> {
    // One finding that lacks a part must not hide the others.
    let text = |index| row.get::<Option<String>>(index).map(Option::unwrap_or_default);
    Ok(Finding { severity: row.get(0)?, object: text(1)?, problem: text(2)?, fix: row.get(3)? })
}

fn not_run(cause: &str, fix: String) -> Finding {
    let problem = format!("not run: {cause}");
    Finding { severity: "warning".into(), object: "wal2cdc.check()".into(), problem, fix: Some(fix) }
}
