//! What the transforms will make of a table's existing rows, which a backfill asks before it reads them.

use std::cell::Cell;

use super::{applies, apply};
use crate::error::Result;
use crate::host::Host;
use crate::options::{Settings, Transform};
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
