//! `wal2cdc-relay status`.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanDuration};
use postgres_protocol::escape::escape_literal;

use super::print_line;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pipeline::backfill::control::{Answer, Client};
use crate::pipeline::backfill::{command_for, unloaded_names};
use crate::pipeline::position::{self, Position};
use crate::pipeline::{continuity, load, rehearsal};
use crate::postgres::{Server, Slot};
use crate::sink::Destination;
use crate::stop::StopHandle;

/// How long a relay has to answer, and then to finish its look at the tables.
const ANSWERING_TIME: Duration = Duration::from_secs(5);
const SURVEYING_TIME: Duration = Duration::from_secs(2);
/// An open transaction is named from this age on, or once the slot keeps this much WAL that the sink has.
const OLD_SECONDS: u64 = 60;
const MUCH_BYTES: u64 = 64 << 20;

const OLDEST_TRANSACTION: &str = "
    SELECT xid, owner, greatest(extract(epoch FROM pg_catalog.now() - since), 0)::int8 FROM (
        SELECT backend_xid, 'server process ' || pid, xact_start FROM pg_catalog.pg_stat_activity
        WHERE backend_xid IS NOT NULL AND pid <> pg_catalog.pg_backend_pid()
        UNION ALL SELECT transaction, 'prepared as ' || pg_catalog.quote_literal(gid), prepared
        FROM pg_catalog.pg_prepared_xacts
    ) open (xid, owner, since) ORDER BY pg_catalog.age(xid) DESC LIMIT 1";

/// Prints what the relay, the slot and the stored position say. It changes nothing.
///
/// It fails, after printing the rest, if an end cannot be reached or the relay could not go on from its position.
pub fn status(config: &Config, destination: &mut Destination) -> Result<()> {
    let mut report = Report { config, problem: None };
    let connected = Server::connect(&config.source.database, &StopHandle::default())
        .and_then(|mut server| Ok((server.slot(&config.source.slot)?, server)));
    let (slot, mut server) = report.attempt("server", connected).unzip();
    let slot = slot.flatten();
    let leader = server.as_ref().and_then(|server| report.relay(server, slot.as_ref()));
    if let Some(server) = &mut server {
        let shown = report.slot(server, slot.as_ref());
        report.attempt("slot", shown);
    }

    let source_id =
        server.as_ref().map_or(config.source.slot.clone(), |server| config.source.id(&server.info));
    let mut stored = report.attempt("sink", destination.peek(&source_id).and_then(position::decode_stored));
    if let (Some(Some(stored)), None) = (&mut stored, &leader) {
        load::give_up_if_unwanted(config.snapshot_mode, stored);
    }
    if let Some(stored) = &stored {
        report.position(stored.as_ref(), server.as_mut(), slot.as_ref());
    }
    report.backfills(leader, stored.flatten(), server.as_mut());
    report.problem.map_or(Ok(()), |problem| Err(Error::fatal(problem)))
}

struct Report<'a> {
    config: &'a Config,
    /// The first error.
    problem: Option<String>,
}

