//! Transaction control inside a procedure.

use std::time::Duration;

use pgrx::pg_sys;

use super::call::Call;
use super::spi;
use crate::pg::{backend, worker};

/// The right to commit, which a procedure has if it was called outside a transaction block.
pub struct TransactionControl(());

impl Call {
    /// Runs a procedure's body, which gets `None` if it may not commit.
    pub fn procedure<T>(&self, body: impl FnOnce(Option<&TransactionControl>) -> T) -> T {
        let is_atomic = self.context().is_none_or(|call: &pg_sys::CallContext| call.atomic);
        if is_atomic || backend::is_in_subtransaction() {
            return body(None);
        }
        spi::connected(pg_sys::SPI_OPT_NONATOMIC, || body(Some(&TransactionControl(()))))
    }
}

impl TransactionControl {
    fn commit(&self) {
        // SAFETY: there is a connection, and the server raises an error if a commit is not possible here.
        unsafe { pg_sys::SPI_commit() };
        // SAFETY: it follows a commit.
        unsafe { pg_sys::SPI_start_transaction() };
    }

    /// Commits, and sleeps with no snapshot. [`TransactionControl::next`] must follow before any query.
    pub fn pause(&self, duration: Duration) {
        self.commit();
        worker::sleep(duration);
    }

    /// Commits, and goes on in a new transaction at READ COMMITTED.
    pub fn next(&self) {
        self.commit();
        spi::execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", &[]);
        // Takes the portal's snapshot, which the commit has dropped.
        spi::execute("SELECT", &[]);
    }
}
