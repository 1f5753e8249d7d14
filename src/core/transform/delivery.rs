//! What the transforms will make of a table's existing rows, which a backfill asks before it reads them.

use std::cell::Cell;

use super::{applies, apply};
use crate::error::Result;
use crate::host::Host;
use crate::options::{Settings, Transform, TransformStep};
use crate::plan::Plan;
use crate::record::{RecordBuilder, RecordKind, Variant};

/// What the transforms make of a table's `r` events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Rows,
    /// Each row becomes a message, which its consumers would take for a new one.
    Outbox,
    Dropped,
}

impl Plan {
    pub fn delivery(&self, settings: &Settings, host: &dyn Host) -> Delivery {
        if settings.transforms.is_empty() {
            return Delivery::Rows;
        }
        let (variant, kind) = (&Variant::default(), RecordKind::Read);
        let builder = RecordBuilder {
            settings,
            database: "",
            host,
            plan: Some(self),
            kind,
            variant,
            needs: Cell::default(),
        };
        // The reader reports a transform that does not fit the table.
        follow(&builder).unwrap_or(Delivery::Rows)
    }

    /// Gives the columns that choose a row's shard: its key, or in an outbox the aggregate's. A key that the WAL lacks
    /// gives none, since a delete would not follow its row.
    pub(crate) fn choose_shard_key(&self, settings: &Settings, host: &dyn Host) -> Vec<usize> {
        if self.delivery(settings, host) != Delivery::Outbox {
            return if self.key_is_logged { self.key.clone() } else { Vec::new() };
        }
        let aggregate = |step: &TransformStep| match &step.transform {
            Transform::Outbox(outbox) => self.find(&outbox.key),
            _ => None,
        };
        settings.transforms.iter().find_map(aggregate).into_iter().collect()
    }
}

fn follow(builder: &RecordBuilder) -> Result<Delivery> {
    let mut record = builder.record();
    for step in &builder.settings.transforms {
        // From here on the topic depends on the row.
        if builder.needs.get().route.is_some() {
            break;
        }
        if !applies(step, builder, &record)? {
            continue;
        }
        if matches!(step.transform, Transform::Outbox(_)) && record.is_envelope {
            return Ok(Delivery::Outbox);
        }
        let Some(transformed) = apply(&step.transform, builder, record)? else {
            return Ok(Delivery::Dropped);
        };
        record = transformed;
    }
    Ok(Delivery::Rows)
}
