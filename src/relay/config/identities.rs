//! `replica.identity.autoset.values`.

use super::TablePattern;
use crate::error::{Error, Result};
use crate::settings::Document;

const NAME: &str = "replica.identity.autoset.values";

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Default,
    Full,
    Nothing,
    Index(String),
}

/// The identity that the captured tables are to have whose names match.
#[derive(Clone)]
pub struct IdentityRule {
    /// It is valid as a [`TablePattern`].
    pub tables: String,
    pub identity: Identity,
}

impl IdentityRule {
    pub(super) fn take(document: &mut Document) -> Result<Vec<Self>> {
        let list = document.text(NAME)?.unwrap_or_default();
        let parse = |item: &str| {
            Self::parse(item).ok_or_else(|| {
                Error::fatal(format!("\"{NAME}\" cannot hold \"{item}\"")).hint(
                    "Write a pattern for schema.table, a colon, and DEFAULT, FULL, NOTHING or INDEX with a name, \
                     as in public.orders:FULL,public.items:INDEX items_key.",
                )
            })
        };
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(parse).collect()
    }

    fn parse(item: &str) -> Option<Self> {
        let (tables, identity) = item.rsplit_once(':')?;
        let (word, index) = identity.trim().split_once(' ').unwrap_or((identity.trim(), ""));
        let identity = match (word.to_ascii_uppercase().as_str(), index.trim()) {
            ("DEFAULT", "") => Identity::Default,
            ("FULL", "") => Identity::Full,
            ("NOTHING", "") => Identity::Nothing,
            ("INDEX", name) if !name.is_empty() => Identity::Index(name.trim_matches('"').into()),
            _ => return None,
        };
        TablePattern::new(tables).map(|_| Self { tables: tables.into(), identity })
    }
}
