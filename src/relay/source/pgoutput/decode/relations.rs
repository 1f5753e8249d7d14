//! The tables that pgoutput has described in this session, and their plans.

mod naming;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use wal2cdc_core::cache::Cache;
use wal2cdc_core::model::Table;

use super::catalog::{CatalogSession, ListedTable, TableFacts};
use super::context::Context;
use super::host::refused;
use super::message::{Message, Relation};
use super::partitions::Partitions;
use super::planner::{Capture, Commit, PlanRequest, Planned, Planner, TablePlan};
use super::renames::{Renames, Sighting};
use super::survey::Survey;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::precedes;

/// Enough for about ten thousand tables of twenty columns.
const PLAN_BYTES: usize = 64 << 20;

struct Described {
    /// The message as it came, which is smaller than what it says.
    message: Box<[u8]>,
    /// The transaction that it came in.
    xid: u32,
    /// Whether it has replaced another since the last plan was made.
    is_altered: bool,
}

pub struct Relations {
    pub planner: Planner,
    pub catalog: CatalogSession,
    survey: Survey,
    described: HashMap<u32, Described>,
    renames: Renames,
    /// The tables after their names last changed, until the stream gets there.
    listed: Option<(Vec<ListedTable>, Sighting)>,
    /// The table of the message just before, if that described one.
    last_described: Option<u32>,
    partitions: HashMap<u32, Partitions>,
    plans: Cache<u32, Rc<TablePlan>>,
}

pub fn malformed() -> Error {
    Error::fatal("pgoutput sent a message that the relay cannot read").hint(
        "Check that nothing between the relay and the server alters the replication stream, and start again.",
    )
}

impl Relations {
    pub fn new(planner: Planner, catalog: CatalogSession, survey: Survey) -> Self {
        Self {
            planner,
            catalog,
            survey,
            described: HashMap::new(),
            renames: Renames::default(),
            listed: None,
            last_described: None,
            partitions: HashMap::new(),
            plans: Cache::new(PLAN_BYTES),
        }
    }

    /// Looks for new and dropped tables, if that is due. All that committed before `reached` has been decoded.
    pub fn survey(&mut self, reached: Lsn, context: &Context) -> Result<()> {
        if self.survey.is_due() {
            let Self { catalog, survey, planner, .. } = self;
            let gone = catalog.read(None, |catalog, snapshot| {
                survey.run(catalog, &snapshot, reached, &mut planner.memory, context)
            })?;
            for table in gone {
                self.described.remove(&table);
                self.partitions.remove(&table);
                self.plans.remove(&table);
                self.renames.forget(table);
            }
            self.renames.retain_holders(|table| self.described.contains_key(&table));
        }
        Ok(())
    }

    /// Takes a table's description. `is_news` is false in a transaction that the sink has.
    pub fn describe(&mut self, relation: Relation, message: &[u8], xid: u32, is_news: bool) {
        let Relation { oid, name, .. } = relation;
        let is_altered = is_news && self.described.contains_key(&oid);
        self.described.insert(oid, Described { message: message.into(), xid, is_altered });
        self.renames.describe(oid, name, xid);
        self.plans.remove(&oid);
        self.last_described = Some(oid);
    }

    fn relation(&self, oid: u32) -> Result<Relation> {
        match self.described.get(&oid).and_then(|described| Message::parse(&described.message)) {
            Some(Message::Relation(relation)) => {
                Ok(Relation { name: self.renames.assumed(oid).cloned().unwrap_or(relation.name), ..relation })
            }
            _ => Err(malformed()),
        }
    }

    /// Notes a row of a table, or with `None` a truncate. A root's row follows the description of its partition.
    #[inline]
    pub fn note_change(&mut self, table: Option<u32>, context: &Context) -> Result<()> {
        match self.last_described.take().zip(table) {
            Some((leaf, root)) if leaf != root => self.add_partition(root, leaf, context),
            _ => Ok(()),
        }
    }

    fn add_partition(&mut self, root: u32, leaf: u32, context: &Context) -> Result<()> {
        let (root, leaf) = (self.relation(root)?, self.relation(leaf)?);
        // A new partition has the root described again, with no change to it.
        if self.described.get(&leaf.oid).is_some_and(|leaf| !leaf.is_altered) {
            self.described.entry(root.oid).and_modify(|root| root.is_altered = false);
        }
        let facts =
            if context.settings.has_column_rules() { self.facts(&[leaf.oid], context)?.pop() } else { None };
        self.plans.remove(&root.oid);
        self.note_partition(&root, &leaf, facts.as_ref(), context)
    }

