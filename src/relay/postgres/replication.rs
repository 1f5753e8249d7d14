//! The replication stream. A thread of its own reads it and answers the server, so the sink may block for as
//! long as it needs to.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::connection::{TICK, unexpected_message};
use super::gathering::Gathering;
use super::{Connection, Database, probe};
use crate::error::Error;
use crate::lsn::Lsn;

type Result<T, E = Error> = std::result::Result<T, E>;

/// How many reads from the socket may wait for the sink.
const QUEUED_READS: usize = 4;
const STATUS_INTERVAL: Duration = Duration::from_millis(400);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

/// A message of the output plugin, or with no data a keepalive. `lsn` may be confirmed once the sink has the data.
#[derive(Default)]
pub struct WalMessage {
    pub lsn: Lsn,
    pub data: Bytes,
    /// When the server sent it, by its own clock, in microseconds since 1970.
    pub sent_at: i64,
}

/// Gives the error that has ended a connection, if one has.
pub type ConnectionWatch = Arc<dyn Fn() -> Option<Error> + Send + Sync>;

pub struct ReplicationStream {
    reads: Receiver<Vec<WalMessage>>,
    messages: VecDeque<WalMessage>,
    shared: Arc<Shared>,
    reader: Option<JoinHandle<Result<(), Failure>>>,
    /// Kept open after the plugin's error, since the lead goes with it.
    _failed: Option<Box<Connection>>,
}

type Failure = (Error, Box<Connection>);

struct Shared {
    confirmed: AtomicU64,
    closing: AtomicBool,
    loss: OnceLock<Error>,
}

impl Connection {
    /// Asks for a slot's stream, with options for its plugin. After the plugin's refusal it may be asked again.
    ///
    /// The server leaves out what committed before `from`, even if the slot has fallen back behind it.
    pub fn start_replication(&mut self, slot: &str, from: Lsn, options: &[(&str, &str)]) -> Result<()> {
        // Replication commands have no backslash escapes.
        let option = |(name, value): &(&str, &str)| format!("{name} '{}'", value.replace('\'', "''"));
        let options = options.iter().map(option).collect::<Vec<_>>().join(", ");
        self.start_stream(&format!(
            "START_REPLICATION SLOT {} LOGICAL {from} ({options})",
            escape_identifier(slot)
        ))
    }
}

impl ReplicationStream {
    /// Starts reading what [`Connection::start_replication`] has asked for.
    pub fn start(connection: Connection, database: &Database, from: Lsn) -> Self {
        let (sender, reads) = bounded(QUEUED_READS);
        let shared = Arc::new(Shared {
            confirmed: AtomicU64::new(from.0),
            closing: AtomicBool::new(false),
            loss: OnceLock::new(),
        });
        let reader = Reader {
            connection,
            shared: shared.clone(),
            received: from,
            reported: from,
            reported_at: Instant::now(),
            server_asked: false,
            shutdown: ShutdownWatch { database: database.clone(), since: Instant::now(), probe: None },
        };
        let reader = Some(thread::spawn(move || reader.run(&sender)));
        Self { reads, messages: VecDeque::new(), shared, reader, _failed: None }
    }

    /// Takes the next message. `None` if nothing arrives within a moment.
    pub fn next_message(&mut self) -> Result<Option<WalMessage>> {
        if self.messages.is_empty() {
            match self.reads.recv_timeout(TICK / 2) {
                Ok(messages) => self.messages = messages.into(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(self.join().err().unwrap_or_else(unexpected_message));
                }
            }
        }
        Ok(self.messages.pop_front())
    }

    pub fn watch(&self) -> ConnectionWatch {
        let shared = self.shared.clone();
        Arc::new(move || shared.loss.get().cloned())
    }

    /// Has the reading thread tell the server that the WAL before `lsn` is not needed any more.
    pub fn confirm(&self, lsn: Lsn) {
        self.shared.confirmed.store(lsn.0, Ordering::SeqCst);
    }

    fn join(&mut self) -> Result<()> {
        let Some(reader) = self.reader.take() else { return Ok(()) };
        let outcome = reader.join().map_err(|_| Error::fatal("the thread that reads the slot failed"))?;
        outcome.map_err(|(error, connection)| {
            self._failed = Some(connection).filter(|_| !error.transient);
            error
        })
    }
}

impl Drop for ReplicationStream {
    /// Sends the last confirmation and frees the slot.
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::SeqCst);
        let _ = self.join();
    }
}

struct Reader {
    connection: Connection,
    shared: Arc<Shared>,
    received: Lsn,
    reported: Lsn,
    reported_at: Instant,
    server_asked: bool,
    shutdown: ShutdownWatch,
}

