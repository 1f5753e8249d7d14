//! Decides what becomes of a record that a sink will never take: a dead letter, a skip, or a stop.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use tracing::warn;

use super::dead_letter::{DeadLetter, DeadLetterFile};
use super::identity::{RecordId, describe};
use super::{Sink, Skips};
use crate::error::{Error, Refused, Result};
use crate::metrics::Metrics;
use crate::record::Record;

/// How long a refusal is kept for the record's next reading. The sink may be set up otherwise by then.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RefusedRecords {
    pub file: Option<DeadLetterFile>,
    pub metrics: Metrics,
    /// The refusals that have cost the sink its transaction, by a checksum of the record's topic and key.
    remembered: HashMap<u32, Vec<Verdict>>,
    /// The records that have been sent since the position was stored.
    unsaved: usize,
    /// How many more records go one by one, to find a refused one that the sink could not name.
    to_send_alone: usize,
    logged_at: Option<Instant>,
}

#[derive(Clone)]
struct Verdict {
    record: RecordId,
    refusal: Error,
    /// Why the sink's own place for dead letters does not take the record either.
    letter_refusal: Option<Error>,
    given_at: Instant,
}

/// One call's records, and what they are sent with.
pub struct Sending<'a, 'r> {
    pub sink: &'a mut dyn Sink,
    pub is_transactional: bool,
    pub records: &'a [Record<'r>],
    pub skips: &'a mut Skips,
}

impl RefusedRecords {
    /// Sends the records. If one must stop the relay, the error has its index, and the sink has those before it.
    pub fn send(&mut self, sending: &mut Sending) -> Result<()> {
        self.unsaved += sending.records.len();
        let mut start = 0;
        if !self.remembered.is_empty() {
            for (index, record) in sending.records.iter().enumerate() {
                if let Some(verdict) = self.recall(record) {
                    self.send_range(sending, start..index)?;
                    self.settle(sending, index, verdict)?;
                    start = index + 1;
                }
            }
        }
        self.send_range(sending, start..sending.records.len())
    }

    /// Notes that the sink starts at the stored position, or has reached a new one.
    pub fn start_batch(&mut self) {
        self.unsaved = 0;
        self.remembered.retain(|_, verdicts| {
            verdicts.retain(|verdict| verdict.given_at.elapsed() < REMEMBERED_FOR);
            !verdicts.is_empty()
        });
    }

    /// Turns a refusal that names no record into a search for it. Other errors pass.
    pub fn search_after(&mut self, error: Error) -> Error {
        if error.refused.is_none() {
            return error;
        }
        self.to_send_alone = self.to_send_alone.max(self.unsaved);
        Error::transient(format!("{}; sending the last records again, one by one, to find it", error.message))
    }

    /// Makes a call of the sink, and settles the records of earlier calls that it has found refused on the way.
    ///
    /// Without dead letters they are read again, so that the relay stops with its position just before the first.
    pub fn call(&mut self, sink: &mut dyn Sink, call: impl Fn(&mut dyn Sink) -> Result<()>) -> Result<()> {
        loop {
            match call(sink) {
                Err(Error { refused: Some(Refused::Earlier), .. }) => {}
                outcome => return outcome,
            }
            let mut replay = None;
            for (refused, refusal) in sink.take_refused() {
                let record = refused.record();
                let verdict = Verdict::new(&record, refusal);
                let (reason, position) = (&verdict.refusal.message, &verdict.record.to_string());
                let letter = DeadLetter { reason, position };
                match &mut self.file {
                    Some(file) => file.append(&record, &letter).map(|()| self.count(&record, &letter))?,
                    None => replay = replay.or(Some(self.remember(&record, verdict))),
                }
            }
            replay.map_or(Ok(()), Err)?;
        }
    }

