//! The records that the `skip` command has named, as they are stored with the position.
//!
//! Only the record that has stopped the relay can be named. A streamed one is then left out. A table's row has no
//! position, so it is left out only if it holds the same as before and the sink refuses it again.

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::identity::{RecordId, describe, place_of};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::metrics::Metrics;
use crate::record::Record;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Skips {
    /// The record that has stopped the relay.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<RecordId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requested: Vec<Skip>,
    /// Whether the rows that are named are a first load's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_of_load: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Skip {
    record: RecordId,
    /// Not stored: after a restart the row's part of its table is read again.
    #[serde(skip)]
    is_used: bool,
}

impl Skips {
    /// Gives the POSITION of the record that has stopped the relay, unless it is to be skipped.
    pub fn refused(&self) -> Option<String> {
        self.refused.map(|record| record.to_string())
    }

    pub(super) fn note_refused(&mut self, record: RecordId) {
        self.refused = Some(record);
    }

    /// Asks to skip the record that has stopped the relay, which `position` must name.
    pub fn request(&mut self, position: &str) -> Result<()> {
        let is_named = |record: &RecordId| record.to_string().eq_ignore_ascii_case(position.trim());
        if let Some(record) = self.refused.take_if(|record| is_named(record)) {
            self.requested.push(Skip { record, is_used: false });
        }
        if self.requested.iter().any(|skip| is_named(&skip.record)) {
            return Ok(());
        }
        let hint = match self.refused {
            Some(record) => format!("The sink last refused the record at {record}."),
            None => "Only a record that has stopped the relay can be skipped. The error prints the command."
                .into(),
        };
        Err(Error::fatal(format!("{position:?} is not the position of a refused record")).hint(hint))
    }

    /// Takes the named records out of the streamed ones that are about to be sent.
    pub fn apply(&mut self, records: &mut Vec<Record>, metrics: &Metrics) {
        for Skip { record: id, .. } in self.requested.iter().filter(|skip| skip.record.place.is_some()) {
            let is_named =
                |record: &Record| id.place == Some(place_of(record)) && RecordId::of(record) == *id;
            if let Some(index) = records.iter().position(is_named) {
                report(&records.remove(index), *id, metrics);
            }
        }
    }

    /// Uses up a request for a row that the sink has refused, and says whether there was one.
    pub(super) fn pass_over(&mut self, record: &Record, id: RecordId, metrics: &Metrics) -> bool {
        let is_due = |skip: &&mut Skip| skip.record == id && !skip.is_used;
        let Some(skip) = self.requested.iter_mut().find(is_due) else { return false };
        skip.is_used = true;
        report(record, id, metrics);
        true
    }

    /// Forgets those that cannot come again, once the sink has everything before `lsn`.
    pub fn forget_before(&mut self, lsn: Lsn, is_loading: bool) {
        if self.is_of_load && !is_loading {
            self.forget_rows();
        }
        self.forget(|record| record.place.is_some_and(|(commit, _)| commit < lsn.0));
        self.is_of_load = is_loading && (self.refused.is_some() || !self.requested.is_empty());
    }

    /// Forgets the rows, once a load or a backfill is complete. One that has failed reads them all again.
    pub fn forget_rows(&mut self) {
        self.forget(|record| record.place.is_none());
    }

    fn forget(&mut self, is_passed: impl Fn(&RecordId) -> bool) {
        self.refused.take_if(|record| is_passed(record));
        self.requested.retain(|skip| !is_passed(&skip.record));
    }
}

fn report(record: &Record, id: RecordId, metrics: &Metrics) {
    warn!(position = %id, "skipped {}, as requested", describe(record));
    metrics.skipped.inc();
}
