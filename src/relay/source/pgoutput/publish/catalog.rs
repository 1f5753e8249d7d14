//! What the catalog says of tables and publications at one moment. Reading it locks no table.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_literal;
use wal2cdc_core::model::{Operations, TableName};

use crate::error::Result;
use crate::postgres::{Connection, Row};

#[derive(Default)]
pub struct PublicationCatalog {
    pub tables: BTreeMap<u32, Table>,
    pub publications: Vec<Publication>,
    /// The names of this database's slots.
    pub slots: Vec<String>,
    /// Whether a client has had a transaction from the relay's slot.
    pub slot_was_read: bool,
    /// Every transaction before this one has ended.
    pub oldest_xid: u64,
    /// No transaction has this id yet.
    pub next_xid: u64,
    /// Whether publications have `publish_generated_columns`.
    pub can_publish_generated: bool,
    pub is_standby: bool,
}

#[derive(Default)]
pub struct Table {
    pub oid: u32,
    pub name: TableName,
    pub parent: Option<u32>,
    pub is_partition: bool,
    pub is_partitioned: bool,
    pub is_unlogged: bool,
    /// Whether it has a primary key that can be a replica identity.
    pub has_key: bool,
    /// Whether it has a replica identity that a publication can send.
    pub has_identity: bool,
    /// Whether that has a stored generated column, on a server that can publish those.
    pub has_generated_identity: bool,
    /// Whether the relay's role has its owner's rights.
    pub is_owned: bool,
}

#[derive(Clone, Default)]
pub struct Publication {
    pub name: String,
    pub operations: Operations,
    pub has_all_tables: bool,
    pub schemas: Vec<String>,
    /// By the table's oid.
    pub entries: BTreeMap<u32, PublishedTable>,
    pub via_root: bool,
    pub has_generated_columns: bool,
    pub is_owned: bool,
    pub comment: String,
    /// Whether the comment is older than all that the relay's slot has yet to decode.
    pub comment_precedes_slot: bool,
}

/// A table that a publication lists.
#[derive(Clone, Copy, Default)]
pub struct PublishedTable {
    pub oid: u32,
    /// The transaction that added it.
    pub xid: u64,
    /// Whether it has a column list or a row filter.
    pub is_narrowed: bool,
}

const TABLES: &str = "
    SELECT c.oid, n.nspname, c.relname, h.inhparent, c.relispartition, c.relkind = 'p', c.relpersistence = 'u',
           k.indrelid IS NOT NULL,
           (c.relreplident = 'f' OR i.indrelid IS NOT NULL) AND 'v' <> ALL (g.kinds), 's' = ANY (g.kinds),
           pg_has_role(c.relowner, 'USAGE')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_inherits h ON h.inhrelid = c.oid AND h.inhseqno = 1
    LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indisprimary AND k.indimmediate AND k.indisvalid
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
        AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
    CROSS JOIN LATERAL (SELECT ARRAY(
        SELECT attgenerated::text FROM pg_attribute
        WHERE current_setting('server_version_num')::int >= 180000 AND attrelid = c.oid AND attgenerated <> ''
          AND NOT attisdropped AND (c.relreplident = 'f' OR attnum = ANY (i.indkey))) AS kinds) g
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384";

const FIRST_WITH_SCHEMAS: u32 = 150_000;
const FIRST_WITH_GENERATED_COLUMNS: u32 = 180_000;

/// Runs `work` in a read-only transaction with one snapshot, in which names mean the built-in objects.
pub fn reading<T>(connection: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    let outcome = connection
        .execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL search_path = pg_catalog, pg_temp; \
             SET LOCAL jit = off; SET LOCAL statement_timeout = '1min'",
        )
        .and_then(|()| work(connection));
    let ended = connection.execute("ROLLBACK");
    outcome.and_then(|value| ended.map(|()| value))
}

impl PublicationCatalog {
    pub fn read(connection: &mut Connection, slot: &str) -> Result<Self> {
        reading(connection, |connection| {
            let mut catalog = Self::read_publications(connection, slot)?;
            for row in connection.query(TABLES)? {
                let table = Table::of(&row)?;
                catalog.tables.insert(table.oid, table);
            }
            Ok(catalog)
        })
    }

    /// Reads all but the tables.
    pub fn read_without_tables(connection: &mut Connection, slot: &str) -> Result<Self> {
        reading(connection, |connection| Self::read_publications(connection, slot))
    }