    fn send_range(&mut self, sending: &mut Sending, Range { mut start, end }: Range<usize>) -> Result<()> {
        while start < end {
            let is_alone = self.to_send_alone > 0;
            let records = &sending.records[start..if is_alone { start + 1 } else { end }];
            self.to_send_alone -= usize::from(is_alone);
            let sent = self.call(sending.sink, |sink| sink.send(records));
            let Err(refusal) = sent.and_then(|()| if is_alone { sending.sink.flush() } else { Ok(()) })
            else {
                start += records.len();
                continue;
            };
            let (offset, is_rolled_back) = match refusal.refused {
                Some(Refused::Record(offset)) if offset < records.len() => (offset, false),
                Some(Refused::RolledBack(offset)) if offset < records.len() => (offset, true),
                Some(Refused::Blocked(offset)) if offset < records.len() => {
                    return Err(refusal.refusing(Refused::Record(start + offset)));
                }
                Some(_) if is_alone => (0, sending.is_transactional),
                _ => return Err(self.search_after(refusal)),
            };
            self.to_send_alone = 0;
            let record = &records[offset];
            let verdict = Verdict::new(record, refusal);
            if is_rolled_back {
                return Err(self.remember(record, verdict));
            }
            if verdict.refusal.refused == Some(Refused::Unknown) {
                sending.sink.open()?;
            }
            self.settle(sending, start + offset, verdict)?;
            start += offset + 1;
        }
        Ok(())
    }

    /// Skips a refused record or makes it a dead letter, or gives the error that stops the relay.
    fn settle(&mut self, sending: &mut Sending, index: usize, mut verdict: Verdict) -> Result<()> {
        let record = &sending.records[index];
        if sending.skips.pass_over(record, verdict.record, &self.metrics) {
            return Ok(());
        }
        let (reason, position) = (verdict.refusal.message.clone(), verdict.record.to_string());
        let letter = DeadLetter { reason: &reason, position: &position };
        let mut is_kept = false;
        if verdict.letter_refusal.is_none() {
            match sending.sink.send_dead_letter(record, &letter) {
                Ok(has_place) => is_kept = has_place,
                Err(error @ Error { refused: Some(Refused::Record(_)), .. }) => {
                    verdict.letter_refusal = Some(error)
                }
                Err(error @ Error { refused: Some(Refused::RolledBack(_)), .. }) => {
                    return Err(self.remember(record, Verdict { letter_refusal: Some(error), ..verdict }));
                }
                Err(error) => return Err(self.search_after(error)),
            }
        }
        if !is_kept {
            let Some(file) = &mut self.file else {
                sending.skips.note_refused(verdict.record);
                return Err(Error { refused: Some(Refused::Record(index)), ..verdict.into_stop(record) });
            };
            file.append(record, &letter)?;
        }
        self.count(record, &letter);
        Ok(())
    }

    /// Counts a dead letter, and logs some of them.
    fn count(&mut self, record: &Record, DeadLetter { reason, position }: &DeadLetter) {
        self.metrics.dead_letters.inc();
        if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            self.logged_at = Some(Instant::now());
            let dead_letters = self.metrics.dead_letters.get();
            warn!(position, dead_letters, "{} is a dead letter: {reason}", describe(record));
        }
    }

    /// Keeps a verdict for the record's next reading, and gives the error that brings that about.
    fn remember(&mut self, record: &Record, verdict: Verdict) -> Error {
        let message = format!("{}; sending the records before it again", verdict.refusal.message);
        let verdicts = self.remembered.entry(address(record)).or_default();
        verdicts.retain(|earlier| earlier.record != verdict.record);
        verdicts.push(verdict);
        Error::transient(message)
    }

    fn recall(&self, record: &Record) -> Option<Verdict> {
        let verdicts = self.remembered.get(&address(record))?;
        let id = RecordId::of(record);
        verdicts.iter().find(|verdict| verdict.record == id).cloned()
    }
}

impl Verdict {
    fn new(record: &Record, refusal: Error) -> Self {
        Self { record: RecordId::of(record), refusal, letter_refusal: None, given_at: Instant::now() }
    }

    fn into_stop(self, record: &Record) -> Error {
        let mut message = format!("cannot send {}: {}", describe(record), self.refusal.message);
        let set_aside = match self.letter_refusal {
            Some(second) => {
                message += &format!("; it cannot be a dead letter either: {}", second.message);
                "To keep such records in a file, set errors.deadletterqueue.path."
            }
            None => {
                "To set such records aside, set errors.tolerance=all with errors.deadletterqueue.path or, for \
                 Kafka, errors.deadletterqueue.topic.name."
            }
        };
        let remedy = self.refusal.hint.map(|hint| hint + " ").unwrap_or_default();
        Error::fatal(message).hint(format!(
            "Nothing is lost. {remedy}{set_aside} To drop this one record, run: wal2cdc-relay skip CONFIG.json \
             --event {}",
            self.record
        ))
    }
}

fn address(record: &Record) -> u32 {
    crc32fast::hash(record.topic.as_bytes()) ^ crc32fast::hash(record.key.unwrap_or_default().as_bytes())
}
