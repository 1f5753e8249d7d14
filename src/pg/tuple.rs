//! Tuple descriptors, and rows that are read through them.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, FormData_pg_attribute as AttributeForm, Oid};
use wal2cdc_core::model::{Attribute, Storage};

use super::datum::{self, FromSql, TypedDatum};
use super::memory::slice;
use super::{compat, encoding};

/// A tuple descriptor that stays as it is for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Descriptor<'a>(pg_sys::TupleDesc, PhantomData<&'a ()>);

impl<'a> Descriptor<'a> {
    /// # Safety
    /// `descriptor` must stay as it is for `'a`. A relation's can be rebuilt by any look-up in the catalogs.
    pub unsafe fn new(descriptor: pg_sys::TupleDesc) -> Self {
        Self(descriptor, PhantomData)
    }

    pub fn as_ptr(self) -> pg_sys::TupleDesc {
        self.0
    }

    /// Its attributes in storage order, dropped ones included.
    #[inline]
    pub fn attributes(self) -> &'a [AttributeForm] {
        // SAFETY: the descriptor is live, and has that many attributes.
        unsafe { slice(compat::first_attribute(self.0), (*self.0).natts as usize) }
    }

    /// A copy of each attribute, with how it is stored.
    pub fn layout(self) -> Vec<(AttributeForm, Attribute)> {
        let describe = |(number, form): (c_int, &AttributeForm)| {
            let missing = form.atthasmissing.then(|| self.missing(number)).flatten();
            // SAFETY: a missing value has its attribute's type, and lives as long as the descriptor.
            let missing = missing.map(|value| unsafe { datum::contents(value, form) });
            (*form, Attribute { storage: storage(form.attlen, form.attalign), missing })
        };
        (1..).zip(self.attributes()).map(describe).collect()
    }

    /// The value that an attribute has in the tuples that are older than it.
    pub fn missing(self, number: c_int) -> Option<Datum> {
        assert!((1..=self.attributes().len()).contains(&(number as usize)));
        let mut is_null = true;
        // SAFETY: the descriptor has that attribute.
        let value = unsafe { pg_sys::getmissingattr(self.0, number, &raw mut is_null) };
        (!is_null).then_some(value)
    }

    /// Makes a tuple in the current memory context.
    ///
    /// # Safety
    /// Each value must be a live one of its attribute's type.
    pub unsafe fn form_tuple(self, values: &[Option<Datum>]) -> pg_sys::HeapTuple {
        assert_eq!(values.len(), self.attributes().len());
        let (mut values, mut nulls) = split(values);
        // SAFETY: the caller's promise, and there is a value for each attribute.
        unsafe { pg_sys::heap_form_tuple(self.0, values.as_mut_ptr(), nulls.as_mut_ptr()) }
    }
}

/// Makes a descriptor with one attribute in the current memory context, and room for `more`.
pub(super) fn new_descriptor(name: &CStr, type_oid: Oid, modifier: i32, more: usize) -> pg_sys::TupleDesc {
    // SAFETY: it only allocates.
    let descriptor = unsafe { pg_sys::CreateTemplateTupleDesc(1 + more as c_int) };
    // SAFETY: the descriptor has room for the attribute. A type that does not exist is an error.
    unsafe { pg_sys::TupleDescInitEntry(descriptor, 1, name.as_ptr(), type_oid, modifier, 0) };
    descriptor
}

/// The two arrays in which the server takes a row's values.
pub(super) fn split(values: &[Option<Datum>]) -> (Vec<Datum>, Vec<bool>) {
    values.iter().map(|value| (value.unwrap_or(Datum::null()), value.is_none())).unzip()
}

pub(super) fn storage(length: i16, align: c_char) -> Storage {
    let align = match align as u8 {
        pg_sys::TYPALIGN_DOUBLE => 8,
        pg_sys::TYPALIGN_INT => 4,
        pg_sys::TYPALIGN_SHORT => 2,
        _ => 1,
    };
    Storage { length: u16::try_from(length).ok(), align }
}

/// The bytes of a heap tuple, header included.
///
/// # Safety
/// `tuple` must be null, or live for `'a`.
#[inline]
pub(super) unsafe fn tuple_bytes<'a>(tuple: *const pg_sys::HeapTupleData) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { tuple.as_ref().map(|tuple| slice(tuple.t_data.cast(), tuple.t_len as usize)) }
}

/// One row of a table or of a query's result.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    tuple: &'a pg_sys::HeapTupleData,
    descriptor: Descriptor<'a>,
}

impl<'a> Row<'a> {
    /// # Safety
    /// The tuple must fit the descriptor, and both must stay as they are for `'a`.
    pub(super) unsafe fn new(tuple: pg_sys::HeapTuple, descriptor: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self { tuple: &*tuple, descriptor: Descriptor::new(descriptor) } }
    }

    /// The value of a column, counted from 0. `None` for a null, and for a column that does not exist.
    pub fn get<T: FromSql>(&self, column: usize) -> Option<T> {
        self.datum(column).map(TypedDatum::read)
    }

    /// The value of a column that is never null, or whose null means false, zero or empty.
    pub fn value<T: FromSql + Default>(&self, column: usize) -> T {
        self.get(column).unwrap_or_default()
    }

    /// Like [`Row::get`], for a column with this name.
    pub fn named<T: FromSql>(&self, column: &str) -> Option<T> {
        self.get(self.position(column)?)
    }

    pub(super) fn position(&self, column: &str) -> Option<usize> {
        let has_name = |form: &AttributeForm| encoding::name_bytes(&form.attname) == column.as_bytes();
        self.descriptor.attributes().iter().position(has_name)
    }

    pub(super) fn datum(&self, column: usize) -> Option<TypedDatum<'a>> {
        let type_oid = self.descriptor.attributes().get(column)?.atttypid;
        let (tuple, descriptor, mut is_null) = (self.as_ptr(), self.descriptor.0, true);
        // SAFETY: the tuple fits the descriptor.
        let datum =
            unsafe { pg_sys::SPI_getbinval(tuple, descriptor, column as c_int + 1, &raw mut is_null) };
        // SAFETY: the value has its attribute's type, and lies in the tuple.
        (!is_null).then(|| unsafe { TypedDatum::new(datum, type_oid) })
    }

    /// The value of each attribute. They point into the tuple.
    pub(super) fn deform(&self) -> Vec<Option<Datum>> {
        let count = self.descriptor.attributes().len();
        let (mut values, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
        let (tuple, descriptor) = (self.as_ptr(), self.descriptor.0);
        // SAFETY: the tuple fits the descriptor, and the arrays have room for each attribute.
        unsafe { pg_sys::heap_deform_tuple(tuple, descriptor, values.as_mut_ptr(), nulls.as_mut_ptr()) };
        values.into_iter().zip(nulls).map(|(value, is_null)| (!is_null).then_some(value)).collect()
    }

    pub(super) fn descriptor(&self) -> Descriptor<'a> {
        self.descriptor
    }

    pub(super) fn as_ptr(&self) -> pg_sys::HeapTuple {
        std::ptr::from_ref(self.tuple).cast_mut()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &'a [u8] {
        // SAFETY: the tuple is live.
        unsafe { tuple_bytes(self.tuple) }.unwrap_or_default()
    }

    /// Where the row is stored, and where its next version is.
    pub(super) fn places(&self) -> [u64; 2] {
        // SAFETY: a tuple starts with its header.
        [self.tuple.t_self, unsafe { (*self.tuple.t_data).t_ctid }].map(pgrx::itemptr::item_pointer_to_u64)
    }
}
