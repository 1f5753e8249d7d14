//! Debezium's `post.processors`, and the settings of its reselect post-processor.

use serde_json::Value;
use wal2cdc_core::options::{ReselectOption, normalize};

use crate::error::{Error, Result};
use crate::settings::{Document, Setting};
use crate::source::SourceConfig;

const LIST: &str = "post.processors";
const CLASS: &str = "io.debezium.processors.reselect.ReselectColumnsPostProcessor";

/// The post-processor's settings.
#[derive(Clone)]
pub struct ReselectConfig {
    option: ReselectOption,
    /// Whether a value that cannot be fetched stops the relay.
    pub(super) must_fetch: bool,
}

impl ReselectConfig {
    /// Takes them from the document, and puts in the encoder's option that they need.
    ///
    /// With `completes_moves`, a row whose key has changed gets its values even if the file names no post-processor.
    pub(crate) fn take(document: &mut Document, completes_moves: bool) -> Result<Option<Self>> {
        if let Some(setting) = document.peek(ReselectOption::NAME) {
            return Err(Error::fatal(format!("\"{}\" is set by the relay itself", setting.key))
                .hint(format!("Remove it, and name the reselect post-processor in \"{LIST}\".")));
        }
        let is_listed = document.peek(LIST).is_some();
        let names = document.text(LIST)?.unwrap_or_default();
        let mut found = None;
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            if found.replace(Self::take_named(document, name)?).is_some() {
                return Err(Error::fatal(format!("\"{LIST}\" names more than one reselect post-processor"))
                    .hint("Keep one, and give it the columns of all."));
            }
        }
        // As in Debezium, the settings of one that the list leaves out have no effect.
        let unlisted = document.take_prefixed("post.processors.");
        if let Some(stray) = unlisted.first().filter(|_| !is_listed) {
            return Err(Error::fatal(format!("\"{}\" is given without \"{LIST}\"", stray.key))
                .hint(format!("Put the post-processor's name in \"{LIST}\".")));
        }
        document.ignored.extend(unlisted.into_iter().map(|setting| setting.key));
        let found = found.filter(|found| found.option.unavailable || found.option.nulls);
        let found = found.or(completes_moves.then(Self::for_moves));
        found.iter().for_each(|found| document.add(ReselectOption::NAME, as_text(&found.option)));
        Ok(found)
    }

    fn for_moves() -> Self {
        let option = ReselectOption { unavailable: true, only_moves: true, ..ReselectOption::default() };
        Self { option, must_fetch: false }
    }

    fn take_named(document: &mut Document, name: &str) -> Result<Self> {
        let mut own = own_settings(document, name)?;
        let class = own.text("type")?.ok_or_else(|| {
            Error::fatal(format!("the post-processor \"{name}\" has no type"))
                .hint(format!("Set \"{name}.type\" to {CLASS}."))
        })?;
        if class != CLASS {
            return Err(Error::fatal(format!(
                "the post-processor \"{name}\" of type {class} is not supported"
            ))
            .hint(format!("The relay runs no Java. It has only {CLASS}.")));
        }
        let option = ReselectOption {
            unavailable: own.boolean("reselect.unavailable.values")?.unwrap_or(true),
            nulls: own.boolean("reselect.null.values")?.unwrap_or(true),
            event_key: own.boolean("reselect.use.event.key")?.unwrap_or(false),
            include: own.text("reselect.columns.include.list")?.unwrap_or_default(),
            exclude: own.text("reselect.columns.exclude.list")?.unwrap_or_default(),
            ..ReselectOption::default()
        };
        let must_fetch = own.keyword("reselect.error.handling.mode", &[("warn", false), ("fail", true)])?;
        // Debezium's cache only spares it queries.
        document.ignored.extend(own.take_prefixed("reselect.cache.").into_iter().map(|setting| setting.key));
        if let Some(unknown) = own.settings.first() {
            let likeness = |known: &&&str| strsim::damerau_levenshtein(&unknown.name, known);
            let nearest = own.known_names.iter().min_by_key(likeness).copied().unwrap_or_default();
            return Err(Error::fatal(format!("unknown setting \"{}\"", unknown.key))
                .hint(format!("Did you mean \"{name}.{nearest}\"?")));
        }
        Ok(Self { option, must_fetch: must_fetch.unwrap_or(false) })
    }

    /// Gives the configuration under which a table's rows are read as answers.
    pub(super) fn for_answers(&self, config: &SourceConfig) -> SourceConfig {
        let mut options: serde_json::Map<String, Value> =
            serde_json::from_str(&config.plugin.json).unwrap_or_default();
        options.retain(|name, _| !normalize(name).starts_with("snapshot."));
        options.insert(
            ReselectOption::NAME.into(),
            as_text(&ReselectOption { answers: true, ..self.option.clone() }),
        );
        let mut config = config.clone();
        config.plugin.json = Value::from(options).to_string();
        config
    }
}

