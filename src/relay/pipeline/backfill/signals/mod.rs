//! Debezium's signal table: a row that is inserted there starts, stops or pauses a backfill.
//!
//! The `table` is polled, so no filter, transform or publication has a say. Each new row's `message` changes the
//! [`SignalState`], which is stored with the position, and `run` gives the oldest pending signal to a job.

mod message;
mod run;
mod table;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use self::message::{Condition, SignalMessage};
pub use self::run::run_next;
use self::table::SignalRow;
use super::BackfillState;
use super::flow::may_pass;
use super::oids::Oids;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::chore::Chore;
use crate::postgres::{Connection, Mode};
use crate::source::Finding;
use crate::stop::StopHandle;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The time between two looks at a large table, as a multiple of the time that one takes.
const POLL_SPACING: u32 = 20;
/// Further signals wait in the table while the pending ones take this much of the position.
const MAX_PENDING_BYTES: usize = 64 << 10;
const UNREADABLE: &str = "cannot read the signal table";

/// What is stored with the position. The names of the fields are the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SignalState {
    /// `signal.data.collection`.
    table: String,
    /// The marks of the table's rows that have been dealt with. `None` until it has been read once.
    seen: Option<Oids>,
    /// The oldest is first.
    pending: Vec<Pending>,
    is_paused: bool,
}

/// An `execute-snapshot` that is not finished. Its conditions may hold hidden values, and so stay in the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pending {
    mark: u32,
    id: String,
    tables: Vec<String>,
    /// The patterns that a `stop-snapshot` has named since.
    stopped: Vec<String>,
    conditions: usize,
    /// The condition whose tables are next. After the last come the tables that have none.
    step: usize,
}

impl SignalState {
    /// Gives the state for a new session. If none is stored, the rows that the table has now are history.
    ///
    /// With `inherits_slot`, those are not that the slot's earlier reader may have missed.
    pub fn at_start(
        config: &Config,
        stored: Option<&BackfillState>,
        inherits_slot: bool,
        stop: &StopHandle,
    ) -> Result<Option<Self>> {
        let Some(name) = &config.signal_table else { return Ok(None) };
        if let Some(stored) = stored.and_then(|it| it.signals.as_ref()).filter(|it| it.table == *name) {
            return Ok(Some(stored.clone()));
        }
        let mut connection = Connection::open(&config.source.database, Mode::Sql)?;
        connection.interrupt_on(stop);
        let seen = match table::history(&mut connection, name, inherits_slot.then_some(&config.source.slot)) {
            Err(error) if may_pass(&error) => {
                return Err(Error::transient(format!("{UNREADABLE}: {}", error.message)));
            }
            // The polling reports any other error.
            marks => marks.ok().map(Oids::from_iter),
        };
        Ok(Some(Self { table: name.clone(), seen, ..Self::default() }))
    }

    /// Gives the signal that is to be served.
    pub fn next(&self) -> Option<&Pending> {
        self.pending.first().filter(|_| !self.is_paused)
    }

    /// Whether the pending signals have used up their room. Each takes about 200 bytes beside its patterns.
    fn is_full(&self) -> bool {
        let size = |pending: &Pending| 200 + stored_bytes(&pending.tables) + stored_bytes(&pending.stopped);
        self.pending.iter().map(size).sum::<usize>() > MAX_PENDING_BYTES
    }

    fn has_room_to_stop(&self, tables: &[String]) -> bool {
        let size = |pending: &Pending| stored_bytes(&pending.stopped) + stored_bytes(tables);
        tables.is_empty() || self.pending.iter().map(size).sum::<usize>() <= MAX_PENDING_BYTES
    }

    fn obey(&mut self, row: &SignalRow, message: SignalMessage) {
        let signal = &row.id;
        match message {
            SignalMessage::Execute { tables, conditions } => {
                info!(signal, tables = tables.join(", "), "a signal asks for a backfill");
                let (mark, id, conditions) = (row.mark, row.id.clone(), conditions.len());
                self.pending.push(Pending { mark, id, tables, conditions, ..Pending::default() });
            }
            SignalMessage::Stop { tables } if !self.has_room_to_stop(&tables) => {
                warn!(
                    signal,
                    hint = "Send one without data-collections.",
                    "a signal is ignored: it stops too many patterns"
                );
            }
            SignalMessage::Stop { tables } => {
                info!(signal, tables = tables.join(", "), "a signal stops the backfills of earlier ones");
                self.pending.retain(|_| !tables.is_empty());
                self.pending.iter_mut().for_each(|pending| pending.stopped.extend(tables.clone()));
                self.is_paused &= !self.pending.is_empty();
            }
            SignalMessage::Pause => {
                info!(signal, "a signal pauses the backfills of earlier ones");
                self.is_paused = !self.pending.is_empty();
            }
            SignalMessage::Resume => {
                info!(signal, "a signal resumes the backfills of earlier ones");
                self.is_paused = false;
            }
            SignalMessage::Log(text) => info!(signal, "a signal says: {text}"),
        }
    }
}

