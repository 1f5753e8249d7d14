//! The labels of enums, held once for all the plans that use them.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::{Rc, Weak};

use pgrx::pg_sys::{self, Datum, FormData_pg_enum, Oid, SysCacheIdentifier as Cache};
use rustc_hash::FxHashMap;
use wal2cdc_core::model::Labels;

use crate::pg::{backend, encoding};

/// Labels with their oids, in sort order.
pub type LabelList = Vec<(u32, String)>;

thread_local! {
    /// The last version of each enum that was read, for as long as a plan has it.
    static SHARED: RefCell<FxHashMap<Oid, (LabelList, Weak<Labels>)>> = RefCell::default();
}

pub(super) fn sorted(mut rows: Vec<FormData_pg_enum>) -> LabelList {
    rows.sort_by(|a, b| a.enumsortorder.total_cmp(&b.enumsortorder));
    rows.iter().map(|row| (row.oid.into(), encoding::name(&row.enumlabel))).collect()
}

/// An enum's labels as the catalog has them now.
pub(super) fn label_list(oid: Oid) -> LabelList {
    backend::require_transaction();
    let (cache, unused) = (Cache::ENUMTYPOIDNAME as c_int, Datum::null());
    // SAFETY: the cache's first key is the enum's oid.
    let list = unsafe { pg_sys::SearchSysCacheList(cache, 1, oid.into(), unused, unused) };
    // SAFETY: the list has that many members until it is released.
    let members = unsafe { (*list).members.as_slice((*list).n_members as usize) }.iter();
    // SAFETY: each is a row of pg_enum.
    let rows =
        members.map(|&member| unsafe { *pg_sys::heap_tuple_get_struct(&raw mut (*member).tuple) }).collect();
    // SAFETY: it is not used again.
    unsafe { pg_sys::ReleaseCatCacheList(list) };
    sorted(rows)
}

/// The same, shared with every plan that has this version. Versions are compared, so none is ever stale.
pub(super) fn labels(oid: Oid) -> Rc<Labels> {
    let list = label_list(oid);
    SHARED.with_borrow_mut(|shared| {
        let known = shared.get(&oid).filter(|(known, _)| *known == list);
        known.and_then(|(_, labels)| labels.upgrade()).unwrap_or_else(|| {
            // Unused entries go before the map grows. The room that is left spaces these sweeps out.
            if shared.len() == shared.capacity() {
                shared.retain(|_, (_, labels)| labels.strong_count() > 0);
                shared.reserve(shared.len());
            }
            let labels = Rc::new(Labels::new(&list));
            shared.insert(oid, (list, Rc::downgrade(&labels)));
            labels
        })
    })
}
