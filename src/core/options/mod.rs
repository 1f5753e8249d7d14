//! From options as people give them to checked [`Settings`].
//!
//! [`Given`] holds names and values. The table in [`OPTIONS`] gives each option its type, its default
//! under each preset and its meaning. A preset is only a set of defaults, and ends with the parsing.

mod budget;
mod connector;
mod converters;
mod fields;
mod flatten;
mod former_names;
mod given;
mod key_columns;
mod keywords;
mod lists;
mod logged;
mod masks;
mod named_columns;
mod naming;
mod older;
mod operations;
mod pattern;
mod publications;
mod reader;
#[cfg(test)]
mod reference;
mod relation;
mod reselect;
mod section;
mod settings;
mod shard;
mod stored;
pub mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod transforms;
mod unmatched;
mod unread;
mod values;

pub use connector::is_set_aside;
pub use converters::CloudEvents;
pub use fields::{FieldEdit, FieldTransform, Inserted, InsertedField, Part, Replacements};
pub use flatten::{AddedField, Flatten};
pub use former_names::{FormerName, FormerNames};
pub use given::{DOCUMENT_FIELDS, Given, normalize};
pub use key_columns::KeyColumns;
pub use keywords::*;
pub use lists::{Filter, Patterns};
pub use logged::{LoggedTable, LoggedTables, Tracking};
pub use masks::{MaskRule, MaskRules, SaltedHash};
pub use named_columns::NamedColumns;
pub use naming::Naming;
pub use pattern::{Pattern, Rewrite};
pub use publications::Publications;
pub use reselect::{Reselect, ReselectOption};
pub use settings::Settings;
pub use shard::Shard;
pub use table::{OPTIONS, OptionType, Spec};
pub use transforms::{Expansion, Outbox, Place, Placement, Predicate, Router, Transform, TransformStep};
pub use unmatched::Names;
pub use values::{ImageModes, ValueModes};

/// All names and values together.
pub const MAX_OPTION_BYTES: usize = 1 << 20;
/// With a batch on top, still under the 1 GB that PostgreSQL allows a message.
pub const MAX_EVENT_BYTES: usize = 900 << 20;
pub const MAX_BATCH_BYTES: usize = 64 << 20;

/// What stands for a value that an event does not have.
pub const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";
