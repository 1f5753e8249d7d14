//! Pairs a sink with a position store, and keeps the order of their calls.

use tracing::warn;

use super::dead_letter::{DeadLetterConfig, DeadLetterFile};
use super::postgres::PostgresSink;
use super::refusal::{RefusedRecords, Sending};
use super::{PositionStore, Rehearsal, Routes, Sink, SinkContext, Skips, TopicProblem};
use crate::error::Result;
use crate::record::Record;

/// A [`Sink`] together with the [`PositionStore`] that remembers how far it has got.
pub struct Destination {
    parts: Parts,
    is_transactional: bool,
    /// Whether the sink's rehearsal needs the captured tables' topics.
    has_topics: bool,
    /// Whether it needs them anew in each session.
    follows_tables: bool,
    refusals: RefusedRecords,
    /// The position that was last loaded or saved.
    last_position: Option<Vec<u8>>,
}

enum Parts {
    Separate(Box<dyn Sink>, Box<dyn PositionStore>),
    Combined(Box<dyn SinkAndStore>),
    Copy(Box<PostgresSink>),
}

trait SinkAndStore: Sink + PositionStore {}

impl<T: Sink + PositionStore> SinkAndStore for T {}

impl Destination {
    /// Pairs a sink with a separate store. Each record is delivered at least once.
    pub fn new(sink: impl Sink + 'static, store: impl PositionStore + 'static) -> Self {
        Self::of(Parts::Separate(Box::new(sink), Box::new(store)))
    }

    /// Uses a sink that stores the position itself.
    ///
    /// Each streamed record is delivered exactly once if the sink has transactions: let `send` write inside one,
    /// `flush` do nothing, `save` add the position and commit, and `open` roll back.
    pub fn combined(both: impl Sink + PositionStore + 'static) -> Self {
        Self::of(Parts::Combined(Box::new(both))).transactional(true)
    }

    pub(super) fn of_copy(sink: PostgresSink) -> Self {
        Self::of(Parts::Copy(Box::new(sink))).transactional(true)
    }

    /// Gives the sink if it keeps a copy, whose tables the pipeline has it load and alter.
    pub(crate) fn copy(&mut self) -> Option<&mut PostgresSink> {
        if let Parts::Copy(sink) = &mut self.parts { Some(sink) } else { None }
    }

    fn of(parts: Parts) -> Self {
        Self {
            parts,
            is_transactional: false,
            has_topics: false,
            follows_tables: false,
            refusals: RefusedRecords::default(),
            last_position: None,
        }
    }

    /// Has [`Sink::rehearse`] told the captured tables' topics, which takes a look at the server's catalog.
    pub fn with_topics(self) -> Self {
        Self { has_topics: true, ..self }
    }

    /// Has the sink rehearse in each session, and not only in the first.
    pub(crate) fn following_tables(self, follows_tables: bool) -> Self {
        Self { follows_tables, ..self }
    }

    pub(crate) fn follows_tables(&self) -> bool {
        self.follows_tables
    }

    pub(crate) fn has_topics(&self) -> bool {
        self.has_topics
    }

    /// Says whether a sink that stores the position itself does so in one transaction with the records.
    pub(crate) fn transactional(self, is_transactional: bool) -> Self {
        Self { is_transactional, ..self }
    }

    /// Whether records show only when their position is saved.
    pub(crate) fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    pub(crate) fn attach(&mut self, context: SinkContext) {
        self.refusals.metrics = context.metrics.clone();
        self.parts.sink().attach(context);
    }

    /// Gives it the file for dead letters, if the settings name one.
    pub(crate) fn use_dead_letters(&mut self, config: &DeadLetterConfig) {
        self.refusals.file = config.path.clone().map(DeadLetterFile::new);
    }

    /// Whether a refused record becomes a dead letter, and does not stop the relay.
    pub(crate) fn keeps_dead_letters(&mut self) -> bool {
        self.refusals.file.is_some() || self.parts.sink().has_dead_letter_place()
    }

    /// Tests the sink without changing anything, and gives the stored position.
    pub(crate) fn check(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.parts.sink().check()?;
        self.refusals.file.iter().try_for_each(|file| file.0.check())?;
        self.peek(source_id)
    }

    pub(crate) fn rehearse(&mut self, routes: &Routes, is_alone: bool) -> Result<Vec<TopicProblem>> {
        let Routes { topics, tables, listed_at } = routes;
        self.parts.sink().rehearse(&Rehearsal { topics, tables, listed_at: *listed_at, is_alone })
    }

    /// Gives the stored position while a relay may be running.
    pub(crate) fn peek(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.parts.store().peek(source_id)
    }

    /// Opens the sink, and then gives the stored position: until then an earlier run could still move it.
    pub(crate) fn open(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.parts.sink().open()?;
        if let Some(file) = &mut self.refusals.file {
            file.0.close();
            file.0.check()?;
        }
        self.refusals.start_batch();
        match self.parts.store().load(source_id)? {
            None if self.last_position.is_some() => {
                warn!(
                    "the stored position has been deleted; going on from the last one that this relay stored"
                );
            }
            stored => self.last_position = stored,
        }
        Ok(self.last_position.clone())
    }

    /// Replaces the stored position, even one that cannot be loaded.
    pub(crate) fn overwrite(&mut self, source_id: &str, position: &[u8]) -> Result<()> {
        self.parts.sink().open()?;
        match self.parts.store().load(source_id) {
            Err(error) if error.transient => Err(error),
            _ => self.commit(position),
        }
    }

    /// Sends records, and settles those that the sink refuses.
    ///
    /// If one must stop the relay, the error is a `Refused::Record`. The sink has the records before it then, and
    /// `skips` names it, so a commit should follow.
    pub(crate) fn send(&mut self, records: &[Record], skips: &mut Skips) -> Result<()> {
        let (sink, is_transactional) = (self.parts.sink(), self.is_transactional);
        self.refusals.send(&mut Sending { sink, is_transactional, records, skips })
    }

    /// Makes the records that were sent safe, and then the position.
    pub(crate) fn commit(&mut self, position: &[u8]) -> Result<()> {
        self.flush()?;
        self.save(position)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let flushed = self.refusals.call(self.parts.sink(), |sink| sink.flush());
        flushed.map_err(|error| self.refusals.search_after(error))?;
        self.refusals.file.iter_mut().try_for_each(|file| file.0.sync().map(|()| file.0.close()))
    }

    pub(crate) fn save(&mut self, position: &[u8]) -> Result<()> {
        self.parts.store().save(position).map_err(|error| self.refusals.search_after(error))?;
        self.refusals.start_batch();
        self.last_position = Some(position.to_vec());
        Ok(())
    }
}

impl Parts {
    fn sink(&mut self) -> &mut dyn Sink {
        match self {
            Self::Separate(sink, _) => &mut **sink,
            Self::Combined(both) => &mut **both,
            Self::Copy(both) => &mut **both,
        }
    }

    fn store(&mut self) -> &mut dyn PositionStore {
        match self {
            Self::Separate(_, store) => &mut **store,
            Self::Combined(both) => &mut **both,
            Self::Copy(both) => &mut **both,
        }
    }
}
