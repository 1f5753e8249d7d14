//! Events that pass `max.event.bytes`: which values are to blame, and leaving them out.

use super::change::Change;
use super::row::ColumnValue;
use super::subject::Subject;
use super::values::Values;
use crate::error::{Code, Error, Fault, Result};
use crate::host::Host;
use crate::options::{Oversize, Settings};
use crate::record::Side;

const SHOWN_KEY_BYTES: usize = 200;

/// A value and the size of its JSON, as far as the limit.
pub struct Measured {
    side: Side,
    index: usize,
    bytes: usize,
}

/// Strikes out the largest values, for another try at the record. `largest` carries the rest to the next call.
#[cold]
pub fn shrink(
    subject: &Subject,
    largest: &mut Option<Vec<Measured>>,
    values: &mut Values,
    settings: &Settings,
    host: &dyn Host,
) -> Result<()> {
    let limit = settings.max_event_bytes;
    let Some(change) = subject.change else { return Err(Fault::TooBig.at("a logical message")) };
    let largest = largest.get_or_insert_with(|| measure(change, values, settings, host));
    if settings.oversize == Oversize::Error || largest.is_empty() {
        let row = format!("with key {}", key_text(change, subject.kind.key_side(), values, settings));
        return Err(match largest.last() {
            Some(value) => Fault::TooBig.at(&format!("{} {row}", change.plan.describe_column(value.index))),
            None => Error::new(
                Code::LimitExceeded,
                format!(
                    "the event of table {} {row} is larger than max.event.bytes even without its large values",
                    change.plan.name
                ),
                "Raise max.event.bytes.",
            ),
        });
    }
    let mut total: usize = largest.iter().map(|value| value.bytes).sum();
    while let Some(value) = largest.pop() {
        change.withhold(value.side, value.index, host);
        total -= value.bytes;
        if total <= limit {
            break;
        }
    }
    Ok(())
}

/// Lists the values that are larger than a placeholder, the largest last. The key is never among them.
fn measure(change: &Change, values: &mut Values, settings: &Settings, host: &dyn Host) -> Vec<Measured> {
    let (plan, limit) = (change.plan, settings.max_event_bytes);
    let mut measured = Vec::new();
    for side in [Side::Before, Side::After] {
        for index in change.columns(side, host).filter(|index| !plan.key.contains(index)) {
            let column = &plan.columns[index];
            if !matches!(change.value(side, column), ColumnValue::Plain(_) | ColumnValue::Packed(_)) {
                continue;
            }
            host.allow_cancel();
            let bytes = values.trial(|values| {
                let start = values.out().len();
                match values.column(change, side, index, true) {
                    Err(failure) if failure.fault == Fault::TooBig => limit + 1,
                    _ => values.out().len() - start,
                }
            });
            if bytes > column.placeholder(settings).json.len() {
                measured.push(Measured { side, index, bytes });
            }
        }
    }
    measured.sort_by_key(|value| value.bytes);
    measured
}

/// Shows the row's key. It is masked, since it goes into the server's log.
fn key_text(change: &Change, side: Side, values: &mut Values, settings: &Settings) -> String {
    let plan = change.plan;
    let key = if side == Side::Before { &plan.delete_key } else { &plan.key };
    let part = |&index: &usize| {
        let shown = |text: Option<&str>| {
            text.map(|text| text[..text.floor_char_boundary(SHOWN_KEY_BYTES)].to_owned())
        };
        let value = values.trial(|values| values.text(change, side, index, shown));
        let value = value.ok().flatten().filter(|_| !settings.masks_field(&plan.columns[index].field));
        format!("{}={}", plan.columns[index].name, value.unwrap_or_else(|| "?".into()))
    };
    format!("({})", key.iter().map(part).collect::<Vec<_>>().join(", "))
}
