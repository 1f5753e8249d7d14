//! The relay's side: a thread with a connection of its own, whose failure leaves the stream alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use tracing::warn;

use super::line::Line;
use super::{Answer, Message, Request};
use crate::config::Config;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::pipeline::backfill::catalog;
use crate::pipeline::backfill::desk::Desk;
use crate::postgres::{Connection, Database, Mode};
use crate::stop::StopHandle;

const TICK: Duration = Duration::from_millis(50);
/// How often the catalog is looked at, and the longest pause before connecting again.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How often progress is told. Each answer is a transaction.
const ANSWER_INTERVAL: Duration = Duration::from_secs(1);
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(250);
const CLOSING_TIME: Duration = Duration::from_millis(300);

/// Listens until it is dropped.
pub struct Listener {
    closing: StopHandle,
    closed: Receiver<()>,
}

impl Listener {
    pub fn start(config: &Config, desk: &Arc<Desk>, metrics: &Metrics) -> Self {
        let (closing, (running, closed)) = (StopHandle::default(), bounded(0));
        let attendant = Attendant {
            database: config.source.database.clone(),
            slot: config.source.slot.clone(),
            settings: config.checksum,
            desk: desk.clone(),
            metrics: metrics.clone(),
            closing: closing.clone(),
        };
        thread::spawn(move || {
            attendant.run();
            drop(running);
        });
        Self { closing, closed }
    }
}

impl Drop for Listener {
    /// Does not wait for an attempt to connect.
    fn drop(&mut self) {
        self.closing.stop();
        let _ = self.closed.recv_timeout(CLOSING_TIME);
    }
}

struct Attendant {
    database: Database,
    slot: String,
    settings: u32,
    desk: Arc<Desk>,
    metrics: Metrics,
    closing: StopHandle,
}

/// A command that is connected.
struct Caller {
    channel: String,
    /// `None` until it has asked.
    question: Option<Option<Request>>,
    answered: Option<(Answer, Instant)>,
}

impl Attendant {
    fn is_leading(&self) -> bool {
        self.metrics.connected.get() == 1
    }

    fn run(&self) {
        let (mut pause, mut is_reported) = (TICK, false);
        while !self.closing.is_requested() {
            match Line::open(&self.database, &self.slot) {
                Ok(mut line) => {
                    let started = Instant::now();
                    let _ = self.serve(&mut line);
                    self.desk.set_requests(&[]);
                    if started.elapsed() > PROBE_INTERVAL {
                        (pause, is_reported) = (TICK, false);
                    }
                }
                // While the server is away, the pipeline says so.
                Err(error) if self.is_leading() && pause == PROBE_INTERVAL => {
                    if !std::mem::replace(&mut is_reported, true) {
                        warn!("the commands backfill and status cannot reach this relay: {}", error.message);
                    }
                    let _ = self.probe();
                }
                Err(_) => {}
            }
            pause = PROBE_INTERVAL.min(pause * 2);
            let (end, was_leading) = (Instant::now() + pause, self.is_leading());
            while Instant::now() < end && !self.closing.is_requested() {
                self.closing.sleep(TICK);
                if self.is_leading() && !was_leading {
                    pause = TICK;
                    break;
                }
            }
        }
    }

    /// Offers the catalog's fingerprint. Fails if the server is shutting down, which only a new connection is told:
    /// a smart shutdown would wait for ours for ever.
    fn probe(&self) -> Result<()> {
        const CANNOT_CONNECT_NOW: &str = "57P03";
        match Connection::open(&self.database, Mode::Sql) {
            Err(error) if error.has_sqlstate(CANNOT_CONNECT_NOW) => return Err(error),
            Ok(mut connection) if self.is_leading() => {
                connection.interrupt_on(&self.closing);
                catalog::fingerprint(&mut connection)
                    .into_iter()
                    .for_each(|seen| self.desk.offer_fingerprint(seen));
            }
            _ => {}
        }
        Ok(())
    }

    fn serve(&self, line: &mut Line) -> Result<()> {
        line.connection.interrupt_on(&self.closing);
        line.announce()?;
        let mut callers = HashMap::<u32, Caller>::new();
        let (mut probed_at, mut counted_at) = (Instant::now(), Instant::now());
        while !self.closing.is_requested() {
            for (sender, message) in line.receive(TICK)? {
                self.take(line, &mut callers, sender, message)?;
            }
            let is_probe_due = probed_at.elapsed() >= PROBE_INTERVAL;
            if is_probe_due {
                probed_at = Instant::now();
                self.probe()?;
            }
            if is_probe_due || (!callers.is_empty() && counted_at.elapsed() >= ROLL_CALL_INTERVAL) {
                counted_at = Instant::now();
                let present = line.sessions()?;
                callers
                    .extract_if(|pid, _| !present.contains_key(pid))
                    .try_for_each(|(_, gone)| line.leave(&gone.channel))?;
            }
            let requests = callers.values().filter_map(|caller| caller.question.as_ref()?.as_ref());
            self.desk.set_requests(
                &requests.filter(|request| request.settings == self.settings).collect::<Vec<_>>(),
            );
            callers.values_mut().try_for_each(|caller| self.answer(line, caller))?;
        }
        Ok(())
    }

    fn take(
        &self,
        line: &mut Line,
        callers: &mut HashMap<u32, Caller>,
        sender: u32,
        message: Message,
    ) -> Result<()> {
        match (message, callers.get_mut(&sender)) {
            (Message::Hello { key }, known) => {
                let channel = line.join(&key)?;
                if known.is_none_or(|caller| caller.channel != channel) {
                    callers.insert(sender, Caller { channel, question: None, answered: None });
                }
                line.send(None, &Message::Welcome { to: sender, key: line.public_key()? })
            }
            (Message::Ask(request), Some(caller)) => {
                if request.is_none() {
                    self.probe()?;
                }
                (caller.question, caller.answered) = (Some(request), None);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Answers at once if that may let the command end, and otherwise now and then, as a sign of life.
    fn answer(&self, line: &mut Line, caller: &mut Caller) -> Result<()> {
        let Some(request) = &caller.question else { return Ok(()) };
        let (is_leading, settings, activity) = (self.is_leading(), self.settings, self.metrics.describe());
        let mut answer = Answer { is_leading, settings, activity, ..Answer::default() };
        self.desk.answer(request.as_ref(), &mut answer);
        let gist = |answer: &Answer| {
            (
                answer.is_leading,
                answer.is_surveying,
                answer.unloaded.is_some(),
                answer.report.outcome.is_some(),
            )
        };
        if caller
            .answered
            .as_ref()
            .is_some_and(|(last, at)| gist(last) == gist(&answer) && at.elapsed() < ANSWER_INTERVAL)
        {
            return Ok(());
        }
        caller.answered = Some((answer.clone(), Instant::now()));
        line.send(Some(&caller.channel), &Message::Answer(answer))
    }
}