impl Reader {
    fn run(mut self, queue: &Sender<Vec<WalMessage>>) -> Result<(), Failure> {
        let Err(error) = self.serve(queue) else {
            self.connection.close();
            return Ok(());
        };
        if error.transient {
            // A server that is shutting down waits for us to hang up.
            self.connection.hang_up();
            self.shared.loss.get_or_init(|| error.clone());
        }
        Err((error, Box::new(self.connection)))
    }

    fn serve(&mut self, queue: &Sender<Vec<WalMessage>>) -> Result<()> {
        let (mut waiting, mut gathering) =
            (Vec::new(), Gathering::new(self.connection.has_small_window(), Instant::now()));
        while !self.shared.closing.load(Ordering::SeqCst) {
            if waiting.is_empty()
                && let Err(error) = self.read(&mut waiting)
            {
                // What came before the error is good.
                let _ = queue.send_timeout(waiting, TICK);
                return Err(error);
            }
            if !waiting.is_empty() {
                let (messages, bytes) =
                    (waiting.len(), waiting.iter().map(|message| message.data.len()).sum());
                waiting = queue
                    .send_timeout(waiting, TICK)
                    .err()
                    .map(SendTimeoutError::into_inner)
                    .unwrap_or_default();
                gathering.after_read(messages, bytes, Instant::now()).into_iter().for_each(thread::sleep);
            }
            let confirmed = self.confirmed();
            let stalled = confirmed == self.reported && (confirmed < self.received || !waiting.is_empty());
            if self.shutdown.is_under_way(stalled) {
                return Err(Error::transient("PostgreSQL is shutting down"));
            }
            let pause = if self.server_asked { TICK / 2 } else { STATUS_INTERVAL };
            if confirmed > self.reported || self.reported_at.elapsed() >= pause {
                self.send_status()?;
            }
        }
        self.send_status()
    }

    fn confirmed(&self) -> Lsn {
        Lsn(self.shared.confirmed.load(Ordering::SeqCst))
    }

    fn read(&mut self, messages: &mut Vec<WalMessage>) -> Result<()> {
        self.connection.fill()?;
        self.connection.fill_up()?;
        while let Some(message) = self.connection.buffered()? {
            match message {
                Message::CopyData(body) => messages.extend(self.decode(body.into_bytes())?),
                Message::ParameterStatus(_) => {}
                _ => return Err(Error::transient("PostgreSQL ended the stream")),
            }
        }
        Ok(())
    }

    /// Decodes XLogData or a keepalive, which is passed on only if it brings a later position.
    fn decode(&mut self, mut body: Bytes) -> Result<Option<WalMessage>> {
        let time = |mut field: &[u8]| field.get_i64().saturating_add(POSTGRES_EPOCH.as_micros() as i64);
        let message = match body.first() {
            Some(b'w') if body.len() >= 25 => WalMessage {
                lsn: Lsn((&body[1..]).get_u64()),
                sent_at: time(&body[17..]),
                data: body.split_off(25),
            },
            Some(b'k') if body.len() >= 18 => {
                self.server_asked |= body[17] != 0;
                WalMessage { lsn: Lsn((&body[1..]).get_u64()), sent_at: time(&body[9..]), data: Bytes::new() }
            }
            _ => return Err(unexpected_message()),
        };
        let is_news = message.lsn > self.received || !message.data.is_empty();
        self.received = self.received.max(message.lsn);
        Ok(is_news.then_some(message))
    }

    fn send_status(&mut self) -> Result<()> {
        let confirmed = self.confirmed();
        let now =
            SystemTime::now().duration_since(SystemTime::UNIX_EPOCH + POSTGRES_EPOCH).unwrap_or_default();
        let mut status = vec![b'r'];
        for field in [self.received.0, confirmed.0, confirmed.0, now.as_micros() as u64] {
            status.put_u64(field);
        }
        // The reply tells how far a server has read that is busy with changes of no interest to us.
        status.put_u8(1);
        self.connection.send(|out| frontend::CopyData::new(&status[..]).map(|message| message.write(out)))?;
        (self.reported, self.reported_at, self.server_asked) = (confirmed, Instant::now(), false);
        Ok(())
    }
}

/// Finds out whether the server is shutting down while the sink is stalled.
///
/// Such a server waits until its clients have confirmed everything, and says nothing about it on the stream. We
/// cannot confirm, so we must hang up.
struct ShutdownWatch {
    database: Database,
    since: Instant,
    probe: Option<JoinHandle<bool>>,
}

impl ShutdownWatch {
    fn is_under_way(&mut self, stalled: bool) -> bool {
        if !stalled {
            self.since = Instant::now();
        } else if self.probe.is_none() && self.since.elapsed() >= PROBE_INTERVAL {
            let database = self.database.clone();
            self.probe = Some(thread::spawn(move || probe::is_shutting_down(&database)));
            self.since = Instant::now();
        }
        self.probe.take_if(|probe| probe.is_finished()).is_some_and(|probe| probe.join().unwrap_or(false))
    }
}
