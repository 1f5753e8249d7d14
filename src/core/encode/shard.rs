//! Tells whether a row is a reader's under `shard`.

use super::Row;
use super::change::Change;
use super::values::{ValueBuffers, Values};
use crate::host::Host;
use crate::options::{Settings, Shard};
use crate::record::Side;
use crate::template::PreparedPlan;

/// Whether the shard has the key on this side of the change.
///
/// The key's text is its values as the record's key has them, with commas between them and strings without their quotes.
pub(super) fn has_key(shard: Shard, change: &Change, side: Side, values: &mut Values) -> bool {
    if change.plan.is_in_every_shard {
        return true;
    }
    values.trial(|values| {
        let start = values.out().len();
        for (place, &index) in change.plan.shard_key().iter().enumerate() {
            values.out().extend((place > 0).then_some(b','));
            let at = values.out().len();
            // The first shard reports a key that cannot be written.
            if values.column(change, side, index, false).is_err() {
                return shard.has(b"");
            }
            let out = values.out();
            if out.get(at) == Some(&b'"') {
                out.pop();
                out.remove(at);
            }
        }
        shard.has(&values.out()[start..])
    })
}

impl PreparedPlan {
    /// Whether a snapshot or backfill sends the row: a publication's filter or another shard may have it.
    pub fn takes_row(&self, row: Row, settings: &Settings, host: &dyn Host) -> bool {
        let is_published = row.tuple().is_none_or(|tuple| self.takes_existing(tuple));
        // An answer is for a row that has been asked for.
        let is_answer = settings.reselect.as_ref().is_some_and(|reselect| reselect.option.answers);
        let Some(shard) = settings.shard.filter(|_| is_published && !is_answer) else { return is_published };
        let (mut spans, mut out, mut buffers) = (Vec::new(), Vec::new(), ValueBuffers::default());
        // The encoder reports a row that cannot be read.
        let Ok(deformed) = row.deform(self, &mut spans) else { return true };
        if let Row::Heap(_) = row {
            deformed.follow_toast();
        }
        let change = Change::new(self, None, Some(deformed)).checked(host);
        has_key(
            shard,
            &change,
            Side::After,
            &mut Values::new(&mut out, &mut buffers, Some(&change), settings, host),
        )
    }
}
