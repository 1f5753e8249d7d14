//! Looking at the cluster's slots before each chunk, and waiting. [`wal2cdc_core::backfill::pace`] has the rules.

use std::time::{Duration, Instant};

use wal2cdc_core::backfill::pace::{Budget, Pace, Pacing, Sight, SlotConsumer, SlotUsage};
use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::Run;
use crate::pg::error::with_context;
use crate::pg::fmgr::{role, spi};
use crate::pg::locks::Lock;
use crate::pg::value::Lsn;
use crate::pg::{settings, wal};

const DEFAULT_MAX_LAG: &str = "256MB";

/// The WAL of a chunk of one small row, with the pages that it touches.
const SMALLEST_CHUNK: u64 = 64 << 10;

/// For this long after a `pull`, its caller counts as connected.
const PULL_INTERVAL: Duration = Duration::from_secs(10);

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

/// How much WAL lies between the points that a slot can restart from.
const RESTART_INTERVAL: u64 = 2 << 20;

/// `safe_wal_size` does not count what is still in the WAL's buffers.
const SLOTS: &str = "
    SELECT s.slot_name::text, s.database = current_database() AND s.plugin = 'wal2cdc',
           s.active OR p.read_at > clock_timestamp() - $1 * interval '1 millisecond',
           CASE WHEN p.read_at IS NOT NULL THEN p.xmax END,
           s.plugin = 'wal2cdc' AND (s.database <> current_database() OR starts_with(s.slot_name, 'wal2cdc_logs_')),
           greatest(s.confirmed_flush_lsn, p.lsn), w.sent_lsn, s.restart_lsn,
           (s.safe_wal_size - (pg_current_wal_insert_lsn() - pg_current_wal_lsn()))::int8
    FROM pg_replication_slots s
    LEFT JOIN wal2cdc._positions p ON p.slot = s.slot_name AND s.database = current_database()
    LEFT JOIN pg_stat_get_wal_senders() w ON w.pid = s.active_pid
    WHERE s.wal_status <> 'lost'";

pub struct Pacer {
    pace: Pace,
    restart_point: u64,
    /// When a transaction that pulls the feed was last seen open.
    pulled_at: Option<Instant>,
    /// When a wait for the reader was last reported, and one for room.
    noticed: [Option<Instant>; 2],
}

impl Pacer {
    pub fn new(max_lag: Option<&str>) -> Result<Self> {
        if wal::is_standby() {
            return Err(Error::new(
                Code::NotInRequiredState,
                "wal2cdc.backfill() cannot run on a standby",
                "Call it on the primary. The standby's slot of the feed gets the rows too.",
            ));
        }
        let hint = "Give a size, such as '256MB'.";
        let parse = || spi::scalar::<i64>("SELECT pg_size_bytes($1)", &[&max_lag.unwrap_or(DEFAULT_MAX_LAG)]);
        let max_lag =
            u64::try_from(role::as_superuser(|| with_context("invalid max_lag", hint, parse)).unwrap_or(0))
                .map_err(|_| Error::option("max_lag must not be negative", hint))?;
        let pace = Pace::new(max_lag, wal::flush());
        Ok(Self { pace, restart_point: 0, pulled_at: None, noticed: [None; 2] })
    }

    pub fn note_sent(&mut self, lsn: u64) {
        self.pace.note_sent(lsn);
    }

    fn is_time_to_report(&mut self, step: &Pacing) -> bool {
        let noticed = &mut self.noticed[usize::from(matches!(step, Pacing::AwaitRoom { .. }))];
        let is_due = noticed.is_none_or(|at| at.elapsed() >= NOTICE_INTERVAL);
        if is_due {
            *noticed = Some(Instant::now());
        }
        is_due
    }
}

