//! The start of a run: choosing its tables, refusing what cannot be sent, and recording what is due.

use rustc_hash::{FxHashMap, FxHashSet};
use wal2cdc_core::backfill::progress::request_key;
use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::load::{DEFINITION, Load};
use super::tables::{self, Member};
use super::{Known, Run, refusals};
use crate::pg::error;
use crate::pg::fmgr::spi;

impl Run<'_> {
    /// Nothing is written until all has been checked.
    pub(super) fn start(&self, restart: bool) -> Result<(Vec<Load>, Known)> {
        let mut known = Known::default();
        let (captured, loads) = self.step(|| {
            let tree = self.table.map(|table| tables::tree(table).into_iter().collect());
            let captured = self.survey(&self.feed()?.0, tree.as_ref())?;
            let loads = self.loads(&captured, tree.as_ref());
            match self.table {
                _ if !loads.is_empty() => {}
                Some(table) => return Err(refusals::not_captured(&self.feed, table)),
                None => error::warn(&refusals::nothing_to_send(&self.feed, &captured)),
            }
            Ok((captured, self.admit(loads, &mut known)?))
        })?;
        loads.iter().try_for_each(|load| self.try_condition(load))?;

        self.step(|| {
            if self.close_gap() {
                spi::execute("DELETE FROM wal2cdc._backfills WHERE feed = $1", &[&self.feed]);
                self.record_as_due(captured.iter().filter(|member| !member.is_outbox));
            }
            self.forget_others(&captured, &loads);
            self.record(&loads, restart);
            Ok(())
        })?;
        Ok((loads, known))
    }

    /// The partitions that have been attached or detached during the run, and are sent under their own names.
    pub(super) fn latecomers(&self, known: &mut Known) -> Result<Vec<Load>> {
        let loads = self.step(|| {
            let (settings, _) = self.feed()?;
            let tree = self.table.map(tables::tree);
            let mut members = match &tree {
                Some(tree) => self.members_among(tree, &settings)?,
                None => self.survey(&settings, None)?,
            };
            // The rows of a table that was made meanwhile are in the stream.
            let may_have_rows = |member: &Member| member.has_parent || known.members.contains(&member.oid);
            members.retain(|member| !known.roots.contains(&member.root) && may_have_rows(member));
            self.admit(self.loads(&members, tree.map(FxHashSet::from_iter).as_ref()), known)
        })?;
        if !loads.is_empty() {
            self.step(|| {
                self.record(&loads, true);
                Ok(())
            })?;
        }
        Ok(loads)
    }

    /// `tree` is the named table with all below it. Children by inheritance count only if they are sent under a root.
    fn loads(&self, captured: &[Member], tree: Option<&FxHashSet<u32>>) -> Vec<Load> {
        let named = self.table.zip(tree);
        let has_partitions = self.table.is_some_and(tables::is_partitioned);
        let is_wanted = |member: &&Member| match named {
            Some((table, tree)) => {
                tree.contains(&member.oid)
                    && (member.oid == table || has_partitions || member.root != member.oid)
            }
            None => !member.is_outbox,
        };
        let (mut loads, mut places) = (Vec::new(), FxHashMap::default());
        for member in captured.iter().filter(is_wanted) {
            let place = *places.entry(member.root).or_insert(loads.len());
            if place == loads.len() {
                let part = named.filter(|(_, tree)| !tree.contains(&member.root)).map(|(table, _)| table);
                loads.push(Load {
                    root: member.root,
                    name: member.name.clone(),
                    top: part.unwrap_or(member.root),
                    top_name: part.and_then(tables::name_of).unwrap_or_else(|| member.name.clone()),
                    request: request_key(part, self.condition.as_ref().map(|condition| condition.meaning())),
                    members: Vec::new(),
                });
            }
            loads[place].members.push(member.clone());
        }
        loads
    }

    /// Refuses the loads that lack a key, or leaves them out.
    fn admit(&self, mut loads: Vec<Load>, known: &mut Known) -> Result<Vec<Load>> {
        let members = || loads.iter().flat_map(|load| &load.members);
        known.roots.extend(loads.iter().map(|load| load.root));
        known.members.extend(members().map(|member| member.oid));
        if let Some(refusal) = refusals::keyless(members()) {
            let has_keys = |load: &Load| load.members.iter().all(|member| member.basis.is_some());
            loads.retain(has_keys);
            if !self.skip_keyless || (loads.is_empty() && self.table.is_some()) {
                return Err(refusal);
            }
            error::warn(&Error::new(
                refusal.code,
                &refusal.message,
                "The other tables are sent. Load these with wal2cdc.snapshot(), or give them a key.",
            ));
        }
        Ok(loads)
    }

    /// Gives the feed a working slot and position, and tells whether its reader has missed changes.
    fn close_gap(&self) -> bool {
        // Taking the lock is a write, after which no slot could be made. So it is taken only if there is one.
        let is_streamed = "SELECT read_at IS NULL FROM wal2cdc._positions WHERE slot = $1
                           AND EXISTS (SELECT FROM wal2cdc._own_slots WHERE slot_name = $1 AND wal_status <> 'lost')
                           FOR UPDATE";
        let is_streamed = spi::scalar(is_streamed, &[&self.feed]) == Some(true);
        let Some(gap) = spi::scalar::<String>("SELECT wal2cdc._gap($1)", &[&self.feed]) else { return false };
        let restart =
            "SELECT wal2cdc._restart_slot($1, (d -> 'two_phase')::boolean, (d -> 'failover')::boolean)
                       FROM wal2cdc._define_feed((wal2cdc._feed($1)).options, '{}') d";
        spi::execute(restart, &[&self.feed]);
        // Replication clients move the slot by right.
        if !is_streamed {
            error::warn(&Error::new(
                Code::NotInRequiredState,
                format!("feed \"{}\" starts afresh: {gap}", self.feed),
                "Every captured table needs a backfill. Rows deleted during the gap get no event.",
            ));
        }
        !is_streamed
    }

    fn record_as_due<'a>(&self, members: impl Iterator<Item = &'a Member>) {
        let (relations, roots): (Vec<_>, Vec<_>) = members.map(|member| (member.oid, member.root)).unzip();
        let insert = "INSERT INTO wal2cdc._backfills (feed, relation, root) SELECT $1, * FROM unnest($2, $3)";
        spi::execute(insert, &[&self.feed, &relations, &roots]);
    }

    /// Forgets the tables that are no longer captured, those that are left out, and finished runs of parts of tables.
    fn forget_others(&self, captured: &[Member], loads: &[Load]) {
        let (relations, roots): (Vec<_>, Vec<_>) =
            captured.iter().map(|member| (member.oid, member.root)).unzip();
        // Release 0.1.0 did not store the root.
        let adopt = "UPDATE wal2cdc._backfills b SET root = m.root FROM unnest($2, $3) m (relation, root)
                     WHERE b.feed = $1 AND b.root = 0 AND b.relation = m.relation";
        spi::execute(adopt, &[&self.feed, &relations, &roots]);

        let sent: FxHashSet<_> = loads.iter().map(|load| load.root).collect();
        let is_complete = self.table.is_none() && self.condition.is_none();
        let is_kept = |member: &&Member| !is_complete || member.is_outbox || sent.contains(&member.root);
        let kept: Vec<_> = captured.iter().filter(is_kept).map(|member| member.root).collect();
        let delete = "DELETE FROM wal2cdc._backfills
                      WHERE feed = $1 AND (root NOT IN (SELECT unnest($2)) OR request <> ''
                          AND root IN (SELECT unnest($3))
                          AND started_at NOT IN (SELECT started_at FROM wal2cdc._backfills WHERE finished_at IS NULL))";
        spi::execute(delete, &[&self.feed, &kept, &Vec::from_iter(sent)]);
    }

    /// An interrupted run keeps what it has done, unless the options or the columns have changed since. Every other
    /// table starts from its first row.
    fn record(&self, loads: &[Load], restart: bool) {
        let (roots, requests): (Vec<_>, Vec<_>) =
            loads.iter().map(|load| (load.root, load.request.clone())).unzip();
        let is_wanted = "feed = $1 AND (root, request) IN (SELECT * FROM unnest($2, $3))";
        let delete = format!(
            "DELETE FROM wal2cdc._backfills WHERE {is_wanted} AND ($4 OR (feed_revision, column_count) <> {DEFINITION}
             OR started_at NOT IN (SELECT started_at FROM wal2cdc._backfills WHERE {is_wanted} AND finished_at IS NULL))"
        );
        spi::execute(delete, &[&self.feed, &roots, &requests, &restart]);
        let resume =
            format!("UPDATE wal2cdc._backfills SET started_at = now() WHERE {is_wanted} RETURNING rows_sent");
        let sent: i64 =
            spi::query(resume, &[&self.feed, &roots, &requests], |row| row.value::<i64>(0)).iter().sum();
        if sent > 0 {
            self.notice(&format!("resuming after {sent} rows; restart => true would start over"));
        }
        loads.iter().for_each(|load| self.add_members(load, &load.members));
    }
}
