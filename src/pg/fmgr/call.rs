//! The arguments and results of SQL functions. Each is checked against the type in the function's declaration.

use std::cell::Cell;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};
use wal2cdc_core::Result;

use crate::pg::datum::{FromSql, TypedDatum, refuse_type};
use crate::pg::error::OrRaise;
use crate::pg::memory::{self, slice};
use crate::pg::nodes::{Node, downcast};
use crate::pg::value::ToSql;

/// Exports `fn name(call: &Call) -> Result<impl IntoResult>` under the symbol `name_wrapper`, as `#[pg_extern]` would.
macro_rules! sql_function {
    ($name:ident) => {
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::pg::fmgr::call::{IntoResult, enter};

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name), "_wrapper"))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!(stringify!($name), "_wrapper"))]
            unsafe extern "C-unwind" fn entry(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: only the function manager calls this symbol.
                unsafe { enter(info, |call| Ok($name(call)?.into_result(call))) }
            }
        };
    };
}
pub(crate) use sql_function;

/// # Safety
/// `info` must be the function manager's, which must be the caller.
pub unsafe fn enter(info: pg_sys::FunctionCallInfo, function: fn(&Call) -> Result<Returned<'_>>) -> Datum {
    let call = Call { info, memory: memory::current(), has_stored_result: Cell::new(false) };
    // SAFETY: the caller is C, which takes errors by longjmp.
    let result = unsafe { pg_sys::panic::pgrx_extern_c_guard(|| function(&call).or_raise().0) };
    // SAFETY: the call info is live.
    unsafe { (*info).isnull = result.is_none() };
    result.unwrap_or(Datum::null())
}

/// A call in progress. Arguments are counted from 0 and are `None` when null.
pub struct Call {
    info: pg_sys::FunctionCallInfo,
    /// The context in which the caller expects the result.
    memory: pg_sys::MemoryContext,
    pub(super) has_stored_result: Cell<bool>,
}

/// A result that has the type of the call's function, and lives in its caller's memory.
pub struct Returned<'a>(Option<Datum>, PhantomData<&'a Call>);

/// What an SQL function can return.
pub trait IntoResult<'a> {
    /// Raises an error if the function is declared to return another type.
    fn into_result(self, call: &'a Call) -> Returned<'a>;
}

impl<'a> IntoResult<'a> for Returned<'a> {
    fn into_result(self, _: &'a Call) -> Self {
        self
    }
}

/// The result of a procedure, a trigger, a function without one, and one that has stored its rows.
impl<'a> IntoResult<'a> for () {
    fn into_result(self, call: &'a Call) -> Returned<'a> {
        if !call.has_stored_result.get() {
            call.require_result(&[pg_sys::VOIDOID, pg_sys::EVENT_TRIGGEROID]);
        }
        Returned(Some(Datum::null()), PhantomData)
    }
}

impl<'a, T: ToSql> IntoResult<'a> for T {
    fn into_result(self, call: &'a Call) -> Returned<'a> {
        call.require_result(&[
            T::TYPE,
            if T::TYPE == pg_sys::OIDOID { pg_sys::REGCLASSOID } else { T::TYPE },
        ]);
        // SAFETY: the type has been checked.
        unsafe { call.returning(|| self.to_datum()) }
    }
}

impl Call {
    /// An argument. Raises an error if it is declared with a type that `T` cannot be read from.
    pub fn value<T: FromSql>(&self, index: usize) -> Option<T> {
        self.argument(index).map(TypedDatum::read)
    }

    /// An argument of the type text, json or jsonb.
    pub fn text(&self, index: usize) -> Option<String> {
        self.value(index)
    }

    /// The null result, which fits any type.
    pub fn null(&self) -> Returned<'_> {
        Returned(None, PhantomData)
    }

    pub(super) fn argument(&self, index: usize) -> Option<TypedDatum<'_>> {
        // SAFETY: the call info is live, and has that many arguments.
        let arguments = unsafe { (*self.info).args.as_slice((*self.info).nargs as usize) };
        let argument = arguments.get(index).filter(|argument| !argument.isnull)?;
        let type_oid = self.argument_type(index)?;
        // SAFETY: each argument is of its declared type, and lives until the call returns.
        Some(unsafe { TypedDatum::new(argument.value, type_oid) })
    }

    /// An argument's declared type, or the actual one in place of `anyelement`.
    pub(super) fn argument_type(&self, index: usize) -> Option<Oid> {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: it only reads the catalogs.
        unsafe { pg_sys::get_func_signature(self.function_oid(), &raw mut types, &raw mut count) };
        // SAFETY: the signature lists `count` types.
        let declared = *unsafe { slice(types, count as usize) }.get(index)?;
        // SAFETY: the function's info is live.
        let actual = || unsafe { pg_sys::get_fn_expr_argtype(self.function(), index as i32) };
        Some(if declared == pg_sys::ANYELEMENTOID { actual() } else { declared })
    }

    /// Raises an error unless the function returns one of these types.
    pub(super) fn require_result(&self, types: &[Oid]) {
        // SAFETY: it only reads the catalogs.
        let declared = match unsafe { pg_sys::get_func_rettype(self.function_oid()) } {
            // SAFETY: the function's info is live.
            pg_sys::ANYELEMENTOID => unsafe { pg_sys::get_fn_expr_rettype(self.function()) },
            declared => declared,
        };
        if !types.contains(&declared) {
            refuse_type("has a function with a result", declared);
        }
    }

    /// Makes the result in the caller's memory.
    ///
    /// # Safety
    /// `make` must give a value of the function's type, which is in the current memory context.
    #[inline]
    pub(super) unsafe fn returning(&self, make: impl FnOnce() -> Option<Datum>) -> Returned<'_> {
        // SAFETY: the caller's context outlives the call.
        Returned(unsafe { memory::switch_to(self.memory, make) }, PhantomData)
    }

    fn info(&self) -> &pg_sys::FunctionCallInfoBaseData {
        // SAFETY: the call info is live, and nothing changes it during the call.
        unsafe { &*self.info }
    }

    pub(super) fn function(&self) -> *mut pg_sys::FmgrInfo {
        self.info().flinfo
    }

    fn function_oid(&self) -> Oid {
        // SAFETY: a call through the function manager has the function's info.
        unsafe { (*self.function()).fn_oid }
    }

    /// What the caller tells of the call, if it is a `T`.
    pub(super) fn context<T: Node>(&self) -> Option<&T> {
        // SAFETY: the context is null, or a node that outlives the call.
        unsafe { downcast(self.info().context) }
    }

    pub(super) fn result_info(&self) -> *mut pg_sys::Node {
        self.info().resultinfo
    }
}
