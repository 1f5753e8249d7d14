//! The decoder: a background worker that reads a slot once for another process, and the queue between the two.
//!
//! Decoding rebuilds a backend's relation cache under old catalogs, which breaks the tables that it has open or has
//! just truncated. A decoder has none. It joins its caller's lock group, so it never waits for the caller, and sends
//! events, warnings and errors through a queue in shared memory.
//!
//! A cancel or a termination can strike in the middle of a message, while the queue is full. The server then closes the
//! queue and drops the error. So the decoder also leaves its error beside the queue.

use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::Duration;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, StringInfoData, shm_mq_result};
use pgrx::{PgTryBuilder, pg_guard};

use crate::pg::fmgr::role;
use crate::pg::memory::slice;
use crate::pg::resource::Owned;
use crate::pg::worker::{self, Handle};
use crate::pg::{backend, compat, encoding};

/// Holds several of a change log's batches, so that neither side waits for the other to wake up.
const QUEUE_BYTES: usize = 2 << 20;
/// Ample for the report of a cancel or a termination.
const ERROR_BYTES: usize = 16 << 10;
/// How often a caller that gets no message may look up from its waiting.
const TICK: Duration = Duration::from_millis(100);
/// Tells a decoder's segment from any other.
const MAGIC: u64 = u64::from_le_bytes(*b"wal2cdc\x01");

/// The first byte of a message. The server writes the errors and the notices.
const EVENTS: u8 = b'd';
const DONE: u8 = b'c';
const ERROR: u8 = b'E';
const NOTICE: u8 = b'N';

/// The server's `PQcommMethods`, through which a process writes to its client.
#[derive(Clone, Copy)]
#[repr(C)]
struct ClientMethods {
    before: [unsafe extern "C-unwind" fn(); 4],
    put_message: unsafe extern "C-unwind" fn(kind: c_char, body: *const c_char, len: usize) -> c_int,
    after: unsafe extern "C-unwind" fn(),
}

unsafe extern "C-unwind" {
    static mut PqCommMethods: *const ClientMethods;
    fn pq_redirect_to_shm_mq(segment: *mut pg_sys::dsm_segment, queue: *mut pg_sys::shm_mq_handle);
    fn pq_parse_errornotice(message: *mut StringInfoData, report: *mut pg_sys::ErrorData);
}

/// What follows the queue in the shared segment. Then come the decoder's error and the job.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    magic: u64,
    caller: *mut pg_sys::PGPROC,
    caller_pid: c_int,
    job_bytes: usize,
}

/// A copy of the decoder's first error. It is written once, the length last.
#[repr(C)]
struct KeptError {
    len: AtomicUsize,
    report: [u8; ERROR_BYTES],
}

const ERROR_AT: usize = QUEUE_BYTES + size_of::<Header>();
const JOB_AT: usize = ERROR_AT + size_of::<KeptError>();

/// In a decoder: the server's methods for a queue, and the place for the error until that has come.
static QUEUE_METHODS: OnceLock<ClientMethods> = OnceLock::new();
static PLACE_FOR_ERROR: AtomicPtr<KeptError> = AtomicPtr::new(null_mut());

/// What a caller gets when it waits for its decoder.
pub enum Reply<'a> {
    /// Empty if none has come for a moment.
    Events(&'a [u8]),
    /// The decoder's result. If it goes on after that, its errors only end it.
    Done(&'a [u8]),
    /// The decoder has ended, and there is no error to raise.
    BrokenOff,
}

/// A running decoder. If the caller fails or is terminated, the abort ends it and waits until the slot is free.
pub struct Decoder<'a> {
    queue: Owned<*mut pg_sys::shm_mq_handle>,
    error: *const KeptError,
    has_result: bool,
    segment: PhantomData<&'a ()>,
}

fn own_process() -> *mut pg_sys::PGPROC {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::MyProc }
}

