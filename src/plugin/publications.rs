//! The publications that the options name, and what they take of a table. The rules are pgoutput's.

use std::rc::Rc;

use wal2cdc_core::Result;
use wal2cdc_core::capture::{Membership, Route};
use wal2cdc_core::error::{Code, Error};
use wal2cdc_core::model::Operations;
use wal2cdc_core::model::{Generated, Table};
use wal2cdc_core::model::{Published, RowFilter, Rule};
use wal2cdc_core::options::Settings;

use crate::pg::catalog::invalidation::Dependency;
use crate::pg::catalog::publication::{Publication, StoredExpression};
use crate::pg::catalog::relation::Relation;
use crate::pg::scan::row_filter::PreparedFilter;
use crate::pg::server::Server;

#[derive(Default)]
pub struct LoadedPublications(Vec<Publication>);

/// Finds those that exist, and warns of the others. `None` where they have no say.
fn find(
    settings: &Settings,
    server: &Server,
    dependencies: &mut Vec<Dependency>,
) -> Option<Vec<Publication>> {
    let wanted = settings.publications.as_ref()?;
    let mut found = Vec::new();
    for name in &wanted.names {
        match Publication::named(name, dependencies) {
            Some(publication) => found.push(publication),
            None if wanted.is_implied => return None,
            None => {
                let outcome =
                    if wanted.missing_takes_all { "all tables are captured" } else { "it is skipped" };
                server.warn_once(Error::new(
                    Code::NotInRequiredState,
                    format!("publication \"{name}\" did not exist at this point, so {outcome}"),
                    "Check publication.name. A publication counts from the commit of its CREATE PUBLICATION on.",
                ));
                if wanted.missing_takes_all {
                    return None;
                }
            }
        }
    }
    Some(found)
}

impl LoadedPublications {
    /// Reads them, and tells what each says of a table's lineage. `None` where they have no say.
    pub fn read(
        &mut self,
        lineage: &[u32],
        settings: &Settings,
        server: &Server,
        dependencies: &mut Vec<Dependency>,
    ) -> Option<Vec<Membership>> {
        self.0 = find(settings, server, dependencies)?;
        let membership = |publication: &Publication| {
            dependencies.extend(lineage.iter().map(|&table| publication.entry(table)));
            Membership {
                via_root: publication.via_root,
                topmost: lineage.iter().rposition(|&it| publication.has(it)),
            }
        };
        Some(self.0.iter().map(membership).collect())
    }

    /// What they take of `relation`, which `table` describes. `named` is the table at the route's level.
    pub fn published(
        &self,
        route: &Route,
        relation: &Relation,
        named: &Relation,
        table: &Table,
    ) -> Result<Option<Published>> {
        let asked = route.publications.iter().zip(&self.0).filter_map(|(level, it)| Some(((*level)?, it)));
        let (deciding, lower): (Vec<_>, Vec<_>) = asked.partition(|(level, _)| *level == route.level);
        let listings: Vec<_> = deciding.iter().map(|(_, publication)| publication.listing(named)).collect();
        let Some(first) = listings.first() else { return Ok(None) };
        let mut published = Published { rules: Vec::new(), columns: first.columns.clone() };
        let mut covered = Operations::default();
        for ((_, publication), listing) in deciding.into_iter().zip(listings) {
            let other = Published { rules: Vec::new(), columns: listing.columns };
            let mut plain = table.columns.iter().filter(|column| column.generated == Generated::No);
            if plain.any(|column| published.has_column(&column.name) != other.has_column(&column.name)) {
                return Err(Error::new(
                    Code::NotSupported,
                    format!("the publications have different column lists for table {}", table.name),
                    "Name only one of them in publication.name.",
                ));
            }
            let prepare = |filter: StoredExpression| {
                Rc::new(PreparedFilter::new(&filter, named, relation)) as Rc<dyn RowFilter>
            };
            published
                .rules
                .push(Rule { operations: publication.operations, filter: listing.row_filter.map(prepare) });
            covered = covered.with(publication.operations);
        }
        // One that asks for a lower level only adds its operations.
        let others = lower
            .iter()
            .fold(Operations::default(), |all, (_, publication)| all.with(publication.operations));
        let operations = others.without(covered);
        published
            .rules
            .extend((operations != Operations::default()).then_some(Rule { operations, filter: None }));
        Ok(Some(published))
    }
}
