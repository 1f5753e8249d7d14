//! Reporting the core's errors through the server.

use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder};
use wal2cdc_core::error::Code;
use wal2cdc_core::host::Encoding;
use wal2cdc_core::{Error, Result};

use super::encoding;

pub trait OrRaise<T> {
    /// Unwinds to the nearest guard, which hands the error to the server.
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| raise(&error))
    }
}

#[cold]
pub(super) fn raise(error: &Error) -> ! {
    report(error, PgLogLevel::ERROR);
    unreachable!("reporting an ERROR does not return")
}

/// Runs `work`, and puts `context` before the message of any error but a cancel. The SQLSTATE stays.
pub fn with_context<T>(context: &str, hint: &str, work: impl FnOnce() -> T) -> T {
    PgTryBuilder::new(AssertUnwindSafe(work))
        .catch_others(|error| match &error {
            CaughtError::PostgresError(cause)
                if cause.sql_error_code() != PgSqlErrorCode::ERRCODE_QUERY_CANCELED =>
            {
                let message = printable(&format!("{context}: {}", cause.message()));
                ErrorReport::new(cause.sql_error_code(), message, "wal2cdc")
                    .set_hint(printable(cause.hint().unwrap_or(hint)))
                    .report(PgLogLevel::ERROR);
                unreachable!("reporting an ERROR does not return")
            }
            _ => error.rethrow(),
        })
        .execute()
}

pub fn warn(warning: &Error) {
    report(warning, PgLogLevel::WARNING);
}

pub fn notice(message: &str) {
    pgrx::notice!("{}", printable(message));
}

#[cold]
pub fn report(error: &Error, level: PgLogLevel) {
    let code = match error.code {
        Code::InvalidOption => PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
        Code::NotSupported => PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
        Code::NotInRequiredState => PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        Code::OutOfRange => PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        Code::LimitExceeded => PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        Code::OutOfMemory => PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY,
        Code::InsufficientPrivilege => PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
        Code::SerializationFailure => PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
        Code::Corrupt => PgSqlErrorCode::ERRCODE_DATA_CORRUPTED,
        Code::ConfigurationLimit => PgSqlErrorCode::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
        Code::InUse => PgSqlErrorCode::ERRCODE_OBJECT_IN_USE,
        Code::LockTimeout => PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE,
        Code::Deadlock => PgSqlErrorCode::ERRCODE_T_R_DEADLOCK_DETECTED,
        Code::ActiveTransaction => PgSqlErrorCode::ERRCODE_ACTIVE_SQL_TRANSACTION,
        Code::NoData => PgSqlErrorCode::ERRCODE_NO_DATA_FOUND,
    };
    ErrorReport::new(code, printable(&error.message), "wal2cdc")
        .set_hint(printable(&error.hint))
        .report(level);
}

/// Escapes what a message cannot hold. Messages are C strings in the database's encoding, and pgrx passes only UTF-8
/// on.
pub fn printable(text: &str) -> String {
    let is_utf8 = encoding::of_database() == Encoding::Utf8;
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if c != '\0' && (is_utf8 || c.is_ascii()) {
            printable.push(c)
        } else {
            printable.extend(c.escape_unicode())
        }
    }
    printable
}

/// Keeps backtraces out of ordinary errors. pgrx carries those as panics, and with RUST_BACKTRACE set it would send
/// each client one.
pub fn keep_backtraces_for_bugs() {
    let capture = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        if info.payload_as_str().is_some() {
            capture(info);
        }
    }));
}
