//! Gathers records into requests, and sends those until the destination has taken or refused each record.
//!
//! A [`Service`] only encodes a record and makes one request. The `queue` chooses what goes into it, so that each
//! key's order holds, and the `dispatcher` waits and tries again.

mod dispatcher;
mod queue;
#[cfg(test)]
mod tests;

use std::path::Path;

use wal2cdc_core::options::Settings;

use self::dispatcher::Dispatcher;
use super::position_config::PositionConfig;
use super::registry::{Common, SinkConfig, SinkType};
use super::{Destination, Rehearsal, SinkContext, TopicProblem};
use crate::error::{Error, Refused, Result};
use crate::record::Record;
use crate::settings::Document;

/// A destination that takes records in requests.
pub trait Service: Send + Sized + 'static {
    /// Its settings.
    type Config: Send + Sync;
    /// A record in the form that a request needs.
    type Item: Send;

    /// Whether [`rehearse`](Self::rehearse) needs the captured tables.
    const HAS_TOPICS: bool = false;
    /// Whether it keeps the tables' rows. It then rehearses in each session, and a row whose key changes comes whole.
    const KEEPS_ROWS: bool = false;

    /// Makes the client, without connecting.
    fn new(config: &Self::Config) -> Result<Self>;

    fn limits(&self) -> Limits;

    /// Gives a record's item and its size in a request, or `None` for a record that the destination has no use for.
    ///
    /// The error is made with [`refusal`] or [`blockage`]. A transient one begins a new session.
    fn encode(&mut self, record: &Record, context: &SinkContext) -> Result<Option<(Self::Item, usize)>>;

    /// Makes one attempt to deliver the items, and gives the outcomes of the first one or more. An error in place of
    /// the list is the outcome of all.
    ///
    /// After a transient error an item is sent again, and so are the later ones of its key. After a [`refusal`] it is
    /// not. After [`some_refusal`] the requests get smaller, until the item is alone. Any other error stops the relay.
    fn deliver(&mut self, items: &[&Self::Item]) -> Result<Vec<Result<()>>>;

    /// Learns that the records since the stored position will come again.
    fn rewind(&mut self) {}

    /// Has the last word before the position moves. After a transient error the records since the stored one come again.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// See [`Sink::check`](super::Sink::check).
    fn check(&mut self) -> Result<()>;

    /// See [`Sink::rehearse`](super::Sink::rehearse).
    fn rehearse(&mut self, _rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        Ok(vec![])
    }

    /// See [`SinkConfig::check_options`].
    fn check_options(_options: &Settings) -> Result<()> {
        Ok(())
    }
}

/// What one request may hold. An item that is larger than `bytes` goes alone.
#[derive(Clone, Copy)]
pub struct Limits {
    pub items: usize,
    pub bytes: usize,
    /// For a destination that does not keep the order within a request.
    pub one_of_each_key: bool,
}

/// Says that the destination will never take this record.
pub fn refusal(reason: impl Into<String>) -> Error {
    Error::fatal(reason).refusing(Refused::Record(0))
}

/// Says that the destination will never take one of the request's records, and has not said which.
pub fn some_refusal(reason: impl Into<String>) -> Error {
    Error::fatal(reason).refusing(Refused::Unknown)
}

/// Says that the record cannot be sent until a person mends the cause.
pub fn blockage(reason: impl Into<String>) -> Error {
    Error::fatal(reason).refusing(Refused::Blocked(0))
}

/// Describes a sink that is a service. See [`SinkType`] for the arguments.
pub const fn sink_type(
    name: &'static str,
    implied_by: &'static str,
    prefixes: &'static [&'static str],
    configure: fn(&mut Document, Common) -> Result<Box<dyn SinkConfig>>,
) -> SinkType {
    SinkType {
        name,
        implied_by: Some(implied_by),
        other_names: &[],
        prefixes,
        has_exactly_once: false,
        takes_avro: false,
        stores_position: false,
        writes_lines: false,
        configure,
    }
}

/// Gives the configuration of a sink that is a service.
pub fn sink_config<S: Service>(service: S::Config, common: Common) -> Box<dyn SinkConfig> {
    Box::new(DispatchConfig::<S> { service, position: common.position })
}

struct DispatchConfig<S: Service> {
    service: S::Config,
    position: PositionConfig,
}

impl<S: Service> SinkConfig for DispatchConfig<S> {
    fn build(&self) -> Result<Destination> {
        let destination = self.position.destination(Dispatcher::new(S::new(&self.service)?));
        Ok(if S::HAS_TOPICS {
            destination.with_topics().following_tables(S::KEEPS_ROWS)
        } else {
            destination
        })
    }

    fn files(&self) -> Vec<(&'static str, &Path)> {
        self.position.file().into_iter().collect()
    }

    fn shows_at_commit(&self) -> bool {
        true
    }

    fn needs_moved_rows_whole(&self) -> bool {
        S::KEEPS_ROWS
    }

    fn check_options(&self, options: &Settings) -> Result<()> {
        S::check_options(options)
    }
}
