//! Tells whether a feed captures what a transaction that pulled it has written.

use wal2cdc_core::Result;
use wal2cdc_core::options::Settings;
use wal2cdc_core::progress::Target;

use crate::pg::catalog::relation::Relation;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::subtransaction::attempt;
use crate::pg::server::Server;
use crate::plugin::Capture;
use crate::plugin::feed_table::find_feed;

/// Goes by the present catalog, and locks no table. Health must be told whatever the options are, so a failure is none.
pub fn is_captured(feed: &str, target: Target) -> bool {
    attempt(|| captures(feed, target)).unwrap_or(true)
}

fn captures(feed: &str, target: Target) -> Result<bool> {
    let table = match target {
        Target::Message => return Ok(true),
        Target::Table(table) => Some(table),
        Target::File(file) => {
            spi::scalar("SELECT oid FROM pg_class WHERE relfilenode = $1 AND relkind IN ('r', 'm')", &[&file])
        }
    };
    let Some(table) = table else { return Ok(false) };
    let Some(feed) = find_feed(feed)? else { return Ok(false) };
    let (settings, server) = (Settings::resolve(&feed.options, &feed.name)?, Server::new());
    Relation::with_open(table, |table| Capture::is_captured(table, &settings, &server)).unwrap_or(Ok(false))
}
