//! Keeps the position in a file, which is replaced atomically.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::PositionStore;
use crate::error::{Error, Result};

/// A [`PositionStore`] in a file, for any sink.
pub struct PositionFile {
    path: PathBuf,
    /// Whether `load` chooses the path, by the source's name.
    is_in_state_folder: bool,
}

impl PositionFile {
    /// Keeps the position at `path`. Its folder must exist and be writable.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_in_state_folder: false }
    }

    /// Keeps the position in `$XDG_STATE_HOME/wal2cdc`, under the name of the server, database and slot.
    pub fn in_state_folder() -> Self {
        Self { path: PathBuf::new(), is_in_state_folder: true }
    }
}

impl PositionStore for PositionFile {
    fn load(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        if self.is_in_state_folder {
            self.path = state_folder()?.join(format!("{source_id}.position"));
        }
        // Fails early where `save` would: before a slot is made.
        try_folder_of(&self.path).map_err(|cause| failed(&self.path, cause))?;
        match fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|cause| failed(&self.path, cause)),
        }
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let replace = || {
            let draft = with_suffix(&self.path, ".new");
            let mut file = File::create(&draft)?;
            file.write_all(position)?;
            file.sync_data()?;
            fs::rename(draft, &self.path)?;
            sync_folder_of(&self.path)
        };
        replace().map_err(|cause| failed(&self.path, cause))
    }
}

/// Gives our folder in the user's state folder, by the XDG convention, and makes it if it is missing.
fn state_folder() -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let folder = state.ok_or_else(|| failed("~".as_ref(), ErrorKind::NotFound.into()))?.join("wal2cdc");
    fs::create_dir_all(&folder).map_err(|cause| failed(&folder, cause))?;
    Ok(folder)
}

/// Fails if no file can be made beside `path`.
pub fn try_folder_of(path: &Path) -> io::Result<()> {
    let draft = with_suffix(path, &format!(".test{}", std::process::id()));
    File::create(&draft).and_then(|_| fs::remove_file(&draft))
}

/// Makes the file's name durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(folder)?.sync_all()
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::fatal(format!("cannot keep the position in {}: {cause}", path.display())).hint(
        "Set sink.position.path to a file in a folder that the relay can write to, or keep the \
               position in a database with sink.position.postgres.hostname.",
    )
}
