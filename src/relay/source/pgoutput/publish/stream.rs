//! A stream with the keeper of its publications.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keeper::Keeper;
use super::late::LateTables;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::ConnectionWatch;
use crate::source::{Stream, WalMessage};

const UNDEFINED_OBJECT: &str = "42704";

/// What is stored with the position.
#[derive(Default, Serialize, Deserialize)]
pub struct PublicationState {
    /// The tables that joined a publication before this transaction have been dealt with.
    pub joined_before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoder: Option<Value>,
}

impl PublicationState {
    pub fn read(stored: Option<Value>) -> Result<Self> {
        stored.map_or_else(|| Ok(Self::default()), serde_json::from_value).map_err(|cause| {
            Error::fatal(format!("the stored position is not one of pgoutput: {cause}"))
                .hint("To start over with a new snapshot, run: wal2cdc-relay reset CONFIG.json")
        })
    }
}

pub struct KeptStream {
    pub keeper: Option<Keeper>,
    pub inner: Box<dyn Stream>,
    pub late_tables: LateTables,
}

impl Stream for KeptStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        self.keeper.iter().try_for_each(Keeper::check)?;
        self.inner.read().map_err(explain)
    }

    fn confirm(&mut self, lsn: Lsn) {
        self.inner.confirm(lsn);
    }

    fn watch(&self) -> ConnectionWatch {
        let watch = self.inner.watch();
        Arc::new(move || watch().map(explain))
    }

    fn state(&mut self, lsn: Lsn) -> Option<Value> {
        let state = PublicationState {
            joined_before: Some(self.late_tables.lock().taken),
            decoder: self.inner.state(lsn),
        };
        serde_json::to_value(state).ok()
    }
}

/// Adds the way on to the server's error about a publication that is missing from the WAL.
fn explain(error: Error) -> Error {
    if !error.has_sqlstate(UNDEFINED_OBJECT) || error.hint.is_some() {
        return error;
    }
    error.hint(
        "The slot has changes from a time when that publication did not exist. Set publication.name to one that did, \
         until the slot has passed them. To start over instead, drop the slot and run: wal2cdc-relay reset CONFIG.json",
    )
}
