//! Writes a record that lacks values, for the relay's reselect post-processor to complete.

use super::fill;
use super::lookup::{column_id, key, write_json};
use crate::encode::change::Change;
use crate::encode::facts::Facts;
use crate::encode::row::ColumnValue;
use crate::encode::subject::Subject;
use crate::encode::transaction::Transaction;
use crate::encode::values::{ColumnFault, Values};
use crate::host::Host;
use crate::json;
use crate::options::{Expansion, Oversize, Settings, UnavailableMode};
use crate::record::reselect::{MARK, Place, REQUEST_LABEL, Request, Wanted};
use crate::record::{Hole, RecordKind, Side};
use crate::template::{Template, TextPlaceKind};

/// A record with marks around the places of the values that it lacks.
pub struct MarkedRecord<'a> {
    change: &'a Change<'a>,
    template: &'a Template,
    settings: &'a Settings,
    host: &'a dyn Host,
    /// For each of the request's columns, its index in the plan.
    wanted: Vec<usize>,
    request: Request,
}

impl<'a> MarkedRecord<'a> {
    /// `None` if the record shows no value that is to be fetched.
    #[inline(never)]
    pub fn new(
        subject: &Subject<'a>,
        template: &'a Template,
        transaction: &Transaction,
        settings: &'a Settings,
        host: &'a dyn Host,
    ) -> Option<Box<Self>> {
        let is_streamed = subject.kind.has_image(Side::After) && subject.kind != RecordKind::Read;
        let change = subject.change.filter(|_| is_streamed)?;
        let (plan, reselect) = (change.plan, change.plan.reselect.as_deref()?);
        let option = &settings.reselect.as_ref()?.option;
        if option.only_moves && subject.kind != RecordKind::MovedCreate {
            return None;
        }
        let is_lacking = |(index, _): &&(usize, u64)| match change.value(Side::After, &plan.columns[*index]) {
            ColumnValue::Toasted => option.unavailable,
            ColumnValue::Null => option.nulls,
            _ => false,
        };
        let mut lacking = reselect.columns.iter().filter(is_lacking).peekable();
        lacking.peek()?;
        let shown = shown_columns(change, template, settings, host);
        let describe = |&(index, form): &(usize, u64)| {
            let column = &plan.columns[index];
            (index, Wanted { column: column_id(column), field: column.field.clone(), form })
        };
        let (wanted, columns): (Vec<_>, _) = lacking.filter(|(index, _)| shown[*index]).map(describe).unzip();
        wanted.first()?;
        let request = Request {
            oid: reselect.oid,
            table: plan.leaf().to_string(),
            xid: transaction.xid,
            commit_lsn: transaction.commit_lsn,
            key: key(change, reselect, host)?,
            columns,
            places: Vec::new(),
            max_bytes: settings.max_event_bytes,
            oversize_stops: settings.oversize == Oversize::Error,
        };
        Some(Box::new(Self { change, template, settings, host, wanted, request }))
    }

    /// Writes the record, without its request.
    #[inline(never)]
    pub fn render(
        &mut self,
        subject: &Subject,
        values: &mut Values,
        facts: &mut Facts,
    ) -> Result<(), ColumnFault> {
        let (template, mut written) = (self.template, 0);
        for &(offset, hole) in &template.holes {
            self.text(values.out(), written, offset);
            written = offset;
            match hole {
                // A key must not depend on what is fetched, even if a transform has made it of the row.
                _ if offset < template.value_start => fill(hole, subject, values, facts)?,
                Hole::Image(Side::After) => {
                    values.out().push(b'{');
                    self.fields(values)?;
                    json::close(values.out(), b'}');
                }
                Hole::ImageFields(Side::After) => self.fields(values)?,
                Hole::Notes => {
                    values.out().push(MARK);
                    values.unavailable(subject);
                    self.end_place(values.out(), Place::Flags);
                    facts.write_context(values.out());
                }
                _ => {
                    let place = self.place_of(hole);
                    values.out().extend(place.is_some().then_some(MARK));
                    fill(hole, subject, values, facts)?;
                    place.into_iter().for_each(|place| self.end_place(values.out(), place));
                }
            }
        }
        self.text(values.out(), written, template.text.len());
        Ok(())
    }

