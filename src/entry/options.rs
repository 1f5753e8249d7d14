//! The rows of the view `wal2cdc.options`.

use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern};
use wal2cdc_core::options::{OPTIONS, Preset};

type Text = &'static str;

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity)] // pgrx reads the columns off the signature.
fn option_table() -> TableIterator<
    'static,
    (
        name!(name, Text),
        name!(kind, String),
        name!(readable, Option<Text>),
        name!(debezium, Option<Text>),
        name!(flink, Option<Text>),
        name!(meaning, Text),
    ),
> {
    TableIterator::new(OPTIONS.iter().map(|spec| {
        let default = |preset| Some(spec.default(preset, false)).filter(|default| !default.is_empty());
        let [readable, debezium, flink] = [Preset::Readable, Preset::Debezium, Preset::Flink].map(default);
        (spec.name, spec.kind.describe(), readable, debezium, flink, spec.meaning)
    }))
}
