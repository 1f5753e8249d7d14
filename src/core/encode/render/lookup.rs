//! Writes the key by which the relay looks a row up again, and the answer that the row gives.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::codec::{Loss, Scratch, Writer};
use crate::encode::change::Change;
use crate::encode::row::ColumnValue;
use crate::encode::values::{ColumnFault, ValueBuffers, Values};
use crate::error::Fault;
use crate::host::Host;
use crate::options::{MAX_EVENT_BYTES, Settings};
use crate::plan::ColumnPlan;
use crate::record::Side;
use crate::record::reselect::{Answer, ColumnId, Fetched, KeyPart, Outcome};
use crate::template::{ReselectPlan, open_schema};

/// A row with a longer key is not looked up.
const MAX_KEY_BYTES: usize = 64 << 10;

pub fn column_id(column: &ColumnPlan) -> ColumnId {
    ColumnId { name: column.name.clone(), position: column.position }
}

/// Gives the new row's key as text. `None` if a part of it is itself unavailable.
pub fn key(change: &Change, reselect: &ReselectPlan, host: &dyn Host) -> Option<Vec<KeyPart>> {
    let (plan, mut scratch, mut parts) = (change.plan, Scratch::default(), Vec::new());
    for (part, (index, codec)) in reselect.key.iter().enumerate() {
        let column = &plan.columns[*index];
        let given = [change.new, change.old].into_iter().flatten().find_map(|row| row.key_text(plan, part));
        let text = match (change.value(Side::After, column), given) {
            (ColumnValue::Null, _) => None,
            (_, Some(text)) => Some(str::from_utf8(text).ok()?.to_owned()),
            (value, None) => {
                let mut quoted = Vec::new();
                let mut w = Writer::new(&mut quoted, &mut scratch, host, MAX_KEY_BYTES);
                codec.write(&mut w, value.bytes(host)?).ok().filter(|()| w.take_loss() == Loss::None)?;
                Some(serde_json::from_slice(&quoted).ok()?)
            }
        };
        parts.push(KeyPart { column: column_id(column), text });
    }
    Some(parts)
}

pub fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok());
}

/// Writes the answer for a row that was read from its table.
#[cold]
pub fn answer(
    out: &mut Vec<u8>,
    change: &Change,
    buffers: &mut ValueBuffers,
    settings: &Settings,
    host: &dyn Host,
) {
    let Some(reselect) = change.plan.reselect.as_deref() else { return };
    let mut room = MAX_EVENT_BYTES;
    let fetch = |&(index, form): &(usize, u64)| {
        let (column, mut json) = (&change.plan.columns[index], Vec::new());
        let mut values = Values::new(&mut json, buffers, Some(change), settings, host);
        let written = values.column(change, Side::After, index, true).map(|()| values.has_gaps());
        let outcome = match written {
            Err(ColumnFault { fault: Fault::TooBig, .. }) => Outcome::TooBig,
            Err(_) | Ok(true) => Outcome::Unreadable,
            Ok(false) if json.len() > room => Outcome::TooBig,
            Ok(false) => {
                room -= json.len();
                let json = String::from_utf8(json).ok().and_then(|json| RawValue::from_string(json).ok());
                let adapts_schema = settings.value_schemas && !settings.fixed_schemas;
                let schema = adapts_schema.then(|| own_schema(change, column, host)).flatten();
                json.map_or(Outcome::Unreadable, |json| Outcome::Value { json, schema })
            }
        };
        Fetched { name: column.name.clone(), form, outcome }
    };
    let values = reselect.columns.iter().map(fetch).collect();
    write_json(out, &Answer { key: key(change, reselect, host).unwrap_or_default(), values });
}

/// Gives the schema of a value that its column's usual one does not describe.
fn own_schema(change: &Change, column: &ColumnPlan, host: &dyn Host) -> Option<String> {
    let value = column.codec.can_mismatch(true).then(|| change.value(Side::After, column))?;
    let mismatch = column.codec.mismatch(value.bytes(host)?)?;
    Some(open_schema(&mismatch.adapt(column.schema(true))))
}
