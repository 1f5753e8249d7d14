//! `record.reselect`: what the relay's reselect post-processor asks of the encoder.

use serde::{Deserialize, Serialize};

use super::lists::Filter;
use super::reader::{OptionReader, OptionValue};
use crate::error::Result;

/// The option's value, which is this as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReselectOption {
    /// Whether unchanged TOAST values are fetched.
    pub unavailable: bool,
    /// Whether nulls are fetched.
    pub nulls: bool,
    /// Whether values are fetched only for the `c` that a change of key gives.
    pub only_moves: bool,
    /// Whether a row is looked up by its record's key, and not by the table's own.
    pub event_key: bool,
    /// Patterns for `schema.table:column`. As in Debezium, `exclude` counts only without `include`.
    pub include: String,
    pub exclude: String,
    /// Whether a row that is read from its table becomes an answer, and no record.
    pub answers: bool,
}

impl ReselectOption {
    pub const NAME: &str = "record.reselect";
}

/// The checked option.
pub struct Reselect {
    pub option: ReselectOption,
    pub columns: Filter,
}

impl Reselect {
    pub(super) fn read(reader: &OptionReader) -> Result<Option<Self>> {
        let Some(value) = reader.given(ReselectOption::NAME) else { return Ok(None) };
        let option: ReselectOption = serde_json::from_str(value.text)
            .map_err(|_| value.invalid("Remove it. wal2cdc-relay sets it for its post.processors."))?;
        let patterns = |name: &str, text| reader.patterns(&OptionValue { name: name.to_owned(), text });
        let included = patterns("reselect.columns.include.list", &option.include)?;
        let excluded = patterns("reselect.columns.exclude.list", &option.exclude)?;
        let columns = if included.is_empty() { Filter::Exclude(excluded) } else { Filter::Include(included) };
        Ok(Some(Self { option, columns }))
    }
}
