//! Publications as they were before a command.

use wal2cdc_core::schema_change::{Listing, PublicationDefinition, TableDefinition};

use super::CatalogView;
use crate::pg::catalog::publication::{Publication, table_entry};
use crate::pg::catalog::rows::{Index, Key, PgPublicationNamespace};
use crate::pg::compat;

/// `PublicationNamespacePnnspidPnpubidIndexId`, from 15 on.
const SCHEMAS: Index<PgPublicationNamespace> = Index::new(6239);

impl CatalogView<'_> {
    pub fn publication(self, name: &str) -> Option<PublicationDefinition> {
        let Publication { oid, all_tables, via_root, operations } = Publication::find(self.0, name)?;
        Some(PublicationDefinition { oid, all_tables, via_root, operations })
    }

    /// What a publication says of a table, if it names that or its schema. A schema's tables are published whole.
    pub fn listing(self, publication: u32, table: &TableDefinition) -> Option<Listing> {
        let keys = [Key::Oid(table.namespace), Key::Oid(publication)];
        if compat::PUBLISHED_SCHEMAS.is_some() && !self.0.collect(SCHEMAS, &keys, |_, _| Some(())).is_empty()
        {
            return Some(Listing::default());
        }
        let (row_filter, columns) = table_entry(self.0, publication, table.oid)?;
        Some(Listing {
            row_filter: row_filter.map(|filter| filter.text().into()),
            columns: columns.map(FromIterator::from_iter),
        })
    }
}
