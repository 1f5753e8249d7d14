//! Decides from what the pipeline does whether it is ready, and whether it is stalled.

use std::fmt;
use std::time::{Duration, Instant};

/// A wait, or a run of failures, that lasts this long is a stall.
const STALL: Duration = Duration::from_secs(10);
/// The same for a first load that gets no rows. Filters can make it quiet for a while.
const QUIET_LOAD: Duration = Duration::from_secs(60);
const REMINDER: Duration = Duration::from_secs(30);
/// A session that has nothing to commit shows by lasting this long that the failures are over.
const SETTLED: Duration = Duration::from_secs(2);
/// A sink's error that is older than this explains no wait.
const STALE: Duration = Duration::from_secs(120);

/// What the pipeline is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Connecting,
    /// Another client has the slot.
    StandingBy,
    /// A new slot or snapshot waits for the transactions that were open.
    WaitingForTransactions,
    Loading,
    Streaming,
    /// A copy's tables are being altered, loaded or repaired, and the stream waits.
    Syncing,
    WaitingForSink,
}

impl Activity {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::StandingBy => "standing by, since another client has the slot",
            Self::WaitingForTransactions => "waiting for open transactions to end",
            Self::Loading => "sending the first load",
            Self::Streaming => "streaming",
            Self::Syncing => "loading or repairing tables of the copy",
            Self::WaitingForSink => "waiting for the sink",
        }
    }
}

pub struct Health {
    activity: Activity,
    /// When the activity began, or its last wait ended.
    active_at: Instant,
    entered_at: Instant,
    /// The call that is under way, and its start.
    pub wait: Option<(Activity, Instant)>,
    /// The last error of a run of failed sessions, and the time of the first.
    failure: Option<(String, Instant)>,
    /// The same for what keeps a session that goes on from committing.
    holdup: Option<(String, Instant)>,
    pub sink_error: Option<(String, Instant)>,
    /// When the stall that has been logged began, and when it was last logged.
    logged: Option<(Instant, Instant)>,
}

/// The pipeline's state at one moment.
pub struct PipelineState {
    pub activity: Activity,
    /// Whether it does its work, or as a spare would take it over.
    pub is_ready: bool,
    /// Zero unless it is stalled.
    pub stalled_for: Duration,
    cause: Option<String>,
}

/// What is worth a line in the log.
pub enum News {
    Stalled(PipelineState),
    /// With how long the stall lasted.
    Passed(PipelineState, Duration),
}

impl Default for Health {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            activity: Activity::Connecting,
            active_at: now,
            entered_at: now,
            wait: None,
            failure: None,
            holdup: None,
            sink_error: None,
            logged: None,
        }
    }
}

impl Health {
    pub fn enter(&mut self, activity: Activity, now: Instant) {
        if activity != self.activity {
            (self.activity, self.entered_at, self.active_at) = (activity, now, now);
        }
        if activity == Activity::StandingBy {
            self.failure = None;
        }
    }

    /// Ends a wait, and goes back to the one around it.
    pub fn end_wait(&mut self, outer: Option<(Activity, Instant)>, now: Instant) {
        (self.wait, self.active_at) = (outer, now);
    }

    pub fn note_progress(&mut self) {
        (self.failure, self.holdup, self.sink_error) = (None, None, None);
    }

    pub fn note_holdup(&mut self, message: &str, now: Instant) {
        self.holdup = Some((message.to_owned(), self.holdup.as_ref().map_or(now, |(_, since)| *since)));
    }

    /// Notes why a session has ended. That a spare finds the slot taken is no failure.
    pub fn note_failure(&mut self, message: &str, now: Instant) {
        if self.activity != Activity::StandingBy {
            self.failure = Some((message.to_owned(), self.failure.as_ref().map_or(now, |(_, since)| *since)));
            self.enter(Activity::Connecting, now);
        }
    }

