//! Any options are refused with a hint, or give JSON. The input is one `name=value` a line.

#![no_main]

use std::rc::Rc;

use wal2cdc_core::Result;
use wal2cdc_core::encode::{Position, Row};
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_fuzz::{outbox_row, outbox_table, transaction};

fn encode_under(options: &str) -> Result<()> {
    let pairs = options
        .lines()
        .map(|line| line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value))));
    let settings = Rc::new(Settings::resolve(&Given::from_pairs(pairs, false)?, "slot")?);
    let (table, old, new, at) = (outbox_table(), outbox_row("1"), outbox_row("2"), Position::default());
    transaction(&settings, |encoder, io| {
        settings.captures(&table.name, None, io.host)?;
        let plan = PreparedPlan::compile(&table, &settings, io.host)?;
        encoder.insert(&plan, Row::Heap(&old), at, io)?;
        encoder.update(&plan, Some(Row::Heap(&old)), Row::Heap(&old), at, io)?;
        encoder.update(&plan, Some(Row::Heap(&old)), Row::Heap(&new), at, io)?;
        encoder.delete(&plan, Some(Row::Heap(&new)), at, io)?;
        encoder.truncate(&plan, at, io)
    })
}

libfuzzer_sys::fuzz_target!(|options: &str| {
    if let Err(refusal) = encode_under(options) {
        assert!(!refusal.hint.is_empty(), "{refusal}");
    }
});
