//! Whether a table is captured, and under whose name. The rules for publications are pgoutput's.

use crate::error::{Code, Error, Result};
use crate::host::Cancel;
use crate::model::TableName;
use crate::options::{Filter, Settings};

/// The oid of the first object that is not built in.
pub(super) const FIRST_USER_OID: u32 = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    Partitioned,
    MaterializedView,
    /// An index, a view, a sequence, a foreign table and the like.
    Other,
}

impl RelationKind {
    /// Reads `pg_class.relkind`.
    pub fn from_relkind(relkind: u8) -> Self {
        match relkind {
            b'r' => Self::Table,
            b'p' => Self::Partitioned,
            b'm' => Self::MaterializedView,
            _ => Self::Other,
        }
    }
}

/// Whether a relation is a user's table or materialized view that writes WAL, or can be made to.
pub fn is_user_table(oid: u32, kind: RelationKind, is_temporary: bool) -> bool {
    oid >= FIRST_USER_OID && kind != RelationKind::Other && !is_temporary
}

/// What the catalog says of a table.
#[derive(Clone, Copy)]
pub struct CatalogTable<'a> {
    /// Its own name, and then those of its first parent, that one's first parent, and so on up to the root.
    pub lineage: &'a [TableName],
    pub kind: RelationKind,
    pub is_partition: bool,
    /// Whether it holds a change log.
    pub is_log_table: bool,
}

/// What one publication says of a table's lineage.
#[derive(Clone, Copy)]
pub struct Membership {
    /// The publication's `publish_via_partition_root`.
    pub via_root: bool,
    /// The highest level of the lineage that it has, by name, by schema or with all tables.
    pub topmost: Option<usize>,
}

/// Under whose name a table's changes are sent.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    /// The place in the lineage of the table whose name the events carry.
    pub level: usize,
    /// The level that each publication asks for, if it has the table. Empty where publications have no say.
    pub publications: Vec<Option<usize>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Captured(Route),
    /// A user's table that the lists in the options leave out.
    Filtered(Route),
    /// No user's table, or one without events of its own, or one that is not in the publications.
    Ignored,
}

impl CatalogTable<'_> {
    /// Decides whether the table is captured.
    ///
    /// `publications` is asked only if its answer matters. It gets the number of levels to look at, and gives what each
    /// of the options' publications says of those, or `None` where publications have no say.
    pub fn decide(
        &self,
        publications: impl FnOnce(usize) -> Option<Vec<Membership>>,
        settings: &Settings,
        cancel: impl Cancel,
    ) -> Result<Decision> {
        let Some(own) = self.lineage.first() else { return Ok(Decision::Ignored) };
        let is_unwanted_view = self.kind == RelationKind::MaterializedView && !settings.materialized_views;
        if own.is_internal() || self.is_log_table || is_unwanted_view {
            return Ok(Decision::Ignored);
        }
        let levels = if settings.follows_parents(self.is_partition) { self.lineage.len() } else { 1 };
        let Some(route) = self.route(levels, publications(levels), settings) else {
            return Ok(Decision::Ignored);
        };
        let is_listed =
            settings.captures(&self.lineage[route.level], (route.level > 0).then_some(own), cancel)?;
        Ok(if is_listed { Decision::Captured(route) } else { Decision::Filtered(route) })
    }

    fn route(
        &self,
        levels: usize,
        publications: Option<Vec<Membership>>,
        settings: &Settings,
    ) -> Option<Route> {
        // A child by inheritance has more than one level only if it is to be sent under its root.
        let level = |via_root: bool, topmost: usize| {
            let level = if via_root || !self.is_partition { topmost.min(levels - 1) } else { 0 };
            (via_root || self.kind != RelationKind::Partitioned).then_some(level)
        };
        let Some(publications) = publications else {
            return Some(Route {
                level: level(settings.via_partition_root, levels - 1)?,
                publications: Vec::new(),
            });
        };
        let publications: Vec<_> = publications.iter().map(|it| level(it.via_root, it.topmost?)).collect();
        Some(Route { level: *publications.iter().flatten().max()?, publications })
    }
}

/// Makes the warning for a listed partitioned table whose partitions are not captured.
pub fn unsent_parent_warning(parent: &TableName) -> Error {
    Error::new(
        Code::NotInRequiredState,
        format!(
            "table {parent} is listed, but its rows are not sent: they are in partitions that are not listed"
        ),
        "Pass publish.via.partition.root=true, or list the partitions. Where a publication gives the tables, set its \
         publish_via_partition_root.",
    )
}

impl Settings {
    /// Whether a partition's or a child's changes may be sent under the name of a table above it.
    pub fn follows_parents(&self, is_partition: bool) -> bool {
        if is_partition {
            self.via_partition_root || self.publications.is_some()
        } else {
            self.via_inheritance_root
        }
    }

    /// Finds the table above a partition that the include list names, where it does not name the partition.
    ///
    /// If the partition is then not captured, the table's rows go nowhere: see [`unsent_parent_warning`].
    pub fn listed_parent<'a>(
        &self,
        lineage: &'a [TableName],
        cancel: impl Cancel,
    ) -> Result<Option<&'a TableName>> {
        let ([own, parents @ ..], Filter::Include(_)) = (lineage, &self.tables) else { return Ok(None) };
        for parent in parents {
            if self.captures(parent, None, cancel)? {
                return Ok((!self.captures(own, None, cancel)?).then_some(parent));
            }
        }
        Ok(None)
    }

    /// Whether [`CatalogTable::decide`] could capture a table with this lineage, whatever else the catalog says.
    pub fn may_capture(&self, lineage: &[TableName], cancel: impl Cancel) -> Result<bool> {
        for (level, name) in lineage.iter().enumerate() {
            if self.captures(name, lineage.first().filter(|_| level > 0), cancel)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
