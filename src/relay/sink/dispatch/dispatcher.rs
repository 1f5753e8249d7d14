//! Makes a sink of a service: it sends full requests as they come, the rest at a flush, and waits out errors.

use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

use super::queue::Queue;
use super::{Limits, Service};
use crate::error::{Error, Refused, Result};
use crate::record::{OwnedRecord, Record};
use crate::sink::retry::Backoff;
use crate::sink::{Rehearsal, Sink, SinkContext, TopicProblem};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(20), 2.0, Duration::from_secs(5));
/// A wait looks this often for a stop and for the loss of the source.
const GLANCE: Duration = Duration::from_millis(50);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Dispatcher<S: Service> {
    service: S,
    context: SinkContext,
    queue: Queue<S::Item>,
    /// The most items of the next request. It is halved to find a refused one, and then grows back.
    window: usize,
    backoff: Backoff,
    refused: Vec<(OwnedRecord, Error)>,
    logged_at: Option<Instant>,
}

impl<S: Service> Dispatcher<S> {
    pub fn new(service: S) -> Self {
        Self {
            window: service.limits().items,
            service,
            context: SinkContext::default(),
            queue: Queue::new(),
            backoff: RETRIES,
            refused: Vec::new(),
            logged_at: None,
        }
    }

    /// Makes one request, and waits if that has failed.
    fn request(&mut self) -> Result<()> {
        let limits = self.service.limits();
        let chosen = self.queue.choose(Limits { items: self.window, ..limits });
        let outcomes = self.service.deliver(&self.queue.items(&chosen));
        let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); chosen.len()]);
        let mut report = self.queue.settle(&chosen, outcomes)?;
        if report.hides_refusal {
            self.window = chosen.len() / 2;
        } else if report.delivered == chosen.len() {
            self.window = limits.items.min(self.window + self.window.div_ceil(4));
        }
        if report.delivered > 0 {
            self.backoff = RETRIES;
        }
        self.refused.append(&mut report.refused);
        if let Some(error) = report.transient {
            self.wait(&error, report.delivered > 0)?;
        }
        match self.refused.first() {
            Some((_, reason)) => Err(reason.clone().refusing(Refused::Earlier)),
            None => Ok(()),
        }
    }

    /// Waits before the next attempt. It gives up at a stop, unless the destination has just taken some records.
    fn wait(&mut self, error: &Error, is_moving: bool) -> Result<()> {
        let delay = self.backoff.next_delay().max(Duration::from_millis(error.retry_after_ms.into()));
        if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            self.logged_at = Some(Instant::now());
            warn!(hint = error.hint, retry_in_ms = delay.as_millis() as u64, "{}", error.message);
        }
        let started = Instant::now();
        loop {
            self.context.report_waiting(error);
            self.context.source_loss().map_or(Ok(()), Err)?;
            if self.context.is_stopping() && !is_moving {
                return Err(error.clone());
            }
            let Some(left) = delay.checked_sub(started.elapsed()) else { return Ok(()) };
            thread::sleep(left.min(GLANCE));
        }
    }
}

impl<S: Service> Sink for Dispatcher<S> {
    fn attach(&mut self, context: SinkContext) {
        self.context = context;
    }

    fn check(&mut self) -> Result<()> {
        self.service.check()
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        self.service.rehearse(rehearsal)
    }

    fn open(&mut self) -> Result<()> {
        (self.queue, self.refused) = (Queue::new(), Vec::new());
        self.service.rewind();
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        while self.queue.fills(self.service.limits()) {
            self.request()?;
        }
        for (index, record) in records.iter().enumerate() {
            let encoded =
                self.service.encode(record, &self.context).map_err(|error| match error.refused {
                    Some(Refused::Record(_)) => error.refusing(Refused::Record(index)),
                    Some(_) => error.refusing(Refused::Blocked(index)),
                    None => error,
                })?;
            encoded.into_iter().for_each(|(item, bytes)| self.queue.push(record, item, bytes));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        while !self.queue.is_empty() {
            self.request()?;
        }
        self.service.settle()
    }

    fn take_refused(&mut self) -> Vec<(OwnedRecord, Error)> {
        std::mem::take(&mut self.refused)
    }
}
