//! The row that a caller of `history` or `erase` means: by its present key, by one that the log has stored, or by one
//! of its entries.

use serde_json::{Value, json};
use wal2cdc_core::history::{Image, Order};
use wal2cdc_core::{Error, Result};

use super::catalog;
use super::history::entry_at;
use super::journal::Journal;
use super::key::{self, KeyType};
use super::table::indexable;
use crate::pg::fmgr::subtransaction::{Failure, attempt};
use crate::pg::jsonb::Jsonb;

/// The field that `wal2cdc.log_entry` makes.
const ENTRY: &str = "wal2cdc.entry";
const STORED: &str = "wal2cdc.stored";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The rows with a key of the table as it is now.
    Present,
    /// The rows with a key as this entry spells it.
    Stored(Order),
    /// Only the row of this entry.
    Entry(Order),
}

pub struct Sought {
    /// Empty for an entry that has none.
    pub key: Image,
    pub scope: Scope,
}

impl Sought {
    pub fn find(given: Jsonb, key_type: &KeyType, journal: &Journal) -> Result<Self> {
        let present = || Self { key: key_type.typed(given.clone(), journal), scope: Scope::Present };
        let Some(key) = Image::parse(&given.to_utf8()) else { return Ok(present()) };
        if let Some(entry) = place(&key, ENTRY) {
            return Self::of_entry(entry, key_type, journal);
        }
        let failure = match attempt(|| Result::<_>::Ok(present())) {
            Ok(sought) => return Ok(Self { key: key_type.as_meant(&given, sought.key, journal)?, ..sought }),
            Err(Failure::Returned(error)) => return Err(error),
            Err(Failure::Raised(failure)) => failure,
        };
        if (failure.is_about_data() || !key_type.is_usable(journal))
            && let Some(entry) = key::last_entry_with(&[indexable(given.clone())], journal)?
        {
            let key = Self::undigested(key, entry, key_type, journal)?;
            return Ok(Self { key, scope: Scope::Stored(entry) });
        }
        failure.raise()
    }

    fn of_entry(order: Order, key_type: &KeyType, journal: &Journal) -> Result<Self> {
        let entry = entry_at(journal, order)?.ok_or_else(|| {
            let message = format!("{} has no such entry", catalog::name(journal.log));
            Error::option(message, "Give log_entry the columns of an entry that has not expired.")
        })?;
        let key = match entry.key {
            Some(key) => Self::undigested(key, order, key_type, journal)?,
            None => key_type.in_image(entry.after.or(entry.before), order, journal).unwrap_or_default(),
        };
        Ok(Self { key, scope: Scope::Entry(order) })
    }

    /// The key that a digest stands for, if the entry's images have it. Only that can be spelled in other ways.
    fn undigested(stored: Image, order: Order, key_type: &KeyType, journal: &Journal) -> Result<Image> {
        if !stored.is_digest() {
            return Ok(stored);
        }
        let images = entry_at(journal, order)?.into_iter().flat_map(|entry| [entry.after, entry.before]);
        let mut keys = images.filter_map(|image| key_type.in_image(image, order, journal));
        let digest = key::jsonb(&stored);
        Ok(keys.find(|key| indexable(key::jsonb(key)).equals(&digest)).unwrap_or(stored))
    }

    /// Reads what [`Sought::written`] gave. The key's columns may have been renamed since.
    pub fn read(written: &Image, key_type: &KeyType, journal: &Journal) -> Self {
        let scope = place(written, ENTRY).map(Scope::Entry).or(place(written, STORED).map(Scope::Stored));
        let key = written.clone().without(&[ENTRY.into(), STORED.into()].into());
        let renamed = journal.timeline.with_present_names(&key, &key_type.names).filter(|_| scope.is_none());
        Self { key: renamed.unwrap_or(key), scope: scope.unwrap_or(Scope::Present) }
    }

    pub fn written(&self) -> Jsonb {
        let scope = match self.scope {
            Scope::Present => json!({}),
            Scope::Stored(entry) => json!({STORED: entry}),
            Scope::Entry(entry) => json!({ENTRY: entry}),
        };
        key::jsonb(&self.key.clone().overlaid(Image::parse(&scope.to_string()).unwrap_or_default()))
    }

    /// What a receipt shows. Given to `erase`, it means the same rows.
    pub fn shown(&self) -> Jsonb {
        indexable(if matches!(self.scope, Scope::Entry(_)) { self.written() } else { key::jsonb(&self.key) })
    }

    /// The entry that spells the key, unless the table does.
    pub fn entry(&self) -> Option<Order> {
        match self.scope {
            Scope::Present => None,
            Scope::Stored(entry) | Scope::Entry(entry) => Some(entry),
        }
    }
}

fn place(key: &Image, field: &str) -> Option<Order> {
    serde_json::from_value(serde_json::from_str::<Value>(key.value(field)?).ok()?).ok()
}
