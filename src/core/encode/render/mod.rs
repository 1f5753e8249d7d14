//! Fills a template's holes.

mod lookup;
mod marked;

pub use self::lookup::answer;
pub use self::marked::MarkedRecord;
use super::facts::Facts;
use super::subject::Subject;
use super::values::{ColumnFault, Values};
use crate::json;
use crate::record::Hole;
use crate::template::Template;

/// Writes one record to the output of `values`.
#[inline]
pub fn render(
    template: &Template,
    subject: &Subject,
    values: &mut Values,
    facts: &mut Facts,
) -> Result<(), ColumnFault> {
    let mut written = 0;
    for &(offset, hole) in &template.holes {
        values.out().extend_from_slice(&template.text[written..offset]);
        written = offset;
        fill(hole, subject, values, facts)?;
    }
    values.out().extend_from_slice(&template.text[written..]);
    Ok(())
}

/// Writes what goes into one hole.
#[inline(always)]
fn fill(hole: Hole, subject: &Subject, values: &mut Values, facts: &mut Facts) -> Result<(), ColumnFault> {
    match (hole, subject.change) {
        (Hole::Fact(fact), _) => facts.write(values.out(), fact, subject),
        (Hole::QuotedFact(fact), _) => facts.write_quoted(values.out(), fact, subject),
        (Hole::Notes, _) => {
            values.unavailable(subject);
            facts.write_context(values.out());
        }
        (Hole::Omitted { side, index, .. }, _) => values.note_omitted(side, index),
        (Hole::Argument(index), _) => values.out().extend_from_slice(subject.argument(index)),
        (Hole::Image(side), Some(change)) => values.image(change, side)?,
        (Hole::ImageFields(side), Some(change)) => values.fields(change, side)?,
        (Hole::Column { side, index, masked }, Some(change)) => values.column(change, side, index, masked)?,
        (Hole::NullForMask { side, index, len }, Some(change)) => {
            values.null_for_mask(change, side, index, len)
        }
        (Hole::Payload { index, expansion }, Some(change)) => values.payload(change, index, expansion)?,
        (Hole::Millis(index), Some(change)) => values.millis(change, index),
        (_, None) => json::null(values.out()),
    }
    Ok(())
}