    pub fn assess(&mut self, now: Instant) -> PipelineState {
        let is_delivering =
            matches!(self.activity, Activity::Loading | Activity::Streaming | Activity::Syncing);
        if is_delivering && self.wait.is_none() && now - self.entered_at >= SETTLED {
            self.failure = None;
        }
        let long = |since: Instant, limit| Some(now - since).filter(|length| *length >= limit);
        let quiet_for = match self.activity {
            Activity::Connecting => long(self.active_at, STALL),
            Activity::Loading => long(self.active_at, QUIET_LOAD),
            _ => None,
        };
        let waiting_for = self.wait.and_then(|(_, since)| long(since, STALL));
        let failure = self.failure.as_ref().or(self.holdup.as_ref());
        let failing_for = failure.and_then(|(_, since)| long(*since, STALL));
        let stalled_for = self.wait.map_or(quiet_for, |_| waiting_for).max(failing_for).unwrap_or_default();
        // Short calls of the sink are part of delivering.
        let wait = self.wait.filter(|(_, since)| !is_delivering || now - *since >= SETTLED);
        let activity = wait.map_or(self.activity, |(activity, _)| activity);
        let of_sink = self
            .sink_error
            .as_ref()
            .filter(|(_, at)| activity == Activity::WaitingForSink && now - *at < STALE);
        let no_rows =
            (activity == Activity::Loading && quiet_for.is_some()).then(|| "no rows come".to_owned());
        PipelineState {
            activity,
            is_ready: self.activity != Activity::Connecting
                && self.failure.is_none()
                && stalled_for.is_zero(),
            stalled_for,
            cause: of_sink.or(failure).map(|(message, _)| message.clone()).or(no_rows),
        }
    }

    /// Tells of a stall when it begins, now and then while it lasts, and when it has passed.
    pub fn news(&mut self, now: Instant) -> Option<News> {
        let state = self.assess(now);
        match self.logged {
            Some((began, _)) if state.is_ready => {
                self.logged = None;
                Some(News::Passed(state, now - began))
            }
            Some((_, at)) if now - at < REMINDER => None,
            _ if state.stalled_for.is_zero() => None,
            logged => {
                self.logged = Some((logged.map_or(now - state.stalled_for, |(began, _)| began), now));
                Some(News::Stalled(state))
            }
        }
    }
}

impl fmt::Display for PipelineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.activity.words())?;
        if !self.stalled_for.is_zero() {
            write!(f, " for {} s", self.stalled_for.as_secs())?;
        }
        self.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a new state, and a clock that counts seconds from its start.
    fn start() -> (Health, impl Fn(u64) -> Instant) {
        let health = Health::default();
        let zero = health.entered_at;
        (health, move |seconds| zero + Duration::from_secs(seconds))
    }

    #[test]
    fn a_blocked_sink_is_logged_now_and_then_and_when_it_answers() {
        let (mut health, at) = start();
        health.enter(Activity::Streaming, at(0));
        health.wait = Some((Activity::WaitingForSink, at(100)));
        health.sink_error = Some(("too few replicas".into(), at(101)));
        assert!(health.assess(at(109)).is_ready);
        let logged: Vec<_> = (100..190).filter(|second| health.news(at(*second)).is_some()).collect();
        assert_eq!(logged, [110, 140, 170]);
        assert_eq!(health.assess(at(190)).to_string(), "waiting for the sink for 90 s: too few replicas");
        assert!(!health.assess(at(190)).is_ready);
        health.end_wait(None, at(190));
        assert!(matches!(health.news(at(190)), Some(News::Passed(_, after)) if after.as_secs() == 90));
        assert!(health.news(at(999)).is_none());
    }

    #[test]
    fn sessions_that_keep_failing_are_one_stall() {
        let (mut health, at) = start();
        for second in 0..20 {
            health.enter(Activity::Streaming, at(second));
            assert_eq!(health.assess(at(second)).is_ready, second == 0);
            health.note_failure("away", at(second));
        }
        assert_eq!(health.assess(at(20)).to_string(), "connecting for 20 s: away");
        health.enter(Activity::Streaming, at(20));
        assert!(health.assess(at(22)).is_ready);
    }

    #[test]
    fn a_spare_is_ready_until_it_loses_the_server() {
        let (mut health, at) = start();
        assert!(!health.assess(at(0)).is_ready);
        health.enter(Activity::StandingBy, at(0));
        health.note_failure("the slot is in use", at(0));
        assert!(health.assess(at(999)).is_ready && health.news(at(999)).is_none());
        health.enter(Activity::Connecting, at(1000));
        assert!(!health.assess(at(1000)).is_ready);
    }

    #[test]
    fn a_long_first_load_is_ready_while_rows_come() {
        let (mut health, at) = start();
        health.enter(Activity::Loading, at(0));
        health.end_wait(None, at(5000));
        assert!(health.assess(at(5059)).is_ready);
        assert_eq!(health.assess(at(5060)).to_string(), "sending the first load for 60 s: no rows come");
    }
}