fn stored_bytes(patterns: &[String]) -> usize {
    patterns.iter().map(|pattern| pattern.len() + 3).sum()
}

/// One session's reader of the signal table.
pub struct Signals {
    /// All of the table's rows, whenever they have changed.
    news: Receiver<Vec<SignalRow>>,
    /// Those that came last, while some of them wait for room in the position.
    waiting: Option<Vec<SignalRow>>,
    /// The conditions of the pending signals, by their marks. `None` until the table has been read.
    conditions: Option<HashMap<u32, Vec<Condition>>>,
    /// The signal that a job is serving, as it was when that began.
    pub served: Option<Pending>,
    /// When to go on after an error that may pass.
    retry_at: Instant,
    _polling: Chore,
}

impl Signals {
    /// Starts to poll the signal table, if there is one.
    pub fn listen(config: &Config) -> Option<Self> {
        let (name, (sender, news), mut digest) = (config.signal_table.clone()?, unbounded(), None);
        let _polling = Chore::start(&config.source.database, UNREADABLE, POLL_INTERVAL, move |connection| {
            let started = Instant::now();
            let is_heard =
                table::poll(connection, &name, &mut digest)?.is_none_or(|rows| sender.send(rows).is_ok());
            Ok(is_heard
                .then(|| POLL_INTERVAL.max(started.elapsed() * POLL_SPACING).min(Duration::from_secs(30))))
        });
        Some(Self { news, waiting: None, conditions: None, served: None, retry_at: Instant::now(), _polling })
    }

    /// Deals with the rows that are new.
    pub fn tend(&mut self, state: &mut SignalState) {
        while let Some(rows) =
            self.news.try_recv().ok().or_else(|| self.waiting.take_if(|_| !state.is_full()))
        {
            self.waiting = (!self.take(&rows, state)).then_some(rows);
        }
    }

    /// False if some of the rows must wait.
    fn take(&mut self, rows: &[SignalRow], state: &mut SignalState) -> bool {
        let known = self.conditions.get_or_insert_default();
        let earlier = state.seen.take().unwrap_or_else(|| {
            warn!("the signal table can be read now; the rows that it has so far are passed over");
            rows.iter().map(|row| row.mark).collect()
        });
        let (mut seen, mut is_complete) = (Vec::new(), true);
        for row in rows {
            if !earlier.contains(row.mark) {
                match SignalMessage::parse(&row.kind, &row.data) {
                    Ok(SignalMessage::Execute { .. }) if state.is_full() => {
                        is_complete = false;
                        continue;
                    }
                    Ok(message) => state.obey(row, message),
                    Err(cause) => warn!(signal = row.id, "a signal is ignored: {cause}"),
                }
            }
            seen.push(row.mark);
            if state.pending.iter().any(|pending| pending.mark == row.mark)
                && let Ok(SignalMessage::Execute { conditions, .. }) =
                    SignalMessage::parse(&row.kind, &row.data)
            {
                known.insert(row.mark, conditions);
            }
        }
        known.retain(|mark, _| state.pending.iter().any(|pending| pending.mark == *mark));
        state.seen = Some(seen.into_iter().collect());
        is_complete
    }
}

/// Says what keeps the relay from reading the signal table.
pub fn finding(config: &Config) -> Option<Finding> {
    let name = config.signal_table.as_ref()?;
    let connection = Connection::open(&config.source.database, Mode::Sql);
    let error = connection.and_then(|mut connection| table::poll(&mut connection, name, &mut None)).err()?;
    Some(Finding {
        severity: "warning".into(),
        object: "signal.data.collection".into(),
        problem: format!("No signal will be heard: {}", error.message),
        fix: error.hint,
    })
}
