//! Whether what a plan was made from is still in the catalog.
//!
//! A note of a change only records its time here. Each plan looks at its own dependencies when it is next used, so a
//! change costs nothing for the plans that it leaves alone.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pg::catalog::invalidation::{Dependency, Version};

/// With fewer notes than this, those that no plan needs any more are not worth removing.
const MIN_SWEEP: usize = 1000;

/// What one plan was made from, apart from its own relation.
pub struct PlanDependencies {
    /// When it was last known to hold.
    checked_at: u64,
    dependencies: Box<[(Dependency, Option<Rc<Version>>)]>,
    /// The partitioned tables above the relation.
    ancestors: Vec<u32>,
}

impl PlanDependencies {
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.dependencies) + size_of_val(&self.ancestors[..])
    }
}

#[derive(Default)]
pub struct Dependencies {
    /// Counts the notes that concern a plan.
    now: u64,
    /// When each such note last came.
    noted_at: FxHashMap<Dependency, u64>,
    /// The versions that plans share, and when each was read.
    versions: FxHashMap<Dependency, (u64, Rc<Version>)>,
    /// The number of entries that the last sweep left.
    kept: usize,
}

impl Dependencies {
    pub fn note(&mut self, changed: Dependency) {
        let whole_cache = match changed {
            Dependency::Row(cache, _) => Some(Dependency::Cache(cache)),
            _ => None,
        };
        for note in [changed].into_iter().chain(whole_cache) {
            if let Some(noted_at) = self.noted_at.get_mut(&note) {
                self.now += 1;
                *noted_at = self.now;
            }
        }
    }

    /// Starts to watch what a new plan was made from.
    pub fn watch(&mut self, dependencies: Vec<Dependency>, ancestors: Vec<u32>) -> PlanDependencies {
        // Each new partition invalidates its parent, so an ancestor is judged by its version.
        let narrowed = |dependency| match dependency {
            Dependency::Relation(oid) if ancestors.contains(&oid) => Dependency::Ancestor(oid),
            _ => dependency,
        };
        let distinct: FxHashSet<_> = dependencies.into_iter().map(narrowed).collect();
        let dependencies =
            distinct.into_iter().map(|dependency| (dependency, self.version(dependency))).collect();
        PlanDependencies { checked_at: self.now, dependencies, ancestors }
    }

    /// The present version, which is read again only after a note.
    fn version(&mut self, dependency: Dependency) -> Option<Rc<Version>> {
        let noted_at = *self.noted_at.entry(dependency.note()).or_default();
        let known = self.versions.get(&dependency);
        if let Some((_, version)) = known.filter(|(read_at, _)| *read_at >= noted_at) {
            return Some(Rc::clone(version));
        }
        let read = dependency.version()?;
        let same = known.map(|(_, version)| version).filter(|version| ***version == read);
        let version = same.map_or_else(|| Rc::new(read), Rc::clone);
        self.versions.insert(dependency, (self.now, Rc::clone(&version)));
        Some(version)
    }

    /// `ancestors` reads those that the plan's relation has now.
    #[inline]
    pub fn hold(&mut self, made_from: &mut PlanDependencies, ancestors: impl FnOnce() -> Vec<u32>) -> bool {
        made_from.checked_at == self.now || self.check(made_from, ancestors)
    }

    #[cold]
    fn check(&mut self, made_from: &mut PlanDependencies, ancestors: impl FnOnce() -> Vec<u32>) -> bool {
        let is_noted = |dependency: &Dependency| {
            self.noted_at.get(&dependency.note()).is_none_or(|noted_at| *noted_at > made_from.checked_at)
        };
        let noted: Vec<_> =
            made_from.dependencies.iter().filter(|(dependency, _)| is_noted(dependency)).collect();
        // An attach or detach further up does not invalidate the partition itself.
        let may_have_moved =
            noted.iter().any(|(dependency, _)| matches!(dependency, Dependency::Ancestor(_)));
        let holds = (!may_have_moved || ancestors() == made_from.ancestors)
            && noted
                .iter()
                .all(|(dependency, version)| version.is_some() && self.version(*dependency) == *version);
        if holds {
            made_from.checked_at = self.now;
        }
        holds
    }

    /// Forgets what none of the `live` plans depends on, once that may be half of all.
    pub fn sweep<'a>(&mut self, live: impl Iterator<Item = &'a PlanDependencies>) {
        if self.noted_at.len() + self.versions.len() < MIN_SWEEP.max(2 * self.kept) {
            return;
        }
        let needed: FxHashSet<_> = live
            .flat_map(|made_from| &made_from.dependencies)
            .flat_map(|(dependency, _)| [*dependency, dependency.note()])
            .collect();
        self.noted_at.retain(|note, _| needed.contains(note));
        self.versions.retain(|dependency, _| needed.contains(dependency));
        self.kept = self.noted_at.len() + self.versions.len();
    }
}
