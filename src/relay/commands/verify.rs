//! `wal2cdc-relay verify`.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::{print_line, request};
use crate::config::{Config, SnapshotMode};
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::metrics::MetricsConfig;
use crate::pipeline::backfill::control::{Request, RequestOutcome, Task};
use crate::pipeline::backfill::may_pass;
use crate::pipeline::{self, continuity, position};
use crate::postgres::{Connection, Mode};
use crate::sink::Destination;
use crate::sink::postgres::{Difference, PostgresSink, Reading, Verifier, prepare_reading};
use crate::source::tables::TableReader;
use crate::stop::StopHandle;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How often in a row migrations may overtake the snapshots before a table has been compared.
const MAX_ATTEMPTS: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Compares a PostgreSQL copy with its source, and says whether they are equal, or have been made so.
///
/// If no relay is running, it runs one meanwhile: the copy must reach the position at which it is compared.
pub fn verify(config: &Config, destination: &mut Destination, repair: bool) -> Result<bool> {
    if destination.copy().is_none() || config.snapshot_mode == SnapshotMode::InitialOnly {
        return Err(Error::fatal("verify is for a PostgreSQL copy that follows its source")
            .hint("It needs sink.type=postgres, and a snapshot.mode other than initial_only."));
    }
    let stop = StopHandle::default();
    let mut source = config.source.connect(&stop)?;
    if source.server().is_standby {
        return Err(Error::fatal("verify cannot reach a relay that reads from a standby")
            .hint("Let it read from the primary."));
    }
    let (source_id, reader) = (config.source.id(source.server()), source.table_reader());
    let is_running = source
        .take_lead()
        .and_then(|()| continuity::check_idle(&config.source, source.slot()?.as_ref()))
        .is_err();
    drop(source);
    let stored = position::decode_stored(destination.peek(&source_id)?)?;
    if !is_running && !repair && stored.is_none_or(|stored| stored.snapshot_pending) {
        return Err(Error::fatal("the copy has had no first load, or has been reset")
            .hint("Start the relay with wal2cdc-relay run CONFIG.json, or add --repair."));
    }
    let (Some(sink), Some(reader)) = (destination.copy(), reader) else {
        return Err(Error::fatal("the source has no tables"));
    };
    let check = Check { config, sink, source_id, reader, shown_at: Cell::new(Instant::now()) };
    if is_running {
        return check.run(repair, &|| Ok(()));
    }
    print_line("No relay is running, so this command brings the copy up to date itself.");
    thread::scope(|scope| {
        let relay = scope.spawn(|| {
            pipeline::run(config, &mut config.destination()?, &stop, &MetricsConfig { address: None })
        });
        let checked = check.run(repair, &|| {
            if relay.is_finished() { Err(Error::fatal("the relay has stopped")) } else { Ok(()) }
        });
        stop.stop();
        relay.join().map_err(|_| Error::fatal("the relay has failed"))?.and(checked)
    })
}

struct Check<'a> {
    config: &'a Config,
    sink: &'a PostgresSink,
    source_id: String,
    reader: Arc<dyn TableReader>,
    shown_at: Cell<Instant>,
}

