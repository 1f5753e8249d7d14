//! Work that is undone, locks included, if it fails.

use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::{self, panic::CaughtError, panic::ErrorReportWithLevel};
use pgrx::{PgSqlErrorCode, PgTryBuilder};

use crate::pg::timer::Timer;
use crate::pg::{backend, memory};

/// Why an attempt was undone.
pub enum Failure<E> {
    Returned(E),
    Raised(Raised),
}

impl Failure<wal2cdc_core::Error> {
    pub fn message(&self) -> &str {
        match self {
            Self::Returned(error) => &error.message,
            Self::Raised(error) => error.report().message(),
        }
    }
}

/// An error of the server's that has been caught. A cancel never is.
pub struct Raised(Box<CaughtError>);

/// How a transaction has run into another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    LockTimeout,
    Deadlock,
    Serialization,
}

impl Raised {
    fn report(&self) -> &ErrorReportWithLevel {
        let (CaughtError::PostgresError(ereport)
        | CaughtError::ErrorReport(ereport)
        | CaughtError::RustPanic { ereport, .. }) = &*self.0;
        ereport
    }

    pub fn conflict(&self) -> Option<Conflict> {
        match self.report().sql_error_code() {
            PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE => Some(Conflict::LockTimeout),
            PgSqlErrorCode::ERRCODE_T_R_DEADLOCK_DETECTED => Some(Conflict::Deadlock),
            PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE => Some(Conflict::Serialization),
            _ => None,
        }
    }

    /// Whether it is a data exception or a violated constraint: SQLSTATE classes 22 and 23.
    pub fn is_about_data(&self) -> bool {
        let class = |code: PgSqlErrorCode| code as i32 & 0xFFF;
        [PgSqlErrorCode::ERRCODE_DATA_EXCEPTION, PgSqlErrorCode::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION]
            .map(class)
            .contains(&class(self.report().sql_error_code()))
    }

    pub fn raise(self) -> ! {
        self.0.rethrow()
    }
}

/// Runs `work` in a subtransaction, which takes a transaction id only if it writes.
pub fn attempt<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<T, Failure<E>> {
    let (mut work, mut value, mut error) = (Some(work), None, None);
    let outcome = in_subtransaction(&mut || {
        work.take().map_or(Ok(()), |work| work().map(|it| value = Some(it)).map_err(|it| error = Some(it)))
    });
    match (outcome, value, error) {
        (Err(Failure::Raised(raised)), ..) => Err(Failure::Raised(raised)),
        (_, Some(value), _) => Ok(value),
        (_, _, Some(error)) => Err(Failure::Returned(error)),
        _ => unreachable!("work that raises no error returns"),
    }
}

fn in_subtransaction(work: &mut dyn FnMut() -> Result<(), ()>) -> Result<(), Failure<()>> {
    let is_timed = || Timer::STATEMENT.is_running();
    let (was_timed, memory) = (is_timed(), memory::current());
    let run = || {
        let result = work();
        // A lock that is granted just as its timeout strikes leaves the error pending.
        pgrx::check_for_interrupts!();
        result.map_err(Failure::Returned)
    };
    let caught = || {
        PgTryBuilder::new(AssertUnwindSafe(run))
            .catch_others(|error| Err(Failure::Raised(Raised(Box::new(error)))))
            .execute()
    };
    // This is how PL/pgSQL runs a block with an exception handler.
    let subtransaction = || {
        // SAFETY: the server raises an error where it cannot begin one.
        unsafe { pg_sys::BeginInternalSubTransaction(std::ptr::null()) };
        // SAFETY: the caller's context outlives the subtransaction.
        let outcome = unsafe { memory::switch_to(memory, caught) };
        match outcome {
            // SAFETY: the subtransaction is the innermost one.
            Ok(_) => unsafe { pg_sys::ReleaseCurrentSubTransaction() },
            // SAFETY: as above. The rollback releases all that the work held.
            Err(_) => unsafe { pg_sys::RollbackAndReleaseCurrentSubTransaction() },
        }
        outcome
    };
    let cancelled = PgSqlErrorCode::ERRCODE_QUERY_CANCELED;
    // SAFETY: nothing can end a transaction from inside its subtransaction.
    match unsafe { backend::keeping_context(subtransaction) } {
        Err(Failure::Raised(error)) if error.report().sql_error_code() == cancelled => error.raise(),
        // Of two timeouts that strike together, the server reports only the first.
        Err(_) if was_timed && !is_timed() => {
            pgrx::ereport!(ERROR, cancelled, "canceling statement due to statement timeout");
        }
        outcome => outcome,
    }
}
