//! The plans of the tables that a session has met, made again when the catalog changes under them.

use rustc_hash::FxHashSet;
use wal2cdc_core::Result;
use wal2cdc_core::cache::Cache;
use wal2cdc_core::host::Host;
use wal2cdc_core::options::Settings;
use wal2cdc_core::topics::Topics;

use super::capture::Capture;
use super::column_rules::RuleCheck;
use super::dependencies::{Dependencies, PlanDependencies};
use crate::pg::catalog::invalidation::{self, Dependency};
use crate::pg::catalog::relation::Relation;
use crate::pg::server::Server;

/// Enough for about ten thousand tables of twenty columns.
const PLAN_BYTES: usize = 64 << 20;

pub struct Plans {
    by_relation: Cache<u32, (Capture, PlanDependencies)>,
    dependencies: Dependencies,
    topics: Topics,
    rules: RuleCheck,
}

impl Plans {
    pub fn new() -> Self {
        invalidation::watch();
        Self {
            by_relation: Cache::new(PLAN_BYTES),
            dependencies: Dependencies::default(),
            topics: Topics::default(),
            rules: RuleCheck::default(),
        }
    }

    #[inline]
    pub fn get(&mut self, relation: &Relation, settings: &Settings, server: &Server) -> Result<&Capture> {
        if let Some(changes) = invalidation::collect() {
            self.invalidate(changes);
        }
        let known = self.by_relation.place(&relation.oid()).filter(|&place| {
            self.dependencies.hold(&mut self.by_relation.at(place).1, || relation.ancestors())
        });
        let place = match known {
            Some(place) => place,
            None => self.make(relation, settings, server)?,
        };
        Ok(&self.by_relation.at(place).0)
    }

    /// Returns the new plan's place in the cache.
    #[cold]
    fn make(&mut self, relation: &Relation, settings: &Settings, server: &Server) -> Result<usize> {
        self.by_relation.remove(&relation.oid());
        self.dependencies.sweep(self.by_relation.values().map(|(_, made_from)| made_from));
        let mut dependencies = Vec::new();
        let capture = Capture::decide(relation, settings, server, &mut dependencies)?;
        if let Capture::Planned(plan) = &capture {
            self.rules.run(relation, plan, settings, server)?;
            if let Some(collision) = self.topics.add(relation.oid(), plan, settings)? {
                server.warn(&collision.warning());
            }
        }
        let made_from = self.dependencies.watch(dependencies, relation.ancestors());
        let bytes =
            made_from.heap_bytes() + if let Capture::Planned(plan) = &capture { plan.bytes() } else { 0 };
        Ok(self.by_relation.insert(relation.oid(), (capture, made_from), bytes))
    }

    #[cold]
    fn invalidate(&mut self, changes: FxHashSet<Dependency>) {
        self.rules.catalog_changed();
        for changed in changes {
            match changed {
                Dependency::Everything => {
                    self.by_relation.clear();
                    self.dependencies = Dependencies::default();
                }
                Dependency::Relation(oid) => self.by_relation.remove(&oid),
                _ => {}
            }
            self.dependencies.note(changed);
        }
    }
}