impl Run<'_> {
    /// Waits until a chunk of at least `needed` bytes may be written. Meanwhile it has no lock, snapshot or id.
    pub(super) fn await_turn(&self, pacer: &mut Pacer, needed: u64) -> Result<Budget> {
        let began = Instant::now();
        loop {
            if let Some(budget) =
                self.step(|| self.look(pacer, needed.max(SMALLEST_CHUNK), began.elapsed()))?
            {
                return Ok(budget);
            }
            self.transactions.pause((began.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    fn look(&self, pacer: &mut Pacer, needed: u64, waited: Duration) -> Result<Option<Budget>> {
        let (own, all) = self.slots(pacer)?;
        let megabytes = settings::current("max_slot_wal_keep_size").and_then(|size| size.parse::<u64>().ok());
        let sight = Sight {
            wal_end: wal::insert_lsn(),
            keep_size: megabytes.unwrap_or(0) << 20,
            own: &own,
            all: &all,
        };
        let step = pacer.pace.next(&sight, needed, waited);
        // A slot releases WAL only up to such a record, and by itself the server writes one every 15 seconds.
        let is_full = matches!(step, Pacing::AwaitRoom { .. } | Pacing::SendOneRow(_));
        if is_full || sight.wal_end - pacer.restart_point >= RESTART_INTERVAL {
            wal::log_running_transactions();
            pacer.restart_point = sight.wal_end;
        }
        let reason = match step {
            Pacing::Go(budget) | Pacing::SendOneRow(budget) => return Ok(Some(budget)),
            Pacing::Stop { slot } => return Err(self.out_of_room(slot)),
            Pacing::AwaitReader { lag } => {
                format!("waiting for its reader, which is {} kB behind, more than max_lag", lag >> 10)
            }
            Pacing::AwaitRoom { slot } => format!(
                "waiting for the reader of replication slot \"{slot}\", which is close to max_slot_wal_keep_size"
            ),
        };
        if pacer.is_time_to_report(&step) {
            self.notice(&reason);
        }
        Ok(None)
    }

    /// The feed's slot, and all that work.
    fn slots(&self, pacer: &mut Pacer) -> Result<(SlotUsage, Vec<SlotUsage>)> {
        let mut own = None;
        let read = |row: &spi::Row| {
            let name: String = row.value(0);
            let is_own = name == self.feed && row.value(1);
            let is_pulled = row.get(3).is_some_and(|xid| xid != 0 && !Lock::EndOfWriter(xid).try_acquire());
            if is_own && is_pulled {
                pacer.pulled_at = Some(Instant::now());
            }
            let was_pulled = is_own && pacer.pulled_at.is_some_and(|at| at.elapsed() < PULL_INTERVAL);
            let reader = match (row.value(2) || is_pulled || was_pulled, row.value(4)) {
                (true, _) => SlotConsumer::Connected,
                (false, true) => SlotConsumer::Unknown,
                (false, false) => SlotConsumer::None,
            };
            let [confirmed, sent, restart] = [5, 6, 7].map(|column| row.value::<Lsn>(column).0);
            let slot = SlotUsage { name, reader, confirmed, sent, restart, room: row.get(8) };
            own = own.take().or_else(|| is_own.then(|| slot.clone()));
            slot
        };
        let all = spi::query(SLOTS, &[&(PULL_INTERVAL.as_millis() as i64)], read);
        Ok((own.ok_or_else(|| self.slot_is_gone())?, all))
    }

    pub(super) fn require_slot(&self) -> Result<()> {
        let works = "SELECT true FROM wal2cdc._own_slots WHERE slot_name = $1 AND wal_status <> 'lost'";
        spi::scalar::<bool>(works, &[&self.feed]).map(drop).ok_or_else(|| self.slot_is_gone())
    }

    fn slot_is_gone(&self) -> Error {
        self.feed().err().unwrap_or_else(|| {
            Error::new(
                Code::NotInRequiredState,
                format!("the replication slot of feed \"{}\" was lost or dropped during the backfill", self.feed),
                "The rows that had not been read are gone with it. The same call makes the slot again and starts afresh.",
            )
        })
    }

    fn out_of_room(&self, slot: &str) -> Error {
        Error::new(
            Code::ConfigurationLimit,
            format!(
                "the backfill of feed \"{}\" has stopped, because more WAL could lose replication slot \"{slot}\" \
                 to max_slot_wal_keep_size",
                self.feed
            ),
            "Let that slot's reader catch up, drop the slot if it has none, or raise max_slot_wal_keep_size. \
             The same call then resumes. The view wal2cdc.slots shows what holds each slot.",
        )
    }
}
