//! `wal2cdc.snapshot()`: the captured tables' rows as `r` events, made as the query asks for them.

use std::rc::Rc;

use serde_json::Value;
use wal2cdc_core::capture::unsent_parent_warning;
use wal2cdc_core::encode::{Encoder, Io, Position, Row, Transaction};
use wal2cdc_core::error::Code;
use wal2cdc_core::host::Host;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{FormerNames, Given, Settings};
use wal2cdc_core::plan::Plan;
use wal2cdc_core::snapshot::{Neighbour, mark, provisional_mark};
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_core::topics::Topics;
use wal2cdc_core::{Error, Result};

use super::feeds::{NO_SLOT, may_read_feeds};
use super::open_table::{Events, OpenTable};
use super::{captured, readable, renames};
use crate::pg::catalog::databases;
use crate::pg::catalog::relation::LockedTable;
use crate::pg::catalog::tables::ListedTable;
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::sets::LazySet;
use crate::pg::memory::MemoryContext;
use crate::pg::server::Server;
use crate::pg::snapshot::Snapshot;
use crate::pg::wal;
use crate::plugin::{RuleCheck, feed_table};

/// A snapshot that is being read.
pub struct SnapshotReader {
    server: Server,
    encoder: Encoder,
    memory: MemoryContext,
    at: Position,
    snapshot: Option<Snapshot>,
    tables: std::vec::IntoIter<(ListedTable, Value)>,
    /// A row's mark depends on what follows it, so the scan is always one row ahead of this one.
    held: Option<Box<OpenTable>>,
    /// The row that is being encoded.
    row: Vec<u8>,
    previous: Neighbour,
    events: Events,
}

/// Adds the stored options and the former names of the feed that `slot.name` names.
pub(super) fn with_feed(options: Given) -> Result<(Given, String, FormerNames)> {
    let Some(slot) = options.get("slot.name").map(|name| name.trim().to_owned()) else {
        return Ok((options, NO_SLOT.to_owned(), FormerNames::default()));
    };
    match feed_table::find_feed(&slot)? {
        None => Ok((options, slot, FormerNames::default())),
        Some(feed) if may_read_feeds() => Ok((options.over(feed.options), slot, feed.former_names)),
        Some(_) => Err(Error::new(
            Code::InsufficientPrivilege,
            format!("permission denied for the options of feed \"{slot}\""),
            "It takes the REPLICATION attribute, or EXECUTE on wal2cdc.pull.",
        )),
    }
}

/// The settings of a snapshot, and the options that they come from.
pub(super) fn resolve(
    (options, slot, former_names): (Given, String, FormerNames),
) -> Result<(Rc<Settings>, Given)> {
    let settings =
        Settings { batch_bytes: 0, heartbeat_ms: 0, former_names, ..Settings::resolve(&options, &slot)? };
    Ok((Rc::new(settings), options))
}

/// Why the tables are listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// All captured tables, unchecked.
    Captured,
    /// The tables of a snapshot, each of which may be read later, or under another snapshot.
    InParts,
    /// The tables of a snapshot that fails if one of them does.
    Whole,
}

/// Lists tables in snapshot order, with whether a snapshot takes each and what `describe` makes of it.
pub(super) fn list(
    listing: Listing,
    (settings, options): (&Settings, &Given),
    (server, snapshot): (&Server, &Snapshot),
    describe: &dyn Fn(&LockedTable, &Plan, bool) -> Value,
) -> Result<Vec<(ListedTable, Value)>> {
    let only = options.snapshot_tables()?;
    let mut topics = Topics::default();
    let mut rules = RuleCheck::default();
    let tables = captured::survey(snapshot, settings, server, |listed, table, plan| {
        let is_wanted = only.is_empty() || only.matches_any(&plan.names(), server)?;
        if !listed.is_logged || !(is_wanted || listing == Listing::Captured) {
            return Ok(None);
        }
        if listing != Listing::Captured {
            if let Some(collision) = topics.add(table.relation().oid(), plan, settings)? {
                server.warn(&collision.warning());
            }
            // A missing privilege should not show only after hours of reading.
            readable::check(&table.relation(), plan)?;
            if listing == Listing::Whole {
                renames::check_file(&listed, table, plan.leaf())?;
            }
            rules.run(&table.relation(), plan, settings, server)?;
        }
        Ok(Some((listed, describe(table, plan, is_wanted))))
    })?;

    if listing != Listing::Captured {
        for parent in captured::unsent_parents(snapshot, settings, server)? {
            server.warn(&unsent_parent_warning(&parent));
        }
    }
    // What a publication held cannot be told by names, so only the tables that it holds now are checked.
    if settings.publications.as_ref().is_none_or(|it| it.is_implied) && listing != Listing::Captured {
        renames::check_tables(snapshot, |lineage| {
            let names: Vec<_> = lineage.iter().map(TableName::to_string).collect();
            Ok(settings.may_capture(lineage, server)?
                && (only.is_empty() || only.matches_any(&names, server)?))
        })?;
    }
    Ok(tables)
}

