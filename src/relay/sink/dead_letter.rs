//! Dead letters: their settings, and the file that keeps them. A sink may have a place for them too.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::file::LineFile;
use crate::error::Result;
use crate::record::Record;
use crate::settings::Document;

const PATH: &str = "errors.deadletterqueue.path";
const TOLERANCE: &str = "errors.tolerance";

/// Why a record is a dead letter.
#[non_exhaustive]
pub struct DeadLetter<'a> {
    pub reason: &'a str,
    /// Names the record. It is the same if the letter is written again after a crash.
    pub position: &'a str,
}

/// `errors.tolerance` and `errors.deadletterqueue.path`.
#[derive(Clone, Default)]
pub struct DeadLetterConfig {
    pub(super) path: Option<PathBuf>,
}

impl DeadLetterConfig {
    /// Comes after the sink has taken its settings. Those left in the document are listed as having no effect.
    pub fn take(document: &mut Document, sink_has_place: bool) -> Result<Self> {
        let path = if is_tolerant(document)? { document.text(PATH)?.map(PathBuf::from) } else { None };
        if path.is_some() || sink_has_place || !is_tolerant(document)? {
            document.text(TOLERANCE)?;
        }
        Ok(Self { path })
    }

    /// Gives the file for dead letters, with the setting that names it.
    pub fn file(&self) -> Option<(&'static str, &Path)> {
        Some((PATH, self.path.as_deref()?))
    }
}

/// Whether `errors.tolerance` is `all`. The setting stays in the document.
pub(super) fn is_tolerant(document: &Document) -> Result<bool> {
    Ok(document.peek_keyword(TOLERANCE, &[("none", false), ("all", true)])?.unwrap_or(false))
}

/// Has a line for each letter: the record's `format=record` line, with an `error` member at its end.
pub(super) struct DeadLetterFile(pub LineFile);

impl DeadLetterFile {
    pub fn new(path: PathBuf) -> Self {
        Self(LineFile::new(path, PATH))
    }

    pub fn append(&mut self, record: &Record, letter: &DeadLetter) -> Result<()> {
        let mut line = Vec::new();
        record.write_line(true, &mut line);
        line.truncate(line.len() - "}\n".len());
        let error = json!({"reason": letter.reason, "position": letter.position});
        line.extend(format!(",\"error\":{error}}}\n").bytes());
        self.0.append(&line)
    }
}
