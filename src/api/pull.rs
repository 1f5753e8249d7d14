//! `wal2cdc.pull()` and `wal2cdc.peek()`: a feed's next events, as the rows of a query.

use wal2cdc_core::error::Code;
use wal2cdc_core::read_ahead::{ReadAhead, Served};
use wal2cdc_core::{Error, Result};

use super::decoder::{self, Request};
use super::{read_ahead, reading};
use crate::pg::decoding::slots;
use crate::pg::fmgr::sets::Spool;
use crate::pg::fmgr::spi;
use crate::pg::value::Lsn;
use crate::pg::workarounds::rolled_back_cursor;
use crate::plugin::feed_table;

/// A decoder sends whole transactions. Once it has sent this much more than `peek` wants, it is ended.
const MAX_SURPLUS_BYTES: usize = 1 << 20;

/// Checks the arguments, and gives the feed's name and the limit.
fn arguments(feed: Option<&str>, max_events: Option<i64>) -> Result<(&str, u64)> {
    spi::execute("SELECT FROM wal2cdc._feed($1)", &[&feed]);
    let max_events = max_events.map_or(Ok(u64::MAX), u64::try_from).map_err(|_| {
        Error::option(
            "max_events must not be negative",
            "Pass NULL for all events, or 0 only to release WAL.",
        )
    })?;
    Ok((feed.unwrap_or_default(), max_events))
}

/// Whole transactions, which are consumed only if the caller commits.
pub fn pull(feed: Option<&str>, max_events: Option<i64>, mut result: Spool) -> Result<()> {
    let (feed, max_events) = arguments(feed, max_events)?;
    reading::lock_feed(feed)?;
    let claimed = reading::claim(feed);
    let request = Request { feed: feed_table::find_stored(feed)?, max_events, ..claimed };
    let stored = request.feed.clone();
    let store =
        |batch: &[u8]| result.extend(reading::events(batch)).then_some(()).ok_or_else(|| too_large(feed));
    let (served, ahead) = take_events(request, stored.as_ref().and_then(read_ahead::take), store)?;
    reading::advance(feed, served.reached);
    if let Some(stored) = stored.filter(|_| served.events >= max_events.max(1)) {
        read_ahead::keep(stored, ahead.unwrap_or_else(|| ReadAhead::new(served.reached)));
    }
    rolled_back_cursor::fail_on_rollback();
    Ok(())
}

/// Serves a request from what was read ahead, and the rest of it from a decoder. Also returns what is now read ahead.
fn take_events(
    mut request: Request,
    ahead: Option<ReadAhead>,
    mut store: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(Served, Option<ReadAhead>)> {
    let mut events = 0;
    if let Some(ahead) = ahead.filter(|_| request.max_events > 0) {
        let served = ahead.serve(request.start, request.max_events, &mut store)?;
        if served.events >= request.max_events {
            let has_followed =
                request.release.is_none_or(|committed| slots::confirm(&request.slot, committed));
            return if has_followed { Ok((served, Some(ahead))) } else { Err(decoder::moved(&request.slot)) };
        }
        (request.start, events) = (served.reached, served.events);
        request.max_events -= events;
        request.read_ahead = Some(read_ahead::allowance());
    }
    let progress = reading::read(&request, store)?;
    Ok((Served { reached: progress.reached, events: events + progress.events }, progress.ahead))
}

/// A read of what the feed's reader gets next, from a copy of the slot.
pub(super) fn look_ahead(feed: &str) -> Result<Request> {
    // A replication client gets what follows the slot, and `pull` what follows its position. A lost slot is an error.
    let start = "SELECT CASE WHEN s.wal_status IS NULL OR s.wal_status = 'lost' THEN (wal2cdc._claim_position($1, false)).lsn
                             WHEN s.active_pid IN (SELECT pid FROM pg_stat_get_wal_senders()) THEN NULL ELSE p.lsn END
                 FROM (SELECT) one LEFT JOIN wal2cdc._own_slots s ON s.slot_name = $1
                 LEFT JOIN wal2cdc._positions p ON p.slot = $1 AND NOT pg_is_in_recovery()";
    let Lsn(start) = spi::scalar(start, &[&feed]).unwrap_or_default();
    Ok(Request {
        from_copy: true,
        feed: feed_table::find_stored(feed)?,
        options: r#"{"streaming": false, "two.phase": false}"#.into(),
        ..reading::from(feed, start)
    })
}

/// No more than `max_events`, of which none is consumed.
pub fn peek(feed: Option<&str>, max_events: Option<i64>, mut result: Spool) -> Result<()> {
    let (feed, max_events) = arguments(feed, max_events)?;
    let request = Request { max_events, ..look_ahead(feed)? };
    let (mut left, mut surplus) = (usize::try_from(max_events).unwrap_or(usize::MAX), 0);
    let store = |batch: &[u8]| {
        surplus += if left == 0 { batch.len() } else { 0 };
        let events = reading::events(batch).take(left).inspect(|_| left -= 1);
        (surplus <= MAX_SURPLUS_BYTES && result.extend(events)).then_some(()).ok_or_else(|| too_large(feed))
    };
    let outcome = reading::read(&request, store);
    if surplus > MAX_SURPLUS_BYTES { Ok(()) } else { outcome.map(drop) }
}

fn too_large(feed: &str) -> Error {
    Error::new(
        Code::ConfigurationLimit,
        format!("the events of feed \"{feed}\" exceed temp_file_limit"),
        "Nothing was consumed. Pass a lower max_events. If one transaction is too large, raise temp_file_limit.",
    )
}
