//! Holds back the records that lack values, with all that follow them, until a batch of rows has been fetched.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use wal2cdc_core::template::reselect::MARK;

use super::fetch::{Fetcher, MAX_REQUESTS};
use super::line::MarkedLine;
use super::report::Reporter;
use super::rows::{Miss, Reply};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::ConnectionWatch;
use crate::source::{Stream, WalMessage};
use crate::stop::StopHandle;

/// A batch is gathered for no longer than this, and from no more of the stream.
const GATHER_TIME: Duration = Duration::from_millis(20);
const GATHER_BYTES: usize = 4 << 20;
/// The longest that a read waits for a fetch to become possible.
const MOMENT: Duration = Duration::from_millis(25);

/// A part of a message.
struct Piece {
    lines: Lines,
    /// The message's position in its last piece. The others move no position.
    lsn: Lsn,
    sent_at: i64,
}

enum Lines {
    Whole(Bytes),
    Lacking(Box<MarkedLine>, Option<Reply>),
}

pub struct ReselectStream {
    inner: Box<dyn Stream>,
    fetcher: Fetcher,
    reporter: Reporter,
    resume_at: Lsn,
    stop: StopHandle,
    queue: VecDeque<Piece>,
    /// The error that came after what is queued.
    failure: Option<Error>,
    next_try: Instant,
}

impl ReselectStream {
    pub fn new(
        inner: Box<dyn Stream>,
        fetcher: Fetcher,
        reporter: Reporter,
        resume_at: Lsn,
        stop: StopHandle,
    ) -> Self {
        Self {
            inner,
            fetcher,
            reporter,
            resume_at,
            stop,
            queue: VecDeque::new(),
            failure: None,
            next_try: Instant::now(),
        }
    }

    /// Queues a message and some that follow it.
    fn gather(&mut self, mut message: WalMessage) -> Result<()> {
        let (started, mut bytes, mut requests) = (Instant::now(), 0, 0);
        loop {
            bytes += message.data.len() + size_of::<Piece>();
            requests += self.enqueue(&message)?;
            if requests >= MAX_REQUESTS || bytes >= GATHER_BYTES || started.elapsed() >= GATHER_TIME {
                return Ok(());
            }
            let Some(next) = self.inner.read()? else { return Ok(()) };
            message = next;
        }
    }

    /// Cuts a message around its marked lines, and returns how many of them need a fetch.
    fn enqueue(&mut self, message: &WalMessage) -> Result<usize> {
        let (mut rest, mut parts, mut requests) = (message.data.clone(), Vec::new(), 0);
        while let Some(mark) = memchr::memchr(MARK, &rest) {
            if let Some(newline) = memchr::memrchr(b'\n', &rest[..mark]) {
                parts.push(Lines::Whole(rest.split_to(newline + 1)));
            }
            let end = memchr::memchr(b'\n', &rest).unwrap_or(rest.len());
            let line = MarkedLine::parse(rest.slice(..end))?;
            rest = rest.slice(rest.len().min(end + 1)..);
            if line.request.commit_lsn.is_some_and(|commit| Lsn(commit) < self.resume_at) {
                parts.push(Lines::Whole(line.complete(&vec![None; line.request.columns.len()]).into()));
            } else {
                parts.push(Lines::Lacking(Box::new(line), None));
                requests += 1;
            }
        }
        if parts.is_empty() || !rest.is_empty() {
            parts.push(Lines::Whole(rest));
        }
        let last = parts.len() - 1;
        self.queue.extend(parts.into_iter().enumerate().map(|(index, lines)| Piece {
            lines,
            lsn: if index == last { message.lsn } else { Lsn(0) },
            sent_at: message.sent_at,
        }));
        Ok(requests)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.queue.front(), Some(Piece { lines: Lines::Lacking(_, None), .. }))
    }

    /// Fetches for the first of the queued lines that wait, and for those after it. Earlier replies that are still
    /// queued are asked for again, so that one batch's answers are all that is held.
    fn fetch(&mut self) -> Result<()> {
        let pause = self.next_try.saturating_duration_since(Instant::now());
        if !pause.is_zero() {
            std::thread::sleep(pause.min(MOMENT));
            return self.inner.watch()().map_or(Ok(()), Err);
        }
        let lacking = self.queue.iter_mut().filter_map(|piece| match &mut piece.lines {
            Lines::Lacking(line, reply) => Some((&line.request, reply)),
            Lines::Whole(_) => None,
        });
        let (requests, mut replies): (Vec<_>, Vec<_>) = lacking.take(MAX_REQUESTS).unzip();
        replies.iter_mut().for_each(|reply| **reply = None);
        match self.fetcher.fetch(&requests) {
            Ok(found) => found.into_iter().for_each(|(index, reply)| *replies[index] = Some(reply)),
            // The record stays unsent, and the next start reads it again.
            Err(error) if error.transient && self.stop.is_requested() => {}
            Err(error) => return Err(error),
        }
        if self.is_waiting() {
            self.next_try = Instant::now() + self.fetcher.pause();
        }
        Ok(())
    }

    /// Puts the values in, the smallest first, as far as `max.event.bytes` lets them.
    fn complete(&mut self, line: &MarkedLine, reply: &Reply) -> Result<Vec<u8>> {
        let request = &line.request;
        let mut values = Vec::new();
        for column in 0..request.columns.len() {
            let value = reply.as_ref().map_err(Miss::clone).and_then(|row| row.value(column));
            value.as_ref().err().map_or(Ok(()), |miss| self.reporter.miss(request, column, miss))?;
            values.push(value.ok());
        }
        loop {
            let record = line.complete(&values);
            let sizes = values
                .iter()
                .enumerate()
                .filter_map(|(column, value)| Some((value.as_ref()?.json.len(), column)));
            let Some((_, largest)) = sizes.max().filter(|_| record.len() > request.max_bytes) else {
                return Ok(record);
            };
            self.reporter.miss(request, largest, &Miss::TooBig)?;
            values[largest] = None;
        }
    }
}

impl Stream for ReselectStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        self.reporter.sum_up_if_due();
        if self.queue.is_empty() {
            self.failure.take().map_or(Ok(()), Err)?;
            match self.inner.read()? {
                Some(message) if memchr::memchr(MARK, &message.data).is_some() => {
                    self.failure = self.gather(message).err()
                }
                other => return Ok(other),
            }
        }
        if self.is_waiting() {
            self.fetch()?;
        }
        let Some(Piece { lines, lsn, sent_at }) = self.queue.pop_front() else { return Ok(None) };
        let data = match lines {
            Lines::Whole(data) => data,
            Lines::Lacking(line, Some(reply)) => self.complete(&line, &reply)?.into(),
            Lines::Lacking(_, None) => {
                self.queue.push_front(Piece { lines, lsn, sent_at });
                return Ok(None);
            }
        };
        Ok(Some(WalMessage { lsn, data, sent_at }))
    }

    fn confirm(&mut self, lsn: Lsn) {
        self.inner.confirm(lsn);
    }

    fn watch(&self) -> ConnectionWatch {
        self.inner.watch()
    }

    fn state(&mut self, lsn: Lsn) -> Option<serde_json::Value> {
        self.inner.state(lsn)
    }
}