impl Decoder<'_> {
    /// Starts the worker `decoder` with a job, and gives it to `read`. `None` if the server has no worker to spare.
    pub fn run<T>(job: &[u8], read: impl FnOnce(&mut Decoder) -> T) -> Option<T> {
        let (mut read, mut result) = (Some(read), None);
        Self::start(job, &mut |decoder| result = read.take().map(|read| read(decoder)));
        result
    }

    fn start(job: &[u8], read: &mut dyn FnMut(&mut Decoder)) {
        // SAFETY: any backend may lead a lock group.
        unsafe { pg_sys::BecomeLockGroupLeader() };
        // SAFETY: it raises an error if there is no room.
        let segment = Owned::acquire(|| unsafe { pg_sys::dsm_create(JOB_AT + job.len(), 0) });
        // SAFETY: the segment is mapped.
        let (start, name) = unsafe {
            (pg_sys::dsm_segment_address(segment.get()), pg_sys::dsm_segment_handle(segment.get()))
        };
        let header =
            Header { magic: MAGIC, caller: own_process(), caller_pid: backend::pid(), job_bytes: job.len() };
        let error = start.wrapping_byte_add(ERROR_AT).cast::<KeptError>();
        // SAFETY: the segment has room for the queue, the header, the error and the job.
        let queue = unsafe {
            start.byte_add(QUEUE_BYTES).cast::<Header>().write(header);
            (&raw mut (*error).len).write(AtomicUsize::new(0));
            start.byte_add(JOB_AT).cast::<u8>().copy_from_nonoverlapping(job.as_ptr(), job.len());
            pg_sys::shm_mq_create(start, QUEUE_BYTES)
        };
        // SAFETY: the queue has no receiver yet.
        unsafe { pg_sys::shm_mq_set_receiver(queue, own_process()) };
        if let Some(worker) = Handle::start("wal2cdc decoder", "decoder", name.into()).map(Handle::into_raw) {
            // SAFETY: the callback takes the handle over, which so lives until the segment is detached.
            unsafe { pg_sys::on_dsm_detach(segment.get(), Some(stop), worker.into()) };
            // SAFETY: the queue is in that segment.
            let queue = Owned::acquire(|| unsafe { pg_sys::shm_mq_attach(queue, segment.get(), worker) });
            let mut decoder = Decoder { queue, error, has_result: false, segment: PhantomData };
            read(&mut decoder);
            // SAFETY: it is not used again.
            unsafe { pg_sys::shm_mq_detach(decoder.queue.get()) };
        }
        // SAFETY: it is not used again.
        unsafe { pg_sys::dsm_detach(segment.get()) };
    }

    /// Waits a moment for the next reply. Raises the decoder's errors, and passes its warnings on.
    pub fn next(&mut self) -> Reply<'_> {
        pgrx::check_for_interrupts!();
        let (mut len, mut data) = (0, null_mut());
        // SAFETY: the queue is attached.
        let message =
            match unsafe { pg_sys::shm_mq_receive(self.queue.get(), &raw mut len, &raw mut data, true) } {
                // SAFETY: a message lasts until the next is received.
                shm_mq_result::SHM_MQ_SUCCESS => unsafe { slice(data.cast::<u8>(), len) },
                shm_mq_result::SHM_MQ_WOULD_BLOCK => {
                    worker::wait(TICK);
                    &[]
                }
                _ => {
                    if let Some(report) = self.kept_error().filter(|_| !self.has_result) {
                        repeat_report(report);
                    }
                    return Reply::BrokenOff;
                }
            };
        match message {
            [EVENTS, events @ ..] => Reply::Events(events),
            [DONE, result @ ..] => {
                self.has_result = true;
                Reply::Done(result)
            }
            [ERROR, ..] if self.has_result => Reply::BrokenOff,
            [ERROR | NOTICE, report @ ..] => {
                repeat_report(report);
                Reply::Events(&[])
            }
            _ => Reply::Events(&[]),
        }
    }

    fn kept_error(&self) -> Option<&[u8]> {
        // SAFETY: the segment is mapped, and `start` has set the length.
        let len = unsafe { &(*self.error).len }.load(Ordering::Acquire);
        // SAFETY: the decoder has written so many bytes, and writes no more.
        (len > 0).then(|| unsafe { slice((&raw const (*self.error).report).cast(), len) })
    }
}

/// Lends bytes to a function that only reads them.
fn borrowed(bytes: &[u8], cursor: u8) -> StringInfoData {
    let len = c_int::try_from(bytes.len()).expect("a message is smaller than 1 GB");
    StringInfoData {
        data: bytes.as_ptr().cast::<c_char>().cast_mut(),
        len,
        maxlen: len,
        cursor: cursor.into(),
    }
}

/// Reports here what the decoder has reported. What was fatal to it is an ordinary error.
fn repeat_report(message: &[u8]) {
    let (mut message, mut report) = (borrowed(message, 0), pg_sys::ErrorData::default());
    // SAFETY: the server has written the message. The parser fills the report with copies.
    unsafe { pg_guard_ffi_boundary(|| pq_parse_errornotice(&raw mut message, &raw mut report)) };
    report.elevel = report.elevel.min(pg_sys::PGERROR as c_int);
    // SAFETY: the report is complete.
    unsafe { pg_sys::ThrowErrorData(&raw mut report) };
}

/// Ends the worker and waits for that. The server holds interrupts off while it detaches.
#[pg_guard]
unsafe extern "C-unwind" fn stop(_segment: *mut pg_sys::dsm_segment, worker: Datum) {
    // SAFETY: `Decoder::run` has given this callback the handle.
    unsafe {
        pg_sys::TerminateBackgroundWorker(worker.cast_mut_ptr());
        pg_sys::WaitForBackgroundWorkerShutdown(worker.cast_mut_ptr());
        pg_sys::pfree(worker.cast_mut_ptr());
    }
}

/// Sends a message as the server does, but first keeps a copy of an error. It has nothing to drop, so the server may jump
/// out of it.
unsafe extern "C-unwind" fn put_message(kind: c_char, body: *const c_char, len: usize) -> c_int {
    if kind.to_ne_bytes() == [ERROR] && len <= ERROR_BYTES {
        let error = PLACE_FOR_ERROR.swap(null_mut(), Ordering::Relaxed);
        if !error.is_null() {
            // SAFETY: the place is known only while its segment is mapped, and has room. The server passes `len` bytes.
            unsafe {
                (&raw mut (*error).report).cast::<c_char>().copy_from_nonoverlapping(body, len);
                (*error).len.store(len, Ordering::Release);
            }
        }
    }
    // SAFETY: these are the server's own arguments.
    QUEUE_METHODS.get().map_or(0, |methods| unsafe { (methods.put_message)(kind, body, len) })
}

