//! What a session has read ahead of its pulls.
//!
//! A decoder must start at the slot's restart point, so small pulls through a backlog would read the same WAL again and
//! again. Once a pull has been cut short by its limit, the session's next decoder reads on, and later pulls are served
//! from memory. The WAL does not change, so those events hold for as long as the feed's options do.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use wal2cdc_core::read_ahead::{Allowance, ReadAhead};

use crate::pg::settings;
use crate::plugin::feed_table::{self, StoredFeed};

/// What has not been used for so long is dropped at the session's next pull.
const KEEP_FOR: Duration = Duration::from_secs(60);

struct Held {
    feed: StoredFeed,
    events: ReadAhead,
    used_at: Instant,
}

thread_local! {
    static HELD: RefCell<Vec<Held>> = const { RefCell::new(Vec::new()) };
}

/// Takes what the feed's last pull has left, if that had the same options. A pull that fails thus leaves nothing.
pub fn take(feed: &StoredFeed) -> Option<ReadAhead> {
    HELD.with_borrow_mut(|all| {
        all.retain(|held| held.used_at.elapsed() < KEEP_FOR);
        let held = all.extract_if(.., |held| held.feed.name == feed.name).last()?;
        (held.feed == *feed).then_some(held.events)
    })
}

pub fn keep(feed: StoredFeed, events: ReadAhead) {
    HELD.with_borrow_mut(|all| all.push(Held { feed, events, used_at: Instant::now() }));
}

/// A session's feeds share one `logical_decoding_work_mem`. Each takes no more than half of what is left.
pub fn allowance() -> Allowance {
    let setting = |name| settings::current(name).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
    let mut all = HELD.take();
    // Another feed may have been dropped or altered.
    all.retain(|held| {
        feed_table::find_stored(&held.feed.name).is_ok_and(|now| now.as_ref() == Some(&held.feed))
    });
    let held: usize = all.iter().map(|held| held.events.bytes()).sum();
    HELD.set(all);
    Allowance {
        bytes: (setting("logical_decoding_work_mem") as usize * 1024).saturating_sub(held) / 2,
        timeout: Some(Duration::from_millis(setting("statement_timeout"))).filter(|it| !it.is_zero()),
    }
}
