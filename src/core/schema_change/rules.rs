//! What the options make of a column's values.

use super::catalog::CatalogReader;
use super::definition::ColumnDefinition;
use crate::codec::{Codec, Mask};
use crate::datum::numeric;
use crate::error::Result;
use crate::model::{Type, TypeKind};
use crate::options::MaskRule;
use crate::plan::ColumnNames;

/// The oids of built-in types, which are the same in every major.
const TEXT: u32 = 25;
const VARCHAR: u32 = 1043;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const INTERVAL: u32 = 1186;
const TIMETZ: u32 = 1266;
const NUMERIC: u32 = 1700;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    Clear,
    Stars(usize),
    Truncated(usize),
    /// With the rule's address, which tells one salt from another.
    Hashed(usize),
}

impl CatalogReader<'_> {
    /// Finds how the options treat a column. `None` if the column is left out. An include list goes by the first
    /// `included_by` of its names.
    pub(super) fn treatment(
        &self,
        column: &ColumnDefinition,
        names: &ColumnNames,
        included_by: usize,
    ) -> Result<Option<Treatment>> {
        let Self { settings, host, .. } = *self;
        if column.generated && !settings.generated_columns || !names.is_listed(included_by, settings, host)? {
            return Ok(None);
        }
        Ok(Some(match names.rule(settings, host)? {
            None => Treatment::Clear,
            Some(rule) if names.is_strict(settings, host)? && self.is_beyond(rule, column) => {
                return Ok(None);
            }
            Some(MaskRule::Stars(count)) => Treatment::Stars(*count),
            Some(MaskRule::Truncate(len)) => Treatment::Truncated(*len),
            Some(MaskRule::Hash(hash)) => Treatment::Hashed(std::ptr::from_ref(hash).addr()),
        }))
    }

    /// Whether a mask cannot hide the column's type. Rows then leave out a column that it once could hide.
    fn is_beyond(&self, rule: &MaskRule, column: &ColumnDefinition) -> bool {
        let modes = &self.settings.modes;
        let fails =
            |data_type| Mask::new(rule, &data_type, &Codec::choose(&data_type, modes), modes).is_none();
        !matches!(column.type_oid, TEXT | VARCHAR) && self.catalog.present_type(column).is_some_and(fails)
    }

    /// Whether values that were not written anew give the same JSON under a column's new type as under its old one.
    pub(super) fn reads_alike(
        &self,
        old: &ColumnDefinition,
        new: &ColumnDefinition,
        treatment: Treatment,
    ) -> bool {
        if (old.type_oid, old.modifier) == (new.type_oid, new.modifier) {
            return true;
        }
        let one_second = || 1_000_000i64.to_le_bytes().to_vec();
        let (kind, sample) = match (old.type_oid, new.type_oid) {
            // A hash is cut to the column's length.
            (TEXT | VARCHAR, TEXT | VARCHAR) => {
                return old.modifier == new.modifier || !matches!(treatment, Treatment::Hashed(_));
            }
            (INTERVAL, INTERVAL) | (TIMETZ, TIMETZ) => return true,
            (NUMERIC, NUMERIC) => (TypeKind::Numeric, numeric::stored("1", None).unwrap_or_default()),
            (TIME, TIME) => (TypeKind::Time, one_second()),
            (TIMESTAMP, TIMESTAMP) => (TypeKind::Timestamp, one_second()),
            (TIMESTAMPTZ, TIMESTAMPTZ) => (TypeKind::TimestampTz, one_second()),
            _ => return false,
        };
        // For these the modifier chooses a unit, a scale or a number of digits, which any one value shows.
        let [before, after] = [old, new].map(|column| {
            let data_type = Type { modifier: column.modifier, ..Type::plain(kind.clone()) };
            Codec::choose(&data_type, &self.settings.modes).json(&sample, self.host)
        });
        before.is_some() && before == after
    }
}
