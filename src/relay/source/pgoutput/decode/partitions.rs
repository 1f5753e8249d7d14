//! The partitions whose rows pgoutput sends under their root's name.
//!
//! It describes each one once, and then does not say which of them a row is from. So what holds for a row is what
//! holds for all that it has described.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wal2cdc_core::model::{Table, TableName};

use super::catalog::TableFacts;
use super::context::Context;
use super::describe::Sources;
use super::host::refused;
use super::memory::{Description, HiddenName};
use super::message::Relation;
use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Traits {
    is_captured: bool,
    /// The columns of its replica identity. `None` for the whole row.
    logged: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Partitions {
    by_oid: HashMap<u32, (TableName, Traits)>,
    /// The root's name under which the lists were asked.
    root: Option<TableName>,
    /// The one that was described last.
    pub latest: u32,
    /// Whether names above them may have changed since they were noted.
    pub is_stale: bool,
    /// How many have each.
    counts: BTreeMap<Traits, usize>,
    /// The names under which rules hide a column, apart from the root's.
    pub hiding: Vec<TableName>,
    /// Columns, with the former names under which rules hide them in a partition.
    former: BTreeSet<(String, HiddenName)>,
}

impl Partitions {
    /// Notes a partition. `facts` are its own, and give the tables between it and the root.
    pub fn add(
        &mut self,
        root: &Relation,
        leaf: &Relation,
        facts: Option<&TableFacts>,
        remembered: Option<&Description>,
        context: &Context,
    ) -> Result<()> {
        self.follow_root(&root.name, context)?;
        let Context { settings, host, .. } = context;
        let traits = Traits {
            is_captured: settings.captures(&root.name, Some(&leaf.name), host).map_err(refused)?,
            logged: (!leaf.logs_whole_row()).then(|| leaf.logged()),
        };
        self.latest = leaf.oid;
        *self.counts.entry(traits.clone()).or_default() += 1;
        let old = self.by_oid.insert(leaf.oid, (leaf.name.clone(), traits));
        if let Some(count) = old.and_then(|(_, old)| self.counts.get_mut(&old)) {
            *count -= 1;
        }
        self.counts.retain(|_, count| *count > 0);

        let treatment = |name: &str| -> Result<_> {
            let names = [name.to_owned()];
            let rule = settings.masks.rule(&names, host).map_err(refused)?.map(std::ptr::from_ref);
            Ok((settings.excludes(&names, host).map_err(refused)?, rule))
        };
        let between = facts.iter().flat_map(|facts| &facts.ancestors).map(|ancestor| &ancestor.name);
        for table in between
            .chain(facts.map(|it| &it.name))
            .chain([&leaf.name])
            .filter(|_| settings.has_column_rules())
        {
            for column in &leaf.columns {
                let own = treatment(&format!("{table}.{}", column.name))?;
                if own != (false, None)
                    && own != treatment(&format!("{}.{}", root.name, column.name))?
                    && !self.hiding.contains(table)
                {
                    self.hiding.push(table.clone());
                }
            }
        }
        let Some(remembered) = remembered.filter(|it| !it.hidden.is_empty()) else { return Ok(()) };
        for (column, history) in
            Sources::new(context, leaf, facts, 0, Some(remembered), None).histories(remembered)
        {
            for name in history.names {
                // Each partition may have a name of its own for one rule.
                let alike = self.former.iter().filter(|it| it.0 == column).map(|it| treatment(&it.1.0));
                let own = treatment(&name)?;
                if own != (false, None) && !alike.collect::<Result<Vec<_>>>()?.contains(&own) {
                    self.former.insert((column.clone(), (name, history.was_text)));
                }
            }
        }
        Ok(())
    }

    /// Lists the partitions that are to be noted again, with the latest last.
    pub fn take_stale(&mut self) -> Vec<u32> {
        if !std::mem::take(&mut self.is_stale) {
            return Vec::new();
        }
        self.by_oid.keys().copied().filter(|leaf| *leaf != self.latest).chain([self.latest]).collect()
    }

    /// Asks the lists again if the root has another name.
    pub fn follow_root(&mut self, root: &TableName, context: &Context) -> Result<()> {
        if self.root.as_ref() == Some(root) {
            return Ok(());
        }
        (self.root, self.counts) = (Some(root.clone()), BTreeMap::new());
        for (name, traits) in self.by_oid.values_mut() {
            traits.is_captured =
                context.settings.captures(root, Some(name), &context.host).map_err(refused)?;
            *self.counts.entry(traits.clone()).or_default() += 1;
        }
        Ok(())
    }

    /// Gives the root's columns the former names of the partitions'.
    pub fn add_histories(&self, root: &mut Table) {
        for (column, (name, was_text)) in &self.former {
            let history = root.histories.entry(column.clone()).or_default();
            history.names.push(name.clone());
            history.was_text |= was_text;
        }
    }

    /// Whether the lists take their rows. Fails if they take only some.
    pub fn are_captured(&self, root: &TableName) -> Result<bool> {
        let has = |is_captured| self.counts.keys().any(|traits| traits.is_captured == is_captured);
        if has(true) && has(false) {
            return Err(Error::fatal(format!(
                "the lists take only some partitions of table {root}, and pgoutput does not say which one a row is from"
            ))
            .hint(format!("Name {root} in the lists in place of its partitions, or set table.list.matches.partitions=false.")));
        }
        Ok(has(true))
    }

    /// Whether their replica identities differ.
    pub fn differ(&self) -> bool {
        self.counts.len() > 1
    }

    /// The columns that every old row has. `None` for the whole row.
    pub fn logged(&self) -> Option<Vec<String>> {
        // The server refuses to update or delete in a published partition without an identity.
        let lists = self.counts.keys().filter_map(|traits| traits.logged.as_ref());
        let mut lists = lists.filter(|list| !list.is_empty());
        let mut common = lists.next()?.clone();
        lists.for_each(|list| common.retain(|column| list.contains(column)));
        Some(common)
    }
}
