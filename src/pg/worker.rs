//! Background workers: starting them, and a worker's dealings with its server.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime, SignalWakeFlags};
use pgrx::pg_sys::{self, Datum};

use super::encoding::{array_bytes, c_string};
use super::locks::{Mode, acquire_tag, database_tag};
use super::snapshot::{self, Take};
use super::{backend, compat, memory};

const LIBRARY: &str = "wal2cdc";

/// Exports `fn name(argument: u64)` as a worker's entry point, under the symbol `wal2cdc_name`.
macro_rules! worker_main {
    ($name:ident) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("wal2cdc_", stringify!($name)))]
            unsafe extern "C-unwind" fn entry(argument: pgrx::pg_sys::Datum) {
                // SAFETY: only the postmaster's new child calls this symbol, and it takes errors by longjmp.
                unsafe { pgrx::pg_sys::panic::pgrx_extern_c_guard(|| $name(argument.value() as u64)) }
            }
        };
    };
}
pub(crate) use worker_main;

fn describe(kind: &str, main: &str) -> BackgroundWorkerBuilder {
    BackgroundWorkerBuilder::new(kind)
        .set_library(LIBRARY)
        .set_function(&format!("wal2cdc_{main}"))
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::RecoveryFinished)
}

/// If the library is being preloaded, has the postmaster keep this worker running.
pub fn keep_running(kind: &str, main: &str) {
    // SAFETY: plain flags, which are set before any library is loaded.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade } {
        describe(kind, main).set_restart_time(Some(Duration::from_secs(2))).load();
    }
}

/// A worker that this process has started.
pub struct Handle(*mut pg_sys::BackgroundWorkerHandle);

impl Handle {
    /// Starts a worker, unless the server has none to spare. The end of the worker interrupts this process's [`wait`].
    pub fn start(kind: &str, main: &str, argument: u64) -> Option<Self> {
        let mut handle = null_mut();
        // On a standby, a worker that waits for the end of recovery would keep its caller waiting too.
        let builder = describe(kind, main)
            .set_argument(Some(argument.into()))
            .set_start_time(BgWorkerStartTime::ConsistentState)
            .set_notify_pid(backend::pid());
        let mut worker = pg_sys::BackgroundWorker::from(&builder);
        // SAFETY: the description is complete.
        let register =
            || unsafe { pg_sys::RegisterDynamicBackgroundWorker(&raw mut worker, &raw mut handle) };
        // SAFETY: that context lasts as the process does, so the handle outlives any transaction.
        unsafe { memory::switch_to(memory::top(), register) }.then(|| Self(handle))
    }

    /// Gives up the handle, which the caller must free.
    pub(super) fn into_raw(self) -> *mut pg_sys::BackgroundWorkerHandle {
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn is_running(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) != pg_sys::BgwHandleStatus::BGWH_STOPPED }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, and freeing cannot fail.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}

/// Whether this process is a worker of this library.
pub(super) fn is_ours() -> bool {
    backend::worker_entry()
        .is_some_and(|worker| array_bytes(&worker.bgw_library_name).ends_with(LIBRARY.as_bytes()))
}

/// Connects as the bootstrap superuser; to no database for 0. SIGTERM ends the process at its next interrupt check.
pub fn connect(database: u32) {
    assert!(is_ours(), "only a background worker can connect");
    compat::die_on_sigterm();
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP);
    let (superuser, flags) = (pg_sys::InvalidOid, pg_sys::BGWORKER_BYPASS_ALLOWCONN);
    // SAFETY: this process is a worker that was registered with the right to connect.
    unsafe { pg_sys::BackgroundWorkerInitializeConnectionByOid(database.into(), superuser, flags) };
}

/// A worker's claim on its database. DROP DATABASE, a rename and a copy wait for it before they look for sessions and
/// active slots, so a worker that leaves when it is wanted is never in their way.
pub struct Lease(pg_sys::LOCKTAG);

impl Lease {
    /// Takes the lease, unless such a command is under way. Only before [`connect`]: exit callbacks run in reverse,
    /// and the lease must outlast the session.
    pub fn take(database: u32) -> Option<Self> {
        let tag = database_tag(database);
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        unsafe { pg_sys::on_shmem_exit(Some(give_up_lease), Datum::null()) };
        acquire_tag(&tag, Mode::RowExclusive, true, false).then_some(Self(tag))
    }

    pub fn is_wanted(&self) -> bool {
        // SAFETY: the lock is held until the process ends.
        unsafe { pg_sys::LockHasWaiters(&raw const self.0, Mode::RowExclusive as _, true) }
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn give_up_lease(_status: c_int, _argument: Datum) {
    // SAFETY: the process still has its place in shared memory, which an earlier callback gives up.
    unsafe { pg_sys::LockReleaseSession(pg_sys::DEFAULT_LOCKMETHOD as _) }
}

/// Shows in `pg_stat_activity` as the query.
pub fn report_activity(activity: &str) {
    let activity = c_string(activity);
    // SAFETY: it copies the C string.
    unsafe { pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, activity.as_ptr()) }
}

/// Waits, in any process, until the time has passed or something wakes it. It can be cancelled.
pub fn wait(duration: Duration) {
    const EVENTS: u32 = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let (events, milliseconds) = (EVENTS as c_int, duration.as_millis() as _);
    // SAFETY: a backend owns its latch.
    unsafe { pg_sys::WaitLatch(pg_sys::MyLatch, events, milliseconds, pg_sys::PG_WAIT_EXTENSION) };
    // SAFETY: as above.
    unsafe { pg_sys::ResetLatch(pg_sys::MyLatch) };
    pgrx::check_for_interrupts!();
}

/// Like [`wait`], but for the whole time.
pub fn sleep(duration: Duration) {
    let end = Instant::now() + duration;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        wait(left + Duration::from_millis(1));
    }
}

/// A worker's [`wait`] between transactions, with the chores of an idle backend.
pub fn idle(duration: Duration) {
    assert!(!backend::is_in_transaction(), "a worker cannot be idle in a transaction");
    // SAFETY: no transaction is running.
    unsafe { pg_sys::pgstat_report_stat(false) };
    // SAFETY: it takes null for no query.
    unsafe { pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_IDLE, std::ptr::null()) };
    wait(duration);
    // A process that never reads the queue of catalog invalidations makes the others keep them.
    // SAFETY: a signal handler sets the flag in one piece.
    if unsafe { (&raw const catchupInterruptPending).read_volatile() } != 0 {
        // SAFETY: no transaction is running.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| ProcessCatchupInterrupt()) };
    }
    if BackgroundWorker::sighup_received() {
        // SAFETY: no transaction is running.
        unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) };
    }
}

unsafe extern "C-unwind" {
    static catchupInterruptPending: c_int;
    fn ProcessCatchupInterrupt();
}

/// Runs one step of a worker in a transaction of its own.
pub fn transaction<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it only sets the time that `now()` gives.
    unsafe { pg_sys::SetCurrentStatementStartTimestamp() };
    backend::in_transaction(|| snapshot::with_active(Take::Transaction, work))
}

pub fn max_worker_processes() -> usize {
    // SAFETY: a setting that is fixed at the server's start.
    unsafe { pg_sys::max_worker_processes as usize }
}
