//! Today's catalog, as any role can read it over an ordinary connection.

mod names;
mod session;
mod snapshot;
mod table;
mod types;

use serde::de::DeserializeOwned;
use wal2cdc_core::host::Encoding;

pub use self::names::NameWatch;
pub use self::session::{CatalogSession, CatalogWatch};
pub use self::snapshot::CatalogSnapshot;
pub use self::table::{Ancestor, Attribute, ListedTable, TableFacts, TableQuery};
pub use self::types::{Parts, Types};
use crate::error::{Error, Result};
use crate::postgres::{Connection, text_settings};

/// What does not differ between a database's tables.
#[derive(Clone)]
pub struct DatabaseFacts {
    pub name: String,
    pub encoding: Encoding,
    /// As `server_version_num` gives it.
    pub version: u32,
    /// The decimal places of its currency.
    pub money_scale: i32,
}

impl DatabaseFacts {
    /// Reads them. The connection must still have its own `lc_monetary`.
    pub fn read(connection: &mut Connection) -> Result<Self> {
        let row = connection.query_one(
            "SELECT pg_catalog.current_database(), pg_catalog.getdatabaseencoding(), \
             pg_catalog.current_setting('server_version_num'), \
             pg_catalog.scale(1::pg_catalog.money::pg_catalog.numeric)",
        )?;
        let encoding = match row.get::<&[u8]>(1)? {
            b"UTF8" => Encoding::Utf8,
            b"SQL_ASCII" => Encoding::Unchecked,
            _ => Encoding::Other,
        };
        let money_scale = row.get::<u32>(3)?.cast_signed();
        Ok(Self { name: row.get(0)?, encoding, version: row.get(2)?, money_scale })
    }
}

/// A connection in an open transaction, under the text settings.
pub struct Catalog<'a>(&'a mut Connection);

impl<'a> Catalog<'a> {
    /// Changes the settings until the transaction or the savepoint ends.
    pub fn new(connection: &'a mut Connection, encoding: Encoding) -> Result<Self> {
        connection.execute(&format!("{} SET LOCAL jit = off", text_settings("LOCAL", encoding)))?;
        Ok(Self(connection))
    }

    /// Reads each row of a query into the fields of the same names.
    fn rows<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.0.query(&format!("SELECT to_json(found) FROM ({sql}) found"))?;
        let unreadable = |cause| Error::fatal(format!("cannot read PostgreSQL's catalog: {cause}"));
        rows.iter().map(|row| serde_json::from_str(&row.get::<String>(0)?).map_err(unreadable)).collect()
    }

    /// Names types with their modifiers, as SQL writes them.
    pub fn type_names(&mut self, types: &[(u32, i32)]) -> Result<Vec<String>> {
        let call = |(oid, modifier): &(u32, i32)| format!("format_type('{oid}', {modifier})");
        let calls = types.iter().map(call).collect::<Vec<_>>().join(", ");
        self.0
            .query(&format!("SELECT unnest(ARRAY[{calls}]::text[])"))?
            .iter()
            .map(|row| row.get(0))
            .collect()
    }
}