    fn read_publications(connection: &mut Connection, slot: &str) -> Result<Self> {
        let slot = escape_literal(slot);
        let state = connection.query_one(&format!(
            "SELECT oldest, oldest::text::int8 + age(oldest::xid), current_setting('server_version_num'), \
                    pg_is_in_recovery(), \
                    EXISTS (SELECT FROM pg_stat_replication_slots WHERE slot_name = {slot} AND total_txns > 0) \
             FROM pg_snapshot_xmin(pg_current_snapshot()) oldest"
        ))?;
        let (next_xid, version): (u64, u32) = (state.get(1)?, state.get(2)?);
        let mut publications = BTreeMap::new();
        for row in connection.query(&format!(
            "SELECT p.oid, pubname, pubinsert, pubupdate, pubdelete, pubtruncate, puballtables, pubviaroot, \
                    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false), pg_has_role(pubowner, 'USAGE'), \
                    coalesce(description, ''), coalesce(age(d.xmin) > \
                      (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = {slot}), false) \
             FROM pg_publication p LEFT JOIN pg_description d ON (objoid, classoid) = (p.oid, p.tableoid)"
        ))? {
            publications.insert(row.get::<u32>(0)?, Publication::of(&row)?);
        }
        let has_schemas = version >= FIRST_WITH_SCHEMAS;
        let is_narrowed = if has_schemas { "prqual IS NOT NULL OR prattrs IS NOT NULL" } else { "false" };
        for row in connection.query(&format!(
            "SELECT prpubid, prrelid, oid, greatest({next_xid}::int8 - age(xmin), 0), {is_narrowed} \
             FROM pg_publication_rel"
        ))? {
            if let Some(publication) = publications.get_mut(&row.get(0)?) {
                let entry = PublishedTable { oid: row.get(2)?, xid: row.get(3)?, is_narrowed: row.get(4)? };
                publication.entries.insert(row.get(1)?, entry);
            }
        }
        let schemas =
            "SELECT pnpubid, nspname FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid";
        for row in if has_schemas { connection.query(schemas)? } else { Vec::new() } {
            if let Some(publication) = publications.get_mut(&row.get(0)?) {
                publication.schemas.push(row.get(1)?);
            }
        }
        let slots = connection
            .query("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")?;
        Ok(Self {
            tables: BTreeMap::new(),
            publications: publications.into_values().collect(),
            slots: slots.iter().map(|row| row.get(0)).collect::<Result<_>>()?,
            slot_was_read: state.get(4)?,
            oldest_xid: state.get(0)?,
            next_xid,
            can_publish_generated: version >= FIRST_WITH_GENERATED_COLUMNS,
            is_standby: state.get(3)?,
        })
    }

    pub fn publication(&self, name: &str) -> Option<&Publication> {
        self.publications.iter().find(|publication| publication.name == name)
    }

    pub fn has_slot(&self, name: &str) -> bool {
        self.slots.iter().any(|slot| slot == name)
    }

    /// Gives the table, its first parent, and so on up to the root.
    pub fn lineage<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Table> {
        std::iter::successors(Some(table), |table| self.tables.get(&table.parent?))
    }

    /// Gives the tables by which a publication can have this one: itself, and those that it is a partition of.
    pub fn partition_lineage<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Table> {
        self.lineage(table).take(if table.is_partition { usize::MAX } else { 1 })
    }

    /// Whether a publication has a table, in whichever way.
    pub fn is_published(&self, table: &Table, publication: &Publication) -> bool {
        self.partition_lineage(table).any(|level| publication.has(level))
    }

    /// Whether a publication has a table with a column list or a row filter.
    pub fn is_narrowed(&self, table: &Table, publication: &Publication) -> bool {
        let mut entries = self.partition_lineage(table).filter_map(|it| publication.entries.get(&it.oid));
        entries.any(|entry| entry.is_narrowed)
    }
}

impl Table {
    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            oid: row.get(0)?,
            name: TableName { schema: row.get(1)?, table: row.get(2)? },
            parent: row.get(3)?,
            is_partition: row.get(4)?,
            is_partitioned: row.get(5)?,
            is_unlogged: row.get(6)?,
            has_key: row.get(7)?,
            has_identity: row.get(8)?,
            has_generated_identity: row.get(9)?,
            is_owned: row.get(10)?,
        })
    }

    /// Whether its UPDATE and DELETE work while this publication sends them.
    pub fn can_be_changed_in(&self, publication: &Publication) -> bool {
        self.has_identity && (!self.has_generated_identity || publication.has_generated_columns)
    }
}

impl Publication {
    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.get(1)?,
            operations: Operations {
                create: row.get(2)?,
                update: row.get(3)?,
                delete: row.get(4)?,
                truncate: row.get(5)?,
            },
            has_all_tables: row.get(6)?,
            via_root: row.get(7)?,
            has_generated_columns: row.get(8)?,
            is_owned: row.get(9)?,
            comment: row.get(10)?,
            comment_precedes_slot: row.get(11)?,
            ..Self::default()
        })
    }

    /// Whether it has this very table, whatever is above it.
    pub fn has(&self, table: &Table) -> bool {
        self.has_unlisted(table) || self.entries.contains_key(&table.oid)
    }

    /// Whether it has a table by its schema or with all tables.
    pub fn has_unlisted(&self, table: &Table) -> bool {
        self.has_all_tables || self.schemas.contains(&table.name.schema)
    }

    /// Whether it sends updates or deletes, which the server refuses on a table without a replica identity.
    pub fn needs_identity(&self) -> bool {
        self.operations.update || self.operations.delete
    }
}
