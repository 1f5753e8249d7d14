//! Puts a request to the running relay, and shows its progress until there is an outcome.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use super::print_line;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::backfill::control::{Answer, Client, Request, RequestOutcome};

/// How long a relay has to answer: if nothing reads the slot, if something does, and after it has answered before.
const STARTING_TIME: Duration = Duration::from_secs(3);
const ANSWERING_TIME: Duration = Duration::from_secs(15);
const RESTARTING_TIME: Duration = Duration::from_secs(45);
/// How long the command keeps a connection on which no relay answers. A smart shutdown waits for it.
const IDLE_TIME: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Gives the outcome, unless the request has failed. The relay keeps what it has lent until the client is dropped.
///
/// `advice` is printed before the first progress. `check` can end the wait with an error.
pub fn ask(
    config: &Config,
    request: &Request,
    advice: Option<&str>,
    check: &dyn Fn() -> Result<()>,
) -> Result<(RequestOutcome, Client)> {
    let (started, notes) = (Instant::now(), HashSet::new());
    let mut wait = Wait { config, advice, check, answered_at: None, started, notes, shown: None };
    loop {
        let attempt = Client::connect(&config.source, Some(request.clone()))
            .and_then(|mut client| Ok(wait.follow(&mut client)?.map(|outcome| (outcome, client))));
        match attempt {
            Ok(Some((RequestOutcome::Failed { message, hint }, _))) => {
                return Err(Error { hint, ..Error::fatal(message) });
            }
            Ok(Some(answered)) => return Ok(answered),
            Ok(None) => {}
            Err(error)
                if error.transient && wait.answered_at.is_some_and(|at| at.elapsed() < RESTARTING_TIME) =>
            {
                wait.show(format!("waiting for the server: {}", error.message));
            }
            Err(error) => return Err(error),
        }
        thread::sleep(RECONNECT_PAUSE);
    }
}

struct Wait<'a> {
    config: &'a Config,
    advice: Option<&'a str>,
    check: &'a dyn Fn() -> Result<()>,
    started: Instant,
    answered_at: Option<Instant>,
    notes: HashSet<String>,
    shown: Option<(String, Instant)>,
}

impl Wait<'_> {
    /// Shows the relay's progress until there is an outcome. `None` if no relay has answered for a while.
    fn follow(&mut self, client: &mut Client) -> Result<Option<RequestOutcome>> {
        let mut heard_at = Instant::now();
        while heard_at.elapsed() < IDLE_TIME {
            (self.check)()?;
            client.poll()?;
            let answers = client.answers();
            let Some(first) = answers.first() else {
                self.check_patience(client)?;
                continue;
            };
            (heard_at, self.answered_at) = (Instant::now(), Some(Instant::now()));
            for note in answers.iter().flat_map(|answer| &answer.report.notes) {
                if self.notes.insert(note.clone()) {
                    print_line(note);
                }
            }
            if let Some(outcome) = answers.iter().find_map(|answer| answer.report.outcome.clone()) {
                return Ok(Some(outcome));
            }
            let is_other = |answer: &Answer| answer.settings != self.config.checksum;
            if is_other(first) && (first.is_leading || (client.silent() == 0 && answers.iter().all(is_other)))
            {
                return Err(Error::fatal("the relay runs under other settings than the file has now")
                    .hint("Restart the relay with CONFIG.json, and run this command again."));
            }
            self.show(match (&first.report.progress, &first.backfill) {
                (Some(progress), _) => progress.clone(),
                (None, Some(other)) => format!("waiting for another backfill, which is {other}"),
                (None, None) if self.started.elapsed() < PROGRESS_INTERVAL => continue,
                (None, None) => format!("waiting for the relay: {}", first.activity),
            });
        }
        Ok(None)
    }

    /// Fails once no relay has answered for too long.
    fn check_patience(&mut self, client: &mut Client) -> Result<()> {
        let (slot, role) = (&self.config.source.slot, &self.config.source.database.user);
        let (start, waited) = ("Start it with: wal2cdc-relay run CONFIG.json", self.started.elapsed());
        match (self.answered_at, client.reader_of(slot)?) {
            (Some(at), _) if at.elapsed() >= RESTARTING_TIME => {
                Err(Error::fatal("the relay is not running any more, and the work is unfinished")
                    .hint(format!("{start} and then run this command again.")))
            }
            (Some(_), _) => {
                self.show("waiting for the relay to come back".into());
                Ok(())
            }
            (None, None) if waited >= STARTING_TIME && client.silent() == 0 => {
                Err(Error::fatal(format!("no relay is running for the slot \"{slot}\"")).hint(start))
            }
            (None, _) if waited >= ANSWERING_TIME => {
                Err(Error::fatal(format!("the slot \"{slot}\" is in use, but no relay answers")).hint(format!(
                    "The relay must be of release 0.2.0 or later, log in as \"{role}\", and find a free connection. \
                     Its log says more."
                )))
            }
            (None, _) => Ok(()),
        }
    }

    fn show(&mut self, progress: String) {
        self.advice.take().into_iter().for_each(print_line);
        if self.shown.as_ref().is_none_or(|(last, at)| *last != progress && at.elapsed() >= PROGRESS_INTERVAL)
        {
            print_line(&progress);
            self.shown = Some((progress, Instant::now()));
        }
    }
}
