//! What the pipeline tells a sink besides the records.

use crate::error::Error;
use crate::metrics::Metrics;
use crate::stop::StopHandle;

/// Serves a sink that waits out errors by itself.
#[derive(Clone, Default)]
pub struct SinkContext {
    pub(super) metrics: Metrics,
    pub(super) stop: StopHandle,
}

impl SinkContext {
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
    /// Whether it is certain that no other relay is using the destination.
    pub is_alone: bool,
}

/// A topic whose records the sink would refuse.
pub struct TopicProblem {
    pub error: Error,
    /// Whether the relay is not to start. Otherwise it runs until such a record comes, which may be never.
    pub prevents_start: bool,
}
