//! What one record is about.

use super::change::Change;
use super::transaction::Position;
use crate::record::RecordKind;
use crate::template::CustomRecord;

/// All that a template's holes are filled from, apart from the transaction.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: RecordKind,
    pub at: Position,
    pub change: Option<&'a Change<'a>>,
    /// Takes the place of the record that its kind has.
    pub custom: Option<&'a CustomRecord>,
    /// JSON for the holes of a record without a row; for a snapshot's row, its mark.
    pub arguments: &'a [&'a [u8]],
    /// A message's content was too large to send.
    pub lacks_content: bool,
}

impl<'a> Subject<'a> {
    pub fn new(kind: RecordKind, at: Position) -> Self {
        Self { kind, at, change: None, custom: None, arguments: &[], lacks_content: false }
    }

    pub fn argument(&self, index: usize) -> &'a [u8] {
        self.arguments.get(index).copied().unwrap_or(b"null")
    }

    #[inline]
    pub fn lacks_old_row(&self) -> bool {
        self.change.is_some_and(|change| change.lacks_old_row)
    }
}