impl Report<'_> {
    fn attempt<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        let show = |error| {
            let Error { message, hint, .. } = self.config.name_file(error);
            line(subject, &message);
            hint.iter().for_each(|hint| line("", hint));
            self.problem.get_or_insert(message);
        };
        result.map_err(show).ok()
    }

    /// Shows what each relay says, and gives the answer of the one that reads the slot.
    fn relay(&mut self, server: &Server, slot: Option<&Slot>) -> Option<Answer> {
        let asked = if server.info.is_standby { Ok((Vec::new(), 0)) } else { ask_relays(self.config) };
        let (answers, silent) =
            asked.inspect_err(|error| line("relay", &format!("cannot be asked: {}", error.message))).ok()?;
        for (place, answer) in answers.iter().enumerate() {
            line(if place == 0 { "relay" } else { "other relay" }, &format!("running: {}", answer.activity));
            if answer.settings != self.config.checksum {
                line("", "It runs under other settings than the file has now. Restart it to apply them.");
            }
        }
        match slot.and_then(|slot| slot.active_pid) {
            _ if !answers.is_empty() => {}
            _ if silent > 0 => line("relay", "connected, but does not answer"),
            Some(pid) if server.info.is_standby => {
                line(
                    "relay",
                    &format!("server process {pid} reads the slot; a standby passes no question to it"),
                );
            }
            Some(pid) => line("relay", &format!("does not answer, but server process {pid} reads the slot")),
            None => line("relay", "not running"),
        }
        answers.into_iter().find(|answer| answer.is_leading)
    }

    fn slot(&self, server: &mut Server, slot: Option<&Slot>) -> Result<()> {
        let source = &self.config.source;
        let Some(slot) = slot else {
            line("slot", &format!("{} does not exist", source.slot));
            return Ok(());
        };
        continuity::check_slot_kind(source, slot.plugin.as_deref().unwrap_or_default(), slot)?;
        let restart = format!(
            "SELECT (SELECT restart_lsn FROM pg_catalog.pg_replication_slots WHERE slot_name = {})",
            escape_literal(&source.slot)
        );
        let end = server.info.end_of_wal;
        let restart = server.connection.query_one(&restart)?.get::<Option<Lsn>>(0)?.unwrap_or(end);
        let (kept, lag) = (end.0.saturating_sub(restart.0), end.0.saturating_sub(slot.confirmed.0));
        let is_being_made = slot.confirmed == Lsn::default();
        if is_being_made {
            line(
                "slot",
                &format!("{} is being made, once the transactions that were open have ended", source.slot),
            );
        } else {
            line(
                "slot",
                &format!(
                    "{} is confirmed up to {}, and keeps {} of WAL",
                    source.slot,
                    slot.confirmed,
                    HumanBytes(kept)
                ),
            );
            line("lag", &format!("{} of WAL", HumanBytes(lag)));
        }
        if let Some(oldest) = server.connection.query(OLDEST_TRANSACTION)?.first() {
            let (xid, owner, seconds): (u32, String, u64) = (oldest.get(0)?, oldest.get(1)?, oldest.get(2)?);
            if is_being_made || seconds >= OLD_SECONDS || kept.saturating_sub(lag) >= MUCH_BYTES {
                // Only the owner's role is told when a transaction began.
                let age = Some(seconds).filter(|seconds| *seconds > 0).map(Duration::from_secs);
                let age = age.map_or(String::new(), |age| format!(", open for {}", HumanDuration(age)));
                line("held by", &format!("the open transaction {xid} ({owner}){age}"));
            }
        }
        Ok(())
    }

    fn position(&mut self, stored: Option<&Position>, server: Option<&mut Server>, slot: Option<&Slot>) {
        let mode = self.config.snapshot_mode;
        let Some(stored) = stored else { return line("position", "none was found") };
        let mut text = format!("the sink has the changes up to {}", stored.lsn);
        if let Some(server) = server {
            let age = stored
                .read_at
                .filter(|_| stored.lsn < server.info.end_of_wal)
                .and_then(|at| age_of(server, at));
            text.extend(
                age.filter(|age| age.as_secs() > 0).map(|age| format!(", read {} ago", HumanDuration(age))),
            );
            if !load::was_the_only_task(mode, Some(stored)) {
                self.attempt("gap", check_gap(self.config, server, slot, stored));
            }
        }
        line("position", &text);
        if let Some(record) =
            stored.skips.refused().filter(|_| slot.is_none_or(|slot| slot.active_pid.is_none()))
        {
            line("held by", "a record that the sink has refused");
            line(
                "",
                &format!("To pass over it, run: wal2cdc-relay skip {} --event {record}", self.config.file),
            );
        }
        line(
            "first load",
            &if stored.snapshot_pending || stored.load.is_given_up() {
                stored.load.describe()
            } else {
                "nothing left to send".into()
            },
        );
    }

    fn backfills(&mut self, leader: Option<Answer>, stored: Option<Position>, server: Option<&mut Server>) {
        let (config, Answer { backfill, unloaded, .. }) = (self.config, leader.unwrap_or_default());
        let state = stored.map(|stored| stored.backfill).unwrap_or_default();
        backfill
            .map_or_else(|| state.describe(), |running| vec![running])
            .iter()
            .for_each(|text| line("backfill", text));
        let stored_names =
            || self.attempt("never loaded", unloaded_names(config, &mut server?.connection, &state));
        if let Some(names) = unloaded.or_else(stored_names).filter(|names| !names.is_empty()) {
            line("never loaded", &names.join(", "));
            line("", &format!("To send the rows, run: {}", command_for(self.config, &names)));
        }
    }
}

/// Gives the relays' answers, and counts those that have given none.
fn ask_relays(config: &Config) -> Result<(Vec<Answer>, usize)> {
    let (mut client, started) = (Client::connect(&config.source, None)?, Instant::now());
    loop {
        client.poll()?;
        let answers = client.answers();
        let is_surveying = answers.iter().any(|answer| answer.is_leading && answer.is_surveying);
        let patience = match client.silent() {
            0 if is_surveying => SURVEYING_TIME,
            0 => Duration::ZERO,
            _ => ANSWERING_TIME,
        };
        if started.elapsed() >= patience {
            return Ok((answers, client.silent()));
        }
    }
}

/// Fails if the slot cannot go on from the stored position. The slot must have been looked up first.
fn check_gap(config: &Config, server: &mut Server, slot: Option<&Slot>, stored: &Position) -> Result<()> {
    let name = &config.source.slot;
    // A relay that has just started has made its slot since.
    let problem = match slot.cloned().map_or_else(|| server.slot(name), |slot| Ok(Some(slot)))? {
        _ if stored.system_id != server.info.system_id || stored.slot != *name => {
            format!(
                "the stored position belongs to the slot \"{}\" of the server {}",
                stored.slot, stored.system_id
            )
        }
        None => {
            format!("the slot \"{name}\" is missing, though the sink has its changes up to {}", stored.lsn)
        }
        Some(_) if slot.is_some_and(|slot| slot.confirmed > stored.lsn) => {
            format!("the slot \"{name}\" was recreated or advanced by someone else")
        }
        Some(_) => {
            let idle = slot.filter(|slot| slot.active_pid.is_none() && !slot.is_lost);
            return idle.map_or(Ok(()), |slot| rehearsal::check_history(config, slot, stored));
        }
    };
    Err(Error::fatal(problem).hint("For the way on, run: wal2cdc-relay check CONFIG.json"))
}

/// Gives how long ago a time of the server's clock was.
fn age_of(server: &mut Server, micros: i64) -> Option<Duration> {
    let now = server.connection.query_one("SELECT (extract(epoch FROM pg_catalog.now()) * 1e6)::int8");
    let now: u64 = now.and_then(|row| row.get(0)).ok()?;
    now.checked_sub(micros.try_into().ok()?).map(Duration::from_micros)
}

fn line(subject: &str, text: &str) {
    print_line(format_args!("{subject:14}{text}"));
}
