//! What a source needs that gives its values as text, under the plugin's fixed output settings.
//!
//! Its types have `TextOutput::GIVEN` and no nesting, its enums `Labels::of_text`, and its `jsonb` the kind of `json`.

use super::{ColumnPlan, Plan};
use crate::codec::Codec;
use crate::model::{Storage, Type};
use crate::options::ValueModes;

/// How such a source describes each attribute and array element.
pub const TEXT_STORAGE: Storage = Storage { length: None, align: 1 };

impl Plan {
    /// Tells, for each of its columns, whether any record can show it. The others may be given as nulls.
    pub fn used_columns(&self) -> Vec<bool> {
        let mut used = vec![false; self.columns.len()];
        for &index in self.sent.iter().chain(&self.key).chain(&self.delete_key) {
            used[index] = true;
        }
        used
    }
}

impl ColumnPlan {
    /// Reads a value's text into the form that the column's codec takes. `None` if it is no text of this type.
    #[inline]
    pub fn read_text<'a>(&self, text: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if self.codec.takes_text() {
            return Some(text);
        }
        buffer.clear();
        self.codec.store(text, buffer).map(|()| &buffer[..])
    }
}

impl Type {
    /// Does what [`ColumnPlan::read_text`] does, for one value outside a row.
    pub fn read_text(&self, text: &[u8], modes: &ValueModes) -> Option<Vec<u8>> {
        let mut stored = Vec::new();
        Codec::choose(self, modes).store(text, &mut stored).map(|()| stored)
    }
}
