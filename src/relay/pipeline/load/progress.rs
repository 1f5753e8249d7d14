//! How far the snapshot is: a bar on a terminal, a log line now and then anywhere else.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tracing::info;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const STYLE: &str = "snapshot {wide_bar} {human_pos} of about {human_len} rows, {eta} left";

pub struct LoadProgress {
    bar: ProgressBar,
    logged_at: Instant,
}

impl LoadProgress {
    pub fn start(estimated_rows: u64) -> Self {
        info!(estimated_rows, "snapshot started");
        let style = ProgressStyle::with_template(STYLE).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::new(estimated_rows).with_style(style), logged_at: Instant::now() }
    }

    pub fn advance(&mut self, rows: u64) {
        self.bar.update(|state| state.set_len(state.len().unwrap_or(0).max(state.pos() + rows)));
        self.bar.inc(rows);
        if self.bar.is_hidden() && self.logged_at.elapsed() >= LOG_INTERVAL {
            info!(rows = self.bar.position(), estimated_rows = self.bar.length(), "snapshot under way");
            self.logged_at = Instant::now();
        }
    }

    pub fn finish(self) {
        // Finishing moves the bar to its end, which is only a guess.
        let rows = self.bar.position();
        self.bar.finish_and_clear();
        info!(rows, seconds = self.bar.elapsed().as_secs(), "snapshot finished");
    }
}
