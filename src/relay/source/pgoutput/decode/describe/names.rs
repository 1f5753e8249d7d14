//! Finds the names that a table and its parents have got without a word from pgoutput.

use std::cell::Cell;

use wal2cdc_core::capture::Decision;
use wal2cdc_core::model::TableName;

use super::super::catalog::TableFacts;
use super::super::memory::{Lineage, ParentName};
use super::super::renames::{InDoubt, Names, Rename, Sighting};
use super::{Moment, Routing, Sources};
use crate::error::Result;

impl Sources<'_> {
    /// Gives today's names, if they differ from those in the description. `since` tells from when on they are certain.
    pub fn rename(
        &self,
        lineage: &Lineage,
        since: impl FnOnce() -> Result<Sighting>,
    ) -> Result<Option<Rename>> {
        let Some((facts, moment)) = self.facts.zip(self.moment) else { return Ok(None) };
        let former = Names { own: self.relation.name.clone(), lineage: lineage.clone() };
        let lineage =
            Some(Lineage::of(facts)).filter(|today| today.has_same_roots(lineage)).unwrap_or(lineage.clone());
        let present = Names {
            own: self.context.unannounced_name(&former.own, &facts.name, facts.is_partitioned),
            lineage,
        };
        if present == former {
            return Ok(None);
        }

        let first_xid = self.first_xid_after(&former, &present, facts, moment);
        if present.lineage == former.lineage && self.is_announced(facts, moment) {
            let seen = Sighting { lsn: moment.snapshot.lsn, next_xid: moment.snapshot.xmax };
            return Ok(Some(Rename {
                former,
                present,
                seen,
                first_xid,
                in_doubt: InDoubt::Former,
                warning: Cell::default(),
            }));
        }
        let ((before, was_captured), (after, is_captured)) =
            (self.sent_as(&former)?, self.sent_as(&present)?);
        let (in_doubt, sent) =
            (InDoubt::of(was_captured, is_captured), if was_captured { &before } else { &after });
        let warning = format!(
            "pgoutput does not say when table {before} became {after}, so its changes from around then are sent as {sent}"
        );
        // A copy knows its tables by oid, so for it the name makes no difference.
        let warning = Cell::new(Some(warning).filter(|_| !self.context.settings.record_relation));
        Ok(Some(Rename { former, present, seen: since()?, first_xid, in_doubt, warning }))
    }

    /// Gives the id from which on transactions seem to have the present names, unless this one does.
    fn first_xid_after(
        &self,
        former: &Names,
        present: &Names,
        facts: &TableFacts,
        moment: Moment,
    ) -> Option<u32> {
        // A migration mostly writes before it renames, so its own rows keep the name that pgoutput gave.
        let own = facts.name_writers.of(&former.own, &present.own).map(|xid| (xid, xid.wrapping_add(1)));
        let parents = former.lineage.parents.iter().zip(facts.parents());
        let above = parents
            .filter(|_| former.lineage != present.lineage)
            .flat_map(|(then, now)| now.name_writers.of(&then.name(), &now.name));
        own.chain(above.map(|xid| (xid, xid)))
            .filter(|(writer, _)| *writer == moment.xid || moment.snapshot.is_later(*writer, moment.xid))
            .map(|(_, first)| first)
            .max_by_key(|first| first.wrapping_sub(moment.xid))
    }

    /// Gives the name that events would carry, and whether there would be any.
    fn sent_as(&self, names: &Names) -> Result<(TableName, bool)> {
        let Names { own, lineage } = names;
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
