//! Finds the names that a table and its parents have got without a word from pgoutput.

use std::cell::Cell;

use wal2cdc_core::capture::Decision;
use wal2cdc_core::model::TableName;

use super::super::catalog::TableFacts;
use super::super::memory::{Lineage, ParentName};
use super::super::renames::{InDoubt, Rename};
use super::{Moment, Routing, Sources};
use crate::error::Result;
use crate::lsn::Lsn;

impl Sources<'_> {
    /// Gives today's names, if they differ from those in the description. `since` tells from when on they are certain.
    pub fn rename(&self, lineage: &Lineage, since: impl FnOnce() -> Result<Lsn>) -> Result<Option<Rename>> {
        let Some((facts, moment)) = self.facts.zip(self.moment) else { return Ok(None) };
        let former = &self.relation.name;
        let name = match facts.is_partitioned {
            true => facts.name.clone(),
            false if self.context.announces_schemas() => former.clone(),
            false => TableName { schema: facts.name.schema.clone(), table: former.table.clone() },
        };
        let today = Some(Lineage::of(facts)).filter(|today| today.has_same_roots(lineage));
        let today = today.unwrap_or_else(|| lineage.clone());
        if name == *former && today == *lineage {
            return Ok(None);
        }

        // A migration mostly writes before it renames, so its own rows keep the name that pgoutput gave.
        let mut writers: Vec<_> = facts.name_writers.of(former, &name).map(|xid| (xid, 1)).collect();
        for (then, now) in lineage.parents.iter().zip(&today.parents) {
            let parent = self.ancestor(now).into_iter();
            writers
                .extend(parent.flat_map(|it| it.name_writers.of(&then.name(), &it.name)).map(|xid| (xid, 0)));
        }
        let ahead = writers
            .into_iter()
            .filter(|(xid, _)| *xid == moment.xid || moment.snapshot.is_later(*xid, moment.xid));
        let first_xid =
            ahead.map(|(xid, own)| xid.wrapping_add(own)).max_by_key(|xid| xid.wrapping_sub(moment.xid));

        let (before, after) = (self.sent_as(former, lineage)?, self.sent_as(&name, &today)?);
        let (in_doubt, certain_from) = match today == *lineage && self.is_announced(facts, moment) {
            true => (None, moment.snapshot.lsn),
            false => (Some(InDoubt::of(before.1, after.1)), since()?),
        };
        // A copy knows its tables by oid, so for it the name makes no difference.
        let warning = (in_doubt.is_some() && !self.context.settings.record_relation).then(|| {
            let (former, present, sent) = (&before.0, &after.0, if before.1 { &before.0 } else { &after.0 });
            format!("pgoutput does not say when table {former} became {present}, so its changes from around then are sent as {sent}")
        });
        let (former, in_doubt, warning) =
            (former.clone(), in_doubt.unwrap_or(InDoubt::Former), Cell::new(warning));
        Ok(Some(Rename { name, lineage: today, former, certain_from, first_xid, in_doubt, warning }))
    }

    /// Gives the name that events would carry, and whether there would be any.
    fn sent_as(&self, own: &TableName, lineage: &Lineage) -> Result<(TableName, bool)> {
        let (level, is_captured) = match lineage.decide(own, self.facts, Routing::Streamed, self.context)? {
            Decision::Captured(route) => (route.level, true),
            Decision::Filtered(route) => (route.level, false),
            Decision::Ignored => (0, false),
        };
        Ok((lineage.at(level).map_or_else(|| own.clone(), ParentName::name), is_captured))
    }

    /// Whether the table has got to today's schema in a way that pgoutput will tell of.
    fn is_announced(&self, facts: &TableFacts, moment: Moment) -> bool {
        let (mover, renamer) = (facts.mover, facts.name_writers.schema);
        let is_later = |writer, xid| moment.snapshot.is_later(writer, xid);
        if !facts.is_partitioned {
            return is_later(mover, moment.xid) || is_later(mover, renamer);
        }
        self.context.announces_schemas()
            && facts.name.table == self.relation.name.table
            && is_later(renamer, mover)
            && is_later(moment.described_in, mover)
    }
}
