//! How a record depends on its row, as when a column gives the topic or a schema must describe a null.

use super::Side;
use crate::codec::SchemaMismatch;
use crate::options::Expansion;
use crate::schema::Schema;

/// What must be known of the row to build its record. The numbers are columns.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    pub route: Option<(Side, usize)>,
    pub empty_payload: Option<usize>,
    pub payload_schema: Option<(usize, Expansion)>,
    pub schema_version: Option<usize>,
    /// Whether the record names the new values that it lacks.
    pub withheld: bool,
    /// Whether a schema describes the images.
    pub mismatches: bool,
    /// The side of a key that has a schema. The images may lack its columns.
    pub key_mismatches: Option<Side>,
    /// For each side, whether a transform takes single columns, which the image may lack too.
    pub column_mismatches: [bool; 2],
    /// For each side, whether a transform must know which columns the image has.
    pub image_columns: [bool; 2],
}

/// One row's answers to the [`Needs`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Empty for a null.
    pub route: String,
    pub empty_payload: bool,
    pub payload_schema: Option<Schema>,
    pub schema_version: Option<u32>,
    /// The columns that have a placeholder for their new value.
    pub withheld: Vec<usize>,
    /// Whether the record has `source.unavailable`.
    pub has_gaps: bool,
    /// In the order of side and column.
    pub mismatches: Vec<(Side, usize, SchemaMismatch)>,
    /// The columns that an image leaves out, in the order of side and column, each with whether it is unavailable.
    pub absent: Vec<(Side, usize, bool)>,
    /// Whether the before image is null.
    pub lacks_before: bool,
}

impl Variant {
    pub fn clear(&mut self) {
        self.route.clear();
        self.empty_payload = false;
        self.payload_schema = None;
        self.schema_version = None;
        self.withheld.clear();
        self.has_gaps = false;
        self.mismatches.clear();
        self.absent.clear();
        self.lacks_before = false;
    }

    /// Whether the row needs nothing special.
    pub fn is_usual(&self) -> bool {
        self.route.is_empty()
            && !self.empty_payload
            && self.payload_schema.is_none()
            && self.schema_version.is_none()
            && self.withheld.is_empty()
            && !self.has_gaps
            && self.mismatches.is_empty()
            && self.absent.is_empty()
            && !self.lacks_before
    }

    pub fn heap_bytes(&self) -> usize {
        self.route.len()
            + self.payload_schema.as_ref().map_or(0, Schema::heap_bytes)
            + size_of_val(&self.withheld[..])
            + size_of_val(&self.mismatches[..])
            + size_of_val(&self.absent[..])
    }

    pub fn mismatch(&self, side: Side, index: usize) -> Option<SchemaMismatch> {
        let found = self.mismatches.binary_search_by_key(&(side, index), |&(side, index, _)| (side, index));
        found.ok().map(|at| self.mismatches[at].2)
    }
}
