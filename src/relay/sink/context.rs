//! What the pipeline tells a sink besides the records.

use crate::error::{Error, Refused};
use crate::lsn::Lsn;
use crate::metrics::Metrics;
use crate::postgres::ConnectionWatch;
use crate::record::{KeyFault, TableName};
use crate::stop::StopHandle;

/// Serves a sink that waits out errors by itself.
#[derive(Clone, Default)]
pub struct SinkContext {
    pub(super) metrics: Metrics,
    stop: StopHandle,
    source: Option<ConnectionWatch>,
    series: u64,
}

impl SinkContext {
    pub(crate) fn new(metrics: &Metrics, stop: &StopHandle) -> Self {
        Self { metrics: metrics.clone(), stop: stop.clone(), ..Self::default() }
    }

    /// Adds what is known once the slot is being read.
    pub(crate) fn streaming(self, source: ConnectionWatch, series: u64) -> Self {
        Self { source: Some(source), series, ..self }
    }

    /// Gives the error that has ended the source's connection. Another relay may lead by then, so a sink that is
    /// waiting must return it, and not deliver what it holds.
    pub fn source_loss(&self) -> Option<Error> {
        self.source.as_ref().and_then(|watch| watch())
    }

    /// Gives a number that changes when positions in the stream may have come to stand for other records, as after a
    /// restore or under other options. One transaction can also come back otherwise, which [`Record::fingerprint`](crate::Record::fingerprint) tells.
    pub fn series(&self) -> u64 {
        self.series
    }

    /// Gives the cause for the log line and the status of a relay that is held up by its sink.
    pub fn report_waiting(&self, error: &Error) {
        self.metrics.note_sink_error(error);
    }

    /// Whether the pipeline has been asked to stop. A sink that is waiting should soon return a transient error.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_requested()
    }
}

/// What a run is going to send, for [`Sink::rehearse`](super::Sink::rehearse).
#[non_exhaustive]
pub struct Rehearsal<'a> {
    /// The captured tables' topics. Those that a row chooses are not known yet.
    pub topics: &'a [String],
    pub tables: &'a [RoutedTable],
    /// `tables` shows every migration that committed before this.
    pub listed_at: Lsn,
    /// Whether it is certain that no other relay is using the destination.
    pub is_alone: bool,
}

/// A captured table, under the name that its events have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct RoutedTable {
    pub name: TableName<'static>,
    pub topic: String,
    pub key_fault: Option<KeyFault>,
}

/// Owns the lists of a [`Rehearsal`].
#[derive(Default)]
pub struct Routes {
    pub topics: Vec<String>,
    pub tables: Vec<RoutedTable>,
    pub listed_at: Lsn,
}

/// A topic whose records the sink would refuse.
pub struct TopicProblem {
    pub error: Error,
    /// Whether the relay is not to start. Otherwise it runs until such a record comes, which may be never.
    pub prevents_start: bool,
}

impl TopicProblem {
    /// Whether dead letters are no way past it.
    pub(crate) fn is_blocking(&self) -> bool {
        matches!(self.error.refused, Some(Refused::Blocked(_)))
    }
}
