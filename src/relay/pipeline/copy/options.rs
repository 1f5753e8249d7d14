//! Notices a change of the options that decide what is captured, in the file or in the slot's feed.
//!
//! A sync finds what one change has done. After two, a table may have been left out for a time with nothing to show for it.

use serde::{Deserialize, Serialize};

/// The options that a sync has gone by. The fields' names are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OptionsVersion {
    /// The checksum of the file's.
    pub file: u32,
    /// See [`TableReader::feed_version`](crate::source::tables::TableReader::feed_version).
    pub feed: u64,
}

impl OptionsVersion {
    /// Whether the stream may have run under options that neither version has.
    pub fn skips_some_since(self, earlier: Self) -> bool {
        !matches!(self.feed.checked_sub(earlier.feed), Some(0 | 1))
    }
}
