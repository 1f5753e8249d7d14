//! One session: message framing and simple queries.

mod bulk;
mod login;
mod requests;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorFields, Header, Message};
use postgres_protocol::message::frontend;
use tracing::warn;

pub use self::bulk::{BinaryArray, binary_rows};
use self::requests::{Canceller, Notification};
use super::database::{Database, Lease, Place};
use super::row::Row;
use super::transport::{Transport, late_refusal};
use crate::error::{Error, Result};
use crate::stop::StopHandle;

/// The longest that `fill` waits, and so how quickly its callers notice anything else.
pub const TICK: Duration = Duration::from_millis(50);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 256 * 1024;
/// `postgres-protocol` does not know this message.
const COPY_BOTH_RESPONSE: u8 = b'W';

/// Whether a connection also takes replication commands.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Sql,
    Replication,
}

pub struct Connection {
    transport: Transport,
    input: BytesMut,
    scratch: Vec<u8>,
    login_deadline: Option<Instant>,
    stop: Option<StopHandle>,
    /// Whether the server has begun to stream.
    is_streaming: bool,
    /// Whether the last query has failed, and its end has not been read yet.
    has_failed: bool,
    /// Whether a query has been sent, and its end has not been read yet.
    is_busy: bool,
    mode: Mode,
    /// The major version, as the server reported it.
    major: u32,
    canceller: Canceller,
    notifications: VecDeque<Notification>,
    database: Database,
    place: Place,
    /// Held by a session's replication connections.
    lease: Option<Lease>,
}

impl Connection {
    /// Makes a query that is waiting fail once a stop is requested.
    pub fn interrupt_on(&mut self, stop: &StopHandle) {
        self.stop = Some(stop.clone());
    }

