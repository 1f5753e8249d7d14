//! What unit tests need in place of a server: a host, tables, rows, and an encoder whose output is parsed.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;

use crate::encode::{Encoder, Io, MessageSink, Position, RowValues, Transaction};
use crate::error::{Error, Result};
use crate::host::{Encoding, Host};
use crate::model::{
    Attribute, Column, Generated, Identity, Storage, Table, TableName, TextOutput, Type, TypeKind,
};
use crate::options::{Given, Settings};
use crate::template::PreparedPlan;

pub const VARLENA: Storage = Storage { length: None, align: 4 };
pub const AT: Position = Position { lsn: 80, xid: Some(9) };

/// A host of a UTF-8 database in which nothing is compressed. It keeps the warnings' messages.
#[derive(Default)]
pub struct TestHost {
    pub warnings: RefCell<Vec<String>>,
}

impl Host for TestHost {
    fn encoding(&self) -> Encoding {
        Encoding::Utf8
    }

    fn unpacked_len(&self, _: &[u8]) -> usize {
        panic!("nothing is packed")
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self)
    }

    fn unpack<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        panic!("nothing is packed")
    }

    fn text_of(&self, _: &TextOutput, _: &[u8]) -> &[u8] {
        b"printed"
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        panic!("the text is UTF-8")
    }

    fn now(&self) -> i64 {
        1_700_000_000_000_000
    }

    fn warn(&self, warning: &Error) {
        self.warnings.borrow_mut().push(warning.message.clone());
    }
}

pub fn bytes(digits: &str) -> Vec<u8> {
    hex::decode(digits.replace(' ', "")).unwrap()
}

pub fn settings(options: &str) -> Settings {
    Settings::resolve(&Given::from_json(options).unwrap(), "shop").unwrap()
}

pub fn fixed(length: u8) -> Storage {
    Storage { length: Some(length.into()), align: length }
}

/// Makes `public.orders`, whose first column is its primary key and its replica identity.
pub fn table(columns: &[(&str, TypeKind)]) -> Table {
    let mut table = Table {
        name: TableName { schema: "public".into(), table: "orders".into() },
        primary_key: vec![0],
        identity: Identity::Columns(vec![0]),
        ..Table::default()
    };
    for (position, (name, kind)) in columns.iter().enumerate() {
        let storage = match kind {
            TypeKind::Int4 => fixed(4),
            TypeKind::Int8 => fixed(8),
            _ => VARLENA,
        };
        table.layout.push(Attribute { storage, missing: None });
        table.columns.push(Column {
            name: name.to_string(),
            position,
            data_type: Type::plain(kind.clone()),
            not_null: position == 0,
            generated: Generated::No,
            default: None,
        });
    }
    table
}

/// Makes a row of an integer and texts.
pub fn row(id: i32, texts: &[&str]) -> RowValues {
    let mut row = RowValues::default();
    row.push(&id.to_le_bytes());
    texts.iter().for_each(|text| row.push(text.as_bytes()));
    row
}

impl MessageSink for Vec<String> {
    fn send(&mut self, message: &[u8], _: bool) {
        self.push(String::from_utf8(message.into()).unwrap());
    }
}

/// Encodes what `changes` gives as one transaction, and returns its messages.
pub fn messages(
    table: &Table,
    options: &str,
    changes: impl FnOnce(&mut Encoder, &PreparedPlan, &mut Io) -> Result<()>,
) -> Result<Vec<String>> {
    let (settings, host, mut sent) = (Rc::new(settings(options)), TestHost::default(), Vec::new());
    let plan = PreparedPlan::compile(table, &settings, &host)?;
    let mut encoder = Encoder::new(settings, "db", host.encoding());
    let io = &mut Io { host: &host, sink: &mut sent };
    encoder.begin(Transaction { xid: Some(9), commit_lsn: Some(96), commit_time: Some(5000), origin: None });
    changes(&mut encoder, &plan, io)?;
    encoder.commit(128, io)?;
    Ok(sent)
}

/// Like [`messages`], parsed.
pub fn records(
    table: &Table,
    options: &str,
    changes: impl FnOnce(&mut Encoder, &PreparedPlan, &mut Io) -> Result<()>,
) -> Vec<Value> {
    let sent = messages(table, options, changes).unwrap();
    sent.iter().map(|message| serde_json::from_str(message).unwrap()).collect()
}
