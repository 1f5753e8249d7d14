//! The settings that go to the plugin. They are checked here first, with the plugin's own code: a mistake then
//! leaves no slot behind, and a secret under a misspelt name never reaches the server or its log.

use serde_json::{Map, Value};
use wal2cdc_core::options::{Given, OPTIONS, Settings, is_set_aside, normalize};

use super::PgoutputConfig;
use crate::convert::{Converter, Converters};
use crate::error::{Error, Result};
use crate::settings::{Document, Setting};

const DEFAULT_BATCH_BYTES: u32 = 64 * 1024;
const RELATION: &str = "record.relation";
const SCHEMA_CHANGES: &str = "include.schema.changes";
/// Debezium 1's name for `topic.prefix`.
const SERVER_NAME: &str = "database.server.name";
/// The starts of the options that neither add a record to a transaction nor take one away.
const NEUTRAL: [&str; 4] = ["batch.bytes", "record.", "snapshot.", "heartbeat."];

#[derive(Clone)]
pub struct PluginOptions {
    /// One JSON object, for the stream and the snapshot alike.
    pub json: String,
    /// The names of the settings that have no effect.
    pub ignored: Vec<String>,
    /// What the encoder says of options that it accepts, such as their older names.
    pub notices: Vec<String>,
}

impl PluginOptions {
    /// Takes all the settings that are left. `with_source` makes every record know its table.
    ///
    /// Beside the options it gives all that the encoder has against them.
    pub(crate) fn take(
        document: &mut Document,
        slot: &str,
        converters: Converters,
        with_source: bool,
        is_for_copy: bool,
    ) -> Result<(Self, Vec<Error>)> {
        let mut options = Map::from_iter([("slot.name".into(), slot.into())]);
        document
            .keyword("format", &[("record", ())])
            .map_err(|e| e.hint("The relay always reads format=record."))?;
        options.insert("format".into(), "record".into());
        options.insert("record.position".into(), true.into());
        if document.boolean("record.source")?.unwrap_or(with_source) {
            options.insert("record.source".into(), true.into());
        }
        if let Some(setting) = document.peek(RELATION) {
            return Err(
                Error::fatal(format!("\"{}\" is for the relay's own use", setting.key)).hint("Remove it.")
            );
        }
        if is_for_copy {
            document.ignore_prefixed(SCHEMA_CHANGES);
            options.insert(RELATION.into(), true.into());
        }
        // Said outright, so that a feed's stored options cannot turn them on.
        for name in ["streaming", "two.phase"] {
            if document.boolean(name)? == Some(true) {
                return Err(Error::fatal(format!("\"{name}\" cannot be used with the relay"))
                    .hint("The relay sends committed transactions only: a sink cannot take a record back."));
            }
            options.insert(name.into(), false.into());
        }
        let batch_bytes = document.text("batch.bytes")?;
        options.insert("batch.bytes".into(), batch_bytes.map_or(DEFAULT_BATCH_BYTES.into(), Value::from));
        for (name, converter) in [
            ("key.converter.schemas.enable", converters.key),
            ("value.converter.schemas.enable", converters.value),
        ] {
            if converter != Converter::Json {
                document.boolean(name)?;
                options.insert(name.into(), (converter == Converter::Avro).into());
            }
        }
        if converters.has_avro() {
            options.insert("record.fixed.schemas".into(), true.into());
        }

        let is_connect_document = document.peek("connector.class").is_some();
        let names_publication = PgoutputConfig::take(document).is_ok_and(|it| it.implies_default_name);
        let (mut unsent, mut ignored) = (Map::new(), std::mem::take(&mut document.ignored));
        for setting in std::mem::take(&mut document.settings) {
            if setting.name == SERVER_NAME {
                options.insert(setting.key, setting.value);
                continue;
            }
            refuse_misspelt(&setting, &document.known_names, is_connect_document)?;
            let is_sent = !is_set_aside(&setting.name) || setting.name.starts_with("snapshot.");
            if is_set_aside(&setting.name)
                && !(is_sent && is_option(&setting.name))
                && !(names_publication && setting.name == "plugin.name")
            {
                ignored.push(setting.key.clone());
            }
            if is_sent { &mut options } else { &mut unsent }.insert(setting.key, setting.value);
        }
        unsent.extend(options.clone());
        let checked = Given::from_json(&Value::from(unsent).to_string())
            .and_then(|given| Settings::resolve(&given, slot));
        let (notices, refusals) = match checked {
            Ok(settings) => (settings.notices, Vec::new()),
            Err(all) => (
                Vec::new(),
                all.refusals().iter().map(|it| Error::fatal(&it.message).hint(&it.hint)).collect(),
            ),
        };
        Ok((Self { json: Value::from(options).to_string(), ignored, notices }, refusals))
    }

