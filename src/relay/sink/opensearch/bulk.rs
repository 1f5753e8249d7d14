//! Reads the answer to a bulk request, item by item.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::action::BulkAction;
use crate::error::{Error, Result, WAITING};
use crate::sink::dispatch::refusal;

pub const PATH: &str = "_bulk?filter_path=items.*.status,items.*.error";
/// The errors of a status 400 that are the index's, and so would meet any document.
const OF_THE_INDEX: [&str; 4] = [
    "index_closed_exception",
    "invalid_index_name_exception",
    "validation_exception",
    "routing_missing_exception",
];
/// The same, by words in the reason of an `illegal_argument_exception`.
const OF_ITS_SETUP: [&str; 3] = ["pipeline with id", "write index", "alias ["];
const SHOWN_BYTES: usize = 500;

#[derive(Deserialize)]
struct BulkAnswer {
    /// Each under the name of its action.
    items: Vec<HashMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<Cause>,
}

#[derive(Deserialize)]
struct Cause {
    #[serde(rename = "type")]
    kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Cause>>,
}

/// Gives each action's outcome. `None` unless the answer has them all.
pub fn outcomes(actions: &[&BulkAction], answer: &[u8]) -> Option<Vec<Result<()>>> {
    let BulkAnswer { items } = serde_json::from_slice(answer).ok()?;
    let items: Vec<_> = items.into_iter().flat_map(HashMap::into_values).collect();
    (items.len() == actions.len()).then_some(())?;
    let mut outcomes: Vec<_> =
        actions.iter().zip(items).map(|(action, item)| outcome(action, item)).collect();
    // To repeat an action that a later one has replaced would only take the document back for a moment.
    let mut replaced = HashSet::new();
    for (action, outcome) in actions.iter().zip(&mut outcomes).rev() {
        let document = (&action.index, &action.id);
        match outcome {
            Ok(()) if action.replaces => drop(replaced.insert(document)),
            Err(error) if error.transient && replaced.contains(&document) => *outcome = Ok(()),
            _ => {}
        }
    }
    Some(outcomes)
}

fn outcome(action: &BulkAction, Item { status, error }: Item) -> Result<()> {
    let is_absent = status == 404 && action.lines.starts_with(r#"{"delete""#);
    let Some(cause) = error.filter(|_| !is_absent) else { return Ok(()) };
    let causes = std::iter::successors(Some(&cause), |cause| cause.caused_by.as_deref());
    let words: Vec<_> = causes.map(|cause| cause.reason.as_deref().unwrap_or(&cause.kind)).collect();
    let words = words.join(": ");
    let words = &words[..words.floor_char_boundary(SHOWN_BYTES)];
    let said = format!("the index \"{}\" answers {status} {}: {words}", action.index, cause.kind);
    let is_of_index = OF_THE_INDEX.contains(&cause.kind.as_str())
        || (cause.kind == "illegal_argument_exception" && OF_ITS_SETUP.iter().any(|it| words.contains(it)));
    Err(match status {
        409 | 429 | 500.. => Error::transient(said).hint(WAITING),
        400 if !is_of_index => refusal(said).hint("Mend the index's mapping."),
        _ => Error::fatal(said)
            .hint("Nothing is lost. Check that the index is open and writable, and the user's rights to it."),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action(id: &str, replaces: bool) -> BulkAction {
        BulkAction { index: "i".into(), id: id.into(), replaces, lines: "{\"index\"".into() }
    }

    fn answer(items: &[(u16, &str)]) -> Vec<u8> {
        let item = |(status, kind): &(u16, &str)| {
            let error = (*status >= 400).then(|| serde_json::json!({"type": kind}));
            serde_json::json!({"index": {"status": status, "error": error}})
        };
        serde_json::json!({"items": items.iter().map(item).collect::<Vec<_>>()}).to_string().into()
    }

    #[test]
    fn an_item_is_repeated_refused_or_fatal_by_its_own_error() {
        let actions = ["1", "2", "3", "4"].map(|id| action(id, true));
        let items =
            [(201, ""), (429, "busy"), (400, "mapper_parsing_exception"), (400, "index_closed_exception")];
        let outcomes = outcomes(&actions.each_ref(), &answer(&items)).unwrap();
        let kinds =
            outcomes.iter().map(|it| it.as_ref().err().map(|it| (it.transient, it.refused.is_some())));
        assert_eq!(
            kinds.collect::<Vec<_>>(),
            [None, Some((true, false)), Some((false, true)), Some((false, false))]
        );
        assert!(super::outcomes(&actions.each_ref(), &answer(&items[..3])).is_none());
    }

    #[test]
    fn only_a_whole_later_document_spares_a_repeat() {
        for replaces in [true, false] {
            let actions = [action("1", true), action("1", replaces)];
            let outcomes = outcomes(&actions.each_ref(), &answer(&[(429, "busy"), (200, "")])).unwrap();
            assert_eq!(outcomes[0].is_ok(), replaces);
        }
    }
}
