//! A snapshot in parts, for the relay: the list of its tables, and the `r` events of some rows of one of them.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use wal2cdc_core::encode::{Encoder, Io, Position, Row, Transaction};
use wal2cdc_core::error::Code;
use wal2cdc_core::fingerprint::OptionSums;
use wal2cdc_core::host::Host;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{Given, Settings, UnmatchedRules};
use wal2cdc_core::plan::Plan;
use wal2cdc_core::snapshot::{
    INCREMENTAL, Neighbour, PartRequest, has_partial_moves, mark, provisional_mark,
};
use wal2cdc_core::transform::Delivery;
use wal2cdc_core::{Error, MICROS_FROM_1970_TO_2000, Result};

use super::open_table::{Events, OpenTable};
use super::renames;
use super::snapshot::{Listing, list, resolve, with_feed};
use crate::pg::catalog::relation::LockedTable;
use crate::pg::catalog::{databases, tables};
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::role;
use crate::pg::fmgr::sets::LazySet;
use crate::pg::memory::MemoryContext;
use crate::pg::server::Server;
use crate::pg::snapshot::Snapshot;
use crate::pg::value::Timestamp;
use crate::plugin::RuleCheck;

/// After this many runs of events, about a megabyte, a part looks whether the feed still has the same options.
const RUNS_PER_LOOK: u64 = 32;

/// Describes the tables, in snapshot order.
pub fn tables(options: Given, listing: Listing) -> Result<Value> {
    let (settings, options) = resolve(with_feed(options)?)?;
    let (server, snapshot, sums) = (Server::new(), Snapshot::of_query(), OptionSums::of(&options));
    let describe = |table: &LockedTable, plan: &Plan, is_in_snapshot: bool| {
        let in_clear: FxHashSet<_> = plan.columns_in_clear().collect();
        let names = plan.columns.iter().map(|column| column.name.as_str());
        json!({
            "oid": table.relation().oid(),
            "name": [&plan.leaf().schema, &plan.leaf().table],
            "event_name": [&plan.name.schema, &plan.name.table],
            "is_in_snapshot": is_in_snapshot,
            "delivery": match plan.delivery(&settings, &server) {
                Delivery::Rows => "rows",
                Delivery::Outbox => "outbox",
                Delivery::Dropped => "dropped",
            },
            "hidden_columns": names.filter(|name| !in_clear.contains(name)).collect::<Vec<_>>(),
            "key_fault": plan.key_fault,
            "has_partial_moves": has_partial_moves(&settings, plan),
            "fingerprint": sums.fingerprint(plan, &[]),
            "options": sums.all,
            "relation": plan.relation,
        })
    };
    let tables = list(listing, (&settings, &options), (&server, &snapshot), &describe)?;
    snapshot.release();
    server.restore_settings();
    Ok(tables.into_iter().map(|(_, description)| description).collect())
}

/// What settings were made from: the options' checksum, and the role.
type Origin = (u32, u32);

thread_local! {
    /// The settings of the last part, and the time of its transaction. With long lists they would cost more than a
    /// small table's rows.
    static LAST_SETTINGS: RefCell<Option<(Origin, i64, Rc<Settings>)>> = const { RefCell::new(None) };
}

/// Gives the settings under what the feed has stored by now.
fn settings_for(options: Given, read_at: Timestamp) -> Result<(Rc<Settings>, OptionSums)> {
    let (options, slot, former_names) = with_feed(options)?;
    let sums = OptionSums::of(&options);
    let origin = (sums.all, role::current_user());
    let settings = match LAST_SETTINGS.take() {
        // A column that is renamed during a transaction overtakes its snapshot.
        Some((last, at, settings))
            if last == origin
                && (at == read_at.0 || (former_names.is_empty() && settings.former_names.is_empty())) =>
        {
            settings
        }
        _ => resolve((options, slot, former_names))?.0,
    };
    LAST_SETTINGS.set(Some((origin, read_at.0, Rc::clone(&settings))));
    Ok((settings, sums))
}

fn options_changed() -> Error {
    Error::new(
        Code::InUse,
        "the feed's options were changed while its tables were being read",
        "The relay goes on under the new options.",
    )
}

/// A part that is being read.
pub struct PartReader {
    server: Server,
    encoder: Encoder,
    memory: MemoryContext,
    at: Position,
    /// The scan is one row ahead of `row`, whose mark depends on whether it is the last.
    held: Option<Box<OpenTable>>,
    row: Vec<u8>,
    /// `None` in a backfill.
    previous: Option<Neighbour>,
    events: Events,
    runs: u64,
    /// The caller's options, and their checksums together with the feed's, if the caller minds a change.
    watched: Option<(Given, OptionSums)>,
}

