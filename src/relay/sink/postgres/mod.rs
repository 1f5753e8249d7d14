//! Keeps a copy of the captured tables in another PostgreSQL database.
//!
//! `stream` applies changes in sets. `schema` makes and alters tables and types. `rows` loads a table, or compares and
//! repairs it. `sync` does the last two at a cut, which is a place in the stream that a snapshot of the source shows.
//!
//! Whatever the stream cannot apply makes its table *due*. Its changes are then passed over, and nothing is committed,
//! until a sync has made it equal to the source's.

mod hiding;
mod rows;
mod schema;
mod session;
mod sink;
mod source;
mod state;
mod stream;
mod sync;
mod verify;

use std::time::Duration;

pub use self::rows::{Difference, Reading};
pub use self::sink::{Ahead, Open, PostgresSink};
pub use self::source::prepare_reading;
pub use self::sync::{Cut, Extent, StreamFacts};
pub use self::verify::Verifier;
use super::Destination;
use super::registry::{SinkConfig, SinkType};
use crate::error::{Error, Result};
use crate::postgres::{Database, Durability};

const PREFIX: &str = "sink.postgres.";
const DDL: &str = "sink.postgres.ddl";

pub const TYPE: SinkType = SinkType {
    name: "postgres",
    implied_by: Some("sink.postgres.hostname"),
    other_names: &[
        "sink.postgres.port",
        "sink.postgres.user",
        "sink.postgres.password",
        "sink.postgres.dbname",
    ],
    prefixes: &[PREFIX],
    has_exactly_once: true,
    takes_avro: true,
    stores_position: true,
    writes_lines: false,
    configure: |document, common| {
        let modes = [("safe", Ddl::Safe), ("all", Ddl::All), ("none", Ddl::None)];
        let ddl = document.keyword(DDL, &modes)?.unwrap_or(Ddl::Safe);
        let copy = Database::take_under(PREFIX, document, common.provider)?;
        if let Some(unknown) = document.take_prefixed(PREFIX).first() {
            return Err(Error::fatal(format!("unknown setting \"{}\"", unknown.key)).hint(
                "sink.postgres. takes ddl, and what database. takes, such as hostname, dbname and sslmode.",
            ));
        }
        Ok(Box::new(PostgresConfig {
            copy,
            source: common.source.clone(),
            ddl,
            durability: Durability::default(),
        }))
    },
};

/// What the sink may do to the copy's tables.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ddl {
    None,
    /// All but drop a table or a column.
    Safe,
    All,
}

#[derive(Clone)]
struct PostgresConfig {
    copy: Database,
    source: Database,
    ddl: Ddl,
    /// Set each time that the sink is opened.
    durability: Durability,
}

impl SinkConfig for PostgresConfig {
    fn build(&self) -> Result<Destination> {
        Ok(Destination::of_copy(PostgresSink::new(self.clone())))
    }

    fn is_copy(&self) -> bool {
        true
    }

    fn transaction_timeout(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }
}
