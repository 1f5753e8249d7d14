//! Decides which publications a slot is read with, and whether the relay may change them.

use wal2cdc_core::options::{AutocreateMode, Publications};

use super::catalog::{Publication, PublicationCatalog};
use crate::error::{Error, Result};
use crate::source::PgoutputConfig;
use crate::source::pgoutput::config::MAX_NAME_BYTES;

const MARK: &str = "wal2cdc-relay keeps this in step with ";
const ALL_TABLES: &str = "all tables";
const SLOT: &str = "the slot ";
const NEWER: &str = " It is newer than the slot.";

#[derive(Clone, Debug, PartialEq)]
pub enum Policy {
    /// Publications that are read as they are.
    Given {
        names: Vec<String>,
        /// Whether a missing one is made, without tables.
        may_create: bool,
    },
    /// Two publications that the relay keeps in step.
    Kept(PublicationPair),
}

/// The server refuses UPDATE and DELETE on a table without a replica identity once a publication sends them. So
/// `main` has only the tables with one, and `inserts` has the inserts and truncates of all.
#[derive(Clone, Debug, PartialEq)]
pub struct PublicationPair {
    pub main: String,
    pub inserts: String,
    pub scope: Scope,
    /// Whether `inserts` is newer than something that the slot has yet to decode. It cannot be named until then.
    pub inserts_is_early: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The tables that the relay of this slot captures.
    Slot(String),
    /// All tables, for any number of relays.
    AllTables,
}

impl Policy {
    pub fn decide(config: &PgoutputConfig, slot: &str, catalog: &PublicationCatalog) -> Result<Self> {
        let ours = Scope::Slot(slot.into());
        let own_name = fitted(&format!("wal2cdc_{slot}"), "");
        let default_name = Publications::DEBEZIUM_DEFAULT;
        let exists = |name| catalog.publication(name).is_some();
        let means_default = config.implies_default_name && exists(default_name) && !exists(&own_name);
        let name = match &config.names[..] {
            [] if config.mode.is_none() && !means_default => {
                return PublicationPair::new(&own_name, ours, slot, catalog).map(Self::Kept);
            }
            [] => default_name,
            [name] => name,
            names => return Ok(Self::Given { names: names.to_vec(), may_create: false }),
        };
        let given = |may_create| Ok(Self::Given { names: with_companion(name, catalog), may_create });
        let main = catalog.publication(name);
        let marked = [main, catalog.publication(&companion(name))].into_iter().flatten().find_map(Scope::of);
        let scope = match (config.mode, main, marked) {
            (Some(AutocreateMode::Disabled), ..) => return given(false),
            (Some(AutocreateMode::NoTables), ..) => return given(true),
            (Some(AutocreateMode::Filtered), Some(main), _)
                if main.has_all_tables || !main.schemas.is_empty() =>
            {
                return given(false);
            }
            (Some(AutocreateMode::Filtered), ..) => ours,
            (_, Some(_), Some(marked)) if marked == ours => ours,
            (None, ..) if !config.has_debezium_defaults => return given(false),
            (_, Some(_), None) => return given(false),
            (_, Some(_), Some(Scope::AllTables)) | (Some(AutocreateMode::AllTables), None, _) => {
                Scope::AllTables
            }
            _ => ours,
        };
        PublicationPair::new(name, scope, slot, catalog).map(Self::Kept)
    }

    /// Names the publications to read the slot with.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Given { names, .. } => names.clone(),
            Self::Kept(pair) if pair.inserts_is_early => vec![pair.main.clone()],
            Self::Kept(pair) => vec![pair.main.clone(), pair.inserts.clone()],
        }
    }
}

impl PublicationPair {
    fn new(main: &str, scope: Scope, slot: &str, catalog: &PublicationCatalog) -> Result<Self> {
        let inserts = companion(main);
        for publication in [main, &inserts].into_iter().filter_map(|name| catalog.publication(name)) {
            let user = match Scope::of(publication) {
                Some(marked) if marked == scope => continue,
                Some(Scope::Slot(other)) if catalog.has_slot(&other) => {
                    format!("the relay of the slot \"{other}\"")
                }
                Some(Scope::AllTables) => "relays with publication.autocreate.mode=all_tables".into(),
                None if publication.name == inserts => "someone else".into(),
                _ => continue,
            };
            return Err(Error::fatal(format!("the publication \"{}\" belongs to {user}", publication.name)).hint(
                "Choose another publication.name, or read it as it is with publication.autocreate.mode=disabled.",
            ));
        }
        let is_newer = |it: &Publication| it.comment.ends_with(NEWER) && !it.comment_precedes_slot;
        let inserts_is_early = catalog.has_slot(slot) && catalog.publication(&inserts).is_none_or(is_newer);
        Ok(Self { main: main.into(), inserts, scope, inserts_is_early })
    }

    /// Gives the comment by which the relay knows a publication for its own.
    pub fn comment(&self, name: &str) -> String {
        let newer = if self.inserts_is_early && name == self.inserts { NEWER } else { "" };
        match &self.scope {
            Scope::Slot(slot) => format!("{MARK}{SLOT}{slot}.{newer}"),
            Scope::AllTables => format!("{MARK}{ALL_TABLES}.{newer}"),
        }
    }
}

impl Scope {
    /// Reads the comment of a publication that a relay has made.
    pub fn of(publication: &Publication) -> Option<Self> {
        match publication.comment.strip_prefix(MARK)?.split_once('.')?.0 {
            ALL_TABLES => Some(Self::AllTables),
            other => other.strip_prefix(SLOT).map(|slot| Self::Slot(slot.into())),
        }
    }
}

/// Names a publication, and the one with its other inserts if a relay has made the two.
pub fn with_companion(name: &str, catalog: &PublicationCatalog) -> Vec<String> {
    let inserts = catalog.publication(&companion(name));
    let inserts = inserts.filter(|it| Scope::of(it).is_some() && !it.comment.ends_with(NEWER));
    std::iter::once(name.to_owned()).chain(inserts.map(|it| it.name.clone())).collect()
}

fn companion(main: &str) -> String {
    fitted(main, "_inserts")
}

/// Joins the parts of a name. One that is too long is cut, and kept apart from others by a checksum.
fn fitted(start: &str, end: &str) -> String {
    if start.len() + end.len() <= MAX_NAME_BYTES {
        return format!("{start}{end}");
    }
    let end = format!("_{:08x}{end}", crc32fast::hash(start.as_bytes()));
    format!("{}{end}", &start[..start.floor_char_boundary(MAX_NAME_BYTES - end.len())])
}
