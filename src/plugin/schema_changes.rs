//! Finds the schema changes of the transactions being decoded, and hands them to the encoder.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wal2cdc_core::Result;
use wal2cdc_core::encode::{Encoder, Io, Position};
use wal2cdc_core::host::Host;
use wal2cdc_core::model::Type;
use wal2cdc_core::options::Settings;
use wal2cdc_core::schema_change::{
    Catalog, CatalogReader, ColumnDefinition, Listing, Notice, PublicationDefinition, TableDefinition,
    TypeDefinition, Watch,
};

use crate::pg::catalog::historic::{self, CatalogView, PresentTypes, Replayed};
use crate::pg::server::Server;

/// By transaction, since streamed ones take turns.
#[derive(Default)]
pub struct SchemaChanges {
    watches: FxHashMap<u32, WatchedTransaction>,
    current: u32,
}

#[derive(Default)]
struct WatchedTransaction {
    watch: Watch,
    /// How many invalidations the transaction had after its last block but one, and after its last.
    invalidations: [usize; 2],
}

impl SchemaChanges {
    /// The transaction whose changes come next.
    pub fn enter(&mut self, xid: u32) {
        self.current = xid;
    }

    /// At the transaction's end; and after a savepoint's rollback, so that its changes are announced anew.
    pub fn forget(&mut self) {
        self.watches.remove(&self.current);
    }

    pub fn before_row(&mut self, table: u32, settings: &Settings, server: &Server) -> Result<Vec<Notice>> {
        match historic::current_command() {
            0 => Ok(Vec::new()),
            now => self.watches.entry(self.current).or_default().watch.before_row(
                CatalogReader { catalog: &HistoricCatalog(server), settings, host: server },
                table,
                now,
            ),
        }
    }

    /// At the end of a transaction, or of a streamed block of it.
    pub fn after_changes(
        &mut self,
        replayed: &Replayed,
        settings: &Settings,
        server: &Server,
    ) -> Result<Vec<Notice>> {
        let now = historic::current_command();
        if now == 0 {
            return Ok(Vec::new());
        }
        let reader = CatalogReader { catalog: &HistoricCatalog(server), settings, host: server };
        let publications = settings.publications.as_ref().map_or(&[][..], |wanted| &wanted.names);
        let WatchedTransaction { watch, invalidations } = self.watches.entry(self.current).or_default();
        if !replayed.in_progress() {
            return watch.catch_up(reader, &replayed.touched_relations(0, publications), now);
        }
        // The last block's tables are looked at again, since it may have ended in the middle of a command.
        let notices =
            watch.pause(reader, &replayed.touched_relations(invalidations[0], publications), now)?;
        *invalidations = [invalidations[1], replayed.invalidations()];
        Ok(notices)
    }
}

pub fn send(
    notices: &[Notice],
    at: Position,
    server: &Server,
    encoder: &mut Encoder,
    io: &mut Io,
) -> Result<()> {
    notices.iter().try_for_each(|notice| encoder.schema_change(notice, &PresentTypes(server), at, io))
}

/// The catalog under the snapshot of the transaction being decoded.
pub(super) struct HistoricCatalog<'a>(pub &'a Server);

impl HistoricCatalog<'_> {
    fn before(&self, command: u32) -> CatalogView<'static> {
        self.0.allow_cancel();
        CatalogView::before(command)
    }
}

impl Catalog for HistoricCatalog<'_> {
    fn namesake(&self, table: u32) -> Option<u32> {
        historic::former_namesake(table)
    }

    fn definition(&self, table: u32, command: u32) -> Option<TableDefinition> {
        self.before(command).definition(table)
    }

    fn storage(&self, table: u32, command: u32) -> Option<(u32, bool)> {
        self.before(command).storage(table)
    }

    fn type_definition(&self, oid: u32, command: u32) -> Option<TypeDefinition> {
        self.before(command).type_definition(oid)
    }

    fn present_type(&self, column: &ColumnDefinition) -> Option<Type> {
        historic::present_type(column)
    }

    fn publication(&self, name: &str, command: u32) -> Option<PublicationDefinition> {
        self.before(command).publication(name)
    }

    fn listing(&self, publication: u32, table: &TableDefinition, command: u32) -> Option<Listing> {
        self.before(command).listing(publication, table)
    }

    fn missing_values(&self, table: u32, command: u32) -> BTreeMap<i16, Vec<u8>> {
        self.before(command).missing_values(table)
    }

    fn default_expressions(&self, table: u32, command: u32) -> BTreeMap<i16, String> {
        self.before(command).default_expressions(table, self.0)
    }

    fn partition_key(&self, table: u32, command: u32) -> Vec<i16> {
        self.before(command).partition_key(table)
    }

    fn bound(&self, partition: u32, command: u32) -> Option<String> {
        self.before(command).bound(partition, self.0)
    }
}
