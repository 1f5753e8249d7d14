//! Repeats some work on a thread and a connection of its own, so that neither its waits nor its errors reach the stream.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use tracing::warn;

use crate::error::Result;
use crate::postgres::{Connection, Database, Mode};
use crate::stop::StopHandle;

/// A connection is kept no longer than this, since a smart shutdown of the server waits for it.
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const SHORTEST_RETRY: Duration = Duration::from_secs(1);
/// How often the log repeats that the work fails.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);
/// How long a drop waits for the thread to cancel its query, which would otherwise outlive the process.
const CLOSING_TIME: Duration = Duration::from_millis(500);

/// Works until it is dropped.
pub struct Chore {
    closing: StopHandle,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl Chore {
    /// Starts `work`, which gives the pause before its next turn, or `None` when it is done.
    ///
    /// An error is logged after the words in `failure`, and the next turn comes after `retry`.
    pub fn start(
        database: &Database,
        failure: &'static str,
        retry: Duration,
        mut work: impl FnMut(&mut Connection) -> Result<Option<Duration>> + Send + 'static,
    ) -> Self {
        let (database, closing, (running, ended)) = (database.clone(), StopHandle::default(), bounded(0));
        let chore = Self { closing: closing.clone(), ended };
        thread::spawn(move || {
            let _running = running;
            let (mut kept, mut reported) = (None, None);
            while !closing.is_requested() {
                let open = || Ok((Connection::open(&database, Mode::Sql)?, Instant::now()));
                let turn: Result<_> =
                    kept.take().map_or_else(open, Ok).and_then(|(mut connection, opened)| {
                        connection.interrupt_on(&closing);
                        let pause = work(&mut connection)?;
                        let has_life_left = pause
                            .is_some_and(|pause| pause < CONNECTION_LIFE.saturating_sub(opened.elapsed()));
                        kept = has_life_left.then_some((connection, opened));
                        Ok(pause)
                    });
                match turn {
                    Ok(None) => return,
                    Ok(Some(pause)) => {
                        reported = None;
                        closing.sleep(pause);
                    }
                    Err(error) => {
                        let is_due = reported.is_none_or(|at: Instant| at.elapsed() > REMINDER_INTERVAL);
                        if is_due && !closing.is_requested() {
                            warn!(
                                hint = error.hint,
                                sqlstate = error.sqlstate,
                                "{failure}: {}",
                                error.message
                            );
                            reported = Some(Instant::now());
                        }
                        closing.sleep(retry.max(SHORTEST_RETRY));
                    }
                }
            }
        });
        chore
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.closing.stop();
        let _ = self.ended.recv_timeout(CLOSING_TIME);
    }
}