impl Check<'_> {
    fn run(&self, repair: bool, is_served: &dyn Fn() -> Result<()>) -> Result<bool> {
        let (all, differing) = self.compare(None, is_served)?;
        let tables = |count: usize| format!("{count} {}", if count == 1 { "table" } else { "tables" });
        if differing.is_empty() {
            print_line(format!("The copy equals the source in {}.", tables(all)));
            return Ok(true);
        }
        print_line(format!("The copy differs from the source in {} of {}.", differing.len(), tables(all)));
        if !repair {
            print_line(format!("To mend it, run: wal2cdc-relay verify {} --repair", self.config.file));
            return Ok(false);
        }
        if let (RequestOutcome::Sent { rows }, _) =
            self.ask(Task::Repair(differing.iter().copied().collect()), is_served)?
        {
            print_line(format!(
                "Repaired {rows} {}. Comparing again.",
                if rows == 1 { "row" } else { "rows" }
            ));
        }
        let is_equal = self.compare(Some(&differing), is_served)?.1.is_empty();
        print_line(match is_equal {
            true => "The copy is repaired.",
            false => {
                "The copy still differs. Unless a remedy is named above, a trigger or another client may be writing to it."
            }
        });
        Ok(is_equal)
    }

    fn ask(&self, task: Task, is_served: &dyn Fn() -> Result<()>) -> Result<(RequestOutcome, impl Sized)> {
        request::ask(
            self.config,
            &Request { task, ..Request::new(&[], None, self.config.checksum)? },
            None,
            is_served,
        )
    }

    /// Compares all tables or some, and prints the result of each. Gives their number, and those that differ.
    fn compare(
        &self,
        only: Option<&BTreeSet<u32>>,
        is_served: &dyn Fn() -> Result<()>,
    ) -> Result<(usize, BTreeSet<u32>)> {
        let (mut results, mut attempts) = (BTreeMap::new(), 0);
        loop {
            let (lent, before) = (self.ask(Task::Snapshots, is_served)?, results.len());
            match self
                .import(lent)
                .and_then(|(source, verifier)| self.compare_rest(source, verifier, only, &mut results))
            {
                Ok(()) => break,
                Err(error) if may_pass(&error) && attempts < MAX_ATTEMPTS => {
                    attempts = if results.len() > before { 1 } else { attempts + 1 };
                    print_line(format!("Taking new snapshots: {}", error.message));
                    thread::sleep(RETRY_PAUSE * attempts);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((
            results.len(),
            results.into_iter().filter(|(_, is_equal)| !is_equal).map(|(table, _)| table).collect(),
        ))
    }

    /// Takes the snapshots over. The relay lets go of them once `_client` is dropped.
    fn import(&self, (outcome, _client): (RequestOutcome, impl Sized)) -> Result<(Connection, Verifier)> {
        let RequestOutcome::Snapshots { source, copy } = outcome else {
            return Err(Error::fatal("the relay keeps no PostgreSQL copy"));
        };
        let import = || {
            let mut connection = Connection::open(&self.config.source.database, Mode::Sql)?;
            connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            connection.execute(&format!("SET TRANSACTION SNAPSHOT {}", escape_literal(&source)))?;
            prepare_reading(&mut connection)?;
            let mut verifier = Verifier::new(self.sink, &self.source_id, &copy)?;
            let stored = position::decode_stored(verifier.position(&self.source_id)?)?;
            self.reader.recall(stored.and_then(|position| position.source))?;
            Ok((connection, verifier))
        };
        // They are gone if the relay has lost a connection meanwhile.
        let is_gone = |error: &Error| ["22023", "42704", "55000"].iter().any(|code| error.has_sqlstate(code));
        import().map_err(|error: Error| Error { transient: error.transient || is_gone(&error), ..error })
    }

    /// Notes for each table that has no result yet whether it is equal.
    fn compare_rest(
        &self,
        mut source: Connection,
        mut verifier: Verifier,
        only: Option<&BTreeSet<u32>>,
        results: &mut BTreeMap<u32, bool>,
    ) -> Result<()> {
        let mut tables = verifier.tables();
        tables.retain(|table, _| only.is_none_or(|only| only.contains(table)));
        for (done, (&table, name)) in tables.iter().enumerate() {
            if results.contains_key(&table) {
                continue;
            }
            let place = format!("[{}/{}] {name}", done + 1, tables.len());
            let progress = |words: String| {
                if self.shown_at.get().elapsed() >= PROGRESS_INTERVAL {
                    self.shown_at.set(Instant::now());
                    print_line(format!("{place}: {words}"));
                }
            };
            let reading =
                &mut Reading { connection: &mut source, reader: &*self.reader, progress: &progress };
            let differences = verifier.compare(table, reading).map_err(|error| {
                match error.has_sqlstate(LOCK_NOT_AVAILABLE) {
                    true => Error { message: format!("another session has locked table {name}"), ..error },
                    false => error,
                }
            })?;
            report(&place, &differences);
            self.shown_at.set(Instant::now());
            results.insert(table, differences.is_empty());
        }
        Ok(())
    }
}

fn report(place: &str, differences: &[Difference]) {
    let count =
        |it: &Difference| if it.rows == 0 { it.kind.clone() } else { format!("{} {}", it.rows, it.kind) };
    let summary = differences.iter().map(count).reduce(|all, next| format!("{all}, {next}"));
    print_line(format!("{place}: {}", summary.as_deref().unwrap_or("equal")));
    for Difference { kind, rows, keys } in differences {
        keys.iter().for_each(|key| print_line(format!("    {kind} {}", key.replace(char::is_control, " "))));
        if *rows > keys.len() as u64 {
            print_line(format!("    {kind}: {} more", rows - keys.len() as u64));
        }
    }
}
