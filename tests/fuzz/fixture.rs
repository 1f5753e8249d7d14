//! What the targets need in place of a server: a host, a table with a row, and a sink that insists on JSON.

use std::rc::Rc;

use serde_json::value::RawValue;
use wal2cdc_core::encode::{Encoder, Io, MessageSink, Transaction};
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::{
    Attribute, Column, Generated, Identity, Storage, Table, TableName, TextOutput, Type, TypeKind,
};
use wal2cdc_core::options::Settings;
use wal2cdc_core::{Error, Result};

const COLUMNS: [&str; 4] = ["id", "aggregatetype", "aggregateid", "payload"];

/// SQL_ASCII, the encoding that promises least about the bytes.
pub struct NoServer;

impl Host for NoServer {
    fn encoding(&self) -> Encoding {
        Encoding::Unchecked
    }

    fn unpacked_len(&self, packed: &[u8]) -> usize {
        packed.len()
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self)
    }

    fn unpack<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        b"unpacked"
    }

    fn text_of(&self, _: &TextOutput, _: &[u8]) -> &[u8] {
        b"text"
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        ("\u{fffd}".as_bytes(), true)
    }

    fn now(&self) -> i64 {
        0
    }

    fn warn(&self, _: &Error) {}
}

struct JsonOnly;

impl MessageSink for JsonOnly {
    fn send(&mut self, message: &[u8], _: bool) {
        for line in str::from_utf8(message).expect("UTF-8").split('\n') {
            if let Err(error) = serde_json::from_str::<&RawValue>(line) {
                panic!("{error}: {line}");
            }
        }
    }
}

/// Encodes what `write` gives as one transaction.
pub fn transaction(
    settings: &Rc<Settings>,
    write: impl FnOnce(&mut Encoder, &mut Io) -> Result<()>,
) -> Result<()> {
    let io = &mut Io { host: &NoServer, sink: &mut JsonOnly };
    let mut encoder = Encoder::new(Rc::clone(settings), "shop", NoServer.encoding());
    encoder.begin(Transaction { xid: Some(7), commit_lsn: Some(100), commit_time: Some(0), origin: None });
    write(&mut encoder, io)?;
    encoder.commit(200, io).map(drop)
}

pub fn outbox_table() -> Table {
    let column = |(position, name): (usize, &&str)| Column {
        name: name.to_string(),
        position,
        data_type: Type::plain(TypeKind::Text),
        not_null: position == 0,
        generated: Generated::No,
        default: None,
    };
    Table {
        name: TableName { schema: "public".into(), table: "outbox".into() },
        layout: vec![Attribute { storage: Storage { length: None, align: 4 }, missing: None }; COLUMNS.len()],
        columns: COLUMNS.iter().enumerate().map(column).collect(),
        primary_key: vec![0],
        identity: Identity::Full,
        ..Table::default()
    }
}

/// A heap tuple of [`outbox_table`], with one-byte varlena headers.
pub fn outbox_row(id: &str) -> Vec<u8> {
    let mut tuple = vec![0; 24];
    (tuple[18], tuple[22]) = (COLUMNS.len() as u8, 24);
    for value in [id, "order", "\"é\"\n", r#"{"a": [1, null]}"#] {
        tuple.push(((value.len() as u8 + 1) << 1) | 1);
        tuple.extend(value.as_bytes());
    }
    tuple
}
