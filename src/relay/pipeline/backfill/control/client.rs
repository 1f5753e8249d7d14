//! A command's side: it puts one question to every relay of the slot, and keeps their latest answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::line::Line;
use super::{Answer, Message, Request};
use crate::error::Result;
use crate::source::SourceConfig;

const TICK: Duration = Duration::from_millis(100);
const HELLO_INTERVAL: Duration = Duration::from_secs(1);
/// A relay that has been silent for this long counts as gone.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Client {
    line: Line,
    request: Option<Request>,
    /// The relays that are listening, by their server processes.
    relays: BTreeMap<u32, Option<(Answer, Instant)>>,
    greeted_at: Option<Instant>,
}

impl Client {
    /// Connects, to ask for a backfill or else for the status.
    pub fn connect(source: &SourceConfig, request: Option<Request>) -> Result<Self> {
        let line = Line::open(&source.database, &source.slot)?;
        Ok(Self { line, request, relays: BTreeMap::new(), greeted_at: None })
    }

    /// Greets the relays that have not answered, and takes what arrives within a moment.
    pub fn poll(&mut self) -> Result<()> {
        let listening = self.line.sessions()?.into_iter().filter(|(_, is_relay)| *is_relay);
        let recent = |pid| self.relays.remove(&pid).flatten().filter(|(_, at)| at.elapsed() < SILENCE);
        let pids: Vec<_> = listening.map(|(pid, _)| pid).collect();
        self.relays = pids.iter().copied().zip(pids.iter().copied().map(recent)).collect();
        if self.relays.is_empty() {
            std::thread::sleep(TICK);
        } else if self.silent() > 0 && self.greeted_at.is_none_or(|at| at.elapsed() >= HELLO_INTERVAL) {
            self.greeted_at = Some(Instant::now());
            self.line.send(None, &Message::Hello { key: self.line.public_key()? })?;
        }
        for (sender, message) in self.line.receive(TICK)? {
            match message {
                Message::Welcome { to, key } if to == self.line.pid => {
                    let channel = self.line.join(&key)?;
                    self.line.send(Some(&channel), &Message::Ask(self.request.clone()))?;
                }
                Message::Answer(answer) => drop(self.relays.insert(sender, Some((answer, Instant::now())))),
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the answers, that of the relay which reads the slot first.
    pub fn answers(&self) -> Vec<Answer> {
        let mut answers: Vec<_> = self.relays.values().flatten().map(|(answer, _)| answer.clone()).collect();
        answers.sort_by_key(|answer| !answer.is_leading);
        answers
    }

    /// Counts the relays that are connected and have not answered.
    pub fn silent(&self) -> usize {
        self.relays.values().filter(|answer| answer.is_none()).count()
    }

    /// Gives the server process that reads a slot.
    pub fn reader_of(&mut self, slot: &str) -> Result<Option<u32>> {
        let slot = postgres_protocol::escape::escape_literal(slot);
        let sql = format!(
            "SELECT (SELECT active_pid FROM pg_catalog.pg_replication_slots WHERE slot_name = {slot})"
        );
        self.line.connection.query_one(&sql)?.get(0)
    }
}