    /// Runs statements and drops their rows.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    /// Runs a query and gives all its rows.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.start_query(sql)?;
        self.all_rows()
    }

    /// Reads all rows of the query that has been started.
    pub fn all_rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.receive()? {
                Message::DataRow(row) => rows.push(Row(row)),
                Message::ReadyForQuery(_) => return Ok(rows),
                _ => {}
            }
        }
    }

    /// Runs a query that gives one row.
    pub fn query_one(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.pop().ok_or_else(unexpected_message)
    }

    /// Sends a query, whose rows `next_rows` then reads.
    pub fn start_query(&mut self, sql: &str) -> Result<()> {
        self.start(|out| frontend::query(sql, out))
    }

    fn start(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        self.check_place()?;
        if self.has_failed {
            while !matches!(self.receive()?, Message::ReadyForQuery(_)) {}
        }
        self.send(write)?;
        self.is_busy = true;
        Ok(())
    }

    /// Fails if the relay has gone on to another server since this connection was made.
    fn check_place(&self) -> Result<()> {
        if self.login_deadline.is_none() && self.database.has_left(&self.place) {
            return Err(Error::transient(format!("the relay has left the server at {}", self.place.host)));
        }
        Ok(())
    }

    /// Sends a command that starts a stream, and waits until the server has accepted it.
    pub(super) fn start_stream(&mut self, command: &str) -> Result<()> {
        self.start_query(command)?;
        while !self.is_streaming {
            if self.buffered()?.is_none() && !self.is_streaming {
                self.wait()?;
            }
        }
        Ok(())
    }

    /// Replaces `rows` with those that arrive within a `TICK`, which may be none. False after the last one.
    pub fn next_rows(&mut self, rows: &mut Vec<Row>) -> Result<bool> {
        rows.clear();
        loop {
            match self.buffered()? {
                Some(Message::DataRow(row)) => rows.push(Row(row)),
                Some(Message::CommandComplete(_)) if !rows.is_empty() => return Ok(true),
                Some(Message::ReadyForQuery(_)) => return Ok(false),
                Some(_) => {}
                None if rows.is_empty() => return self.fill().map(|()| true),
                None => return Ok(true),
            }
        }
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|cause| Error::fatal(format!("cannot send to PostgreSQL: {cause}")))?;
        self.transport.write_all(&message).map_err(lost)
    }

    pub(super) fn receive(&mut self) -> Result<Message> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => self.wait()?,
            }
        }
    }

    /// Reads what the socket has, and fails if it has nothing and a stop is requested.
    fn wait(&mut self) -> Result<()> {
        self.fill()?;
        if self.input.is_empty() && self.stop.as_ref().is_some_and(StopHandle::is_requested) {
            return Err(Error::transient("stopped while waiting for PostgreSQL"));
        }
        Ok(())
    }

    /// Takes the next message that has arrived whole. Notices are logged.
    pub(super) fn buffered(&mut self) -> Result<Option<Message>> {
        while let Some(header) = Header::parse(&self.input).map_err(lost)? {
            let length = header.len() as usize + 1;
            if header.tag() == COPY_BOTH_RESPONSE && self.input.len() >= length {
                self.input.advance(length);
                self.is_streaming = true;
                return Ok(None);
            }
            match Message::parse(&mut self.input).map_err(lost)? {
                Some(Message::ErrorResponse(body)) => {
                    self.has_failed = true;
                    return Err(server_error(body.fields()));
                }
                Some(Message::NoticeResponse(body)) => {
                    let notice = server_error(body.fields());
                    warn!(hint = notice.hint, "{}", notice.message);
                }
                Some(Message::NotificationResponse(body)) => self.keep_notification(&body),
                other => {
                    if matches!(other, Some(Message::ReadyForQuery(_))) {
                        (self.is_busy, self.has_failed) = (false, false);
                    }
                    return Ok(other);
                }
            }
        }
        Ok(None)
    }

    /// Reads what the socket has, waiting at most one `TICK`.
    pub(super) fn fill(&mut self) -> Result<()> {
        match self.transport.read(&mut self.scratch) {
            Ok(0) => return Err(lost(ErrorKind::UnexpectedEof.into())),
            Ok(count) => self.input.extend_from_slice(&self.scratch[..count]),
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(cause) if self.login_deadline.is_some() => {
                return Err(late_refusal(&cause).unwrap_or_else(|| lost(cause)));
            }
            Err(cause) => return Err(lost(cause)),
        }
        match self.login_deadline {
            Some(deadline) if Instant::now() > deadline => Err(lost(ErrorKind::TimedOut.into())),
            _ => Ok(()),
        }
    }

    /// Reads on without waiting, up to the size of one read. TLS gives a single record at a time, and a small window little
    /// more. A failure is left to the next `fill`.
    pub(super) fn fill_up(&mut self) -> Result<()> {
        self.transport.socket().set_nonblocking(true).map_err(lost)?;
        while self.input.len() < READ_BYTES
            && let Ok(count @ 1..) = self.transport.read(&mut self.scratch)
        {
            self.input.extend_from_slice(&self.scratch[..count]);
        }
        self.transport.socket().set_nonblocking(false).map_err(lost)
    }

    pub(super) fn has_small_window(&self) -> bool {
        super::gathering::has_small_window(&self.database, &self.place)
    }

    pub(super) fn channel_binding(&self) -> Option<Vec<u8>> {
        self.transport.channel_binding()
    }

    /// Sends Terminate and waits for the server to hang up: by then it has read all that was sent.
    pub fn close(mut self) {
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        self.send_terminate();
        while self.fill().is_ok() && Instant::now() < deadline {
            self.input.clear();
            // A sender with a backlog reads from us only once its own output backs up.
            thread::sleep(TICK / 5);
        }
    }

    /// Ends the session at once.
    pub(super) fn hang_up(&mut self) {
        self.send_terminate();
        let _ = self.transport.socket().shutdown(std::net::Shutdown::Both);
    }

    fn send_terminate(&mut self) {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        let _ = self.transport.write_all(&message);
    }
}

impl Drop for Connection {
    /// Cancels a query that still runs, and spares the server's log a complaint about the client.
    fn drop(&mut self) {
        if self.is_busy && !self.has_failed && !self.is_streaming {
            self.canceller.cancel();
        }
        if self.login_deadline.is_none() {
            self.send_terminate();
        }
    }
}

pub(super) fn unexpected_message() -> Error {
    Error::transient("PostgreSQL sent an unexpected message")
}

fn lost(cause: io::Error) -> Error {
    Error::transient(format!("lost the connection to PostgreSQL: {cause}"))
}

fn server_error(mut fields: ErrorFields) -> Error {
    let mut error = Error::fatal("PostgreSQL");
    while let Ok(Some(field)) = fields.next() {
        let text = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'M' | b'D' => error.message = format!("{}: {text}", error.message),
            b'H' => error.hint = Some(text),
            b'C' => error.sqlstate = Some(text),
            b'W' => error.fields.get_or_insert_default().context = Some(text),
            b'c' => error.fields.get_or_insert_default().column = Some(text),
            b's' => error.fields.get_or_insert_default().schema = Some(text),
            b't' => error.fields.get_or_insert_default().table = Some(text),
            b'd' => error.fields.get_or_insert_default().domain = Some(text),
            b'n' => error.fields.get_or_insert_default().constraint = Some(text),
            _ => {}
        }
    }
    // Connection failures, conflicts, shutdowns, no free connection, a slot in use or made a moment ago.
    let transient = ["08", "40", "57", "53300", "55006", "42710"];
    error.transient =
        error.sqlstate.as_ref().is_some_and(|code| transient.iter().any(|p| code.starts_with(p)));
    error
}
