//! Finds the server among the hosts, and logs in to it.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tracing::warn;

use super::requests::Canceller;
use super::{Connection, Mode, READ_BYTES, TICK, lost};
use crate::error::{Error, Result};
use crate::postgres::authentication::authenticate;
use crate::postgres::database::{Database, Place, SslMode, Target};
use crate::postgres::transport::{self, Transport};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const CANNOT_CONNECT_NOW: &str = "57P03";
const PROTOCOL_VIOLATION: &str = "08P01";
const SYNTAX_ERROR: &str = "42601";
/// PgBouncer gives all its errors one code. These words tell those that do not pass by themselves.
const LASTING_AT_POOLER: [&str; 10] = [
    "authentication failed",
    "no such database",
    "no such user",
    "unsupported startup parameter",
    "login rejected",
    "SSL required",
    "TLS connection required",
    "certificate required",
    "config error",
    "not allowed",
];

impl Connection {
    /// Connects and logs in.
    ///
    /// The first replication connection chooses among the hosts, and begins a session. Others go to its server.
    pub fn open(database: &Database, mode: Mode) -> Result<Self> {
        let mut connection = match database.session_place() {
            Some((place, lease)) if mode == Mode::Sql || lease.is_some() => {
                Self::open_at(database, &place, mode)
            }
            _ => Self::search(database, mode),
        }?;
        if mode == Mode::Replication {
            let moved = || Error::transient("another connection has just chosen a different server");
            connection.lease = Some(database.settle(&connection.place).ok_or_else(moved)?);
        }
        Ok(connection)
    }

    /// Tries each address of each host. As in libpq, a server that turns the login down ends the search.
    fn search(database: &Database, mode: Mode) -> Result<Self> {
        let mut failures: Vec<Error> = Vec::new();
        for target in database.target.passes() {
            failures.clear();
            for host in &database.hosts {
                let places = host.places().unwrap_or_else(|cause| {
                    let hint = format!("If the server is not just away, check {}hostname.", database.prefix);
                    failures.push(transport::unreachable(host, cause).hint(hint));
                    Vec::new()
                });
                for place in places {
                    match Self::open_at(database, &place, mode).and_then(|found| found.check_kind(target)) {
                        Err(error) if is_away(&error) => failures.push(error),
                        outcome => return outcome,
                    }
                }
            }
        }
        failures.dedup_by(|one, other| one.message == other.message);
        let joined = failures.into_iter().reduce(|mut all, next| {
            all.message = format!("{}; {}", all.message, next.message);
            all.hint = all.hint.or(next.hint);
            all
        });
        Err(joined.unwrap_or_else(|| Error::transient(format!("{} has no address", database.address()))))
    }

    fn check_kind(mut self, target: Target) -> Result<Self> {
        if target == Target::Any {
            return Ok(self);
        }
        let state = self.query_one(
            "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only')::bool",
        )?;
        match target.objection(state.get(0)?, state.get(1)?) {
            None => Ok(self),
            Some(objection) => Err(Error::transient(format!("the server at {} {objection}", self.place.host))
                .hint("The relay waits for a server of the kind that target_session_attrs or targetServerType names.")),
        }
    }

    /// Logs in at one address. `allow` and `prefer` fall back to the other kind of transport, as in libpq.
    fn open_at(database: &Database, place: &Place, mode: Mode) -> Result<Self> {
        let ssl_mode = database.security.ssl_mode;
        let may_use_tls = place.address.is_some() && ssl_mode != SslMode::Disable;
        let attempt = |socket, tls| {
            let transport = Transport::start(database, &place.host, socket, tls)?;
            Self::log_in(database, place, transport, mode)
        };
        let tls = may_use_tls && ssl_mode != SslMode::Allow;
        let outcome = attempt(transport::connect(database, place)?, tls).or_else(|first| {
            let is_unwelcome =
                |error: &Error| error.has_sqlstate("28000") || error.message.contains("SSL required");
            if !may_use_tls
                || ssl_mode >= SslMode::Require
                || !(is_unwelcome(&first) || first.sqlstate.is_none())
            {
                return Err(first);
            }
            match attempt(transport::connect(database, place)?, !tls) {
                Err(second) => Err(if is_unwelcome(&second) { first } else { second }),
                Ok(connection) => {
                    static WARNED: Once = Once::new();
                    if tls && first.sqlstate.is_none() {
                        WARNED.call_once(|| {
                            warn!("going on without TLS, as sslmode=prefer allows: {}", first.message)
                        });
                    }
                    Ok(connection)
                }
            }
        });
        outcome.inspect(|_| database.password.note_accepted()).map_err(|error| classify(database, error))
    }

