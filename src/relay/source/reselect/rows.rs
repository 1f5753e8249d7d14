//! Reads the rows of one table that some requests name, and matches their values to the columns that were asked for.

use std::collections::HashMap;
use std::rc::Rc;

use wal2cdc_core::template::reselect::{Answer, Fetched, KeyPart, Outcome, Request};

use super::line::{FetchedValue, unreadable};
use super::table::ReselectTable;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::tables::TableReader;
use crate::stop::StopHandle;

/// Why a value was not fetched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Miss {
    /// It is larger than `max.event.bytes`, alone or with its record.
    TooBig,
    Other(Rc<str>),
}

impl Miss {
    pub fn because(reason: &str) -> Self {
        Self::Other(reason.into())
    }
}

/// What came of one request.
pub type Reply = std::result::Result<FoundRow, Miss>;

pub struct FoundRow {
    answer: Rc<Answer>,
    /// For each of the request's columns, its place among the answer's values.
    places: Vec<Option<usize>>,
}

impl FoundRow {
    /// Gives the value for one of the request's columns.
    pub fn value(&self, column: usize) -> std::result::Result<FetchedValue<'_>, Miss> {
        match self.places[column].map(|place| &self.answer.values[place].outcome) {
            Some(Outcome::Value { json, schema }) => {
                Ok(FetchedValue { json: json.get(), schema: schema.as_deref() })
            }
            Some(Outcome::TooBig) => Err(Miss::TooBig),
            Some(Outcome::Unreadable) => Err(Miss::because("today's value cannot be sent whole")),
            None => {
                Err(Miss::because("the column has since been dropped, renamed, hidden or given another type"))
            }
        }
    }
}

/// A key's columns by today's names, with their values.
type Key = Vec<(String, Option<String>)>;

#[derive(Clone)]
enum Found {
    Nothing,
    One(Rc<Answer>),
    Several,
    /// There was no room for it.
    PutOff,
}

/// The bytes of the answers that have come, and how many of them may be kept.
pub struct Budget {
    pub used: usize,
    pub limit: usize,
}

/// Replies to each request. `None` puts one off for lack of room, which never happens to the first.
pub fn read(
    connection: &mut Connection,
    reader: &dyn TableReader,
    table: &ReselectTable,
    requests: &[&Request],
    budget: &mut Budget,
    stop: &StopHandle,
) -> Result<Vec<Option<Reply>>> {
    let today = |part: &KeyPart| Some((table.column(&part.column)?.name.clone(), part.text.clone()));
    let keys: Vec<Option<Key>> =
        requests.iter().map(|request| request.key.iter().map(today).collect()).collect();
    let (mut found, mut conditions) = (HashMap::new(), Vec::new());
    for (request, key) in requests.iter().zip(&keys) {
        if key.as_ref().is_some_and(|key| found.insert(key.clone(), Found::Nothing).is_none()) {
            conditions.extend(table.condition(&request.key));
        }
    }
    let mut take = |lines: Vec<u8>| {
        if lines.is_empty() && stop.is_requested() {
            return Err(Error::transient("stopped while waiting for PostgreSQL"));
        }
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let mut answer: Answer = serde_json::from_slice(line).map_err(|_| unreadable())?;
            let key: Key = answer.key.drain(..).map(|part| (part.column.name, part.text)).collect();
            let Some(found) = found.get_mut(&key) else { continue };
            budget.used += line.len();
            let has_room = budget.used <= budget.limit || keys[0].as_ref() == Some(&key);
            *found = match found {
                Found::Nothing if has_room => Found::One(answer.into()),
                Found::Nothing => Found::PutOff,
                _ => Found::Several,
            };
        }
        Ok(())
    };
    if !conditions.is_empty() {
        for part in table.parts(connection, &conditions)? {
            reader.read(connection, &part, &mut take)?;
        }
    }
    let reply = |(request, key): (&&Request, &Option<Key>)| match key.as_ref().and_then(|key| found.get(key))
    {
        None => Some(Err(Miss::because("a column of the key has since been dropped or renamed"))),
        Some(Found::Nothing) => Some(Err(Miss::because("no row has its key any more"))),
        Some(Found::Several) => Some(Err(Miss::because("several rows have its key"))),
        Some(Found::PutOff) => None,
        Some(Found::One(answer)) => Some(Ok(match_columns(table, request, answer))),
    };
    Ok(requests.iter().zip(&keys).map(reply).collect())
}

fn match_columns(table: &ReselectTable, request: &Request, answer: &Rc<Answer>) -> FoundRow {
    let places = request.columns.iter().map(|wanted| {
        let name = &table.column(&wanted.column)?.name;
        answer.values.iter().position(|value: &Fetched| value.name == *name && value.form == wanted.form)
    });
    FoundRow { answer: Rc::clone(answer), places: places.collect() }
}
