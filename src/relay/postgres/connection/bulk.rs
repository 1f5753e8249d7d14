//! Sends many rows at once: by `COPY`, or as arrays for one statement.

use std::io;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::{Connection, unexpected_message};
use crate::error::Result;

const TEXT_OID: u32 = 25;
const BINARY: i16 = 1;
/// The size of a `COPY` message. The server reads each one whole.
const PIECE_BYTES: usize = 256 << 10;

/// A `text[]` in the binary format, which needs no escapes.
#[derive(Clone, Default)]
pub struct TextArray {
    length: u32,
    elements: Vec<u8>,
}

impl TextArray {
    pub fn push(&mut self, value: Option<&[u8]>) {
        self.length += 1;
        self.elements.extend(value.map_or(-1, |text| text.len() as i32).to_be_bytes());
        self.elements.extend_from_slice(value.unwrap_or_default());
    }

    fn write(&self, out: &mut BytesMut) {
        // One dimension that starts at 1, and may have nulls.
        out.extend([1, 1, TEXT_OID, self.length, 1].map(u32::to_be_bytes).as_flattened());
        out.extend_from_slice(&self.elements);
    }
}

impl Connection {
    /// Runs a `COPY … FROM STDIN` on rows in its text format.
    pub fn copy_in(&mut self, sql: &str, rows: &[u8]) -> Result<()> {
        self.start_query(sql)?;
        while !matches!(self.receive()?, Message::CopyInResponse(_)) {}
        for piece in rows.chunks(PIECE_BYTES) {
            self.send(|out| frontend::CopyData::new(piece).map(|data| data.write(out)))?;
        }
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.all_rows().map(drop)
    }

    /// Runs one statement whose parameters are arrays, and gives the number of rows that it has changed or selected.
    pub fn execute_on(&mut self, sql: &str, arrays: &[TextArray]) -> Result<u64> {
        let write = |array: &TextArray, out: &mut BytesMut| {
            array.write(out);
            Ok(IsNull::No)
        };
        self.start(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::bind("", "", [BINARY], arrays, write, [], out)
                .map_err(|_| io::Error::other("the rows are too large"))?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })?;
        let mut count = None;
        loop {
            match self.receive()? {
                Message::CommandComplete(body) => {
                    count = body.tag().ok().and_then(|tag| tag.rsplit(' ').next()?.parse().ok());
                }
                Message::ReadyForQuery(_) => return count.ok_or_else(unexpected_message),
                _ => {}
            }
        }
    }
}