    fn log_in(database: &Database, place: &Place, transport: Transport, mode: Mode) -> Result<Self> {
        transport.socket().set_read_timeout(Some(TICK)).map_err(lost)?;
        let mut connection = Self {
            canceller: Canceller::new(&transport),
            transport,
            input: BytesMut::new(),
            scratch: vec![0; READ_BYTES],
            login_deadline: Some(Instant::now() + LOGIN_TIMEOUT.max(database.connect_timeout)),
            stop: None,
            is_streaming: false,
            has_failed: false,
            is_busy: false,
            mode,
            major: 0,
            notifications: VecDeque::new(),
            database: database.clone(),
            place: place.clone(),
            lease: None,
        };
        let mut parameters = vec![
            ("user", database.user.as_str()),
            ("database", database.name.as_str()),
            ("application_name", "wal2cdc-relay"),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(database.options.as_deref().map(|options| ("options", options)));
        if mode == Mode::Replication {
            parameters.push(("replication", "database"));
        }
        connection.send(|out| frontend::startup_message(parameters, out))?;
        while connection.input.is_empty() {
            connection.fill()?;
        }
        if !matches!(connection.input[0], b'R' | b'E' | b'N') {
            return Err(transport::not_postgres(database, &place.host));
        }
        authenticate(&mut connection, database, &place.host)?;
        connection.read_greeting()?;
        if mode == Mode::Replication {
            // A pooler that drops the parameter gives an ordinary session, which it shares with other clients.
            let explain =
                |error: Error| if error.has_sqlstate(SYNTAX_ERROR) { behind_pooler(database) } else { error };
            connection.execute("IDENTIFY_SYSTEM").map_err(explain)?;
        }
        connection.login_deadline = None;
        Ok(connection)
    }

    fn read_greeting(&mut self) -> Result<()> {
        loop {
            match self.receive()? {
                Message::BackendKeyData(key) => self.canceller.set_key(&key),
                Message::ParameterStatus(status)
                    if status.name().is_ok_and(|name| name == "server_version") =>
                {
                    let mut numbers = status.value().unwrap_or_default().split(|c: char| !c.is_ascii_digit());
                    self.major = numbers.next().and_then(|major| major.parse().ok()).unwrap_or(0);
                }
                Message::ReadyForQuery(_) => return Ok(()),
                _ => {}
            }
        }
    }
}

/// Whether the next host is worth a try.
fn is_away(error: &Error) -> bool {
    error.transient && (error.sqlstate.is_none() || error.has_sqlstate(CANNOT_CONNECT_NOW))
}

/// Decides whether a failed login may pass by itself.
fn classify(database: &Database, mut error: Error) -> Error {
    if error.has_sqlstate(PROTOCOL_VIOLATION) {
        if error.message.contains("unsupported startup parameter: replication") {
            return behind_pooler(database);
        }
        error.transient = !LASTING_AT_POOLER.iter().any(|words| error.message.contains(words));
    }
    let is_refusal = error.has_sqlstate("28P01") || error.message.contains("authentication failed");
    if is_refusal { database.password.excuse(error, Instant::now()) } else { error }
}

fn behind_pooler(database: &Database) -> Error {
    Error::fatal("the connection goes through a pooler or proxy that does not pass replication on").hint(format!(
        "Set {0}hostname and {0}port to PostgreSQL itself. PgBouncer passes replication on from version 1.23.",
        database.prefix
    ))
}
