//! A connection that sends and receives messages, of any length, among the sessions of one role.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use openssl::derive::Deriver;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Message;
use crate::error::{Error, Result};
use crate::postgres::{Connection, Database};

/// A notification holds less than 8000 bytes.
const PIECE_BYTES: usize = 7800;
/// The most notifications that one call takes, however fast they come.
const MAX_BURST: usize = 4096;

/// The server ends the session of a frozen program, which would otherwise hold up the queue of notifications.
const SETTINGS: &str =
    "SET synchronous_commit = off; SET idle_session_timeout = '60s'; SET tcp_user_timeout = '60s'";

pub struct Line {
    pub connection: Connection,
    /// The channel of the slot.
    pub channel: String,
    pub pid: u32,
    key: PKey<Private>,
    /// The next piece's number and the text so far, by sender.
    unfinished: HashMap<u32, (usize, String)>,
}

impl Line {
    /// Connects, and listens on the slot's channel.
    pub fn open(database: &Database, slot: &str) -> Result<Self> {
        let mut connection = Connection::open_session(database)?;
        let row =
            connection.query_one("SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery()")?;
        if row.get(1)? {
            return Err(Error::fatal("the server is a standby, which passes no commands to a relay")
                .hint("A backfill needs a relay that reads from the primary."));
        }
        let channel = format!("wal2cdc-relay {:08x}", crc32fast::hash(slot.as_bytes()));
        connection.disable_timeouts()?;
        connection.execute(SETTINGS)?;
        connection.listen(&channel)?;
        let group = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1);
        let key =
            group.and_then(|group| EcKey::generate(&group)).and_then(PKey::from_ec_key).map_err(no_key)?;
        Ok(Self { connection, channel, pid: row.get(0)?, key, unfinished: HashMap::new() })
    }

    /// Lets commands know this session for a relay's, by its `application_name`.
    pub fn announce(&mut self) -> Result<()> {
        self.connection.execute(&format!("SET application_name = {}", escape_literal(&self.channel)))
    }

    pub fn public_key(&self) -> Result<Vec<u8>> {
        self.key.public_key_to_der().map_err(no_key)
    }

    /// Listens on the channel that only this side and the owner of a key can name, and gives its name.
    pub fn join(&mut self, their_key: &[u8]) -> Result<String> {
        let derive = || {
            let (theirs, mut deriver) = (PKey::public_key_from_der(their_key)?, Deriver::new(&self.key)?);
            deriver.set_peer(&theirs)?;
            deriver.derive_to_vec()
        };
        let channel =
            format!("wal2cdc-relay {}", BASE64.encode(openssl::sha::sha256(&derive().map_err(no_key)?)));
        self.connection.listen(&channel).map(|()| channel)
    }

    pub fn leave(&mut self, channel: &str) -> Result<()> {
        self.connection.execute(&format!("UNLISTEN {}", escape_identifier(channel)))
    }

    /// Lists the role's other sessions in this database, each with whether it is that of one of the slot's relays.
    pub fn sessions(&mut self) -> Result<HashMap<u32, bool>> {
        let rows = self.connection.query(&format!(
            "SELECT pid, application_name = {} FROM pg_catalog.pg_stat_activity
             WHERE usename = session_user AND datname = pg_catalog.current_database() AND pid <> {}",
            escape_literal(&self.channel),
            self.pid
        ))?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get::<Option<bool>>(1)? == Some(true)))).collect()
    }

    /// Sends a message, on the slot's channel unless another is given. Its pieces go in one transaction.
    pub(super) fn send(&mut self, channel: Option<&str>, message: &Message) -> Result<()> {
        let channel = escape_identifier(channel.unwrap_or(&self.channel));
        let text = BASE64.encode(serde_json::to_vec(message).expect("plain data serializes"));
        let count = text.len().div_ceil(PIECE_BYTES);
        let notify = |number: usize| {
            let piece = &text[number * PIECE_BYTES..text.len().min((number + 1) * PIECE_BYTES)];
            format!("NOTIFY {channel}, '{number} {count} {piece}';")
        };
        self.connection.execute(&(0..count).map(notify).collect::<String>())
    }

    /// Gives the messages of the role's other sessions with their senders, waiting up to `patience` for the first.
    pub(super) fn receive(&mut self, mut patience: Duration) -> Result<Vec<(u32, Message)>> {
        let mut notifications = Vec::new();
        while notifications.len() < MAX_BURST
            && let Some(next) = self.connection.next_notification(std::mem::take(&mut patience))?
        {
            notifications.push(next);
        }
        notifications.retain(|notification| notification.sender != self.pid);
        if notifications.is_empty() {
            return Ok(Vec::new());
        }
        let trusted = self.sessions()?;
        self.unfinished.retain(|sender, _| trusted.contains_key(sender));
        let heeded =
            notifications.into_iter().filter(|notification| trusted.contains_key(&notification.sender));
        Ok(heeded
            .filter_map(|piece| Some((piece.sender, self.assemble(piece.sender, &piece.payload)?)))
            .collect())
    }

    /// Takes a piece, and gives the message that it completes. What makes no sense is dropped.
    fn assemble(&mut self, sender: u32, payload: &str) -> Option<Message> {
        let mut fields = payload.splitn(3, ' ');
        let (number, count): (usize, usize) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let earlier = self.unfinished.remove(&sender).filter(|(next, _)| *next == number);
        let text = if number == 0 { String::new() } else { earlier?.1 } + fields.next()?;
        if number + 1 < count {
            self.unfinished.insert(sender, (number + 1, text));
            return None;
        }
        serde_json::from_slice(&BASE64.decode(text).ok()?).ok()
    }
}

fn no_key(cause: ErrorStack) -> Error {
    Error::fatal(format!("cannot agree on a channel for commands: {cause}"))
}
