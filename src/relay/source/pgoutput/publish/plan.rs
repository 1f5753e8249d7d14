//! Works out the statements that bring the publications in step with the captured tables.

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use wal2cdc_core::capture::{CatalogTable, Decision, Membership, RelationKind};
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::model::{Operations, TableName};
use wal2cdc_core::options::Settings;

use super::catalog::{Publication, PublicationCatalog, Table};
use super::policy::{Policy, PublicationPair, Scope};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Plan {
    /// What makes the publications and sets their options, as one transaction.
    pub setup: Vec<String>,
    /// Those that end a refusal of UPDATE and DELETE come first.
    pub changes: Vec<Change>,
}

/// What is to be done for one table with its partitions, as one transaction.
pub struct Change {
    pub table: TableName,
    pub steps: Vec<PublicationStep>,
}

pub struct PublicationStep {
    pub sql: String,
    /// Whether the relay's role may run it.
    pub is_allowed: bool,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Without it, a captured table's changes are not sent.
    Publishes,
    /// Without it, an application's UPDATE or DELETE can fail.
    Protects,
    /// Without it, the server sends rows that the relay leaves out.
    Tidies,
}

impl Change {
    pub fn is_allowed(&self) -> bool {
        self.steps.iter().all(|step| step.is_allowed)
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.steps.iter().any(|step| step.effect == effect)
    }

    pub fn statements(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.sql.as_str())
    }
}

/// Finds the tables with rows of their own that the lists in the options take.
///
/// Given publications decide under whose name a partition goes, and so which name the lists see.
pub fn listed_tables(
    catalog: &PublicationCatalog,
    given: &[&Publication],
    settings: &Settings,
) -> Result<BTreeSet<u32>> {
    let mut listed = BTreeSet::new();
    for table in catalog.tables.values().filter(|table| !table.is_partitioned) {
        let lineage: Vec<_> = catalog.lineage(table).collect();
        let names: Vec<_> = lineage.iter().map(|level| level.name.clone()).collect();
        let memberships = |levels: usize| {
            let membership = |publication: &&Publication| Membership {
                via_root: publication.via_root,
                topmost: lineage[..levels].iter().rposition(|level| publication.has(level)),
            };
            let found: Vec<_> = given.iter().map(membership).collect();
            (settings.publications.is_some() && found.iter().any(|it| it.topmost.is_some())).then_some(found)
        };
        let facts = CatalogTable {
            lineage: &names,
            kind: RelationKind::Table,
            is_partition: table.is_partition,
            is_log_table: false,
        };
        let decision = facts.decide(memberships, settings, NoCancel);
        if let Decision::Captured(_) =
            decision.map_err(|error| Error::fatal(&error.message).hint(&error.hint))?
        {
            listed.insert(table.oid);
        }
    }
    Ok(listed)
}

impl Plan {
    pub fn new(
        policy: &Policy,
        catalog: &PublicationCatalog,
        captured: &BTreeSet<u32>,
        settings: &Settings,
    ) -> Self {
        let blank = Publication {
            operations: Operations { create: true, update: true, delete: true, truncate: true },
            via_root: settings.via_partition_root,
            has_generated_columns: catalog.can_publish_generated,
            is_owned: true,
            ..Publication::default()
        };
        match policy {
            Policy::Given { names, may_create } => {
                let missing = names.iter().filter(|name| *may_create && catalog.publication(name).is_none());
                let setup = missing.map(|name| create(&Publication { name: name.clone(), ..blank.clone() }));
                Self { setup: setup.collect(), changes: Vec::new() }
            }
            Policy::Kept(pair) => Self::for_pair(pair, blank, catalog, captured, settings),
        }
    }

