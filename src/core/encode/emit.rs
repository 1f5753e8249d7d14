//! Turns a subject into a finished record in the outgoing buffer.

use std::rc::Rc;

use super::change::Change;
use super::facts::{Facts, Stamps};
use super::outgoing::Outgoing;
use super::render::{MarkedRecord, answer, render};
use super::subject::Subject;
use super::transaction::{Transaction, TransactionState};
use super::values::{ColumnFault, ValueBuffers, Values};
use super::{Io, oversize, shard, variant};
use crate::error::{Error, Fault, Result};
use crate::host::Host;
use crate::options::{Settings, Shard};
use crate::record::{RecordKind, Side, Variant};
use crate::template::{Template, TemplateCache};

/// Finds each record's template and fills it. It keeps only caches and buffers.
pub struct Emitter {
    settings: Rc<Settings>,
    templates: TemplateCache,
    buffers: ValueBuffers,
    stamps: Stamps,
}

/// The transaction that a record belongs to, and the buffer that it goes into.
pub struct RecordBuffer<'a> {
    pub transaction: &'a Transaction,
    pub state: &'a mut TransactionState,
    pub outgoing: &'a mut Outgoing,
}

/// Why one try at a record failed.
enum EmitError {
    Value(ColumnFault),
    Template(Error),
    /// It lists what it lacks, and its schema has no such list.
    UndescribedGaps,
}

impl Emitter {
    pub fn new(settings: Rc<Settings>, database: &str) -> Self {
        Self {
            templates: TemplateCache::new(Rc::clone(&settings), database),
            settings,
            buffers: ValueBuffers::default(),
            stamps: Stamps::default(),
        }
    }

    /// Writes a record, and returns whether there is one: a transform may drop it. Only events take an ordinal.
    ///
    /// The tries are bounded: one asks for a schema with gaps, and each other follows the loss of a value.
    pub fn emit(
        &mut self,
        subject: &Subject,
        is_event: bool,
        to: &mut RecordBuffer,
        io: &mut Io,
    ) -> Result<bool> {
        if self.settings.reselect.as_ref().is_some_and(|reselect| reselect.option.answers)
            && let (RecordKind::Read, Some(change)) = (subject.kind, subject.change)
        {
            to.outgoing.begin_record(is_event, io.sink);
            answer(to.outgoing.draft().0, change, &mut self.buffers, &self.settings, io.host);
            to.outgoing.end_record();
            return Ok(true);
        }
        let (mut largest, mut has_gaps) = (None, false);
        loop {
            match self.try_emit(subject, is_event, has_gaps, to, io) {
                Ok(sent) => return Ok(sent),
                Err(EmitError::Template(error)) => return Err(error),
                Err(EmitError::UndescribedGaps) => has_gaps = true,
                Err(EmitError::Value(ColumnFault { fault: Fault::TooBig, .. })) => {
                    let (out, settings) = (to.outgoing.draft().0, &*self.settings);
                    let mut values = Values::new(out, &mut self.buffers, subject.change, settings, io.host);
                    oversize::shrink(subject, &mut largest, &mut values, settings, io.host)?
                }
                Err(EmitError::Value(failure)) => return Err(describe(failure, subject)),
            }
            io.host.allow_cancel();
        }
    }

    #[inline]
    fn try_emit(
        &mut self,
        subject: &Subject,
        is_event: bool,
        has_gaps: bool,
        to: &mut RecordBuffer,
        io: &mut Io,
    ) -> Result<bool, EmitError> {
        let usual = subject.change.filter(|_| !has_gaps);
        let found;
        let template = match usual.and_then(|change| change.plan.fixed_template(subject.kind)) {
            Some(template) => template,
            None => {
                found = self.find_template(subject, has_gaps, to.outgoing.draft().0, io.host)?;
                found.as_deref()
            }
        };
        let Some(template) = template else { return Ok(false) };

        to.outgoing.begin_record(is_event, io.sink);
        to.state.events += u64::from(is_event);
        to.state.records += 1;
        let (out, marks) = to.outgoing.draft();
        let mut values = Values::new(out, &mut self.buffers, subject.change, &self.settings, io.host)
            .with_notes(template.has_notes);
        let mut facts = Facts::new(to.transaction, to.state, &mut self.stamps, marks, io.host);
        let mut marked = match self.settings.reselect {
            None => None,
            Some(_) => MarkedRecord::new(subject, template, to.transaction, &self.settings, io.host),
        };
        let rendered = match &mut marked {
            None => render(template, subject, &mut values, &mut facts),
            Some(marked) => marked.render(subject, &mut values, &mut facts),
        };
        let needs_gaps = template.schema_omits_gaps && !has_gaps && values.is_incomplete(subject);
        let error = match rendered {
            Err(failure) => EmitError::Value(failure),
            Ok(())
                if subject.kind.is_limited() && to.outgoing.record_len() > self.settings.max_event_bytes =>
            {
                EmitError::Value(ColumnFault { fault: Fault::TooBig, column: None })
            }
            Ok(()) if needs_gaps => EmitError::UndescribedGaps,
            Ok(()) => {
                if let Some(marked) = marked {
                    marked.append_request(to.outgoing.record());
                }
                to.outgoing.end_record();
                return Ok(true);
            }
        };
        to.state.events -= u64::from(is_event);
        to.state.records -= 1;
        Err(error)
    }

    #[inline(never)]
    fn find_template(
        &mut self,
        subject: &Subject,
        has_gaps: bool,
        out: &mut Vec<u8>,
        host: &dyn Host,
    ) -> Result<Option<Rc<Template>>, EmitError> {
        let settings = &*self.settings;
        let mut values = Values::new(out, &mut self.buffers, subject.change, settings, host);
        let mut failed = None;
        let answer = |needs, variant: &mut Variant| {
            variant.has_gaps = has_gaps;
            let Some(change) = subject.change else { return Ok(()) };
            variant::answer(change, needs, variant, &mut values, settings, host)
                .map_err(|failure| describe(*failed.insert(failure), subject))
        };
        let plan = subject.change.map(|change| change.plan);
        let found = self.templates.find(plan, subject.custom, subject.kind, host, answer);
        found.map_err(|error| failed.map_or(EmitError::Template(error), EmitError::Value))
    }

    /// Whether the shard has the key on this side of the change. `out` is left as it was.
    pub fn has_key(
        &mut self,
        shard: Shard,
        change: &Change,
        side: Side,
        out: &mut Vec<u8>,
        host: &dyn Host,
    ) -> bool {
        shard::has_key(
            shard,
            change,
            side,
            &mut Values::new(out, &mut self.buffers, Some(change), &self.settings, host),
        )
    }

    /// Whether a column's old and new values give different JSON. `out` is left as it was.
    pub fn shows_change(
        &mut self,
        change: &Change,
        index: usize,
        masked: bool,
        out: &mut Vec<u8>,
        host: &dyn Host,
    ) -> bool {
        Values::new(out, &mut self.buffers, Some(change), &self.settings, host)
            .trial(|values| values.shows_change(change, index, masked))
    }
}

fn describe(failure: ColumnFault, subject: &Subject) -> Error {
    let column = subject.change.zip(failure.column).map(|(change, index)| change.plan.describe_column(index));
    failure.fault.at(column.as_deref().unwrap_or("a record"))
}