fn as_text(option: &ReselectOption) -> Value {
    serde_json::to_string(option).unwrap_or_default().into()
}

/// Takes one post-processor's settings, without their prefix. Debezium's releases differ in that prefix.
fn own_settings(document: &mut Document, name: &str) -> Result<Document> {
    let (short, long) = (format!("{}.", normalize(name)), format!("{LIST}.{}.", normalize(name)));
    let own_name = |setting: &Setting| {
        let bare =
            setting.name.strip_prefix(&short).filter(|rest| *rest == "type" || rest.starts_with("reselect."));
        setting.name.strip_prefix(&long).or(bare).map(str::to_owned)
    };
    let mut own = Document::default();
    for setting in document.settings.extract_if(.., |setting| own_name(setting).is_some()) {
        let setting = Setting { name: own_name(&setting).unwrap_or_default(), ..setting };
        match own.peek(&setting.name) {
            None => own.settings.push(setting),
            Some(other) if other.text()? == setting.text()? => {}
            Some(other) => {
                return Err(Error::fatal(format!(
                    "\"{}\" and \"{}\" contradict each other",
                    other.key, setting.key
                ))
                .hint("Give only one of them."));
            }
        }
    }
    Ok(own)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::System;

    fn take(settings: &str) -> Result<(Option<ReselectConfig>, Vec<String>)> {
        let json = format!("{{{}}}", settings.replace("CLASS", CLASS).replace('\'', "\""));
        let mut document = Document::parse(json.as_bytes(), &System)?;
        let config = ReselectConfig::take(&mut document, false)?;
        Ok((config, document.settings.into_iter().map(|setting| setting.name).collect()))
    }

    #[test]
    fn either_prefix_gives_the_settings() {
        for prefix in ["Re_1", "post.processors.Re_1"] {
            let (config, left) = take(&format!(
                "'post.processors':' Re_1 ','{prefix}.type':'CLASS','{prefix}.reselect.null.values':'false',\
                 '{prefix}.reselect.error.handling.mode':'FAIL','{prefix}.reselect.cache.enabled':true,'flatten':true"
            ))
            .unwrap();
            let ReselectConfig { option, must_fetch } = config.unwrap();
            assert!(must_fetch && option.unavailable && !option.nulls && !option.event_key);
            assert_eq!(left, ["flatten", ReselectOption::NAME]);
        }
    }

    #[test]
    fn an_empty_list_turns_it_off() {
        let (config, left) = take("'post.processors':'','post.processors.r.type':'CLASS'").unwrap();
        assert!(config.is_none() && left.is_empty());
    }

    #[test]
    fn mistakes_are_refused_by_name() {
        for (settings, cause) in [
            ("'post.processors':'r'", "\"r.type\""),
            ("'post.processors':'r','r.type':'com.example.Own'", "com.example.Own is not supported"),
            ("'post.processors':'r,s','r.type':'CLASS','s.type':'CLASS'", "more than one"),
            (
                "'post.processors':'r','r.type':'CLASS','r.reselect.nul.values':1",
                "\"r.reselect.null.values\"",
            ),
            ("'post.processors':'r','r.type':'CLASS','post.processors.r.type':'x'", "contradict"),
            ("'post.processors.r.type':'CLASS'", "without \"post.processors\""),
            ("'record.reselect':'{}'", "set by the relay"),
        ] {
            let error = take(settings).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
