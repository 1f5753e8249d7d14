//! Tries a feed's next read on a copy of its slot, for `check()`.

use std::time::{Duration, Instant};

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use crate::api::decoder::Request;
use crate::api::{pull, reading};

/// What `pull` takes by default.
const MAX_EVENTS: u64 = 100_000;

/// Raises the read's error, or tells whether it finished in time. `as_pull` says that `pull` is the feed's reader.
pub fn try_read(feed: &str, as_pull: bool, limit: Duration) -> Result<bool> {
    let mut request = Request { max_events: MAX_EVENTS, ..pull::look_ahead(feed)? };
    if as_pull {
        request.options = "{}".into();
    }
    let (began, mut is_late) = (Instant::now(), false);
    let outcome = reading::read(&request, |_| {
        is_late = began.elapsed() > limit;
        if is_late { Err(Error::new(Code::LimitExceeded, "out of time", "")) } else { Ok(()) }
    });
    if !is_late {
        outcome?;
    }
    Ok(!is_late)
}