    fn for_pair(
        pair: &PublicationPair,
        mut blank: Publication,
        catalog: &PublicationCatalog,
        captured: &BTreeSet<u32>,
        settings: &Settings,
    ) -> Self {
        // As in Debezium, a publication that someone else has made keeps its options.
        if let Some(main) = catalog.publication(&pair.main).filter(|main| Scope::of(main).is_none()) {
            (blank.via_root, blank.has_generated_columns) = (main.via_root, main.has_generated_columns);
        }
        let mut plan = Self::default();
        let main = plan.set_up(Publication { name: pair.main.clone(), ..blank.clone() }, pair, catalog);
        let inserts = Publication {
            name: pair.inserts.clone(),
            operations: Operations { create: true, truncate: true, ..Operations::default() },
            has_all_tables: pair.scope == Scope::AllTables,
            ..blank
        };
        let inserts = plan.set_up(inserts, pair, catalog);

        let captured = &(captured | &empty_roots(catalog, settings));
        let mut planner = Planner::new(catalog, captured, settings);
        let is_captured = |table: &Table| captured.contains(&table.oid);
        let is_member = |table: &Table| catalog.is_published(table, &main);
        // Where it may never come to exist, the changes of `main` must not depend on it.
        let is_awaited = pair.inserts_is_early && catalog.publication(&pair.inserts).is_none();
        if !inserts.has_all_tables && !is_awaited {
            // Two publications must agree on a table's columns, and its rows would be those of both.
            let is_narrowed = |table: &Table| catalog.is_narrowed(table, &main);
            // A table that is not sent yet joins only when it will be, and so counts as late from then.
            let may_join = |table: &Table| !pair.inserts_is_early || is_member(table);
            planner.align(
                &inserts,
                |table| is_captured(table) && may_join(table) && !is_narrowed(table),
                |_| true,
            );
        }
        let is_in_scope = |table: &Table| {
            is_captured(table)
                || (pair.scope == Scope::AllTables
                    && !table.name.is_internal()
                    && (is_member(table) || (table.is_owned && main.is_owned)))
        };
        // Until the other publication is read, leaving this one would lose a table's inserts.
        let must_stay = |table: &Table| pair.inserts_is_early && is_member(table);
        // A later partition gets the primary key of its parent, but no other replica identity.
        let is_safe = |table: &Table| {
            !main.needs_identity()
                || must_stay(table)
                || if table.is_partitioned { table.has_key } else { table.can_be_changed_in(&main) }
        };
        planner.align(&main, is_in_scope, is_safe);
        plan.changes = planner.changes.into_values().collect();
        plan.changes.sort_by_key(|change| !change.has(Effect::Protects));
        plan
    }

    /// Makes a publication or corrects its options, and gives it as it will be then.
    fn set_up(
        &mut self,
        wanted: Publication,
        pair: &PublicationPair,
        catalog: &PublicationCatalog,
    ) -> Publication {
        let name = escape_identifier(&wanted.name);
        let comment = pair.comment(&wanted.name);
        let mark = format!("COMMENT ON PUBLICATION {name} IS {};", escape_literal(&comment));
        let Some(found) = catalog.publication(&wanted.name) else {
            self.setup.extend([create(&wanted), mark]);
            return wanted;
        };
        let (via_root, has_generated_columns) = (wanted.via_root, wanted.has_generated_columns);
        if (found.via_root, found.has_generated_columns) != (via_root, has_generated_columns) {
            self.setup.push(format!("ALTER PUBLICATION {name} SET ({});", options(&wanted)));
        }
        if Scope::of(found).is_some() && found.comment != comment {
            self.setup.push(mark);
        }
        Publication { via_root, has_generated_columns, ..found.clone() }
    }

    /// Gives all its statements, for a person to run.
    pub fn script(&self) -> String {
        let changes = self.changes.iter().flat_map(Change::statements);
        self.setup.iter().map(String::as_str).chain(changes).collect::<Vec<_>>().join(" ")
    }
}

/// Finds the partitioned tables that the lists take, and whose first partition is yet to come.
fn empty_roots(catalog: &PublicationCatalog, settings: &Settings) -> BTreeSet<u32> {
    let leaves = catalog.tables.values().filter(|table| table.is_partition && !table.is_partitioned);
    let filled: BTreeSet<_> = leaves.filter_map(|leaf| Some(catalog.lineage(leaf).last()?.oid)).collect();
    let roots = catalog.tables.values().filter(|table| table.is_partitioned && !table.is_partition);
    let is_listed = |table: &&Table| settings.captures(&table.name, None, NoCancel).unwrap_or(false);
    roots.filter(|table| !filled.contains(&table.oid)).filter(is_listed).map(|table| table.oid).collect()
}

fn create(publication: &Publication) -> String {
    let tables = if publication.has_all_tables { " FOR ALL TABLES" } else { "" };
    let publish = if publication.needs_identity() { "" } else { "publish = 'insert, truncate', " };
    format!(
        "CREATE PUBLICATION {}{tables} WITH ({publish}{});",
        escape_identifier(&publication.name),
        options(publication)
    )
}

