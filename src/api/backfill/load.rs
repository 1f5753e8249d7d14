//! Sending all that goes under one name, between its two markers.
//!
//! Before it ends, a load looks at its tables once more. A new partition is sent too. If rows that were sent may have
//! become stale without an event, it starts over, so that END always means that the consumer has the table.

use rustc_hash::{FxHashMap, FxHashSet};
use wal2cdc_core::Result;
use wal2cdc_core::backfill::progress::{ScanBasis, StoredProgress, Verdict, judge};
use wal2cdc_core::backfill::{Marker, Status};
use wal2cdc_core::model::TableName;

use super::pacing::Pacer;
use super::tables::{self, Member};
use super::{Run, refusals};
use crate::pg::error;
use crate::pg::fmgr::spi;
use crate::pg::locks::{Lock, Mode};

/// How often a load starts over in one call.
const MAX_RESTARTS: u32 = 3;

/// The rows of `wal2cdc._backfills` that belong to a load.
pub const OF_LOAD: &str = "feed = $1 AND root = $2 AND request = $3";

/// The present values of such a row's `feed_revision` and `column_count`.
pub const DEFINITION: &str =
    "(SELECT f.revision, c.relnatts FROM wal2cdc._feeds f, pg_class c WHERE f.name = feed AND c.oid = root)";

pub struct Load {
    /// The table whose name the events carry, and that name.
    pub root: u32,
    pub name: TableName,
    /// The table at or below which the members are: the root, or a partition that the caller has named.
    pub top: u32,
    pub top_name: TableName,
    /// See [`wal2cdc_core::backfill::progress::request_key`].
    pub request: String,
    /// As they were when the run began.
    pub members: Vec<Member>,
}

/// A load since its BEGIN marker.
#[derive(Clone, Default)]
pub struct Pass {
    /// That marker's. Empty for a run that release 0.1.0 began, which has no markers.
    pub id: Option<String>,
    /// The member whose last chunk has been sent, but which is finished only together with the load.
    last: Option<u32>,
    restarts: u32,
}

enum Next {
    Send(Vec<u32>),
    /// With the members that have been finished, and their counts of rows.
    End(Vec<(u32, i64)>),
}

