//! What the stream and the table reader both work with.

use std::rc::Rc;

use wal2cdc_core::encode::Encoder;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{NamedColumns, Settings};

use super::catalog::{DatabaseFacts, TableQuery, Types};
use super::host::{RelayHost, Warnings};

pub struct Context {
    pub settings: Rc<Settings>,
    pub database: DatabaseFacts,
    /// Those that decide what is captured. Empty where the lists alone do.
    pub publications: Vec<String>,
    /// Those that the slot is read with. Their column lists and row filters always hold.
    read_with: Vec<String>,
    pub rules: NamedColumns,
    pub host: RelayHost,
}

impl Context {
    pub fn new(
        settings: Settings,
        database: DatabaseFacts,
        publications: &[String],
        warnings: &Warnings,
    ) -> Self {
        Self {
            publications: if settings.publications.is_some() { publications.to_vec() } else { Vec::new() },
            read_with: publications.to_vec(),
            rules: NamedColumns::of(&settings),
            host: RelayHost::new(database.encoding, warnings),
            settings: Rc::new(settings),
            database,
        }
    }

    pub fn encoder(&self) -> Encoder {
        Encoder::new(Rc::clone(&self.settings), &self.database.name, self.database.encoding)
    }

    pub fn types(&self) -> Types {
        Types::new(self.database.money_scale, self.settings.has_schemas())
    }

    /// Whether pgoutput describes a schema's tables again after the schema has been renamed.
    pub fn announces_schemas(&self) -> bool {
        self.database.version >= 160_000
    }

    /// Takes into a table's name those parts of today's that can change without a word from pgoutput.
    pub fn unannounced_name(&self, known: &TableName, today: &TableName, is_partitioned: bool) -> TableName {
        let schema = if is_partitioned || !self.announces_schemas() { today } else { known }.schema.clone();
        TableName { schema, table: if is_partitioned { today } else { known }.table.clone() }
    }

    /// Asks for what a plan needs of a table.
    pub fn query(&self) -> TableQuery<'_> {
        TableQuery {
            version: self.database.version,
            publications: &self.read_with,
            defaults: self.settings.needs_defaults() || self.settings.schema_changes,
            row_filters: false,
        }
    }
}
