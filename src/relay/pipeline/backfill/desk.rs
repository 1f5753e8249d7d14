//! Where the listener's thread leaves requests, and the pipeline's thread what there is to say of them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::control::{Answer, Report, Request, RequestOutcome};

#[derive(Default)]
pub struct Desk(Mutex<Papers>);

#[derive(Default)]
struct Papers {
    /// The requests whose commands are waiting, the oldest first.
    requests: Vec<(Request, Report)>,
    /// What the running backfill is doing.
    running: Option<String>,
    unloaded: Option<Vec<String>>,
    /// The catalog's fingerprint, until the watch has dealt with it.
    fingerprint: Option<String>,
    is_surveying: bool,
}

impl Desk {
    fn papers(&self) -> MutexGuard<'_, Papers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes these the waiting requests. Those that were here keep their places and reports.
    pub fn set_requests(&self, waiting: &[&Request]) {
        let requests = &mut self.papers().requests;
        requests.retain(|(request, _)| waiting.iter().any(|other| other.id == request.id));
        for &request in waiting {
            if !requests.iter().any(|(other, _)| other.id == request.id) {
                requests.push((request.clone(), Report::default()));
            }
        }
    }

    /// Gives the oldest request that has had no outcome.
    pub fn next_request(&self) -> Option<Request> {
        let papers = self.papers();
        papers
            .requests
            .iter()
            .find(|(_, report)| report.outcome.is_none())
            .map(|(request, _)| request.clone())
    }

    /// Whether a request's command is still waiting.
    pub fn is_wanted(&self, id: &str) -> bool {
        self.papers().requests.iter().any(|(request, _)| request.id == id)
    }

    fn amend(&self, id: &str, change: impl FnOnce(&mut Report)) {
        if let Some((_, report)) = self.papers().requests.iter_mut().find(|(request, _)| request.id == id) {
            change(report);
        }
    }

    /// Says what the backfill for a request is doing, or that it has been left off.
    pub fn set_progress(&self, id: &str, progress: Option<String>) {
        self.papers().running.clone_from(&progress);
        self.amend(id, |report| report.progress = progress);
    }

    /// Adds something that the command is to print once.
    pub fn add_note(&self, id: &str, note: String) {
        self.amend(id, |report| {
            if !report.notes.contains(&note) {
                report.notes.push(note);
            }
        });
    }

    pub fn set_outcome(&self, id: &str, outcome: RequestOutcome) {
        self.amend(id, |report| report.outcome = Some(outcome));
    }

    pub fn set_unloaded(&self, names: Option<Vec<String>>) {
        self.papers().unloaded = names;
    }

    pub fn offer_fingerprint(&self, fingerprint: String) {
        self.papers().fingerprint = Some(fingerprint);
    }

    /// Takes the fingerprint that was offered, and says whether it calls for a survey. None may be under way.
    pub fn settle_fingerprint(&self, is_news: impl FnOnce(&str) -> bool) -> bool {
        let mut papers = self.papers();
        papers.is_surveying = papers.fingerprint.take().is_some_and(|seen| is_news(&seen));
        papers.is_surveying
    }

    /// Fills in the answer to a request, or to a question about the status.
    pub fn answer(&self, request: Option<&Request>, answer: &mut Answer) {
        let papers = self.papers();
        answer.backfill.clone_from(&papers.running);
        if let Some(request) = request {
            let found = papers.requests.iter().find(|(other, _)| other.id == request.id);
            answer.report = found.map(|(_, report)| report.clone()).unwrap_or_default();
        } else {
            answer.unloaded.clone_from(&papers.unloaded);
            answer.is_surveying = papers.is_surveying || papers.fingerprint.is_some();
        }
    }
}
