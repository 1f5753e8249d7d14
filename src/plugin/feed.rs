//! A session's feed. The session read it at its start, and learns of later changes from the stream itself, where the
//! extension's tables have their rows like any other.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wal2cdc_core::encode::Position;
use wal2cdc_core::error::Code;
use wal2cdc_core::history::image;
use wal2cdc_core::model::{Type, TypeKind};
use wal2cdc_core::options::{FormerName, Given, Settings};
use wal2cdc_core::{Error, Result};

use super::feed_table::Feed;
use crate::pg::catalog::relation::Relation;
use crate::pg::server::Server;

pub struct FeedWatch {
    name: String,
    secret: u128,
    revision: i64,
    /// The client's own options, which win.
    given: Given,
    /// Changes of options whose transactions have not ended.
    pending: Vec<PendingOptions>,
}

struct PendingOptions {
    xid: u32,
    lsn: u64,
    revision: i64,
    options: Given,
}

/// Some columns of a heap tuple, by way of their JSON.
fn read<T: DeserializeOwned>(
    table: &Relation,
    tuple: &[u8],
    columns: &[&str],
    server: &Server,
) -> Result<Option<T>> {
    let mut table = table.describe(None, &mut Vec::new());
    table.columns.retain(|column| columns.contains(&column.name.as_str()));
    let row = Type::plain(TypeKind::Composite { layout: table.layout, fields: table.columns });
    // A composite value is a tuple without its first four bytes.
    Ok(serde_json::from_str(&image(&row, tuple.get(4..).unwrap_or_default(), server)?).ok())
}

impl FeedWatch {
    pub fn new(feed: &Feed, given: Given) -> Self {
        Self {
            name: feed.name.clone(),
            secret: feed.secret,
            revision: feed.revision,
            given,
            pending: Vec::new(),
        }
    }

    /// Takes a new row of `wal2cdc._former_names`. It needs no commit, since the column did have that name.
    pub fn note_name(
        &self,
        table: &Relation,
        tuple: &[u8],
        settings: &Settings,
        server: &Server,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct FormerNameRow {
            feed: String,
            #[serde(flatten)]
            name: FormerName,
        }
        let row: Option<FormerNameRow> = read(
            table,
            tuple,
            &["feed", "relation", "column_number", "name", "is_text", "later_name", "renamed_at_lsn"],
            server,
        )?;
        row.into_iter()
            .filter(|row| row.feed == self.name)
            .for_each(|row| settings.former_names.add(row.name));
        Ok(())
    }

    /// Takes an updated row of `wal2cdc._feeds`. A backlog can hold earlier revisions, and an earlier feed of that name.
    pub fn note_options(
        &mut self,
        table: &Relation,
        tuple: &[u8],
        xid: u32,
        at: Position,
        server: &Server,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Head {
            secret: String,
            revision: i64,
        }
        #[derive(Deserialize)]
        struct Body {
            options: String,
        }
        let Some(Head { secret, revision }) = read(table, tuple, &["secret", "revision"], server)? else {
            return Ok(());
        };
        if revision > self.revision
            && u128::from_str_radix(&secret.replace('-', ""), 16) == Ok(self.secret)
            && let Some(Body { options }) = read(table, tuple, &["options"], server)?
        {
            let options = Given::from_json(&options)?;
            self.pending.push(PendingOptions { xid, lsn: at.lsn, revision, options });
        }
        Ok(())
    }

    /// Forgets what a transaction has done from this position on.
    pub fn undo(&mut self, xid: u32, from_lsn: u64) {
        self.pending.retain(|change| change.xid != xid || change.lsn < from_lsn);
    }

    /// The settings from here on, if the transaction has changed the options.
    #[inline]
    pub fn commit(&mut self, xid: u32, present: &Settings) -> Result<Option<Settings>> {
        let Some(change) = self.pending.extract_if(.., |change| change.xid == xid).last() else {
            return Ok(None);
        };
        self.revision = change.revision;
        let settings = Settings::resolve(&self.given.clone().over(change.options), &self.name)?;
        // The server takes these three once, when the read starts.
        let (streaming, two_phase, origin) = (present.streaming, present.two_phase, present.origin);
        let settings =
            Settings { streaming, two_phase, origin, former_names: present.former_names.clone(), ..settings };
        settings.check_together().map_err(|error| {
            let message =
                format!("the new options of feed \"{}\" do not fit this read: {}", self.name, error.message);
            Error::new(Code::NotInRequiredState, message, "Nothing is lost. Connect again.")
        })?;
        Ok(Some(settings))
    }
}
