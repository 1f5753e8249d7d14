//! Watches the names that can change without a word from pgoutput: those of partitioned tables, and of schemas.

use std::thread;
use std::time::{Duration, Instant};

use super::super::renames::Sighting;
use super::snapshot::END_OF_WAL;
use super::{Catalog, CatalogSession};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::{Commits, Row};

/// A number that changes with any of the names, also if the name is changed back.
const DIGEST: &str = "(SELECT coalesce(sum(hashtextextended(xmin::text, oid::int8)), 0) FROM ( \
    SELECT oid, xmin FROM pg_namespace UNION ALL \
    SELECT oid, xmin FROM pg_class WHERE oid = ANY(ARRAY(SELECT partrelid FROM pg_partitioned_table))) named)";
/// `age` counts from the next id. A snapshot's `xmax` may lie before transactions that are open.
const NEXT_XID: &str = "(age('3'::xid)::int8 + 3) & 4294967295";
/// The pause after a look, as a multiple of the time that it took. One look serves all that commits meanwhile.
const SPACING: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct NameWatch {
    /// Whether a plan depends on such a name.
    pub is_needed: bool,
    digest: String,
    /// The names have been the same since then, at the latest.
    since: Sighting,
    /// The end of the WAL before the last look, and the commits that were visible by then.
    reached: Option<(Lsn, Commits)>,
    next_at: Instant,
}

impl NameWatch {
    pub fn new(is_needed: bool) -> Self {
        Self {
            is_needed,
            digest: String::new(),
            since: Sighting::default(),
            reached: None,
            next_at: Instant::now(),
        }
    }

    /// Tells whether the names have changed up to `lsn`, and up to the end of the transaction that commits there.
    pub fn has_changed(&mut self, lsn: Lsn, xid: Option<u32>, session: &mut CatalogSession) -> Result<bool> {
        if !self.is_needed {
            return Ok(false);
        }
        let mut has_changed = false;
        if self.reached.as_ref().is_none_or(|(reached, _)| lsn >= *reached) {
            has_changed = self.look(session)?;
        }
        // A transaction that is not visible yet may have renamed a table, and written to it afterwards.
        let is_hidden = |commits: &Commits| {
            !commits.may_await_relay && xid.is_some_and(|it| !commits.visibility.sees(it))
        };
        if self.reached.as_ref().is_some_and(|(_, commits)| is_hidden(commits)) {
            session.read(xid, |_, _| Ok(()))?;
            has_changed |= self.look(session)?;
        }
        Ok(has_changed)
    }

    fn look(&mut self, session: &mut CatalogSession) -> Result<bool> {
        thread::sleep(self.next_at.saturating_duration_since(Instant::now()));
        let began = Instant::now();
        // The digest's snapshot lies between the two positions.
        let [before, after] =
            session.ask([&format!("{}, {END_OF_WAL}", Commits::columns()), &state_of_names()])?;
        self.next_at = Instant::now() + (began.elapsed() * SPACING).min(LONGEST_PAUSE);
        self.reached = Some((before.get(2)?, Commits::read(&before)?));
        let digest = after.get(2)?;
        if digest == self.digest {
            return Ok(false);
        }
        (self.digest, self.since) = (digest, sighting(&after)?);
        Ok(true)
    }

    /// Gives a moment after the snapshot of `catalog`.
    pub fn now(catalog: &mut Catalog) -> Result<Sighting> {
        sighting(&catalog.0.query_one(&format!("SELECT {END_OF_WAL}, {NEXT_XID}"))?)
    }

    /// Gives a moment from which on the names have been those that `catalog` shows.
    pub fn since(&self, catalog: &mut Catalog) -> Result<Sighting> {
        let now = catalog.0.query_one(&format!("SELECT {}", state_of_names()))?;
        if now.get::<String>(2)? == self.digest { Ok(self.since) } else { sighting(&now) }
    }
}

fn state_of_names() -> String {
    format!("{END_OF_WAL}, {NEXT_XID}, {DIGEST}")
}

fn sighting(state: &Row) -> Result<Sighting> {
    Ok(Sighting { lsn: state.get(0)?, next_xid: state.get::<u64>(1)? as u32 })
}