    fn facts(&mut self, tables: &[u32], context: &Context) -> Result<Vec<TableFacts>> {
        self.catalog.read(None, |catalog, _| catalog.tables(tables, &context.query()))
    }

    fn note_partition(
        &mut self,
        root: &Relation,
        leaf: &Relation,
        facts: Option<&TableFacts>,
        context: &Context,
    ) -> Result<()> {
        let remembered = self.planner.memory.current.get(leaf.oid);
        self.partitions.entry(root.oid).or_default().add(root, leaf, facts, remembered.as_deref(), context)
    }

    #[inline]
    fn known_plan(&mut self, table: u32, commit: Commit, context: &Context) -> Result<Rc<TablePlan>> {
        let known = self.plans.get(&table);
        if let Some(plan) = known
            && plan.expires.is_none_or(|xid| precedes(commit.xid, xid))
            && plan.watch.as_ref().map_or(Ok(true), |watch| watch.holds(commit.xid, &mut self.catalog))?
        {
            return Ok(Rc::clone(plan));
        }
        self.replace_plan(table, commit, known.is_some(), context)
    }

    #[cold]
    fn replace_plan(
        &mut self,
        table: u32,
        commit: Commit,
        has_expired: bool,
        context: &Context,
    ) -> Result<Rc<TablePlan>> {
        self.described.entry(table).and_modify(|described| described.is_altered |= has_expired);
        let plan = Rc::new(self.make_plan(table, commit, &|_| {}, context)?);
        let bytes = match &plan.capture {
            Capture::Planned(planned) => {
                planned.as_text.iter().chain([&planned.usual]).map(|it| it.plan.bytes()).sum()
            }
            _ => size_of::<TablePlan>(),
        };
        self.plans.insert(table, Rc::clone(&plan), bytes);
        Ok(plan)
    }

    fn make_plan(
        &mut self,
        table: u32,
        commit: Commit,
        adjust: &dyn Fn(&mut Table),
        context: &Context,
    ) -> Result<TablePlan> {
        let relation = &self.relation(table)?;
        let described = self.described.get_mut(&table).ok_or_else(malformed)?;
        let (described_in, is_altered) = (described.xid, std::mem::take(&mut described.is_altered));
        self.refresh_partitions(relation, context)?;
        if let Some(partitions) = self.partitions.get_mut(&table) {
            partitions.follow_root(&relation.name, context)?;
        }
        let partitions = self.partitions.get(&table);
        let request = PlanRequest { relation, partitions, commit, described_in, is_altered, adjust };
        self.catalog.read(Some(commit.xid), |catalog, snapshot| {
            self.planner.plan(&request, catalog, snapshot, context)
        })
    }

    /// Gives the plans of a truncate's events. If it has all tables that are sent under one name, they have one event.
    pub fn truncated(
        &mut self,
        tables: &[u32],
        commit: Commit,
        context: &Context,
    ) -> Result<Vec<Rc<TablePlan>>> {
        let all: HashSet<_> = tables.iter().copied().collect();
        let (mut plans, mut is_whole) = (Vec::new(), HashMap::new());
        for &table in tables {
            let plan = self.plan(table, commit, context)?;
            let planned = match &plan.capture {
                Capture::Planned(it) if it.owner != table || context.settings.via_inheritance_root => it,
                _ => {
                    plans.push(plan);
                    continue;
                }
            };
            let whole = match is_whole.get(&planned.owner) {
                Some(true) => continue,
                Some(false) => false,
                None => self.has_whole_tree(planned, &all, commit, context)?,
            };
            is_whole.insert(planned.owner, whole);
            let partition = (!whole).then(|| planned.usual.plan.leaf().clone());
            plans.push(match partition == planned.usual.plan.partition {
                true => plan,
                false => Rc::new(self.make_plan(
                    table,
                    commit,
                    &|it| it.partition.clone_from(&partition),
                    context,
                )?),
            });
        }
        Ok(plans)
    }

    /// Whether `tables` are all whose rows were sent under the name that a plan has.
    fn has_whole_tree(
        &mut self,
        planned: &Planned,
        tables: &HashSet<u32>,
        commit: Commit,
        context: &Context,
    ) -> Result<bool> {
        let (root, Context { settings, host, .. }) = (&planned.usual.plan.name, context);
        self.catalog.read(Some(commit.xid), |catalog, snapshot| {
            for other in catalog.tree(planned.owner)?.iter().filter(|it| !tables.contains(&it.oid)) {
                if !snapshot.is_later(other.link_writer, commit.xid)
                    && settings.captures(root, Some(&other.name), host).map_err(refused)?
                {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }
}