impl Run<'_> {
    pub(super) fn send(&self, load: &Load, pacer: &mut Pacer) -> Result<()> {
        let mut pass = Pass::default();
        loop {
            let (members, left_out) = self.step(|| self.present_members(load))?;
            let report = |oid, rows| {
                let name = members.iter().find(|member| member.oid == oid).map(|member| &member.own_name);
                self.notice(&format!("sent {rows} rows of {}", name.unwrap_or(&load.name).quoted()));
            };
            let restarts = pass.restarts;
            let next;
            (pass, next) =
                self.step_on(load.root, || self.settle(load, &members, &left_out, pass.clone()))?;
            // What is reported has been committed, and the BEGIN marker precedes whatever the chunks miss.
            self.transactions.next();
            if pass.restarts > restarts {
                self.notice(&format!(
                    "table {} has changed since its first rows were sent, and starts over",
                    load.name
                ));
            }
            let pending = match next {
                Next::Send(pending) => pending,
                Next::End(finished) => {
                    finished.into_iter().for_each(|(oid, rows)| report(oid, rows));
                    return Ok(());
                }
            };
            for (index, &table) in pending.iter().enumerate() {
                let is_last = index + 1 == pending.len();
                let Some(rows) = self.send_member(load, &pass, table, !is_last, pacer)? else { break };
                if is_last {
                    pass.last = Some(table);
                } else {
                    self.transactions.next();
                    report(table, rows);
                }
            }
        }
    }

    /// The members, and the other tables below the top that can hold rows.
    fn present_members(&self, load: &Load) -> Result<(Vec<Member>, Vec<u32>)> {
        let mut tree = tables::tree(load.top);
        let mut members = self.members_among(&tree, &self.feed()?.0)?;
        members.retain(|member| member.root == load.root && member.name == load.name);
        if members.is_empty() {
            return Err(refusals::overtaken(&self.feed, load));
        }
        if let Some(refusal) = refusals::keyless(members.iter()) {
            return Err(refusal);
        }
        let places: FxHashMap<_, _> = load.members.iter().map(|member| member.oid).zip(0..).collect();
        members.sort_by_key(|member| places.get(&member.oid).copied().unwrap_or(usize::MAX));
        let oids: FxHashSet<_> = members.iter().map(|member| member.oid).collect();
        tree.retain(|table| !oids.contains(table) && !tables::is_partitioned(*table));
        Ok((members, tree))
    }

    /// Brings the stored progress in line with the members, and begins or ends the load.
    fn settle(
        &self,
        load: &Load,
        members: &[Member],
        left_out: &[u32],
        mut pass: Pass,
    ) -> Result<(Pass, Next)> {
        let (settings, seal) = self.hold_feed()?;
        let stored = self.lock_progress(load);
        let stored_id = stored.iter().find_map(|row| row.id.clone());
        let was_reset = pass.id.is_some() && stored_id.is_none() && stored.iter().any(|row| !row.is_finished);
        if stored.is_empty() || was_reset {
            return Err(refusals::called_off(&self.feed));
        }
        self.require_slot()?;
        // A marker must carry the name that the rows do.
        Lock::Table(load.root, Mode::AccessShare).acquire();
        if tables::name_of(load.root).as_ref() != Some(&load.name) {
            return Err(refusals::overtaken(&self.feed, load));
        }
        let oids: Vec<_> = members.iter().map(|member| member.oid).collect();
        let mark = |status, id: &str| {
            let whole = (load.top == load.root).then(|| (load.name.schema.clone(), load.name.table.clone()));
            let (members, left_out, has_condition) =
                (oids.clone(), left_out.to_vec(), self.condition.is_some());
            let marker = Marker { status, id: id.into(), whole, members, left_out, has_condition };
            super::chunk::write(&marker.to_chunk(), &seal)
        };

        let bases = members.iter().filter_map(|member| Some((member.oid, member.basis.as_ref()?))).collect();
        let verdict = judge(&stored, &bases, settings.backfill_markers);
        if verdict == Verdict::Ended {
            return Ok((pass, Next::End(Vec::new())));
        }
        pass.restarts += u32::from(verdict == Verdict::StartOver);
        if pass.restarts > MAX_RESTARTS {
            return Err(refusals::keeps_changing(&load.name));
        }
        let (id, begins) = match verdict {
            Verdict::GoOn => (stored_id, false),
            Verdict::GoOnUnmarked => (Some(String::new()), false),
            _ => (spi::scalar("SELECT gen_random_uuid()::text", &[]), true),
        };
        let last = pass.last.take().filter(|_| id == pass.id && !begins);
        pass.id = id;
        self.store_members(load, members, pass.id.as_deref(), begins);
        if let Some(id) = pass.id.as_ref().filter(|_| begins) {
            mark(Status::Begin, id)?;
        }

        let is_done = |row: &&StoredProgress| !begins && (row.is_finished || Some(row.relation) == last);
        let done: FxHashSet<_> = stored.iter().filter(is_done).map(|row| row.relation).collect();
        let pending: Vec<_> = oids.iter().copied().filter(|oid| !done.contains(oid)).collect();
        if pending.is_empty() {
            pass.id.iter().filter(|id| !id.is_empty()).try_for_each(|id| mark(Status::End, id))?;
            self.warn_of_new_options(load);
            return Ok((pass, Next::End(self.finish(load, &oids))));
        }
        // It stays unfinished, and has only the rows left that were added since.
        Ok((pass, Next::Send(pending.into_iter().chain(last).collect())))
    }

    fn lock_progress(&self, load: &Load) -> Vec<StoredProgress> {
        let query = format!(
            "SELECT relation, marker_id, key_index, table_version, finished_at IS NOT NULL FROM wal2cdc._backfills
             WHERE {OF_LOAD} ORDER BY relation FOR UPDATE"
        );
        spi::query(query, &[&self.feed, &load.root, &load.request], |row| StoredProgress {
            relation: row.value(0),
            id: row.get(1),
            basis: row.get(2).map(|key_index| ScanBasis { key_index, version: row.get(3) }),
            is_finished: row.value(4),
        })
    }

    /// A new member joins the run that the others are in.
    pub(super) fn add_members(&self, load: &Load, members: &[Member]) {
        let insert = format!(
            "INSERT INTO wal2cdc._backfills (feed, root, request, relation, named, condition, started_at)
             SELECT $1, $2, $3, unnest($4), $5, $6,
                    (SELECT coalesce(max(started_at), now()) FROM wal2cdc._backfills WHERE {OF_LOAD})
             ON CONFLICT DO NOTHING"
        );
        let oids: Vec<_> = members.iter().map(|member| member.oid).collect();
        let named =
            self.table.filter(|_| load.top != load.root || members.iter().any(|member| member.is_outbox));
        let condition = self.condition.as_ref().map(|condition| condition.shown());
        spi::execute(insert, &[&self.feed, &load.root, &load.request, &oids, &named, &condition]);
    }

    fn store_members(&self, load: &Load, members: &[Member], id: Option<&str>, begins: bool) {
        self.add_members(load, members);
        let (feed, root, request) = (&self.feed, &load.root, &load.request);
        let oids: Vec<_> = members.iter().map(|member| member.oid).collect();
        let delete =
            format!("DELETE FROM wal2cdc._backfills WHERE {OF_LOAD} AND relation NOT IN (SELECT unnest($4))");
        spi::execute(delete, &[feed, root, request, &oids]);
        let reset =
            "key_index = NULL, table_version = NULL, last_key = '', rows_sent = 0, finished_at = NULL,";
        let update = format!(
            "UPDATE wal2cdc._backfills SET {} marker_id = $4, (feed_revision, column_count) = {DEFINITION}
             WHERE {OF_LOAD} AND marker_id IS DISTINCT FROM $4",
            if begins { reset } else { "" }
        );
        spi::execute(update, &[feed, root, request, &id]);
    }

    /// It does not start over, since most changes of options concern other tables.
    fn warn_of_new_options(&self, load: &Load) {
        let have_changed = format!(
            "SELECT min(feed_revision) < (SELECT revision FROM wal2cdc._feeds WHERE name = $1)
             FROM wal2cdc._backfills WHERE {OF_LOAD}"
        );
        if spi::scalar(have_changed, &[&self.feed, &load.root, &load.request]) == Some(true) {
            error::warn(&refusals::new_options(&self.feed, &load.name));
        }
    }

    /// Also forgets the other backfills that this one has made needless.
    fn finish(&self, load: &Load, members: &Vec<u32>) -> Vec<(u32, i64)> {
        let (feed, root, request) = (&self.feed, &load.root, &load.request);
        if self.condition.is_none() {
            let delete = format!(
                "DELETE FROM wal2cdc._backfills
                 WHERE feed = $1 AND root = $2 AND request <> $3 AND finished_at IS NULL
                   AND ($3 = '' OR request = '' AND marker_id IS NULL AND relation IN (SELECT unnest($4)))
                   AND started_at <= (SELECT min(started_at) FROM wal2cdc._backfills WHERE {OF_LOAD})"
            );
            spi::execute(delete, &[feed, root, request, members]);
        }
        let update = format!(
            "UPDATE wal2cdc._backfills SET finished_at = clock_timestamp() WHERE {OF_LOAD} AND finished_at IS NULL
             RETURNING relation, rows_sent"
        );
        let finished = spi::query(update, &[feed, root, request], |row| (row.value(0), row.value(1)));
        spi::execute(
            format!("UPDATE wal2cdc._backfills SET marker_id = NULL WHERE {OF_LOAD}"),
            &[feed, root, request],
        );
        finished
    }
}
