//! What options make of this database, for `check()`.

use serde_json::{Value, json};
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{AfterImage, BeforeImage, Given, MissingImage, Names, Settings};
use wal2cdc_core::plan::{ColumnPlan, Plan};
use wal2cdc_core::topics::{Collision, Topics};
use wal2cdc_core::{Error, Result};

use super::captured;
use super::feeds::NO_SLOT;
use crate::pg::catalog::{inheritance, names};
use crate::pg::server::Server;
use crate::pg::snapshot::Snapshot;
use crate::plugin::feed_table;

/// Describes each table that the options capture, and each partitioned one that they list in vain.
///
/// With a feed, the rules stay on the columns that they have followed.
pub fn captured_tables(options: &Given, feed: Option<&str>) -> Result<Value> {
    let feed = feed.map_or(Ok(None), feed_table::find_feed)?;
    let former_names = feed.map(|feed| feed.former_names).unwrap_or_default();
    let settings = &Settings { former_names, ..Settings::resolve(options, NO_SLOT)? };
    let (server, snapshot, mut topics) = (Server::new(), Snapshot::of_query(), Topics::default());
    let mut tables = captured::survey(&snapshot, settings, &server, |_, table, plan| {
        let oid = table.relation().oid();
        let excluded = excluded_children(oid, settings, &server)?;
        Ok(Some(describe(oid, plan, settings, topics.add(oid, plan, settings)?, &excluded)))
    })?;
    let unsent = captured::unsent_parents(&snapshot, settings, &server)?;
    tables.extend(unsent.iter().map(|parent| json!({"unsent_parent": parent.quoted()})));
    snapshot.release();
    server.restore_settings();
    Ok(tables.into())
}

/// The tables below this one that the lists leave out on purpose.
fn excluded_children(table: u32, settings: &Settings, server: &Server) -> Result<Vec<u32>> {
    let mut excluded = Vec::new();
    for child in inheritance::descendants(table) {
        if let Some(name) = names::table_name(child)
            && settings.excludes_table(&name, server)?
        {
            excluded.push(child);
        }
    }
    Ok(excluded)
}

fn describe(
    oid: u32,
    plan: &Plan,
    settings: &Settings,
    collision: Option<Collision>,
    excluded: &[u32],
) -> Value {
    let columns_where = |wanted: &dyn Fn(usize, &ColumnPlan) -> bool| -> Vec<_> {
        plan.columns
            .iter()
            .enumerate()
            .filter(|(at, column)| wanted(*at, column))
            .map(|(_, column)| &column.name)
            .collect()
    };
    let numbers =
        |columns| captured::positions(plan, columns).map(|position| position + 1).collect::<Vec<_>>();
    json!({
        "relation": oid,
        "sends_old_rows": !(settings.skipped.update && settings.skipped.delete),
        "needs_whole_old_row": matches!(plan.before, BeforeImage::Changed | BeforeImage::Full)
            || plan.after == AfterImage::Changed
            || settings.skip_unchanged,
        "stops_without_old_row": settings.missing_image == MissingImage::Error,
        "key_columns": numbers(&plan.key),
        "sent_columns": numbers(&plan.sent),
        "covers_children": settings.via_inheritance_root,
        "excluded_children": excluded,
        "sent_as": plan.name.quoted(),
        "unmasked_columns": columns_where(&|at, column| column.is_unmasked && plan.sent.contains(&at)),
        "withheld_columns": columns_where(&|_, column| column.is_withheld),
        "shared_topic": collision.as_ref().map(|collision| &collision.topic),
        "sharing_tables": collision.as_ref().map(|collision| collision.tables.each_ref().map(TableName::quoted)),
        "better_naming": collision.as_ref().and_then(|collision| collision.strategy),
    })
}

/// Lists the options' patterns that match none of the names in a JSON object.
pub fn unmatched_patterns(options: &Given, names: &str) -> Result<Value> {
    let names: Names = serde_json::from_str(names)
        .map_err(|error| Error::option(format!("invalid list of names: {error}"), "Call wal2cdc.check()."))?;
    Ok(json!(Settings::resolve(options, NO_SLOT)?.unmatched(&names, &Server::new())?))
}
