//! Any user can write a logical message with any bytes. None may stop a read, break its JSON or pass for a chunk
//! of a backfill.

#![no_main]

use std::rc::Rc;

use wal2cdc_core::chunk::{Chunk, NONCE_LEN, Seal};
use wal2cdc_core::encode::{CONTEXT_PREFIX, Message, Position, Row};
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_fuzz::{outbox_row, outbox_table, transaction};

const PREFIXES: [&str; 4] = [CONTEXT_PREFIX, "wal2cdc.heartbeat", "outbox", "other"];
const OPTIONS: [&str; 3] = [
    r#"{"outbox.prefix": "outbox", "message.prefix.include.list": "other", "heartbeat.interval.ms": 1}"#,
    r#"{"outbox.prefix": "outbox", "format": "record", "outbox.table.expand.json.payload": true}"#,
    r#"{"outbox.prefix": "outbox", "format": "record", "outbox.table.expand.json.payload": true,
        "defaults": "debezium", "schemas.enable": true, "source.position": true}"#,
];

thread_local! {
    static SETTINGS: [Rc<Settings>; 3] =
        OPTIONS.map(|options| Rc::new(Settings::resolve(&Given::from_json(options).unwrap(), "feed").unwrap()));
}

fn read_as_message(settings: &Rc<Settings>, message: Message) {
    transaction(settings, |encoder, io| {
        encoder.message(message, Position::default(), io)?;
        let plan = PreparedPlan::compile(&outbox_table(), settings, io.host)?;
        encoder.insert(&plan, Row::Heap(&outbox_row("1")), Position::default(), io)
    })
    .unwrap();
}

/// Behind the seal, a row that does not fit its table may be refused, but never with a panic.
fn read_as_chunk(settings: &Rc<Settings>, content: &[u8]) {
    let seal = Seal::new("feed", b"secret", b"secret");
    assert!(seal.open(content, 7).is_none());
    assert!(seal.open(&[b"feed\0", content].concat(), 7).is_none());

    let mut chunk = Chunk::new(1);
    chunk.push(content);
    let opened = seal.open(&seal.close(&chunk, 7, [0; NONCE_LEN]).unwrap(), 7).unwrap();
    assert!(opened.tuples().eq([content]));
    let _ = transaction(settings, |encoder, io| {
        let plan = PreparedPlan::compile(&outbox_table(), settings, io.host)?;
        encoder.read(&plan, Row::Heap(content), "incremental", Position::default(), io)
    });
}

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    SETTINGS.with(|all| {
        for settings in all {
            for prefix in PREFIXES {
                read_as_message(settings, Message { prefix, content, transactional: true });
            }
        }
        read_as_message(&all[0], Message { prefix: "outbox", content, transactional: false });
        read_as_chunk(&all[0], content);
    });
});
