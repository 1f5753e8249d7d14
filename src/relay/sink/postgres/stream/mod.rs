//! Applies the stream's changes in sets.
//!
//! An `event` is read through the `mapping` of its table's version into `values`. `changes` sums up what a run of them
//! does to each row, and `apply` makes a few statements a table of that, which the `writer` runs. `shape` makes the
//! mappings, and alters a table whose rows have new columns. A `notice` tells of DDL.

mod apply;
mod arrays;
mod changes;
pub mod event;
pub mod mapping;
mod notice;
mod shape;
pub mod values;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tracing::info;

use self::changes::{Changes, Outcome};
use self::event::{Event, RowOperation};
use self::mapping::Mapping;
use self::notice::Notice;
use super::sink::Open;
use crate::error::Result;
use crate::record::Record;

/// The changes that are summed up before they are written. As many may be on their way meanwhile.
const BATCH_BYTES: usize = 4 << 20;
/// Each time that this many more have come, they are written if the copy has nothing else to do.
const EARLY_BYTES: usize = 512 << 10;
/// The descriptions whose mappings are kept. A mapping takes a few times as much.
const MAPPING_BYTES: usize = 2 << 20;
/// Rows without a key are found by a scan for each batch. After this many in a transaction, one comparison is cheaper.
const MAX_SCANS: u32 = 4;

#[derive(Default)]
pub struct ChangeBatch {
    /// By the text of the table's description.
    mappings: HashMap<Box<str>, Arc<Mapping>>,
    mapping_bytes: usize,
    changes: BTreeMap<u32, Changes>,
    bytes: usize,
    scans: HashMap<u32, u32>,
    /// The source's transaction that is being read.
    xid: Option<u32>,
}

impl ChangeBatch {
    pub fn forget_mappings(&mut self) {
        (self.mappings, self.mapping_bytes) = Default::default();
    }

    pub fn note_commit(&mut self) {
        self.scans.clear();
    }

    pub fn discard(&mut self, table: u32) {
        self.changes.remove(&table);
    }
}

impl Open {
    pub fn take(&mut self, record: &Record) -> Result<()> {
        if record.position.index == 1 {
            self.batch.xid = record.position.xid;
        }
        let value = record.value.unwrap_or_default();
        let Some(event) = Event::read(value)? else {
            return Notice::read(value).map(|notice| self.take_notice(&notice, record));
        };
        let table = event.owner;
        if event.leaf != table && !self.is_ahead(event.leaf, record) {
            self.make_due(event.leaf, "it has been part of another table");
        }
        if self.is_ahead(table, record) || self.ignored.contains(&table) {
            return Ok(());
        }
        if self.state.live(table).is_none() || self.due.contains(&table) {
            self.is_behind = true;
            return Ok(());
        }
        let Some(mapping) = self.mapping(&event)? else { return Ok(()) };
        let (old, new) = (mapping.read(event.before)?, mapping.read(event.after)?);
        let before = self.batch.bytes;
        self.batch.bytes += value.len() - event.relation.len();
        let is_step = before / EARLY_BYTES != self.batch.bytes / EARLY_BYTES;
        loop {
            let changes = self.batch.changes.entry(table).or_insert_with(|| Changes::new(&mapping.layout));
            let outcome = match event.operation {
                _ if !changes.has_layout(&mapping.layout) => Outcome::WriteFirst,
                RowOperation::Truncate if mapping.is_part => Outcome::Unknown("a partition was truncated"),
                operation => changes.add(operation, old.as_deref(), new.as_deref()),
            };
            match outcome {
                Outcome::WriteFirst => self.write()?,
                Outcome::Unknown(cause) => self.make_due(table, cause),
                Outcome::Added if is_step && self.should_write() => return self.write(),
                Outcome::Added => return Ok(()),
            }
            if self.due.contains(&table) {
                return Ok(());
            }
        }
    }

    fn take_notice(&mut self, notice: &Notice, record: &Record) {
        let table = notice.relation_id;
        self.is_migrated = true;
        if self.is_ahead(table, record) || self.ignored.contains(&table) {
            return;
        }
        self.is_behind |= !notice.only_adds(self.state.live(table).map(|entry| &entry.definition));
        if notice.changes_rows() {
            self.make_due(table, "DDL has changed its rows");
        }
    }

    /// Whether a table has been loaded under a snapshot that shows this record's transaction.
    fn is_ahead(&self, table: u32, record: &Record) -> bool {
        self.ahead.iter().any(|ahead| {
            record.position.commit_lsn < ahead.until
                && ahead.tables.contains(&table)
                && self.batch.xid.is_some_and(|xid| ahead.visibility.sees(xid))
        })
    }

    /// `None` if the table has become due.
    fn mapping(&mut self, event: &Event) -> Result<Option<Arc<Mapping>>> {
        if let Some(known) = self.batch.mappings.get(event.relation) {
            return Ok(Some(Arc::clone(known)));
        }
        let Some(mapping) = self.map(&event.describe()?)?.map(Arc::new) else { return Ok(None) };
        if self.batch.mapping_bytes > MAPPING_BYTES {
            self.batch.forget_mappings();
        }
        self.batch.mapping_bytes += event.relation.len();
        self.batch.mappings.insert(event.relation.into(), Arc::clone(&mapping));
        Ok(Some(mapping))
    }

    fn should_write(&self) -> bool {
        self.batch.bytes >= BATCH_BYTES
            || (self.session.is_idle() && !self.batch.changes.values().any(Changes::needs_scan))
    }

    /// Hands the changes to the session's thread, once that has written the last ones.
    fn write(&mut self) -> Result<()> {
        let mut commands = BTreeMap::new();
        self.batch.bytes = 0;
        for (table, changes) in std::mem::take(&mut self.batch.changes) {
            let scans = self.batch.scans.entry(table).or_default();
            *scans += u32::from(changes.needs_scan());
            if *scans > MAX_SCANS {
                self.make_due(table, "many of its rows have changed, and it has no key to find them by");
            } else {
                commands.insert(table, apply::commands(&changes));
            }
        }
        self.settle()?;
        self.follow_labels(&commands.keys().copied().collect::<Vec<_>>())?;
        commands.retain(|table, _| !self.due.contains(table));
        if commands.is_empty() {
            return Ok(());
        }
        self.session.write_in_background(move |connection| writer::write(connection, &commands))
    }

    fn settle(&mut self) -> Result<()> {
        self.session.settle()?;
        for (table, cause) in std::mem::take(&mut self.session.unapplied) {
            self.make_due(table, &cause);
        }
        Ok(())
    }

    /// Writes all changes that have been taken, and waits for that.
    pub fn write_all(&mut self) -> Result<()> {
        self.write()?;
        self.settle()
    }

    pub fn make_due(&mut self, table: u32, cause: &str) {
        let Some(entry) = self.state.live(table) else { return };
        if self.due.insert(table) {
            info!(
                table = entry.definition.table_name().quoted(),
                cause, "a table of the copy is to be compared and repaired"
            );
        }
        self.batch.discard(table);
        self.is_behind = true;
    }
}
