//! Once a table's plan and templates exist, a row allocates nothing.

use allocation_counter::measure;
use wal2cdc_core::Error;
use wal2cdc_core::encode::{Encoder, Io, MessageSink, Position, Row, Transaction};
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::{
    Attribute, Column, Generated, Identity, Storage, Table, TableName, TextOutput, Type, TypeKind,
};
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::template::PreparedPlan;

/// The common types must not need the server.
struct NoServer;

impl Host for NoServer {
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
        panic!("a common type called its output function")
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        panic!("the text is UTF-8")
    }

    fn now(&self) -> i64 {
        1_700_000_000_000_000
    }

    fn warn(&self, warning: &Error) {
        panic!("{warning}")
    }
}

#[derive(Default)]
struct Lines(usize);

impl MessageSink for Lines {
    fn send(&mut self, message: &[u8], _: bool) {
        self.0 += message.split(|&byte| byte == b'\n').count();
    }
}

/// Each column's type, whether it has a fixed length, and its stored value.
fn values(id: i64, status: &str) -> Vec<(TypeKind, bool, Vec<u8>)> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    // {"a": [true]}: an object of one key and one container, which is an array of one `true`.
    let document =
        [words(&[0x2000_0001, 1, 0x5000_000b]), b"a\0\0\0".into(), words(&[0x4000_0001, 0x3000_0000])]
            .concat();
    vec![
        (TypeKind::Int8, true, id.to_le_bytes().into()),
        (TypeKind::Text, false, status.into()),
        (TypeKind::Int4, true, 7i32.to_le_bytes().into()),
        (TypeKind::Bool, true, vec![1]),
        (TypeKind::Float8, true, 0.1f64.to_le_bytes().into()),
        // 12.50
        (
            TypeKind::Numeric,
            false,
            [0x8100u16, 12, 5000].iter().flat_map(|word| word.to_le_bytes()).collect(),
        ),
        (TypeKind::Uuid, true, vec![0xab; 16]),
        (TypeKind::Date, true, 9000i32.to_le_bytes().into()),
        (TypeKind::Timestamp, true, (1i64 << 49).to_le_bytes().into()),
        (TypeKind::TimestampTz, true, (1i64 << 49).to_le_bytes().into()),
        (TypeKind::Bytea, false, vec![0, 255]),
        (TypeKind::Json, false, br#"{"b": 1}"#.into()),
        (TypeKind::Jsonb, false, document),
    ]
}

fn table() -> Table {
    let mut table = Table {
        name: TableName { schema: "public".into(), table: "orders".into() },
        primary_key: vec![0],
        identity: Identity::Full,
        ..Table::default()
    };
    for (position, (kind, is_fixed, value)) in values(0, "").into_iter().enumerate() {
        let storage = Storage { length: is_fixed.then_some(value.len() as u16), align: 1 };
        table.layout.push(Attribute { storage, missing: None });
        let (name, data_type) = (format!("column_{position}"), Type::plain(kind));
        table.columns.push(Column {
            name,
            position,
            data_type,
            not_null: false,
            generated: Generated::No,
            default: None,
        });
    }
    table
}

/// A heap tuple with no nulls and one-byte varlena headers.
fn tuple(id: i64, status: &str) -> Vec<u8> {
    let values = values(id, status);
    let mut tuple = vec![0; 24];
    (tuple[18], tuple[22]) = (values.len() as u8, 24);
    for (_, is_fixed, value) in values {
        tuple.extend((!is_fixed).then_some((value.len() as u8 + 1) << 1 | 1));
        tuple.extend(value);
    }
    tuple
}

#[test]
fn rows_allocate_nothing() {
    const TRANSACTIONS: usize = 50;
    let (old, new, moved) = (tuple(1, "pending"), tuple(1, "\"shipped\"\n"), tuple(2, "pending"));
    for options in [
        "{}",
        r#"{"batch.bytes": 65536, "json.handling.mode": "embed"}"#,
        r#"{"before.image": "changed", "after.image": "changed", "skip.messages.without.change": true}"#,
        r#"{"defaults": "debezium", "format": "record", "record.position": true}"#,
        r#"{"defaults": "debezium", "format": "record", "schemas.enable": true}"#,
        r#"{"flatten": true, "flatten.add.fields": "op,lsn", "flatten.route.by.field": "column_2"}"#,
    ] {
        let settings = Settings::resolve(&Given::from_json(options).unwrap(), "slot").unwrap();
        let plan = PreparedPlan::compile(&table(), &settings, &NoServer).unwrap();
        let mut encoder = Encoder::new(settings.into(), "shop", Encoding::Utf8);
        let mut lines = Lines::default();
        let mut transaction = || {
            let (io, at) =
                (&mut Io { host: &NoServer, sink: &mut lines }, Position { lsn: 80, xid: Some(9) });
            encoder.begin(Transaction {
                xid: Some(9),
                commit_lsn: Some(96),
                commit_time: Some(0),
                origin: None,
            });
            encoder.insert(&plan, Row::Heap(&old), at, io).unwrap();
            encoder.update(&plan, Some(Row::Heap(&old)), Row::Heap(&new), at, io).unwrap();
            encoder.update(&plan, Some(Row::Heap(&new)), Row::Heap(&moved), at, io).unwrap();
            encoder.delete(&plan, Some(Row::Heap(&moved)), at, io).unwrap();
            encoder.commit(128, io).unwrap();
        };
        assert!(measure(&mut transaction).count_total > 0, "the counter sees the templates being made");
        assert_eq!(measure(|| (1..TRANSACTIONS).for_each(|_| transaction())).count_total, 0, "{options}");
        assert!(lines.0 >= 5 * TRANSACTIONS, "{options}");
    }
}
