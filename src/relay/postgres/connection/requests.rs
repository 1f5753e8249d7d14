//! What a session can ask beyond a simple query: parameters, transactions, notifications and cancelling.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::backend::{BackendKeyDataBody, NotificationResponseBody};
use postgres_protocol::message::frontend;
use socket2::{SockAddr, Socket, Type};

use super::{Connection, Mode};
use crate::error::Result;
use crate::postgres::transport::Transport;
use crate::postgres::{Database, Row};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// Any role may notify, so those that wait to be read are bounded. The oldest go first.
const MAX_NOTIFICATIONS: usize = 1024;

/// What a `NOTIFY` said.
pub struct Notification {
    /// The server process that sent it.
    pub sender: u32,
    pub payload: String,
}

/// Cancels the query of a connection that is dropped.
pub struct Canceller {
    address: Option<SockAddr>,
    process_id: i32,
    secret: i32,
}

impl Canceller {
    pub(super) fn new(transport: &Transport) -> Self {
        Self { address: transport.socket().peer_addr().ok(), process_id: 0, secret: 0 }
    }

    pub(super) fn set_key(&mut self, key: &BackendKeyDataBody) {
        (self.process_id, self.secret) = (key.process_id(), key.secret_key());
    }

    /// Asks the server to end the query that runs, which then fails with SQLSTATE 57014. It may come too late.
    pub fn cancel(&self) {
        let send = |address: &SockAddr| {
            let mut socket = Socket::new(address.domain(), Type::STREAM, None)?;
            socket.connect_timeout(address, CANCEL_TIMEOUT)?;
            socket.set_read_timeout(Some(CANCEL_TIMEOUT))?;
            let mut request = BytesMut::new();
            frontend::cancel_request(self.process_id, self.secret, &mut request);
            socket.write_all(&request)?;
            // The server hangs up once it has passed the request on, so that it cannot hit a later query.
            socket.read(&mut [0])
        };
        let _ = self.address.as_ref().map(send);
    }
}

impl Connection {
    /// Opens a connection that has a server process to itself, as `LISTEN` and a session's lock need.
    ///
    /// Through a pooler only a replication connection has, so it may take simple queries alone.
    pub fn open_session(database: &Database) -> Result<Self> {
        let mut connection = Self::open(database, Mode::Sql)?;
        if connection.is_shared()? {
            connection = Self::open(database, Mode::Replication)?;
            // It follows the sessions, and must not hold the next one to this server.
            connection.lease = None;
        }
        Ok(connection)
    }

    /// Whether a pooler may hand the server process to other clients. A pooler makes up the process's number.
    fn is_shared(&mut self) -> Result<bool> {
        if self.mode == Mode::Replication {
            return Ok(false);
        }
        let process_id: u32 = self.query_one("SELECT pg_catalog.pg_backend_pid()")?.get(0)?;
        Ok(process_id != self.canceller.process_id as u32)
    }

    /// Turns the role's and database's timeouts off for the session, unless a pooler shares it.
    pub fn disable_timeouts(&mut self) -> Result<()> {
        if self.is_shared()? { Ok(()) } else { self.execute(&self.without_timeouts("SESSION")) }
    }

    /// Begins a transaction with the given modes, in which the role's and database's timeouts are off.
    pub fn begin(&mut self, modes: &str) -> Result<()> {
        self.execute(&format!("BEGIN {modes}; {}", self.without_timeouts("LOCAL")))
    }

    fn without_timeouts(&self, scope: &str) -> String {
        let since = [
            (0, "statement_timeout"),
            (0, "lock_timeout"),
            (0, "idle_in_transaction_session_timeout"),
            (14, "idle_session_timeout"),
            (17, "transaction_timeout"),
        ];
        let known = since.iter().filter(|(major, _)| *major <= self.major);
        known.map(|(_, name)| format!("SET {scope} {name} = 0;")).collect()
    }

    /// Runs one statement with `$1` and so on given as text, and gives all its rows. Needs `Mode::Sql`.
    pub fn query_with(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.start_query_with(sql, parameters)?;
        self.all_rows()
    }

    /// Sends such a statement, whose rows `next_rows` then reads. The server refuses a second statement in `sql`.
    pub fn start_query_with(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<()> {
        let write = |value: &Option<&str>, out: &mut BytesMut| {
            out.extend_from_slice(value.unwrap_or_default().as_bytes());
            Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
        };
        self.start(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::bind("", "", [], parameters, write, [], out)
                .map_err(|_| io::Error::other("the parameters are too many or too large"))?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })
    }

    /// Listens on a channel. The connection must come from `open_session`.
    pub fn listen(&mut self, channel: &str) -> Result<()> {
        self.execute(&format!("LISTEN {}", escape_identifier(channel)))
    }

    /// Gives the next notification, waiting up to `patience` for one. No query may be under way.
    pub fn next_notification(&mut self, patience: Duration) -> Result<Option<Notification>> {
        self.check_place()?;
        let deadline = Instant::now() + patience;
        let mut is_late = false;
        loop {
            while self.buffered()?.is_some() {}
            if is_late || !self.notifications.is_empty() {
                return Ok(self.notifications.pop_front());
            }
            self.wait()?;
            is_late = Instant::now() >= deadline;
        }
    }

    pub(super) fn keep_notification(&mut self, body: &NotificationResponseBody) {
        if self.notifications.len() == MAX_NOTIFICATIONS {
            self.notifications.pop_front();
        }
        let sender = body.process_id() as u32;
        self.notifications
            .extend(body.message().map(|text| Notification { sender, payload: text.to_owned() }));
    }
}