extern "C-unwind" fn forget_place_for_error(_segment: *mut pg_sys::dsm_segment, _: Datum) {
    PLACE_FOR_ERROR.store(null_mut(), Ordering::Relaxed);
}

/// Has this process's error copied to `place`.
///
/// # Safety
/// `place` must lie in `segment`, which is mapped. Only once in a process, after its messages are sent to the queue.
unsafe fn keep_error_in(segment: *mut pg_sys::dsm_segment, place: *mut KeptError) {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::on_dsm_detach(segment, Some(forget_place_for_error), Datum::null()) };
    PLACE_FOR_ERROR.store(place, Ordering::Relaxed);
    // SAFETY: it points to one of the server's constants.
    let methods = *QUEUE_METHODS.get_or_init(|| unsafe { *PqCommMethods });
    // SAFETY: the new methods are never freed.
    unsafe { PqCommMethods = Box::leak(Box::new(ClientMethods { put_message, ..methods })) };
}

/// The process that a decoder works for. Only a new worker can have one.
pub struct Caller {
    pub pid: i32,
    pub job: &'static [u8],
    _only_from_attach: (),
}

impl Caller {
    /// Joins the caller that has made this segment, and sends it all errors and warnings from here on. `None` if the
    /// caller is gone, or if this process was not started as a decoder.
    pub fn attach(segment: u64) -> Option<Self> {
        if !worker::is_ours() || backend::database() != 0 {
            return None;
        }
        compat::die_on_sigterm();
        // SAFETY: it gives null for a segment that is gone. Without a resource owner it stays mapped until the end.
        let segment =
            Some(unsafe { pg_sys::dsm_attach(segment as pg_sys::dsm_handle) }).filter(|it| !it.is_null())?;
        // SAFETY: the segment is mapped.
        let (start, len) =
            unsafe { (pg_sys::dsm_segment_address(segment), pg_sys::dsm_segment_map_length(segment)) };
        // SAFETY: it has room for a header, for which any bytes will do.
        let header = (len >= JOB_AT).then(|| unsafe { *start.byte_add(QUEUE_BYTES).cast::<Header>() });
        let header = header.filter(|header| header.magic == MAGIC)?;
        // SAFETY: `Decoder::run` has made the queue, which has no sender yet.
        unsafe { pg_sys::shm_mq_set_sender(start.cast(), own_process()) };
        // SAFETY: the queue is in that segment.
        let queue = unsafe { pg_sys::shm_mq_attach(start.cast(), segment, null_mut()) };
        // SAFETY: the queue is attached.
        unsafe { pg_guard_ffi_boundary(|| pq_redirect_to_shm_mq(segment, queue)) };
        // SAFETY: the place follows the header. A process attaches once, since a queue takes one sender.
        unsafe { keep_error_in(segment, start.byte_add(ERROR_AT).cast()) };
        // SAFETY: the group is joined only if the caller's place in shared memory is still the caller's.
        let has_joined = unsafe { pg_sys::BecomeLockGroupMember(header.caller, header.caller_pid) };
        // SAFETY: the job comes last, and nobody changes it.
        let job = unsafe { slice(start.byte_add(JOB_AT).cast(), header.job_bytes) };
        has_joined.then_some(Self { pid: header.caller_pid, job, _only_from_attach: () })
    }

    /// Leaves the text of errors and warnings in the database's encoding, as the caller expects it.
    pub fn use_database_encoding(&self) {
        // SAFETY: the database's own encoding needs no conversion.
        unsafe { pg_sys::SetClientEncoding(encoding::database_encoding()) };
    }

    pub fn send_events(&self, events: &[u8]) {
        self.send(EVENTS, events);
    }

    /// Runs work that the caller can do without. If that fails or runs out of time, the process sends the events that
    /// `rest` gives and ends, with no error in the server's log.
    pub fn try_or_leave(&self, limit: Duration, work: impl FnOnce() -> bool, rest: impl FnOnce() -> Vec<u8>) {
        let work = AssertUnwindSafe(|| role::cancelling_after(limit, work));
        if PgTryBuilder::new(work).catch_others(|_| None).execute() != Some(true) {
            self.send_events(&rest());
            // SAFETY: the exit aborts the transaction and releases the slot, as it does after a fatal error.
            unsafe { pg_sys::proc_exit(0) }
        }
    }

    pub fn send_result(&self, result: &[u8]) {
        self.send(DONE, result);
    }

    fn send(&self, kind: u8, body: &[u8]) {
        // SAFETY: it takes the message's kind from the cursor, and only reads the bytes.
        unsafe { pg_sys::pq_endmessage_reuse(&mut borrowed(body, kind)) }
    }
}
