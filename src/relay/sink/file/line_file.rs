//! A file of records' lines that is appended to, locked while it is open, and may be rotated.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::record::LINE_START;
use crate::sink::position_file;

pub struct LineFile {
    path: PathBuf,
    /// The setting that names it.
    setting: &'static str,
    file: Option<File>,
}

impl LineFile {
    pub fn new(path: PathBuf, setting: &'static str) -> Self {
        Self { path, setting, file: None }
    }

    /// Fails where `open` would, but for the lock. It leaves no file behind.
    pub fn check(&self) -> Result<()> {
        let existing = refuse_special(&self.path)
            .and_then(|()| File::options().read(true).append(true).open(&self.path));
        match existing {
            Err(cause) if cause.kind() == ErrorKind::NotFound => position_file::try_folder_of(&self.path),
            existing => existing.and_then(|file| start_of_torn_line(&file)).map(drop),
        }
        .map_err(|cause| self.failed(cause))
    }

    pub fn open(&mut self) -> Result<()> {
        self.close();
        self.append(b"")
    }

    pub fn close(&mut self) {
        self.file = None;
    }

    /// Appends whole lines, and first opens the file if need be.
    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
        let write = |mut file: &File| file.write_all(lines).inspect_err(|_| drop(cut_torn_line(file)));
        let written = match &self.file {
            Some(file) => write(file),
            None => open_for_append(&self.path).and_then(|file| write(self.file.insert(file))),
        };
        written.map_err(|cause| self.failed(cause))
    }

    /// Makes the lines durable.
    pub fn sync(&mut self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let about = file.sync_data().and_then(|()| file.metadata()).map_err(|cause| self.failed(cause))?;
        // A file that was rotated away is finished; the next write starts a new one.
        if !fs::metadata(&self.path).is_ok_and(|now| now.ino() == about.ino()) {
            self.close();
        }
        Ok(())
    }

    fn failed(&self, cause: io::Error) -> Error {
        let message = format!("cannot write to {}, {}: {cause}", self.setting, self.path.display());
        if cause.kind() == ErrorKind::WouldBlock { Error::transient(message) } else { Error::fatal(message) }
    }
}

fn refuse_special(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(about) if !about.is_file() => {
            Err(io::Error::other("it is no regular file; for a pipe use sink.type=stdout"))
        }
        _ => Ok(()),
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    refuse_special(path)?;
    let file = File::options().read(true).append(true).create(true).open(path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(io::Error::new(ErrorKind::WouldBlock, "another relay is writing to it"));
    }
    cut_torn_line(&file)?;
    position_file::sync_folder_of(path)?;
    Ok(file)
}

/// Removes a last line that a kill or a power cut left unfinished. It was not committed, so it will come again.
fn cut_torn_line(file: &File) -> io::Result<()> {
    start_of_torn_line(file)?.map_or(Ok(()), |start| file.set_len(start))
}

fn start_of_torn_line(file: &File) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let start = start_of_last_line(file, length)?;
    let mut head = vec![0; LINE_START.len().min((length - start) as usize)];
    file.read_exact_at(&mut head, start)?;
    // Some file systems leave zeros where a write never reached the disk.
    if !head.iter().zip(LINE_START.as_bytes()).all(|(found, ours)| found == ours || *found == 0) {
        return Err(io::Error::other("it ends in an unfinished line that the relay did not write"));
    }
    Ok((start < length).then_some(start))
}

fn start_of_last_line(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = vec![0; 64 * 1024];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = block.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