impl PartReader {
    /// Opens the table. `places` holds the rows' ctids as `tidsend` writes them; without it all rows are read.
    pub fn start(
        options: String,
        request: &str,
        places: Option<Vec<u8>>,
        read_at: Option<Timestamp>,
    ) -> Result<Self> {
        let request: PartRequest = serde_json::from_str(request)
            .map_err(|error| Error::option(format!("invalid part: {error}"), "Call wal2cdc.snapshot()."))?;
        let read_at = read_at.unwrap_or_else(Timestamp::now);
        let options = Given::from_json(&options)?;
        let (settings, sums) = settings_for(options.clone(), read_at)?;
        if request.options.is_some_and(|expected| expected != sums.all) {
            return Err(options_changed());
        }
        let (mut server, snapshot, mut memory) =
            (Server::new(), Snapshot::of_query(), MemoryContext::for_rows());
        let check = |table: &LockedTable, plan: &Plan| {
            // The places come from a query that named the table.
            if (&plan.leaf().schema, &plan.leaf().table) != (&request.name.0, &request.name.1) {
                return Err(renames::overtaken(plan.leaf(), "was renamed"));
            }
            if request.fingerprint.is_some_and(|expected| expected != sums.fingerprint(plan, &[])) {
                return Err(renames::overtaken(plan.leaf(), "got other columns, masks or filters"));
            }
            match settings.unmatched_rules {
                UnmatchedRules::Warn => Ok(()),
                _ => RuleCheck::default().run(&table.relation(), plan, &settings, &server),
            }
        };
        let mut held = match tables::find(&snapshot, request.table) {
            Some(listed) => {
                memory.scope(|| OpenTable::open(&listed, &snapshot, &settings, &server, &check))?
            }
            None => None,
        };
        if held.is_none() && request.fingerprint.is_some() {
            let name = TableName { schema: request.name.0, table: request.name.1 };
            return Err(renames::overtaken(&name, "ceased to be captured"));
        }
        let xid = Some(snapshot.next_xid());
        snapshot.release();
        if let Some(mut source) = held.take() {
            source.places = places.map(|places| {
                let mut places = places.as_chunks().0.to_vec();
                places.sort_unstable();
                places.into_iter()
            });
            if source.fetch(&mut memory, &settings, &mut server) {
                held = Some(source)
            } else {
                source.scan.end()
            }
        }

        let mut encoder = Encoder::new(settings, &databases::current_name(), server.encoding());
        let commit_time = Some(read_at.0.saturating_add(MICROS_FROM_1970_TO_2000));
        encoder.begin(Transaction { xid, commit_lsn: Some(request.commit_lsn), commit_time, origin: None });
        encoder.number_after(request.ordinal);
        server.restore_settings();
        let (at, previous) = (Position { lsn: request.lsn, xid }, request.before);
        let (row, events) = (Vec::new(), Events::default());
        let watched = request.options.or(request.fingerprint).map(|_| (options, sums));
        Ok(Self { server, encoder, memory, at, held, row, previous, events, runs: 0, watched })
    }

    /// Fails if the feed's options have changed since the part began. A part may be a whole table.
    fn check_options(&self) -> Result<()> {
        let Some((options, sums)) = &self.watched else { return Ok(()) };
        if OptionSums::of(&with_feed(options.clone())?.0) == *sums { Ok(()) } else { Err(options_changed()) }
    }

    fn make_run(&mut self) -> Result<()> {
        self.runs += 1;
        if self.runs.is_multiple_of(RUNS_PER_LOOK) {
            self.check_options()?;
        }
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
        let goes_on = source.fetch(&mut self.memory, self.encoder.settings(), &mut self.server);
        let mark = match self.previous {
            None => INCREMENTAL,
            Some(previous) if goes_on => mark(previous, Neighbour::SameTable),
            Some(previous) => provisional_mark(previous),
        };
        self.server.free_memory();
        let io = &mut Io { host: &self.server, sink: &mut self.events };
        self.memory.scope(|| self.encoder.read(&source.plan, Row::Heap(&self.row), mark, self.at, io))?;
        if goes_on {
            self.previous = self.previous.and(Some(Neighbour::SameTable));
            return Ok(Some(source));
        }
        source.scan.end();
        match self.previous {
            Some(previous) => self.encoder.end_part(previous, io),
            None => drop(self.encoder.commit(self.at.lsn, io)?),
        }
        Ok(None)
    }
}

impl LazySet for PartReader {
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
    }
}
