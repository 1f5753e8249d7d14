//! Sends many rows at once: by `COPY`, or as arrays for one statement.

use std::io;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use wal2cdc_core::BinaryFormat;

use super::{Connection, unexpected_message};
use crate::error::Result;

const TEXT_OID: u32 = 25;
const BINARY: i16 = 1;
/// The signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The size of a `COPY` message. The server reads each one whole.
const PIECE_BYTES: usize = 256 << 10;

/// An array for a statement's parameter, in the binary format, which needs no escapes. It begins as a `text[]`.
#[derive(Clone)]
pub struct BinaryArray {
    element_oid: u32,
    length: u32,
    elements: Vec<u8>,
}

impl Default for BinaryArray {
    fn default() -> Self {
        Self { element_oid: TEXT_OID, length: 0, elements: Vec::new() }
    }
}

impl BinaryArray {
    pub fn push(&mut self, text: Option<&[u8]>) {
        self.length += 1;
        write_field(text, BinaryFormat::Text, &mut self.elements);
    }

    /// Gives the texts as values of another type, if its format takes them all.
    pub fn converted(&self, element_oid: u32, format: BinaryFormat) -> Option<Self> {
        let (mut rest, mut elements) = (&self.elements[..], Vec::with_capacity(self.elements.len()));
        while let Some((length, after)) = rest.split_first_chunk() {
            rest = after;
            let text = usize::try_from(i32::from_be_bytes(*length)).ok().and_then(|it| rest.split_off(..it));
            write_field(text, format, &mut elements)?;
        }
        Some(Self { element_oid, length: self.length, elements })
    }

    fn write(&self, out: &mut BytesMut) {
        // One dimension that starts at 1, and may have nulls.
        out.extend([1, 1, self.element_oid, self.length, 1].map(u32::to_be_bytes).as_flattened());
        out.extend_from_slice(&self.elements);
    }
}

/// Appends a value behind its length, as binary arrays and rows have it. `None` if the format does not take its text.
fn write_field(text: Option<&[u8]>, format: BinaryFormat, out: &mut Vec<u8>) -> Option<()> {
    out.extend((-1i32).to_be_bytes());
    if let Some(text) = text {
        let start = out.len();
        format.write(text, out)?;
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Some(())
}

/// Gives the data for a binary `COPY`, if the columns' formats take all values.
pub fn binary_rows<'a>(
    formats: &[BinaryFormat],
    rows: impl Iterator<Item = impl Iterator<Item = Option<&'a [u8]>>>,
) -> Option<Vec<u8>> {
    let mut out = COPY_HEADER.to_vec();
    for row in rows {
        out.extend((formats.len() as i16).to_be_bytes());
        row.zip(formats).try_for_each(|(text, format)| write_field(text, *format, &mut out))?;
    }
    out.extend((-1i16).to_be_bytes());
    Some(out)
}

impl Connection {
    /// Runs a `COPY … FROM STDIN` on rows in the format that it names.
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
    pub fn execute_on(&mut self, sql: &str, arrays: &[BinaryArray]) -> Result<u64> {
        let write = |array: &BinaryArray, out: &mut BytesMut| {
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
