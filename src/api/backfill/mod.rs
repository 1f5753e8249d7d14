//! `CALL wal2cdc.backfill()`: the first load, through the slot.
//!
//! A chunk is one transaction: it locks some rows in key order, writes them to the WAL in a sealed message and records
//! how far it got. Whoever changes one of those rows commits after the chunk does, so no `r` event is stale.
//!
//! A [`Load`] is all that is sent under one name: a table, or the partitions of one. It has one pair of markers.

mod chunk;
mod condition;
mod load;
mod pacing;
mod refusals;
mod start;
mod tables;

use rustc_hash::FxHashSet;
use wal2cdc_core::chunk::Seal;
use wal2cdc_core::error::Code;
use wal2cdc_core::options::Settings;
use wal2cdc_core::{Error, Result};

use self::condition::Condition;
use self::pacing::Pacer;
use super::give_way::{self, Wait};
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::procedure::TransactionControl;
use crate::pg::fmgr::{role, spi};
use crate::pg::locks::{self, Lock, Mode};
use crate::pg::memory;
use crate::pg::server::Server;
use crate::plugin::feed_table::find_feed;

const MAX_CHUNK_ROWS: usize = 100_000;

pub struct Arguments {
    pub feed: Option<String>,
    pub table: Option<u32>,
    pub chunk_rows: Option<i64>,
    pub restart: bool,
    /// In the database's encoding.
    pub condition: Option<Vec<u8>>,
    pub max_lag: Option<String>,
    pub skip_keyless: bool,
}

/// One call.
struct Run<'a> {
    transactions: &'a TransactionControl,
    server: Server,
    feed: String,
    /// The table that the caller has named.
    table: Option<u32>,
    chunk_rows: usize,
    condition: Option<Condition>,
    skip_keyless: bool,
}

pub fn backfill(transactions: Option<&TransactionControl>, arguments: Arguments) -> Result<()> {
    let transactions = transactions.ok_or_else(|| {
        Error::new(
            Code::ActiveTransaction,
            "wal2cdc.backfill() cannot run inside a transaction block",
            "It commits after each chunk, so that writers go on. Send the CALL alone, with autocommit on.",
        )
    })?;
    let chunk_rows = arguments.chunk_rows.and_then(|rows| usize::try_from(rows).ok());
    let chunk_rows = chunk_rows.filter(|rows| (1..=MAX_CHUNK_ROWS).contains(rows)).ok_or_else(|| {
        Error::option(format!("chunk_rows must be between 1 and {MAX_CHUNK_ROWS}"), "Leave it out for 2000.")
    })?;
    watching(|| role::as_superuser(|| spi::execute("SELECT FROM wal2cdc._feed($1)", &[&arguments.feed])));
    let run = Run {
        transactions,
        server: Server::new(),
        feed: arguments.feed.unwrap_or_default(),
        table: arguments.table,
        chunk_rows,
        condition: arguments.condition.map(Condition::parse).transpose()?,
        skip_keyless: arguments.skip_keyless,
    };
    let mut pacer = Pacer::new(arguments.max_lag.as_deref())?;

    let (mut loads, mut known) = run.start(arguments.restart)?;
    while !loads.is_empty() {
        loads.iter().try_for_each(|load| run.send(load, &mut pacer))?;
        loads = run.latecomers(&mut known)?;
    }
    Ok(())
}

/// The tables that a run has dealt with.
#[derive(Default)]
struct Known {
    roots: FxHashSet<u32>,
    members: FxHashSet<u32>,
}

impl Run<'_> {
    /// Commits, and does `work` in the next transaction with the extension's rights.
    fn step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transactions.next();
        memory::scope(|| watching(|| role::as_superuser(work)))
    }

    /// A step that locks `table` or its rows. If one stays locked, it lets go of everything, waits for a transaction
    /// that may be the cause, and tries again.
    fn step_on<T>(&self, table: u32, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let wait = Wait::new("a transaction that has locked the table, one of its rows, or the feed");
        let writers = || locks::holders(table, Mode::Exclusive);
        let mut attempt = || {
            let earlier = writers();
            if let Ok(done) = give_way::briefly(give_way::patience(), &mut work)? {
                return Ok(Some(done));
            }
            self.server.forget_settings();
            let lasting: Vec<_> =
                writers().into_iter().filter(|writer| earlier.contains(writer)).map(Lock::EndOf).collect();
            wait.for_any(&lasting).map(|()| None)
        };
        loop {
            if let Some(done) = self.step(&mut attempt)? {
                return Ok(done);
            }
        }
    }

    /// The feed's options as they are now.
    fn feed(&self) -> Result<(Settings, Seal)> {
        let feed = find_feed(&self.feed)?.ok_or_else(|| refusals::called_off(&self.feed))?;
        Ok((Settings::resolve(&feed.options, &feed.name)?, feed.seal))
    }

    /// The same, and they stay so until the transaction ends.
    fn hold_feed(&self) -> Result<(Settings, Seal)> {
        spi::execute("SELECT FROM wal2cdc._feeds WHERE name = $1 FOR SHARE", &[&self.feed]);
        self.feed()
    }

    fn notice(&self, message: &str) {
        crate::pg::error::notice(&format!("backfill of feed \"{}\": {message}", self.feed));
    }
}
