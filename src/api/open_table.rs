//! A table that a snapshot is reading, and the events that wait for the query to take them.

use wal2cdc_core::Result;
use wal2cdc_core::encode::{MessageSink, Row};
use wal2cdc_core::options::Settings;
use wal2cdc_core::plan::Plan;
use wal2cdc_core::template::PreparedPlan;

use super::{captured, readable, renames};
use crate::pg::catalog::relation::LockedTable;
use crate::pg::catalog::tables::ListedTable;
use crate::pg::memory::MemoryContext;
use crate::pg::scan::table::TableScan;
use crate::pg::server::Server;
use crate::pg::snapshot::Snapshot;

/// Events are made in runs of about this size, since the caller's settings must be put back after each.
const RUN_BYTES: usize = 32 << 10;

/// A table that is being read, with its row that is next to be sent.
pub struct OpenTable {
    pub scan: TableScan,
    pub plan: Box<PreparedPlan>,
    pub row: Vec<u8>,
    /// The places of the rows that are still to be read. `None` reads them all.
    pub places: Option<std::vec::IntoIter<[u8; 6]>>,
}

impl OpenTable {
    /// Locks a table, and makes all checks of a snapshot and `check`. `None` for one that is gone or not captured.
    pub fn open(
        listed: &ListedTable,
        snapshot: &Snapshot,
        settings: &Settings,
        server: &Server,
        check: &dyn Fn(&LockedTable, &Plan) -> Result<()>,
    ) -> Result<Option<Box<Self>>> {
        let opened = captured::open(listed, settings, server)?;
        renames::check_table(snapshot, listed)?;
        let Some((table, plan)) = opened else { return Ok(None) };
        renames::check_columns(snapshot, listed, &plan.name)?;
        readable::check(&table.relation(), &plan)?;
        renames::check_file(listed, &table, plan.leaf())?;
        check(&table, &plan)?;
        let scan = TableScan::begin(table, snapshot);
        Ok(Some(Box::new(Self { scan, plan, row: Vec::new(), places: None })))
    }

    /// Takes the next row that the publications and the shard admit. False at the end of the table.
    pub fn fetch(&mut self, memory: &mut MemoryContext, settings: &Settings, server: &mut Server) -> bool {
        loop {
            let row = match self.places.as_mut().map(Iterator::next) {
                None => self.scan.next(),
                Some(None) => None,
                Some(Some(place)) => match self.scan.fetch(place) {
                    None => continue,
                    found => found,
                },
            };
            let Some(row) = row else { return false };
            if memory.scope(|| self.plan.takes_row(Row::Heap(row), settings, server)) {
                row.clone_into(&mut self.row);
                return true;
            }
            server.free_memory();
        }
    }
}

/// One run of events.
#[derive(Default)]
pub struct Events {
    text: Vec<u8>,
    ends: Vec<usize>,
    taken: usize,
}

impl MessageSink for Events {
    fn send(&mut self, message: &[u8], _: bool) {
        self.text.extend_from_slice(message);
        self.ends.push(self.text.len());
    }
}

impl Events {
    /// Starts the next run, if all events of this one have been taken.
    pub fn start_run(&mut self) -> bool {
        let is_due = self.taken == self.ends.len();
        if is_due {
            self.text.clear();
            self.ends.clear();
            self.taken = 0;
        }
        is_due
    }

    pub fn has_room(&self) -> bool {
        self.text.len() < RUN_BYTES
    }

    pub fn take(&mut self) -> Option<&[u8]> {
        let start = self.taken.checked_sub(1).map_or(0, |last| self.ends[last]);
        let end = *self.ends.get(self.taken)?;
        self.taken += 1;
        Some(&self.text[start..end])
    }
}