    /// Makes the request the last member of the record that `out` ends in.
    #[inline(never)]
    pub fn append_request(&self, out: &mut Vec<u8>) {
        out.pop();
        out.push(MARK);
        out.extend_from_slice(REQUEST_LABEL.as_bytes());
        write_json(out, &self.request);
        out.push(b'}');
    }

    fn wanted(&self, index: usize) -> Option<usize> {
        self.wanted.binary_search(&index).ok()
    }

    fn end_place(&mut self, out: &mut Vec<u8>, place: Place) {
        out.push(MARK);
        self.request.places.push(place);
    }

    fn place_of(&self, hole: Hole) -> Option<Place> {
        let index = single_column(hole, self.settings)?;
        let column = self.wanted(index)?;
        if let Hole::Omitted { .. } = hole {
            return Some(Place::Field(column));
        }
        let Hole::Payload { expansion: Expansion { keep_null_members, as_debezium }, .. } = hole else {
            return Some(Place::Value(column));
        };
        let is_embedded = self.change.plan.columns[index].codec.is_embedded();
        Some(Place::Payload { column, is_embedded, keep_null_members, as_debezium })
    }

    /// Writes a stretch of the template's constant text.
    fn text(&mut self, out: &mut Vec<u8>, mut start: usize, end: usize) {
        let (template, stretch) = (self.template, start..end);
        for text_place in template.places.iter().filter(|place| stretch.contains(&place.range.start)) {
            let place = match &text_place.kind {
                TextPlaceKind::Schema(index, schemas) => {
                    let Some(column) = self.wanted(*index) else { continue };
                    Place::Schema { column, schemas: schemas.clone() }
                }
                TextPlaceKind::FlagsSchema => Place::FlagsSchema,
                TextPlaceKind::FlagsHeader => Place::FlagsHeader,
            };
            out.extend_from_slice(&template.text[start..text_place.range.start]);
            out.push(MARK);
            out.extend_from_slice(&template.text[text_place.range.clone()]);
            self.end_place(out, place);
            start = text_place.range.end;
        }
        out.extend_from_slice(&template.text[start..end]);
    }

    /// Writes the new image's fields, each followed by a comma.
    fn fields(&mut self, values: &mut Values) -> Result<(), ColumnFault> {
        let change = self.change;
        for index in change.columns(Side::After, self.host) {
            let plan = &change.plan.columns[index];
            let is_left_out = self.settings.unavailable == UnavailableMode::Omit
                && change.value(Side::After, plan) == ColumnValue::Toasted;
            match self.wanted(index) {
                None => values.field(change, Side::After, index)?,
                Some(column) if is_left_out => {
                    values.field(change, Side::After, index)?;
                    // The comma stays last, since the end of the object takes its place.
                    let comma = values.out().pop_if(|last| *last == b',');
                    values.out().push(MARK);
                    self.end_place(values.out(), Place::Field(column));
                    values.out().extend(comma);
                }
                Some(column) => {
                    plan.label.write(values.out());
                    values.out().push(MARK);
                    values.column(change, Side::After, index, true)?;
                    self.end_place(values.out(), Place::Value(column));
                    values.out().push(b',');
                }
            }
        }
        Ok(())
    }
}

/// Gives the column whose new value alone fills a hole, unless the hole decides its own schema.
fn single_column(hole: Hole, settings: &Settings) -> Option<usize> {
    match hole {
        Hole::Column { side: Side::After, index, masked: true } => Some(index),
        Hole::Omitted { index, is_fetchable: true, .. } => Some(index),
        Hole::Payload { index, .. } if !settings.value_schemas => Some(index),
        _ => None,
    }
}

/// Says for each column whether the record has a place for its new value.
fn shown_columns(change: &Change, template: &Template, settings: &Settings, host: &dyn Host) -> Vec<bool> {
    let mut shown = vec![false; change.plan.columns.len()];
    for &(_, hole) in template.holes.iter().filter(|(offset, _)| *offset >= template.value_start) {
        if let Hole::Image(Side::After) | Hole::ImageFields(Side::After) = hole {
            change.columns(Side::After, host).for_each(|index| shown[index] = true);
        } else if let Some(index) = single_column(hole, settings) {
            shown[index] = true;
        }
    }
    shown
}
