//! Records as trees whose leaves say where each value will come from.
//!
//! A [`RecordBuilder`] builds one for each table version and kind of record, as Debezium lays it out. Transforms
//! rework the tree, and it is then flattened into a template.

mod builder;
mod hole;
mod marker;
mod metadata;
mod node;
pub mod reselect;
mod schema_change;
mod variant;

pub use builder::{RecordBuilder, argument, plain_record};
pub use hole::{Fact, Hole};
pub use node::{Node, Object, Record};
pub use variant::{Needs, Variant};

/// The old row of a change, or the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordKind {
    Create,
    Read,
    Update,
    Delete,
    Tombstone,
    /// The three records of a change of key.
    MovedDelete,
    MovedTombstone,
    MovedCreate,
    Truncate,
    /// Arguments: prefix, content.
    Message,
    /// A message outside any transaction.
    LooseMessage,
    SchemaChange,
    /// The start or the end of a table's backfill.
    Marker,
    Begin,
    /// Arguments: the collections with their counts.
    End,
    /// Arguments: the values of [`CONTROL_FIELDS`].
    Control,
    Heartbeat,
}

/// The headers in which a change of key has the new key, and the old one.
pub const KEY_HEADERS: [&str; 2] = ["__debezium.newkey", "__debezium.oldkey"];

/// The fields of the events that frame streamed and prepared transactions.
pub const CONTROL_FIELDS: [&str; 7] = ["status", "txId", "subTxId", "gid", "lsn", "commit_lsn", "ts_ms"];

impl RecordKind {
    pub const COUNT: usize = Self::Heartbeat as usize + 1;

    /// Returns the envelope's `op`, or `None` for what is not an event: such records take no ordinal.
    pub fn op(self) -> Option<&'static str> {
        match self {
            Self::Create | Self::MovedCreate => Some("c"),
            Self::Read => Some("r"),
            Self::Update => Some("u"),
            Self::Delete | Self::MovedDelete => Some("d"),
            Self::Truncate => Some("t"),
            Self::Message | Self::LooseMessage => Some("m"),
            Self::SchemaChange => Some("s"),
            Self::Marker => Some("b"),
            Self::Tombstone
            | Self::MovedTombstone
            | Self::Begin
            | Self::End
            | Self::Control
            | Self::Heartbeat => None,
        }
    }

    /// Whether `max.event.bytes` applies. It is for users' data: the records that frame a transaction or a backfill
    /// always go.
    pub fn is_limited(self) -> bool {
        self.op().is_some() && self != Self::Marker
    }

    pub fn is_delete(self) -> bool {
        matches!(self, Self::Delete | Self::MovedDelete)
    }

    pub fn is_tombstone(self) -> bool {
        matches!(self, Self::Tombstone | Self::MovedTombstone)
    }

    /// Whether transaction metadata counts it.
    pub fn is_transactional(self) -> bool {
        self.op().is_some()
            && !matches!(self, Self::Read | Self::LooseMessage | Self::SchemaChange | Self::Marker)
    }

    pub fn has_image(self, side: Side) -> bool {
        match side {
            Side::Before => self == Self::Update || self.is_delete(),
            Side::After => matches!(self, Self::Create | Self::MovedCreate | Self::Read | Self::Update),
        }
    }

    /// The side that the record's key comes from.
    pub fn key_side(self) -> Side {
        if self.is_delete() || self.is_tombstone() { Side::Before } else { Side::After }
    }
}
