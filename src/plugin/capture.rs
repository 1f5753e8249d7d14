//! Gives the core a relation's facts, and makes its plan if it is captured. The stream, the first loads and `check()`
//! all ask here.

use wal2cdc_core::Result;
use wal2cdc_core::capture::{CatalogTable, Decision};
use wal2cdc_core::history::LOG_TABLE_MARK;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::Settings;
use wal2cdc_core::template::PreparedPlan;

use super::column_rules;
use super::publications::LoadedPublications;
use crate::pg::catalog::invalidation::Dependency;
use crate::pg::catalog::relation::Relation;
use crate::pg::server::Server;

/// What becomes of a relation's changes.
pub enum Capture {
    Planned(Box<PreparedPlan>),
    /// A user's table that the options leave out.
    Filtered,
    /// Not a user's table, or not in the publications.
    Ignored,
    /// The table in which `pull` notes how far it has read.
    Positions,
    /// The table of the feeds' options.
    Feeds,
    /// The table of the names that their rules have matched.
    FormerNames,
}

impl Capture {
    /// Finds out what becomes of them. Adds to `dependencies` what it read besides the relation itself.
    pub fn decide(
        relation: &Relation,
        settings: &Settings,
        server: &Server,
        dependencies: &mut Vec<Dependency>,
    ) -> Result<Self> {
        Self::decide_for(false, relation, settings, server, dependencies)
    }

    /// Does the same for `TRUNCATE ONLY` of a root by inheritance. Its event names the root as a partition of itself.
    pub fn without_children(relation: &Relation, settings: &Settings, server: &Server) -> Result<Self> {
        Self::decide_for(true, relation, settings, server, &mut Vec::new())
    }

    /// Whether a feed captures a user's table. It makes no plan.
    pub fn is_captured(relation: &Relation, settings: &Settings, server: &Server) -> Result<bool> {
        let unused = &mut Vec::new();
        let (oids, lineage) = lineage(relation, relation.name(unused), settings, unused);
        let memberships =
            |levels| LoadedPublications::default().read(&oids[..levels], settings, server, unused);
        Ok(matches!(facts(relation, &lineage).decide(memberships, settings, server)?, Decision::Captured(_)))
    }

    fn decide_for(
        is_partial: bool,
        relation: &Relation,
        settings: &Settings,
        server: &Server,
        dependencies: &mut Vec<Dependency>,
    ) -> Result<Self> {
        // A plan keeps no bytes of the server's.
        let server = &server.child();
        if settings.logged_tables.is_some() {
            return super::log_capture::decide(is_partial, relation, settings, server, dependencies);
        }
        let own_name = relation.name(dependencies);
        match (own_name.schema.as_str(), own_name.table.as_str()) {
            ("wal2cdc", "_positions") => return Ok(Self::Positions),
            ("wal2cdc", "_feeds") => return Ok(Self::Feeds),
            ("wal2cdc", "_former_names") => return Ok(Self::FormerNames),
            _ => {}
        }
        let (oids, lineage) = lineage(relation, own_name, settings, dependencies);
        let facts = facts(relation, &lineage);
        let mut publications = LoadedPublications::default();
        let memberships = |levels| publications.read(&oids[..levels], settings, server, dependencies);
        let route = match facts.decide(memberships, settings, server)? {
            Decision::Captured(route) => route,
            Decision::Filtered(_) => return Ok(Self::Filtered),
            Decision::Ignored => return Ok(Self::Ignored),
        };
        let mut plan_under = |root: Option<&Relation>| {
            let named = root.unwrap_or(relation);
            let mut table = relation.describe(root, dependencies);
            if let Some(root) = root.filter(|_| !facts.is_partition) {
                table.narrow_to(&root.describe(None, dependencies));
            }
            table.histories = column_rules::histories(relation, settings);
            if is_partial {
                table.partition = lineage.first().cloned();
            }
            table.published = publications.published(&route, relation, named, &table)?;
            if settings.needs_defaults() {
                named.add_defaults(&mut table);
            }
            Ok(Self::Planned(Box::new(PreparedPlan::compile(&table, settings, server)?)))
        };
        Some(oids[route.level])
            .filter(|_| route.level > 0)
            .and_then(|root| Relation::with_open(root, |root| plan_under(Some(root))))
            .unwrap_or_else(|| plan_under(None))
    }
}

fn facts<'a>(relation: &Relation, lineage: &'a [TableName]) -> CatalogTable<'a> {
    CatalogTable {
        lineage,
        kind: relation.class().kind(),
        is_partition: relation.is_partition(),
        is_log_table: relation.has_check_constraint(LOG_TABLE_MARK),
    }
}

/// The oids and names of a relation, and of the tables above it under whose name its changes may be sent.
fn lineage(
    relation: &Relation,
    own_name: TableName,
    settings: &Settings,
    dependencies: &mut Vec<Dependency>,
) -> (Vec<u32>, Vec<TableName>) {
    let above = match relation.is_partition() {
        is_partition if !settings.follows_parents(is_partition) => Vec::new(),
        true => relation.ancestors(),
        false => relation.first_parents(),
    };
    dependencies.extend(above.iter().copied().map(Dependency::Relation));
    let named = |oid| Some((oid, Relation::with_open(oid, |table| table.name(dependencies))?));
    [(relation.oid(), own_name)].into_iter().chain(above.into_iter().map_while(named)).unzip()
}