    /// Gives the options of the stream, whose transactions say who they are.
    pub(super) fn for_stream(&self) -> String {
        let mut options = self.members();
        options.insert("record.transaction".into(), true.into());
        Value::from(options).to_string()
    }

    pub(super) fn is_for_copy(&self) -> bool {
        self.has(RELATION)
    }

    /// The same for the wal2cdc plugin, whose schema events tell a copy of rows that have changed without events.
    pub(super) fn for_plugin_stream(&self) -> String {
        let mut options: Map<_, _> = serde_json::from_str(&self.for_stream()).unwrap_or_default();
        if options.contains_key(RELATION) {
            options.insert(SCHEMA_CHANGES.into(), true.into());
        }
        Value::from(options).to_string()
    }

    /// Gives the options without those that the relay adds and a plugin of release 0.1.0 refuses.
    pub(super) fn for_first_release(&self) -> String {
        let mut options = self.members();
        options.remove("record.source");
        Value::from(options).to_string()
    }

    /// Sums up the options that can decide which records a transaction gives, whatever their order.
    pub fn checksum(&self) -> u32 {
        let is_neutral = |name: &str| NEUTRAL.iter().any(|start| name.starts_with(start));
        let members = self.members();
        let named =
            members.iter().map(|(key, value)| (normalize(key), value)).filter(|(name, _)| !is_neutral(name));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        named
            .fold(0, |sum, (name, value)| sum ^ crc32fast::hash(format!("{name}={}", text(value)).as_bytes()))
    }

    /// Sums up the masks and the lists of columns. 0 without any.
    pub fn column_rules(&self) -> u32 {
        let rules = self.members().into_iter().filter(|(key, _)| normalize(key).starts_with("column."));
        rules.fold(0, |sum, (key, value)| sum ^ crc32fast::hash(format!("{key}={value}").as_bytes()))
    }

    /// Whether the file gives an option.
    pub fn has(&self, name: &str) -> bool {
        self.members().keys().any(|key| normalize(key) == name)
    }

    fn members(&self) -> Map<String, Value> {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Reads the options as the plugin does, but without those that a feed has stored.
    pub(crate) fn settings(&self, slot: &str) -> Result<Settings> {
        resolve(&self.json, slot)
    }
}

/// Whether the plugin has an option of this name, or one that goes on with a table's.
fn is_option(name: &str) -> bool {
    OPTIONS.iter().any(|option| name.starts_with(option.name))
}

fn resolve(json: &str, slot: &str) -> Result<Settings> {
    Given::from_json(json)
        .and_then(|given| Settings::resolve(&given, slot))
        .map_err(|error| Error::fatal(&error.message).hint(&error.hint))
}

/// Refuses a misspelt setting of the relay, which the plugin would ignore or take for one of its own.
fn refuse_misspelt(setting: &Setting, known: &[&str], is_connect_document: bool) -> Result<()> {
    let name = &setting.name[..setting.name.floor_char_boundary(64)];
    let nearest = known.iter().map(|known| (strsim::damerau_levenshtein(name, known), known)).min();
    let Some((distance, nearest)) = nearest else { return Ok(()) };
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    // Debezium hands any other database.* to its JDBC driver. Only those about TLS are unsafe to ignore.
    let is_ours = starts(&["sink", "metrics.", "database.ssl", "driver.ssl"])
        || (starts(&["database.", "kafka."]) && !is_connect_document)
        || (distance <= 2 && !OPTIONS.iter().any(|option| option.name == name));
    if is_ours {
        return Err(Error::fatal(format!("unknown setting \"{}\"", setting.key))
            .hint(format!("Did you mean \"{nearest}\"? wal2cdc-relay --help lists the relay's settings.")));
    }
    Ok(())
}
