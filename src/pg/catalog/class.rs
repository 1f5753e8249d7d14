//! What `pg_class` says of a relation.

use pgrx::pg_sys::{self, FormData_pg_class, FormData_pg_namespace, NameData};
use wal2cdc_core::capture::{RelationKind, is_user_table};
use wal2cdc_core::model::TableName;

use super::rows::cached;
use crate::pg::encoding::name;

/// A copy of a relation's row.
#[derive(Clone, Copy)]
pub struct Class(pub(super) FormData_pg_class);

impl Class {
    /// Reads a relation's row, unless it is gone.
    pub fn of(relation: u32) -> Option<Self> {
        cached(relation).map(Self)
    }

    pub fn oid(&self) -> u32 {
        self.0.oid.into()
    }

    pub fn kind(&self) -> RelationKind {
        RelationKind::from_relkind(self.0.relkind as u8)
    }

    pub fn owner(&self) -> u32 {
        self.0.relowner.into()
    }

    pub fn is_partition(&self) -> bool {
        self.0.relispartition
    }

    /// Whether its changes are written to the WAL.
    pub fn is_logged(&self) -> bool {
        self.0.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
    }

    pub(super) fn is_user_table(&self) -> bool {
        is_user_table(self.oid(), self.kind(), self.0.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP)
    }

    pub(super) fn file(&self) -> u32 {
        self.0.relfilenode.into()
    }

    pub(super) fn schema(&self) -> u32 {
        self.0.relnamespace.into()
    }

    /// Its schema's name, in the database's encoding. Empty if the schema is gone.
    pub(super) fn schema_name(&self) -> NameData {
        cached(self.schema()).map(|schema: FormData_pg_namespace| schema.nspname).unwrap_or_default()
    }

    pub fn name(&self) -> TableName {
        TableName { schema: name(&self.schema_name()), table: name(&self.0.relname) }
    }
}
