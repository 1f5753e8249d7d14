//! Where the position is kept for a sink that does not store it itself.

use std::path::{Path, PathBuf};

use super::position_table::PositionTable;
use super::{Destination, PositionFile, Sink};
use crate::error::{Error, Result};
use crate::postgres::Database;
use crate::settings::{ConfigProvider, Document};

const PATH: &str = "sink.position.path";
const NAME: &str = "sink.position.name";
const DATABASE: &str = "sink.position.postgres.";

pub enum PositionConfig {
    StateFolder,
    File(PathBuf),
    Table {
        database: Box<Database>,
        /// The name of the relay's row.
        name: String,
        source: Box<Database>,
    },
}

impl PositionConfig {
    pub fn take(
        document: &mut Document,
        (source, slot): (&Database, &str),
        provider: &dyn ConfigProvider,
    ) -> Result<Self> {
        let path = document.text(PATH)?;
        document.known_names.push("sink.position.postgres.hostname");
        let Some(given) = document.settings.iter().find(|setting| setting.name.starts_with(DATABASE)) else {
            document.ignore_prefixed(NAME);
            return Ok(path.map_or(Self::StateFolder, |path| Self::File(path.into())));
        };
        if path.is_some() {
            return Err(Error::fatal(format!("\"{PATH}\" and \"{}\" contradict each other", given.key))
                .hint("The position is kept in a file or in a database. Give only one of them."));
        }
        let database = Database::take_under(DATABASE, document, provider)?;
        document.refuse_prefixed(DATABASE).map_err(|unknown| {
            unknown
                .hint(format!("{DATABASE} takes what database. takes, such as hostname, dbname and sslmode."))
        })?;
        let name = document.text(NAME)?.unwrap_or_else(|| format!("{}.{slot}", source.name));
        Ok(Self::Table { database: Box::new(database), name, source: Box::new(source.clone()) })
    }

    /// Takes the settings as having no effect.
    pub fn ignore(document: &mut Document) {
        [PATH, NAME, DATABASE].iter().for_each(|prefix| document.ignore_prefixed(prefix));
    }

    /// Puts a file in place of the state folder.
    pub fn or_file(self, path: PathBuf) -> Self {
        if matches!(self, Self::StateFolder) { Self::File(path) } else { self }
    }

    /// Gives the file, with the setting that names it.
    pub fn file(&self) -> Option<(&'static str, &Path)> {
        if let Self::File(path) = self { Some((PATH, path)) } else { None }
    }

    pub fn destination(&self, sink: impl Sink + 'static) -> Destination {
        match self {
            Self::StateFolder => Destination::new(sink, PositionFile::in_state_folder()),
            Self::File(path) => Destination::new(sink, PositionFile::new(path)),
            Self::Table { database, name, source } => {
                Destination::new(sink, PositionTable::new(*database.clone(), name.clone(), *source.clone()))
            }
        }
    }
}
