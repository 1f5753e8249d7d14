//! Opens the backfill chunks that are meant for a session's slot.

use wal2cdc_core::backfill::Marker;
use wal2cdc_core::chunk::{Chunk, Seal, is_addressed_to};
use wal2cdc_core::encode::{Encoder, Io, Position, Row};
use wal2cdc_core::error::Code;
use wal2cdc_core::host::Host;
use wal2cdc_core::{Error, Result, snapshot};

use super::capture::Capture;
use super::plans::Plans;
use crate::pg::catalog::relation::Relation;
use crate::pg::memory::MemoryContext;
use crate::pg::server::Server;

pub struct Chunks {
    slot: String,
    /// `None` for a slot that is no feed.
    seal: Option<Seal>,
    warned: bool,
}

impl Chunks {
    pub fn new(slot: &str, seal: Option<Seal>) -> Self {
        Self { slot: slot.to_owned(), seal, warned: false }
    }

    /// A forgery must neither block the slot nor flood the log.
    pub fn open(&mut self, message: &[u8], xid: u32, host: &dyn Host) -> Option<Chunk> {
        let chunk = self.seal.as_ref().and_then(|seal| seal.open(message, xid));
        if chunk.is_none()
            && is_addressed_to(&self.slot, message)
            && !std::mem::replace(&mut self.warned, true)
        {
            host.warn(&Error::new(
                Code::NotInRequiredState,
                format!("skipped a backfill chunk of transaction {xid} that was not sealed for feed \"{}\"", self.slot),
                "It is forged, or this reader started before the feed was made; then reconnect and backfill again.",
            ));
        }
        chunk
    }
}

/// Sends a chunk's rows, or its marker. Its transaction held a lock on the table, so the catalog as of the message
/// describes them.
pub fn send(
    chunk: &Chunk,
    at: Position,
    plans: &mut Plans,
    server: &Server,
    encoder: &mut Encoder,
    io: &mut Io,
) -> Result<()> {
    if let Some(marker) = Marker::from_chunk(chunk) {
        return send_marker(&marker, at, plans, server, encoder, io);
    }
    let send = |relation: &Relation| {
        let Capture::Planned(plan) = plans.get(relation, encoder.settings(), server)? else {
            server.warn_once(left_out(relation));
            return Ok(());
        };
        let (mut memory, mut host) = (MemoryContext::for_rows(), server.child());
        chunk.tuples().try_for_each(|tuple| {
            host.free_memory();
            let io = &mut Io { host: &host, sink: &mut *io.sink };
            memory.scope(|| match plan.takes_row(Row::Heap(tuple), encoder.settings(), io.host) {
                true => encoder.read(plan, Row::Heap(tuple), snapshot::INCREMENTAL, at, io),
                false => Ok(()),
            })
        })
    };
    Relation::with_open(chunk.table(), send).unwrap_or(Ok(()))
}

fn send_marker(
    marker: &Marker,
    at: Position,
    plans: &mut Plans,
    server: &Server,
    encoder: &mut Encoder,
    io: &mut Io,
) -> Result<()> {
    let settings = encoder.settings();
    if !settings.backfill_markers {
        return Ok(());
    }
    let mut names = |relation: &Relation| match plans.get(relation, settings, server)? {
        Capture::Planned(plan) => Ok(Some((plan.name.clone(), plan.partition.clone()))),
        _ => Ok(None),
    };
    let mut memory = MemoryContext::for_rows();
    let events =
        marker.events(|table| memory.scope(|| Relation::with_open(table, &mut names).unwrap_or(Ok(None))))?;
    events.iter().try_for_each(|event| encoder.marker(marker, event, at, io))
}

/// The table is named in the hint, so that there is one warning however many are left out.
fn left_out(relation: &Relation) -> Error {
    Error::new(
        Code::NotInRequiredState,
        "skipped rows that a backfill sent to this feed, because this reader's options leave their table out",
        format!(
            "The first such table is {}. To get its rows, read with options that capture it, and backfill it again.",
            relation.name(&mut Vec::new())
        ),
    )
}