fn options(publication: &Publication) -> String {
    let generated =
        if publication.has_generated_columns { ", publish_generated_columns = stored" } else { "" };
    format!("publish_via_partition_root = {}{generated}", publication.via_root)
}

struct Planner<'a> {
    catalog: &'a PublicationCatalog,
    captured: &'a BTreeSet<u32>,
    /// For each table, itself and all its partitions at any depth that write WAL or have partitions.
    trees: BTreeMap<u32, Vec<&'a Table>>,
    settings: &'a Settings,
    /// By the oid of the root.
    changes: BTreeMap<u32, Change>,
}

impl<'a> Planner<'a> {
    fn new(catalog: &'a PublicationCatalog, captured: &'a BTreeSet<u32>, settings: &'a Settings) -> Self {
        let mut trees: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for table in catalog.tables.values().filter(|table| !table.is_unlogged) {
            catalog
                .partition_lineage(table)
                .for_each(|level| trees.entry(level.oid).or_default().push(table));
        }
        Self { catalog, captured, trees, settings, changes: BTreeMap::new() }
    }

    /// False for a partitioned table whose partitions are sent as it, but are captured only by their own names.
    fn takes_later_partitions(&self, table: &Table) -> bool {
        let root = self.catalog.partition_lineage(table).last().unwrap_or(table);
        let takes = |table: &Table| self.settings.captures(&table.name, None, NoCancel).unwrap_or(false);
        !table.is_partitioned || !self.settings.via_partition_root || takes(root)
    }

    /// Makes the publication hold the tables that are wanted and safe, with as few statements as will do.
    ///
    /// A partitioned table is listed in place of its partitions where it can be: a new one is then sent from its
    /// first row on.
    fn align(
        &mut self,
        publication: &Publication,
        is_wanted: impl Fn(&Table) -> bool,
        is_safe: impl Fn(&Table) -> bool,
    ) {
        let catalog = self.catalog;
        let is_leaf = |table: &Table| !table.is_partitioned || self.captured.contains(&table.oid);
        let (mut kept, mut fitting, mut steps) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for (table, tree) in
            self.trees.iter().filter_map(|(oid, tree)| Some((catalog.tables.get(oid)?, tree)))
        {
            let leaves = || tree.iter().filter(|table| is_leaf(table));
            let is_safe = tree.iter().all(|table| is_safe(table));
            let wants_all = leaves().all(|leaf| is_wanted(leaf)) && self.takes_later_partitions(table);
            let wants_some = leaves().any(|leaf| is_wanted(leaf));
            if is_safe && wants_all {
                fitting.insert(table.oid);
            }
            let Some(entry) = publication.entries.get(&table.oid) else { continue };
            // Under the root's name, the rows of a partition that is not wanted could not be told apart.
            let is_fit = is_safe && (wants_all || (wants_some && !self.settings.via_partition_root));
            // A column list or a row filter is the user's. Were the table to leave, it would come back without.
            if is_fit || entry.is_narrowed {
                kept.insert(table.oid);
            } else {
                steps.push((table, "DROP", if is_safe { Effect::Tidies } else { Effect::Protects }));
            }
        }
        for leaf in catalog.tables.values().filter(|it| is_leaf(it) && fitting.contains(&it.oid)) {
            let lineage = || catalog.partition_lineage(leaf);
            if !lineage().any(|level| kept.contains(&level.oid)) {
                let can_list =
                    |level: &&Table| fitting.contains(&level.oid) && level.is_owned == leaf.is_owned;
                let top = lineage().filter(can_list).last().unwrap_or(leaf);
                kept.insert(top.oid);
                let is_needed = self.trees[&top.oid].iter().any(|table| self.captured.contains(&table.oid));
                steps.push((top, "ADD", if is_needed { Effect::Publishes } else { Effect::Tidies }));
            }
        }
        for (table, verb, effect) in steps {
            let name = escape_identifier(&publication.name);
            let sql = format!("ALTER PUBLICATION {name} {verb} TABLE ONLY {};", table.name.quoted());
            let is_allowed =
                !catalog.is_standby && publication.is_owned && (verb == "DROP" || table.is_owned);
            let root = catalog.partition_lineage(table).last().unwrap_or(table);
            let change = || Change { table: root.name.clone(), steps: Vec::new() };
            self.changes.entry(root.oid).or_insert_with(change).steps.push(PublicationStep {
                sql,
                is_allowed,
                effect,
            });
        }
    }
}
