//! Open relations.
//!
//! Any look-up in the catalogs can rebuild an open relation's entry. So what is read of one is copied at once.

use std::ffi::CStr;

use pgrx::pg_sys::{self, FormData_pg_attribute, SysCacheIdentifier as Cache};
use wal2cdc_core::capture::RelationKind;
use wal2cdc_core::error::{Code, Error, Result};
use wal2cdc_core::model::{Attribute, TableName};

use super::class::Class;
use super::invalidation::Dependency;
use crate::pg::backend;
use crate::pg::encoding::{self, c_bytes};
use crate::pg::error::OrRaise;
use crate::pg::locks::Mode;
use crate::pg::memory::slice;
use crate::pg::nodes::StoredExpression;
use crate::pg::resource::Owned;
use crate::pg::tuple::Descriptor;

/// A relation that someone else holds open for `'a`.
pub struct Relation<'a>(Holder<'a>);

enum Holder<'a> {
    Server(pg_sys::Relation),
    Library(&'a Owned<pg_sys::Relation>),
}

/// A table that is open, and safe from DDL until it is released.
pub struct LockedTable(Owned<pg_sys::Relation>, Mode);

impl LockedTable {
    /// Waits for the lock. `None` for a table that is gone.
    pub(in crate::pg) fn open(table: u32, mode: Mode) -> Option<Self> {
        // SAFETY: it gives null for a table that is gone.
        let table = Owned::acquire(|| unsafe { pg_sys::try_table_open(table.into(), mode as _) });
        (!table.get().is_null()).then_some(Self(table, mode))
    }

    pub fn relation(&self) -> Relation<'_> {
        Relation(Holder::Library(&self.0))
    }

    /// Closes and unlocks the table. After an error the abort does this.
    pub fn release(self) {
        // SAFETY: it is open, and is not used again.
        unsafe { pg_sys::table_close(self.0.get(), self.1 as _) }
    }

    /// Closes the table, and keeps its lock until the transaction ends.
    pub(in crate::pg) fn close(self) {
        // SAFETY: it is open, and is not used again.
        unsafe { pg_sys::table_close(self.0.get(), pg_sys::NoLock as _) }
    }
}

/// Refuses a relation that the reader's own transaction has truncated and then dropped. The server keeps it from being
/// opened, although the historic catalog has it. Taking it for gone would lose its rows.
#[cold]
fn refuse_if_hidden(relation: u32) -> Result<()> {
    let may_be_hidden = backend::has_historic_snapshot() && backend::has_xid();
    let Some(class) = may_be_hidden.then(|| Class::of(relation)).flatten() else { return Ok(()) };
    let name = encoding::name(&class.0.relname);
    Err(Error::new(
        Code::NotInRequiredState,
        format!("the changes of table \"{name}\" cannot be read in the transaction that has dropped it"),
        "Nothing was consumed. Read the slot in another transaction.",
    ))
}

impl Relation<'_> {
    /// # Safety
    /// `relation` must stay open while the value lives.
    pub(in crate::pg) unsafe fn new(relation: pg_sys::Relation) -> Self {
        Self(Holder::Server(relation))
    }

    /// Opens a relation for `read`, unless it is gone. It takes no lock: decoding reads the past, and must not wait
    /// for the present.
    pub fn with_open<T>(oid: u32, read: impl FnOnce(&Relation) -> T) -> Option<T> {
        let relation = Self::open(oid)?;
        let result = read(&Relation(Holder::Library(&relation)));
        Self::close(relation);
        Some(result)
    }

    fn open(oid: u32) -> Option<Owned<pg_sys::Relation>> {
        // SAFETY: it gives null for a relation that is gone. After an error the abort closes it.
        let relation = Owned::acquire(|| unsafe { pg_sys::RelationIdGetRelation(oid.into()) });
        if relation.get().is_null() {
            refuse_if_hidden(oid).or_raise();
            return None;
        }
        Some(relation)
    }

    fn close(relation: Owned<pg_sys::Relation>) {
        // SAFETY: it is open, and is not used again.
        unsafe { pg_sys::RelationClose(relation.get()) };
    }

    #[inline]
    pub(in crate::pg) fn as_ptr(&self) -> pg_sys::Relation {
        match self.0 {
            Holder::Server(relation) => relation,
            Holder::Library(relation) => relation.get(),
        }
    }

    /// The entry itself, which holds until the next look-up in the catalogs.
    #[inline]
    pub(in crate::pg) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: the relation is open.
        unsafe { &*self.as_ptr() }
    }

    /// Gives `read` the descriptor. It must not look anything up in the catalogs.
    #[inline]
    pub(in crate::pg) fn with_descriptor<T>(&self, read: impl FnOnce(Descriptor) -> T) -> T {
        // SAFETY: an open relation's descriptor stays as it is until the next look-up.
        read(unsafe { Descriptor::new(self.data().rd_att) })
    }

    pub fn class(&self) -> Class {
        // SAFETY: an open relation has its pg_class row.
        Class(unsafe { *self.data().rd_rel })
    }

    #[inline]
    pub fn oid(&self) -> u32 {
        self.data().rd_id.into()
    }

    pub fn is_materialized_view(&self) -> bool {
        self.class().kind() == RelationKind::MaterializedView
    }

    pub fn is_partitioned(&self) -> bool {
        self.class().kind() == RelationKind::Partitioned
    }

    pub fn is_partition(&self) -> bool {
        self.class().is_partition()
    }

    /// Its name. What that was read from is added to `dependencies`.
    pub fn name(&self, dependencies: &mut Vec<Dependency>) -> TableName {
        let class = self.class();
        dependencies.push(Dependency::row(Cache::NAMESPACEOID, class.schema()));
        class.name()
    }

    /// Its attributes in storage order, dropped ones included.
    pub(in crate::pg) fn attributes(&self) -> Vec<FormData_pg_attribute> {
        self.with_descriptor(|descriptor| descriptor.attributes().to_vec())
    }

    /// The same, each with how it is stored.
    pub(super) fn layout(&self) -> Vec<(FormData_pg_attribute, Attribute)> {
        self.with_descriptor(|descriptor| descriptor.layout())
    }

    /// Its live columns' numbers and names.
    pub fn numbered_columns(&self) -> impl Iterator<Item = (i16, String)> + use<> {
        let live = self.attributes().into_iter().filter(|attribute| !attribute.attisdropped);
        live.map(|attribute| (attribute.attnum, encoding::name(&attribute.attname)))
    }

    fn constraints(&self) -> Option<&pg_sys::TupleConstr> {
        // SAFETY: an open relation's descriptor is live, and has its constraints or null.
        unsafe { (*self.data().rd_att).constr.as_ref() }
    }

    pub fn has_check_constraint(&self, name: &str) -> bool {
        // SAFETY: there are that many.
        let checks =
            self.constraints().map_or(&[][..], |all| unsafe { slice(all.check, all.num_check.into()) });
        // SAFETY: each has a name.
        checks.iter().any(|check| unsafe { c_bytes(check.ccname) } == name.as_bytes())
    }

    /// Its columns' defaults and generation expressions, by column number.
    pub(super) fn defaults(&self) -> Vec<(i16, StoredExpression)> {
        // SAFETY: there are that many.
        let defaults =
            self.constraints().map_or(&[][..], |all| unsafe { slice(all.defval, all.num_defval.into()) });
        // SAFETY: each has the text that the catalog stores.
        let expression = |text| unsafe { StoredExpression::new(CStr::from_ptr(text)) };
        defaults.iter().map(|default| (default.adnum, expression(default.adbin))).collect()
    }
}
