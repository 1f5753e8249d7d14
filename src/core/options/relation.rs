//! `record.relation`: the settings under which records can keep a copy exact, whatever the preset says.

use super::keywords::*;
use super::lists::{Filter, Patterns};
use super::reader::OptionReader;
use super::{ImageModes, KeyColumns, Settings};
use crate::error::{Error, Result};
use crate::model::Operations;

impl Settings {
    /// Overrides what shapes a record. Filters and masks stay, and what would drop or rework records is refused.
    pub(super) fn keep_rows_whole(&mut self, reader: &OptionReader) -> Result<()> {
        let refuse = |what: &str| {
            Err(Error::option(
                format!("{what} cannot be used with a PostgreSQL copy"),
                "A copy has its source's tables and rows. Remove the setting; lists and masks still apply.",
            ))
        };
        if !self.transforms.is_empty() {
            return refuse("a transform");
        }
        if self.shard.is_some() {
            return refuse("option \"shard\"");
        }
        if self.unseen != Operations::default() {
            return refuse("option \"skipped.operations\"");
        }
        if reader.given("publish.via.partition.root").is_none() {
            self.via_partition_root = true;
        }
        if reader.given("table.list.matches.partitions").is_none() {
            self.match_partitions = true;
        }
        self.format = Format::Record;
        self.cloud_events = None;
        self.envelope = Envelope::Compact;
        self.naming.fields = NameAdjustment::None;
        self.oversize = Oversize::Error;
        self.before = ImageModes { general: BeforeImage::Available, exceptions: Vec::new() };
        self.after = ImageModes { general: AfterImage::Full, exceptions: Vec::new() };
        self.missing_image = MissingImage::Flag;
        self.key_change = KeyChange::Update;
        self.key_fallback = KeyFallback::Identity;
        self.key_columns = KeyColumns { tables: Patterns::from_iter([]), columns: Vec::new() };
        self.unavailable = UnavailableMode::Omit;
        self.skipped = Operations::default();
        self.message_prefixes = Filter::Include(Patterns::from_iter([]));
        self.heartbeat_ms = 0;
        (self.key_schemas, self.value_schemas, self.fill_before, self.tombstones) =
            (false, false, false, false);
        (self.skip_unchanged, self.backfill_markers, self.transaction_metadata) = (false, false, false);
        (self.generated_columns, self.unknown_types) = (true, true);
        Ok(())
    }
}
