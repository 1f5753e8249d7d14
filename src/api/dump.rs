//! What a dump has of the feeds. Any role must be able to dump a database, but not every role may read their options.

use serde_json::{Map, Value};
use wal2cdc_core::Result;
use wal2cdc_core::options::Given;

use crate::pg::fmgr::spi;
use crate::pg::server::Server;

/// Each name that feed $1 has noted, with the later names of its column.
const RENAMED: &str = r#"
    SELECT name, concat_ws('.', nspname, relname, attname) COLLATE "default" FROM wal2cdc._former_names
    JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute ON (attrelid, attnum) = (relation, column_number) AND NOT attisdropped WHERE feed = $1
    UNION SELECT name, later_name FROM wal2cdc._former_names WHERE feed = $1 AND later_name IS NOT NULL ORDER BY 1, 2"#;

/// The columns of other types that feed $1 has known as text, by their number or by their name.
const RETYPED: &str = r#"
    WITH noted AS (SELECT * FROM wal2cdc._former_names WHERE feed = $1 AND is_text)
    SELECT present
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace,
         LATERAL (VALUES (concat_ws('.', nspname, relname, attname) COLLATE "default")) named (present)
    WHERE EXISTS (TABLE noted) AND attnum > 0 AND typcategory NOT IN ('S', 'E')
      AND ((attrelid, attnum) IN (SELECT relation, column_number FROM noted)
           OR present IN (SELECT name FROM noted UNION ALL SELECT later_name FROM noted))
    ORDER BY 1"#;

/// The rows of `wal2cdc._feeds` as a JSON array. Runs as a superuser.
///
/// The options are there if the caller may read them, or owns the database and they have no salt. Otherwise the row has
/// format version 0, so that the restored feed refuses to work and does not go on without its masks.
/// A restored feed has no slot, so it gets a new secret.
pub fn dumped_feeds(caller: u32) -> Result<String> {
    let feeds = r#"SELECT coalesce(jsonb_agg(to_jsonb(f) || jsonb_build_object('secret', gen_random_uuid(), 'options', $2::jsonb -> name) || CASE
                       WHEN has_table_privilege($1, 'wal2cdc.feeds', 'SELECT')
                         OR has_table_privilege($1, 'wal2cdc._feeds', 'SELECT')
                         OR pg_has_role($1, 'pg_database_owner', 'USAGE') AND options::text !~* 'with.salt'
                       THEN '{}' ELSE '{"format_version": 0, "options": {}}' END::jsonb), '[]')
                   FROM wal2cdc._feeds f"#;
    Ok(spi::scalar(feeds, &[&caller, &options()?.as_str()]).unwrap_or_default())
}

/// Each feed's options by its name, with rules that name their columns as the restore will.
fn options() -> Result<String> {
    let (mut all, server) = (Map::new(), Server::new());
    for (feed, stored) in spi::query("SELECT name, options::text FROM wal2cdc._feeds", &[], |row| {
        (row.value::<String>(0), row.value::<String>(1))
    }) {
        let renamed = spi::query(RENAMED, &[&feed], |row| (row.value(0), row.value(1)));
        let retyped = spi::query(RETYPED, &[&feed], |row| row.value(0));
        let options = Given::from_json(&stored)?
            .with_present_names(&renamed, &server)?
            .with_strict_columns(&retyped, &server)?;
        all.insert(feed, options.to_stored().into());
    }
    Ok(Value::from(all).to_string())
}
