//! Passes one part's records on. While the sink is slow they wait on disk, so that the table can be unlocked.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use tracing::warn;
use wal2cdc_core::snapshot::ENDINGS;

use super::merge::RowOrigin;
use super::worker::{SharedLoad, aborted};
use crate::error::{Error, Result};

/// Lines are passed on in pieces of about this size.
const PIECE_BYTES: usize = 128 << 10;
/// The longest that the sink may keep a table locked.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_SPOOL_BYTES: u64 = 256 << 20;
/// The same once nothing more can be put aside. The load is then broken off.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Outlet<'a> {
    shared: &'a SharedLoad,
    origin: &'a RowOrigin,
    /// When to stop waiting for the sink. A part without a bound waits anew for each piece.
    deadline: Option<Instant>,
    /// Whole lines. The last ones are kept back, since they may be the part's endings.
    lines: Vec<u8>,
    spool: Option<Spool>,
    pub line_count: u64,
    pub bytes: u64,
}

impl<'a> Outlet<'a> {
    pub fn new(shared: &'a SharedLoad, origin: &'a RowOrigin, is_bounded: bool) -> Self {
        let deadline = is_bounded.then(|| Instant::now() + PATIENCE);
        Self { shared, origin, deadline, lines: Vec::new(), spool: None, line_count: 0, bytes: 0 }
    }

    /// Takes whole lines while the table is locked.
    pub fn add(&mut self, lines: &[u8]) -> Result<()> {
        if self.shared.abort.is_requested() {
            return Err(aborted());
        }
        let (mut start, mut widest) = (0, 0);
        for end in memchr::memchr_iter(b'\n', lines) {
            (widest, start) = (widest.max(end - start), end);
            self.line_count += 1;
        }
        self.origin.table.note_width(widest);
        self.bytes += lines.len() as u64;
        self.lines.extend_from_slice(lines);
        if self.lines.len() < PIECE_BYTES {
            return Ok(());
        }
        self.take_piece().map_or(Ok(()), |piece| self.pass_on(piece))
    }

    /// Passes the rest on, once the table is unlocked. Gives the part's endings, if it has a record.
    pub fn finish(mut self) -> Result<Option<Vec<u8>>> {
        self.drain(None)?;
        if let Some(piece) = self.take_piece() {
            self.shared.send_lines(self.origin, piece, None)?;
        }
        Ok(Some(self.lines).filter(|endings| !endings.is_empty()))
    }

    fn take_piece(&mut self) -> Option<Vec<u8>> {
        let end = memchr::memrchr_iter(b'\n', &self.lines).nth(ENDINGS.len())?;
        let piece = self.lines[..=end].to_vec();
        self.lines.drain(..=end);
        Some(piece)
    }

    fn pass_on(&mut self, mut piece: Vec<u8>) -> Result<()> {
        if self.spool.is_none() {
            let deadline = self.deadline.unwrap_or_else(|| Instant::now() + PATIENCE);
            let Some(unsent) = self.shared.send_lines(self.origin, piece, Some(deadline))? else {
                return Ok(());
            };
            piece = unsent;
        }
        match self.put_aside(&piece) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(cause) => self.shared.spool_warning.call_once(|| {
                warn!(
                    hint = "Set TMPDIR to a folder that the relay can write to.",
                    "cannot put records aside while the sink is slow, so tables stay locked for longer: {cause}"
                );
            }),
        }
        self.drain(Some(LAST_PATIENCE))?;
        self.insist(piece, Some(LAST_PATIENCE))
    }

    /// False if the spool is full.
    fn put_aside(&mut self, piece: &[u8]) -> io::Result<bool> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::create()?),
        };
        if spool.end >= MAX_SPOOL_BYTES {
            return Ok(false);
        }
        spool.file.write_all_at(piece, spool.end)?;
        spool.pieces.push((spool.end, piece.len()));
        spool.end += piece.len() as u64;
        Ok(true)
    }

    fn drain(&mut self, patience: Option<Duration>) -> Result<()> {
        let Some(Spool { file, pieces, .. }) = self.spool.take() else { return Ok(()) };
        pieces.into_iter().try_for_each(|(start, len)| {
            let mut piece = vec![0; len];
            file.read_exact_at(&mut piece, start)
                .map_err(|cause| Error::transient(format!("cannot read a temporary file: {cause}")))?;
            self.insist(piece, patience)
        })
    }

    fn insist(&self, piece: Vec<u8>, patience: Option<Duration>) -> Result<()> {
        let deadline = patience.map(|patience| Instant::now() + patience);
        self.shared.send_lines(self.origin, piece, deadline)?.map_or(Ok(()), |_| {
            let table = &self.origin.table.captured.name;
            Err(Error::transient(format!(
                "the sink has stalled, so the snapshot has let go of table {table}"
            )))
        })
    }
}

/// Pieces in a file that has no name.
struct Spool {
    file: File,
    /// Where each starts, and its length.
    pieces: Vec<(u64, usize)>,
    end: u64,
}

impl Spool {
    fn create() -> io::Result<Self> {
        let random = crate::random::bytes().map_err(io::Error::other)?;
        let path = std::env::temp_dir().join(format!("wal2cdc-relay-{:x}", u128::from_le_bytes(random)));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { file, pieces: Vec::new(), end: 0 })
    }
}
