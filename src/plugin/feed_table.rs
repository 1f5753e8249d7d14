//! Reads a feed's rows of `wal2cdc._feeds` and `wal2cdc._former_names`.
//!
//! The scan is direct, because a client needs only REPLICATION to read a slot, and the plugin may not take a
//! transaction id.

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use wal2cdc_core::chunk::Seal;
use wal2cdc_core::error::Code;
use wal2cdc_core::options::{FormerName, FormerNames, Given};
use wal2cdc_core::{Error, Result};

use crate::pg::backend;
use crate::pg::catalog::extension::{self, Row, Visibility};
use crate::pg::value::Uuid;

const FORMAT_VERSION: i64 = 1;
const WITHOUT_OPTIONS: i64 = 0;

/// A feed, as a reader needs it.
pub struct Feed {
    /// The name of its own slot, also where a copy of the slot is read.
    pub name: String,
    pub options: Given,
    pub seal: Seal,
    /// Tells it from an earlier feed of its name.
    pub secret: u128,
    pub revision: i64,
    pub former_names: FormerNames,
}

/// What the table holds of a feed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFeed {
    pub name: String,
    options: String,
    secret: [u8; 16],
    revision: i64,
    former_names: Vec<FormerName>,
}

thread_local! {
    static HANDED_OVER: Cell<Option<Option<StoredFeed>>> = const { Cell::new(None) };
}

/// Gives the next [`find_feed`] its answer. A decoder cannot see what its caller has not committed.
pub fn hand_over(feed: Option<StoredFeed>) {
    HANDED_OVER.set(Some(feed));
}

/// The feed of a slot. `None` for a plain slot, and in a database without the extension. Needs a transaction.
pub fn find_feed(name: &str) -> Result<Option<Feed>> {
    let Some(stored) = HANDED_OVER.take().map_or_else(|| find_stored(name), Ok)? else { return Ok(None) };
    Ok(Some(Feed {
        options: Given::from_json(&stored.options)?,
        seal: Seal::new(&stored.name, &stored.secret, &backend::cluster_nonce()),
        name: stored.name,
        secret: u128::from_be_bytes(stored.secret),
        revision: stored.revision,
        former_names: stored.former_names.into_iter().collect(),
    }))
}

/// What the tables hold of a feed as of the latest commit, whatever the caller's isolation level.
pub fn find_stored(name: &str) -> Result<Option<StoredFeed>> {
    let is_its = |row: &Row, column| row.named::<Vec<u8>>(column).is_some_and(|feed| feed == name.as_bytes());
    let mut feeds = extension::scan(c"_feeds", Visibility::Committed, |row| {
        is_its(row, "name").then(|| read_feed(row, name))
    });
    let Some(feed) = feeds.pop().transpose()? else { return Ok(None) };
    // This also sees a rename that is prepared, or is just committing, and that the stream will not show again.
    let former_names = extension::scan(c"_former_names", Visibility::AlsoUncommitted, |row| {
        is_its(row, "feed").then(|| read_former_name(row))?
    });
    Ok(Some(StoredFeed { former_names, ..feed }))
}

fn read_former_name(row: &Row) -> Option<FormerName> {
    Some(FormerName {
        relation: row.named("relation")?,
        column_number: row.named("column_number")?,
        name: row.named("name")?,
        is_text: row.named("is_text")?,
        later_name: row.named("later_name"),
        renamed_at_lsn: row.named("renamed_at_lsn"),
    })
}

fn read_feed(row: &Row, name: &str) -> Result<StoredFeed> {
    let version = row.named("format_version");
    if version == Some(FORMAT_VERSION)
        && let Some((options, Uuid(secret))) = row.named("options").zip(row.named("secret"))
    {
        let revision = row.named("revision").unwrap_or_default();
        return Ok(StoredFeed { name: name.to_owned(), options, secret, revision, former_names: Vec::new() });
    }
    Err(if version == Some(WITHOUT_OPTIONS) {
        Error::new(
            Code::NotInRequiredState,
            format!("feed \"{name}\" was restored from a dump that lacked its options"),
            "Drop it with wal2cdc.drop_feed(), and make it again with wal2cdc.create_feed().",
        )
    } else {
        Error::new(
            Code::NotSupported,
            format!("feed \"{name}\" was stored by a later version of wal2cdc"),
            "Install that version's library.",
        )
    })
}