impl SnapshotReader {
    /// Checks all tables, and opens the first that has a row.
    pub fn start(options: Given) -> Result<Self> {
        let (settings, options) = resolve(with_feed(options)?)?;
        let (server, snapshot) = (Server::new(), Snapshot::of_query());
        let tables =
            list(Listing::Whole, (&settings, &options), (&server, &snapshot), &|_, _, _| Value::Null)?;

        let mut encoder = Encoder::new(settings, &databases::current_name(), server.encoding());
        // Position 0 sorts before every transaction of the stream that follows.
        let xid = Some(snapshot.next_xid());
        encoder.begin(Transaction {
            xid,
            commit_lsn: Some(0),
            commit_time: Some(server.now()),
            origin: None,
        });
        let mut reader = Self {
            server,
            encoder,
            memory: MemoryContext::for_rows(),
            at: Position { lsn: wal::current_lsn(), xid },
            snapshot: Some(snapshot),
            tables: tables.into_iter(),
            held: None,
            row: Vec::new(),
            previous: Neighbour::Nothing,
            events: Events::default(),
        };
        reader.held = reader.next_source()?;
        reader.server.restore_settings();
        Ok(reader)
    }

    /// The next table that has a row.
    fn next_source(&mut self) -> Result<Option<Box<OpenTable>>> {
        while let Some(((listed, _), snapshot)) = self.tables.next().zip(self.snapshot.as_ref()) {
            let open =
                || OpenTable::open(&listed, snapshot, self.encoder.settings(), &self.server, &|_, _| Ok(()));
            let Some(mut source) = self.memory.scope(open)? else { continue };
            if source.fetch(&mut self.memory, self.encoder.settings(), &mut self.server) {
                return Ok(Some(source));
            }
            source.scan.end();
        }
        Ok(None)
    }

    fn encode(&mut self, plan: &PreparedPlan, mark: &str) -> Result<()> {
        self.server.free_memory();
        let io = &mut Io { host: &self.server, sink: &mut self.events };
        self.memory.scope(|| self.encoder.read(plan, Row::Heap(&self.row), mark, self.at, io))
    }

    /// The mark of the row at hand, once it is known what follows it.
    fn mark_before(&mut self, next: Neighbour) -> &'static str {
        mark(std::mem::replace(&mut self.previous, next), next)
    }

    fn make_run(&mut self) -> Result<()> {
        while self.events.has_room()
            && let Some(source) = self.held.take()
        {
            self.held = self.advance(source)?;
        }
        self.server.restore_settings();
        Ok(())
    }

    /// Sends the held row, and holds the one after it.
    fn advance(&mut self, mut source: Box<OpenTable>) -> Result<Option<Box<OpenTable>>> {
        std::mem::swap(&mut self.row, &mut source.row);
        if source.fetch(&mut self.memory, self.encoder.settings(), &mut self.server) {
            let mark = self.mark_before(Neighbour::SameTable);
            self.encode(&source.plan, mark)?;
            return Ok(Some(source));
        }
        // The last row needs its table for its TOAST values, and the next table for its mark. Waiting for one table
        // while holding another could deadlock with a migration, so the mark is filled in afterwards.
        self.encode(&source.plan, provisional_mark(self.previous))?;
        source.scan.end();
        let following = self.next_source()?;
        let mark = self.mark_before(match &following {
            None => Neighbour::Nothing,
            Some(following) if following.plan.name == source.plan.name => Neighbour::SameTable,
            Some(_) => Neighbour::OtherTable,
        });
        self.encoder.replace_mark(mark);
        if following.is_none() {
            self.encoder.commit(self.at.lsn, &mut Io { host: &self.server, sink: &mut self.events })?;
        }
        Ok(following)
    }
}

impl LazySet for SnapshotReader {
    fn next(&mut self) -> Result<Option<&[u8]>> {
        if self.events.start_run() {
            watching(|| self.make_run())?;
        }
        Ok(self.events.take())
    }

    fn close(&mut self) {
        if let Some(source) = self.held.take() {
            source.scan.end();
        }
        if let Some(snapshot) = self.snapshot.take() {
            snapshot.release();
        }
    }
}
