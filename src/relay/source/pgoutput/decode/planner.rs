//! Makes the plan of a table that pgoutput has described.

use std::rc::Rc;

use wal2cdc_core::capture::Decision;
use wal2cdc_core::host::Host;
use wal2cdc_core::model::Table;
use wal2cdc_core::options::OtherTypes;
use wal2cdc_core::topics::Topics;

use super::super::publish::LateTables;
use super::catalog::{Catalog, CatalogSnapshot, CatalogWatch, NameWatch, Parts, Types};
use super::context::Context;
use super::describe::{Moment, Routing, Sources, without_composites};
use super::host::refused;
use super::memory::{Description, Memory};
use super::message::Relation;
use super::partitions::Partitions;
use super::renames::Rename;
use super::rows::TextPlan;
use super::schema_changes::{Outline, SchemaEvent};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::precedes;

/// The transaction that is being decoded.
#[derive(Clone, Copy)]
pub struct Commit {
    pub xid: u32,
    pub lsn: Lsn,
}

/// What becomes of a table's changes, and for how long that holds.
pub struct TablePlan {
    pub capture: Capture,
    /// The first transaction for which it does not hold.
    pub expires: Option<u32>,
    pub watch: Option<CatalogWatch>,
    pub rename: Option<Box<Rename>>,
}

pub enum Capture {
    Planned(Box<Planned>),
    /// A user's table that the options leave out.
    Filtered,
    Ignored,
}

pub struct Planned {
    pub usual: TextPlan,
    /// For a row whose composites do not have today's fields.
    pub as_text: Option<TextPlan>,
    /// The number of values in a row.
    pub width: usize,
    /// The table whose name the events carry.
    pub owner: u32,
}

/// What a plan is made from.
#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    pub relation: &'a Relation,
    pub partitions: Option<&'a Partitions>,
    pub commit: Commit,
    pub described_in: u32,
    pub is_altered: bool,
    /// Changes the table before its plan is made.
    pub adjust: &'a dyn Fn(&mut Table),
}

pub struct Planner {
    pub types: Types,
    pub memory: Memory,
    pub names: NameWatch,
    topics: Topics,
    late_tables: LateTables,
    /// The schema events that must come before the next row.
    pub events: Vec<SchemaEvent>,
}

impl Planner {
    pub fn new(context: &Context, memory: Memory, late_tables: LateTables) -> Self {
        let (types, names) = (context.types(), NameWatch::new(!context.announces_schemas()));
        Self { types, memory, names, topics: Topics::default(), late_tables, events: Vec::new() }
    }

