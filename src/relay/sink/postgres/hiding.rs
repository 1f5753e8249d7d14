//! Stops before a migration takes a hidden column out of its rule, and its values reach the copy.
//!
//! Without a feed the plugin's rules go by names. Under pgoutput they follow a column, but not into another table.

use std::rc::Rc;

use tracing::warn;
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::options::Settings;

use super::state::CopiedTable;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::SourceConfig;
use crate::source::definitions::{CatalogTable, ColumnDefinition, TableDefinition};

/// The file's masks and lists of columns.
#[derive(Clone)]
pub struct Rules {
    /// Once this checksum has changed, the user has decided anew.
    pub sum: u32,
    settings: Rc<Settings>,
}

impl Rules {
    pub fn of(config: &SourceConfig) -> Result<Self> {
        Ok(Self {
            sum: config.plugin.column_rules(),
            settings: Rc::new(config.plugin.settings(&config.slot)?),
        })
    }

    fn hides(&self, column: &String) -> bool {
        self.settings.hides(std::slice::from_ref(column), NoCancel).unwrap_or(true)
    }
}

/// Whether a parent's rule may have hidden a column: it was masked, or was left out until its table left the parent.
fn has_lost_parents_rule(was: &TableDefinition, new: &TableDefinition, number: i16) -> bool {
    let parents = was.links.get(&was.oid);
    parents.is_some() && (was.column(number).is_some() || parents != new.links.get(&was.oid))
}

/// Checks a table against its own entry, or against that of a table that it replaces or was a part of.
pub fn check(old: &CopiedTable, new: &TableDefinition, rules: &Rules) -> Result<()> {
    let was = &old.definition;
    let is_unknown = |column: &&ColumnDefinition| was.columns.iter().all(|it| it.name != column.name);
    let mut in_clear = new.columns.iter().filter(|column| column.is_in_clear());
    for (number, name) in was.hidden.iter().filter(|_| rules.sum == old.rules) {
        let Some(hidden_as) = old.hidden_as.get(number) else { continue };
        let is_named = rules.hides(hidden_as);
        let is_inherited = !is_named
            && was.oid == new.oid
            && rules.settings.has_column_rules()
            && has_lost_parents_rule(was, new, *number);
        // A publication's list may be what has left it out.
        if !is_named && !is_inherited {
            continue;
        }
        let shown = if was.oid == new.oid {
            let is_renamed = |now: &str| format!("{}.{now}", new.table_name()) != *hidden_as;
            in_clear.clone().find(|it| it.number == *number && (is_inherited || is_renamed(&it.name)))
        } else if new.hidden.len() < was.hidden.len() && new.hidden.values().all(|it| it != name) {
            in_clear.clone().find(|it| it.name == *name).or_else(|| in_clear.find(is_unknown))
        } else {
            None
        };
        if let Some(column) = shown {
            let (now, verb) = (
                format!("{}.{}", new.table_name(), column.name),
                if was.oid == new.oid { "has" } else { "may have" },
            );
            return Err(Error::fatal(match is_inherited {
                true => {
                    format!("column {now} was hidden by a rule for its parent, which covers it no longer")
                }
                false => format!("the hidden column {hidden_as} {verb} become {now}, which no rule hides"),
            })
            .hint("Put the new name in its rule, or remove the rule, and start the relay again."));
        }
    }
    Ok(())
}

/// Warns of the columns in clear that the source computes from hidden ones.
pub fn warn_of_generated(source: &mut Connection, table: &TableDefinition) -> Result<()> {
    if table.hidden.is_empty() {
        return Ok(());
    }
    let is_hidden = |number| table.hidden.contains_key(&number);
    let found = CatalogTable::read(source, [table.oid])?;
    let attributes = found.values().flat_map(|table| &table.attributes);
    for attribute in attributes.filter(|it| !is_hidden(it.number) && it.is_generated_from(is_hidden)) {
        warn!(
            hint = "If its values tell too much, put it in a rule too.",
            "column \"{}\" of table {} is generated from a hidden column, and reaches the copy in clear",
            attribute.name,
            table.table_name().quoted()
        );
    }
    Ok(())
}
