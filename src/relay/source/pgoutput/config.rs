//! The settings about publications. They stay in the document, since the encoder reads and checks them too.

use serde_json::{Map, Value};
use wal2cdc_core::options::{AutocreateMode, Publications, normalize};

use super::publish::LateTables;
use crate::error::Result;
use crate::settings::Document;
use crate::source::SourceConfig;

pub(super) const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Default)]
pub struct PgoutputConfig {
    /// `publication.name`.
    pub(super) names: Vec<String>,
    /// `publication.autocreate.mode`.
    pub(super) mode: Option<AutocreateMode>,
    /// Whether Debezium's defaults hold, under which a missing publication is made.
    pub(super) has_debezium_defaults: bool,
    /// Whether this is a document with which Debezium reads its default publication.
    pub(in crate::source) implies_default_name: bool,
    pub(super) late_tables: LateTables,
    /// The configuration's path as a shell takes it, for the commands in warnings.
    pub(crate) file: Option<String>,
}

impl PgoutputConfig {
    pub(crate) fn take(document: &mut Document) -> Result<Self> {
        let text = |name| document.peek(name).map(|setting| setting.text()).transpose();
        let word = |name| text(name).map(|text| text.map(|text| normalize(&text)));
        let is_connector = document.peek("connector.class").is_some();
        let list = text("publication.name")?;
        let mut names = list.as_deref().and_then(Publications::parse_names).unwrap_or_default();
        names.iter_mut().for_each(|name| name.truncate(name.floor_char_boundary(MAX_NAME_BYTES)));
        Ok(Self {
            names,
            mode: word("publication.autocreate.mode")?.and_then(|mode| match mode.as_str() {
                "disabled" => Some(AutocreateMode::Disabled),
                "all.tables" => Some(AutocreateMode::AllTables),
                "filtered" => Some(AutocreateMode::Filtered),
                "no.tables" => Some(AutocreateMode::NoTables),
                _ => None,
            }),
            has_debezium_defaults: word("defaults")?.map_or(is_connector, |preset| preset == "debezium"),
            implies_default_name: is_connector
                && list.is_none()
                && word("plugin.name")?.is_some_and(|plugin| plugin == super::NAME),
            late_tables: LateTables::default(),
            file: None,
        })
    }
}

impl SourceConfig {
    /// Gives the settings with these publications in place of the given ones. With none, the lists alone decide.
    pub(super) fn with_publications(&self, names: &[String]) -> Self {
        let mut options: Map<String, Value> = serde_json::from_str(&self.plugin.json).unwrap_or_default();
        options.retain(|name, _| !normalize(name).starts_with("publication."));
        let quoted: Vec<_> = names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
        options.insert("publication.name".into(), quoted.join(",").into());
        // The plugin then takes all tables in the WAL from before a publication was made.
        options.insert("publication.autocreate.mode".into(), "all_tables".into());
        let mut config = self.clone();
        config.plugin.json = Value::from(options).to_string();
        config
    }
}