    pub fn plan(
        &mut self,
        request: &PlanRequest,
        catalog: &mut Catalog,
        snapshot: CatalogSnapshot,
        context: &Context,
    ) -> Result<TablePlan> {
        let (PlanRequest { relation, partitions, commit, described_in, is_altered, .. }, snapshot) =
            (*request, Rc::new(snapshot));
        let facts = catalog.tables(&[relation.oid], &context.query())?.pop();
        let remembered = self.memory.current.get(relation.oid);
        let moment = Moment { snapshot: &snapshot, xid: commit.xid, described_in, is_altered };
        let mut sources =
            Sources::new(context, relation, facts.as_ref(), 0, remembered.as_deref(), Some(moment));
        sources.borrow_names(catalog, &self.memory.current)?;
        let mut description = sources.description()?;
        let rename = sources.rename(&description.lineage, || self.names.since(catalog))?.map(Box::new);
        self.names.is_needed |= partitions.is_some();

        let (level, mut is_captured) =
            match description.lineage.decide(&relation.name, facts.as_ref(), Routing::Streamed, context)? {
                Decision::Captured(route) => (route.level, true),
                Decision::Filtered(route) => (route.level, false),
                Decision::Ignored => {
                    return Ok(TablePlan { capture: Capture::Ignored, expires: None, watch: None, rename });
                }
            };
        let mut others = Vec::new();
        if let Some(partitions) = partitions {
            is_captured = if level == 0 { partitions.are_captured(&relation.name)? } else { is_captured };
            others.clone_from(&partitions.hiding);
        } else if sources.may_have_had_parent(&description.lineage) {
            others = sources.possible_parents(catalog, is_captured)?;
            if is_captured && facts.is_none() {
                sources.borrow_from_any_parent(catalog, &self.memory.current)?;
            }
            description.since = Some(snapshot.xmax);
        }

        let (mut capture, mut parts) = (Capture::Filtered, Parts::default());
        if is_captured {
            self.types.load(catalog, sources.type_oids(), true)?;
            let mut table = sources.table(&description, level, &self.types, &mut parts);
            if let Some(partitions) = partitions {
                table.identity = sources.identity(partitions.logged().as_deref());
                table.ids.leaf = partitions.latest;
                partitions.add_histories(&mut table);
            }
            (request.adjust)(&mut table);
            let known = table.ancestors.len();
            table.ancestors.append(&mut others);
            let owner = description.lineage.at(level).map_or(relation.oid, |root| root.0);
            let mut planned = compile(&table, &parts, &sources, owner)?;
            let doubt =
                |_| sources.doubt_of_shard((&table, &planned.usual.plan), &description, partitions, &parts);
            if let Some((cause, hint)) = context.settings.shard.and_then(doubt) {
                context
                    .host
                    .doubt(format!("this shard sends all rows of table {}, since {cause}", table.name), hint);
                planned
                    .as_text
                    .iter_mut()
                    .chain([&mut planned.usual])
                    .for_each(|it| it.plan.is_in_every_shard = true);
            }
            table.ancestors.truncate(known);
            sources.check_rules(&table, &planned.usual.plan, catalog)?;
            if let Some(collision) =
                self.topics.add(owner, &planned.usual.plan, &context.settings).map_err(refused)?
            {
                context.host.warn(&collision.warning());
            }
            if context.settings.schema_changes {
                self.compare(&sources, &mut description, level, &planned, commit, catalog)?;
            }
            capture = Capture::Planned(Box::new(planned));
        } else if context.settings.record_relation {
            // A copy may have the table, which may come back to its name before the next look at the catalog.
            self.late_tables.add(relation.oid);
        }
        // The parents' names matter if the events carry one, or if rules may name them.
        let ancestors = match &facts {
            Some(facts) if level > 0 || context.settings.has_column_rules() => &facts.ancestors[..],
            _ => &[],
        };
        // The shared watch has the partitioned tables, so a plan watches only parents by inheritance.
        let is_inherited = description.lineage.is_inherited;
        self.names.is_needed |= !is_inherited && !ancestors.is_empty();
        let parents: Vec<_> = ancestors.iter().filter(|_| is_inherited).map(|it| it.oid).collect();
        // Only codecs that take a composite apart need its fields.
        parts.composites.retain(|_| context.settings.modes.other_types == OtherTypes::Text);
        let watch = CatalogWatch::new(catalog, &snapshot, &parts.composites, &parts.enums, &parents)?;
        if is_captured || remembered.is_some() {
            self.memory.set(relation.oid, description, commit.lsn);
        }
        Ok(TablePlan { capture, expires: sources.expires(), watch, rename })
    }

    /// Finds the schema event, if one is due, and remembers the outline with the table whose name the events carry.
    fn compare(
        &mut self,
        sources: &Sources,
        description: &mut Description,
        level: usize,
        planned: &Planned,
        commit: Commit,
        catalog: &mut Catalog,
    ) -> Result<()> {
        let root = description.lineage.at(level);
        let outline = Outline::of(sources, description, root);
        let mut earlier = self.memory.current.get(planned.owner).as_deref().cloned().unwrap_or_default();
        self.events.extend(outline.event(
            planned.owner,
            &earlier,
            sources,
            root,
            &planned.usual.plan,
            catalog,
        )?);
        if root.is_some() {
            outline.remember(&mut earlier);
            self.memory.set(planned.owner, earlier, commit.lsn);
        } else {
            outline.remember(description);
        }
        Ok(())
    }
}

fn compile(table: &Table, parts: &Parts, sources: &Sources, owner: u32) -> Result<Planned> {
    let Sources { context, moment, .. } = *sources;
    for name in &parts.gone {
        context.host.doubt(
            format!(
                "type {name} has been dropped, so its values in table {} are sent as their text",
                table.name
            ),
            "This lasts until the relay has read the changes that were made before the type was dropped.",
        );
    }
    let mut usual = TextPlan::compile(table, context)?;
    let mut as_text = None;
    if !parts.composites.is_empty() && context.settings.modes.other_types == OtherTypes::Text {
        let text = TextPlan::compile(&without_composites(table.clone()), context)?;
        // A field that was dropped and one that was added leave the count as it was.
        let is_newer = |dropper: &&u32| {
            moment.is_some_and(|at| !precedes(**dropper, at.xid) && precedes(**dropper, at.snapshot.xmax))
        };
        match parts.droppers.iter().find(is_newer) {
            Some(dropper) => {
                sources.expire_at(dropper.wrapping_add(1));
                usual = text;
            }
            None => as_text = Some(text),
        }
    }
    Ok(Planned { usual, as_text, width: sources.relation.columns.len(), owner })
}
