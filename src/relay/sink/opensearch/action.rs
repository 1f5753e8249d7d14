//! Turns an event into what is done to its document.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use wal2cdc_core::json::{Members, quoted};

use super::index::Indexes;
use crate::error::{Error, Result};
use crate::record::{KeyFault, Operation, Record, TableName};
use crate::sink::dispatch::{blockage, refusal};
use crate::sink::identity::fitting_key;

const ID_BYTES: usize = 512;
/// Replaces whole fields. A plain update would merge objects, and so keep members that a JSON column has lost.
const SET_FIELDS: &str = "ctx._source.putAll(params.row)";

pub struct BulkAction {
    pub index: String,
    /// The document's. Empty for a truncate.
    pub id: String,
    /// Whether it leaves nothing of the earlier document.
    pub replaces: bool,
    /// Its part of a bulk request.
    pub lines: String,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    source: Source,
}

#[derive(Deserialize)]
struct Source {
    #[serde(default)]
    unavailable: Vec<String>,
    partition: Option<Box<RawValue>>,
}

impl BulkAction {
    /// `None` for a record that is no change of a table's rows.
    pub fn of(record: &Record, indexes: &mut Indexes) -> Result<Option<Self>> {
        use Operation::{Create, Delete, Read, Truncate, Update};
        let (Some(table), Some(operation @ (Create | Read | Update | Delete | Truncate))) =
            (record.table(), record.operation())
        else {
            return Ok(None);
        };
        let unreadable = || {
            blockage(format!("an event of {table} has no row"))
                .hint("Remove the transform that takes after away.")
        };
        let Envelope { after, source } =
            serde_json::from_str(record.payload().unwrap_or_default()).map_err(|_| unreadable())?;
        let index = indexes.of(table, &record.topic, record.position.commit_lsn, *operation == Truncate)?;
        if *operation == Truncate {
            if let Some(partition) = source.partition {
                return Err(refusal(format!("the partition {partition} is truncated, and the index does not tell its rows"))
                    .hint("Delete their documents yourself. With publish.via.partition.root=false each partition has an index of its own."));
            }
            return Ok(Some(Self { index, id: String::new(), replaces: true, lines: String::new() }));
        }
        record.key_fault().map_or(Ok(()), |fault| Err(key_refusal(table, fault)))?;
        let id = document_id(record.key.unwrap_or_default()).ok_or_else(|| {
            refusal("its key has a null, which other rows may share").hint("Choose a key that is NOT NULL.")
        })?;
        let target = format!(r#"{{"_index":{},"_id":{}}}"#, quoted(&index), quoted(&id));
        let replaces =
            *operation != Update || !source.unavailable.iter().any(|name| name.starts_with("after."));
        let lines = match after {
            _ if *operation == Delete => format!("{{\"delete\":{target}}}\n"),
            Some(row) if replaces => format!("{{\"index\":{target}}}\n{row}\n"),
            Some(row) => {
                let script = format!(r#"{{"source":"{SET_FIELDS}","params":{{"row":{row}}}}}"#);
                format!("{{\"update\":{target}}}\n{{\"script\":{script},\"upsert\":{row}}}\n")
            }
            None => return Err(unreadable()),
        };
        Ok(Some(Self { index, id, replaces, lines }))
    }

    pub fn is_truncate(&self) -> bool {
        self.id.is_empty()
    }
}

/// Says why a table's rows cannot have a document each.
pub fn key_refusal(table: &TableName, fault: KeyFault) -> Error {
    let (cause, remedy) = match fault {
        KeyFault::Missing => ("has none", "Give it a primary key, or name one in message.key.columns"),
        KeyFault::Unlogged => {
            ("has one that its deletes lack", "Give it REPLICA IDENTITY FULL, or USING INDEX on the key")
        }
        KeyFault::Deferrable => {
            ("has one that is deferrable", "Name an immediate one in message.key.columns")
        }
    };
    refusal(format!("a document needs a key, and the table {table} {cause}"))
        .hint(format!("{remedy}, or leave it out with table.exclude.list."))
}

/// Gives a key of one column as its text, and one of several as the JSON array of their values. `None` if one is null.
fn document_id(key: &str) -> Option<String> {
    let values = serde_json::from_str(key).map(|Members::<&RawValue>(members)| members);
    let values: Vec<_> =
        values.map_or_else(|_| vec![key], |all| all.iter().map(|(_, json)| json.get()).collect());
    let text = |json: &str| serde_json::from_str::<String>(json).ok();
    let id = match values[..] {
        [json] => text(json).unwrap_or_else(|| json.into()),
        _ => {
            // The plugin's escapes depend on the database's encoding.
            let respelt =
                values.iter().map(|json| text(json).map_or(Cow::from(*json), |text| quoted(&text).into()));
            format!("[{}]", respelt.collect::<Vec<_>>().join(","))
        }
    };
    (!values.contains(&"null")).then(|| fitting_key(&id, (1..=ID_BYTES).contains(&id.len())).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_id_that_the_server_takes() {
        let long = format!(r#"{{"a":"{}"}}"#, "é".repeat(257));
        let keys = [
            r#"{"a":7}"#,
            r#"{"a":"x\"y"}"#,
            r#""bare""#,
            r#"{"a":"1,2","b":"\u00e9"}"#,
            r#"{"a":""}"#,
            &long,
        ];
        let ids = keys.map(|key| document_id(key).unwrap());
        assert_eq!(document_id(r#"{"a":1,"b":null}"#), None);
        assert_eq!(ids[..4], ["7", "x\"y", "bare", r#"["1,2","é"]"#]);
        assert!(ids[4].len() == 64 && ids[5].len() == 64 && ids[4] != ids[5]);
    }
}
