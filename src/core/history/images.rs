//! The images that a log keeps, and what they need of the slot and of the table.

use serde_json::json;

use super::Tracking;
use crate::error::{Error, Result};
use crate::options::{AfterImage, BeforeImage, Keyword};

/// One jsonb value holds less than 256 MB.
const MAX_ENTRY_BYTES: usize = 200 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Images {
    pub before: BeforeImage,
    pub after: AfterImage,
}

/// Which old values a table puts in the WAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaIdentity {
    Full,
    PrimaryKey,
    Other { has_primary_key: bool },
}

/// The default of `enable_log`'s images, which tells that one was left out.
const UNCHANGED: &str = "unchanged";

/// The images that a call of `enable_log` names.
#[derive(Clone, Copy)]
pub struct WantedImages {
    before: Option<BeforeImage>,
    after: Option<AfterImage>,
}

impl WantedImages {
    pub fn parse(before: Option<&str>, after: Option<&str>) -> Result<Self> {
        Ok(Self {
            before: (before != Some(UNCHANGED)).then(|| keyword("before_image", before)).transpose()?,
            after: (after != Some(UNCHANGED)).then(|| keyword("after_image", after)).transpose()?,
        })
    }

    /// Lays these images over a log's earlier ones. One that was left out stays as it is, and is `full` in a new log.
    pub fn over(self, earlier: Option<Images>) -> Images {
        let earlier = earlier.unwrap_or(Images { before: BeforeImage::Full, after: AfterImage::Full });
        Images { before: self.before.unwrap_or(earlier.before), after: self.after.unwrap_or(earlier.after) }
    }
}

fn word<K: Keyword + PartialEq>(keyword: K) -> &'static str {
    K::VALUES.iter().zip(K::WORDS).find(|(value, _)| **value == keyword).map_or("", |(_, word)| word)
}

fn keyword<K: Keyword>(parameter: &str, given: Option<&str>) -> Result<K> {
    let is_given = |word: &&str| given.is_some_and(|given| given.trim().eq_ignore_ascii_case(word));
    K::WORDS.iter().position(is_given).map(|index| K::VALUES[index]).ok_or_else(|| {
        let given = given.map_or("NULL".into(), |given| format!("'{given}'"));
        Error::option(
            format!("invalid value {given} for {parameter}"),
            format!("Use one of: {}.", K::WORDS.join(", ")),
        )
    })
}

impl Images {
    /// Reads the images from their stored words.
    pub fn parse(before: Option<&str>, after: Option<&str>) -> Result<Self> {
        Ok(Self { before: keyword("before_image", before)?, after: keyword("after_image", after)? })
    }

    /// Returns the images' words as they are stored.
    pub fn words(self) -> [&'static str; 2] {
        [word(self.before), word(self.after)]
    }

    /// Whether `before` has the old value of each column that changed.
    pub(super) fn keep_old_values(self) -> bool {
        matches!(self.before, BeforeImage::Full | BeforeImage::Changed)
    }

    /// Whether an update's entry gives the whole new row, unless it says that something is unavailable.
    pub fn give_whole_rows(self) -> bool {
        self.after == AfterImage::Full
            || self.after == AfterImage::Changed && self.before == BeforeImage::Full
    }

    /// What to set a table's replica identity to. `None` if it will do as it is.
    pub fn needed_identity(self, identity: ReplicaIdentity) -> Option<&'static str> {
        let key_is_enough = !self.keep_old_values() && self.after != AfterImage::Changed;
        match identity {
            ReplicaIdentity::Full => None,
            ReplicaIdentity::PrimaryKey if key_is_enough => None,
            ReplicaIdentity::Other { has_primary_key: true } if key_is_enough => Some("DEFAULT"),
            _ => Some("FULL"),
        }
    }

    /// The plugin's options for a read of these logs, each with its start. A record's topic is then the OID that its
    /// log's table has now, or `schema`.
    pub fn slot_options<'a>(tables: impl Iterator<Item = (&'a Tracking, Self, u64)>) -> String {
        let entry = |(tracking, images, start): (&Tracking, Self, u64)| {
            // The old key is needed to follow a row through a key change, even if `before` is not kept.
            let before = if images.before == BeforeImage::None { BeforeImage::Key } else { images.before };
            let entry = format!("{}:{}:{}:{start}", tracking.table, word(before), word(images.after));
            if *tracking == (Tracking { table: tracking.table, ..Tracking::default() }) {
                return entry;
            }
            format!("{entry}:{}", hex::encode(serde_json::to_vec(tracking).unwrap_or_default()))
        };
        let tables = tables.map(entry).collect::<Vec<_>>().join(",");
        json!({
            "log.tables": if tables.is_empty() { "0:key:key" } else { &tables },
            "format": "record",
            "tombstones.on.delete": false,
            "key.change": "update",
            "include.schema.changes": true,
            "max.event.bytes": MAX_ENTRY_BYTES,
            "oversize.handling": "placeholder",
        })
        .to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Given, Settings};

    fn images(before: &str, after: &str) -> Images {
        Images::parse(Some(before), Some(after)).unwrap()
    }

    #[test]
    fn words_are_read_as_people_type_them() {
        assert_eq!(images(" Full ", "KEY").words(), ["full", "key"]);
        assert!(Images::parse(Some("full"), Some("none")).unwrap_err().hint.contains("full, changed, key"));
        assert!(Images::parse(None, Some("full")).unwrap_err().message.contains("NULL for before_image"));
    }

    #[test]
    fn an_image_that_is_left_out_stays() {
        let wanted = WantedImages::parse(Some("key"), Some(UNCHANGED)).unwrap();
        assert_eq!(wanted.over(None), images("key", "full"));
        assert_eq!(wanted.over(Some(images("none", "changed"))), images("key", "changed"));
    }

    #[test]
    fn an_identity_is_only_ever_strengthened() {
        use ReplicaIdentity::*;
        let all = [Full, PrimaryKey, Other { has_primary_key: true }, Other { has_primary_key: false }];
        let needed = |images: Images| all.map(|identity| images.needed_identity(identity));
        assert_eq!(needed(images("none", "full")), [None, None, Some("DEFAULT"), Some("FULL")]);
        for whole in [images("changed", "key"), images("key", "changed")] {
            assert_eq!(needed(whole), [None, Some("FULL"), Some("FULL"), Some("FULL")]);
        }
    }

    #[test]
    fn the_plugin_takes_the_options() {
        let tables = |options: String| {
            Settings::resolve(&Given::from_json(&options).unwrap(), "slot").unwrap().logged_tables.unwrap()
        };
        let tracking = Tracking { table: 7, excluded_names: ["a,b:é".into()].into(), ..Tracking::default() };
        let one = tables(Images::slot_options([(&tracking, images("none", "changed"), 9)].into_iter()));
        let one = one.get(7).unwrap();
        assert_eq!((one.images, one.start_lsn), ((BeforeImage::Key, AfterImage::Changed), 9));
        assert_eq!(one.tracking, tracking);
        assert!(!tables(Images::slot_options(std::iter::empty())).contains_key(&7));
    }
}
