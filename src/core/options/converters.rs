//! What Kafka Connect's converters decide: whether keys and values have schemas, and CloudEvents.

use super::connector;
use super::given::normalize;
use super::keywords::{NameAdjustment, Serializer};
use super::reader::OptionReader;
use super::section::Section;
use super::transforms::{Transform, TransformStep};
use crate::error::{Code, Error, Result};

pub(super) const CLOUD_EVENTS: &str = "io.debezium.converters.CloudEventsConverter";
const STRING_CONVERTER: &str = "org.apache.kafka.connect.storage.StringConverter";
const KEY: &str = "key.converter";
const VALUE: &str = "value.converter";
const DATA_SCHEMAS: &str = "value.converter.json.schemas.enable";

/// The settings of `CloudEventsConverter`.
#[derive(Clone, Copy)]
pub struct CloudEvents {
    /// Whether `op`, `source` and `transaction` become attributes.
    pub has_extensions: bool,
}

impl OptionReader<'_> {
    fn converter_is(&self, converter: &str, class: &str) -> bool {
        self.given(converter).is_some_and(|given| given.trimmed() == class)
    }

    pub(super) fn has_cloud_events(&self) -> bool {
        self.converter_is(VALUE, CLOUD_EVENTS)
    }

    /// Reads whether keys and values have schemas. That of a CloudEvent is in its `data`.
    pub(super) fn read_schemas(&self, by_default: bool) -> Result<[bool; 2]> {
        let flag =
            |name: &str, default| self.lenient(|| self.given(name).map_or(Ok(default), |it| it.boolean()));
        let both = flag("schemas.enable", by_default)?;
        let [key, value] = [KEY, VALUE].map(|converter| {
            let is_enabled = flag(&format!("{converter}.schemas.enable"), both)?;
            Result::Ok(is_enabled && !self.converter_is(converter, STRING_CONVERTER))
        });
        if !self.has_cloud_events() {
            return Ok([key?, value?]);
        }
        if self.given("value.converter.schemas.enable").is_some() && self.given(DATA_SCHEMAS).is_none() {
            self.notice(format!(
                "option \"value.converter.schemas.enable\" has no effect on CloudEvents; \"{DATA_SCHEMAS}\" has"
            ));
        }
        Ok([key?, flag(DATA_SCHEMAS, true)?])
    }

    /// Refuses a converter that does not write JSON. Only an outbox has a key or value that is one string.
    pub(super) fn check_converters(&self, transforms: &[TransformStep]) {
        let has_outbox = transforms.iter().any(|step| matches!(step.transform, Transform::Outbox(_)));
        for name in [KEY, VALUE] {
            if let Some(class) = self.given(name)
                && !(has_outbox && class.trimmed() == STRING_CONVERTER)
                && let Err(error) = connector::accept(name, class.text)
            {
                self.refuse(error);
                self.pass_over(format!("{name}."));
            }
        }
    }
}

impl CloudEvents {
    pub(super) fn read(reader: &OptionReader) -> Result<Option<Self>> {
        if !reader.has_cloud_events() {
            return Ok(None);
        }
        let settings = Section { reader, prefix: VALUE.into() };
        let refuse = |name: &str, hint: &str| {
            Err(Error::new(
                Code::NotSupported,
                format!("option \"{name}\" is not supported with this value"),
                hint,
            ))
        };
        for setting in ["serializer.type", "data.serializer.type"] {
            reader.lenient(|| match settings.or(setting, "json") {
                serializer if serializer.keyword::<Serializer>()? == Serializer::Json => Ok(()),
                avro => {
                    reader.pass_over(format!("{VALUE}.avro."));
                    refuse(
                        &avro.name,
                        "CloudEvents and their data are JSON here, never Avro. Set it to json.",
                    )
                }
            })?;
        }
        reader.lenient(|| match settings.or("metadata.source", "value") {
            sources if sources.list().all(is_default_source) => Ok(()),
            sources => {
                refuse(&sources.name, "Remove it. The attributes come from the envelope, not from headers.")
            }
        })?;
        for setting in ["opentelemetry.tracing.attributes.enable", "schema.data.name.source.header.enable"] {
            reader.lenient(|| match settings.or(setting, "false") {
                flag if flag.boolean()? => refuse(&flag.name, "Remove it. No attribute comes from a header."),
                _ => Ok(()),
            })?;
        }
        // These name the schema of the whole event, which only Avro shows.
        settings.optional("schema.cloudevents.name");
        reader.lenient(|| settings.or("schema.name.adjustment.mode", "avro").keyword::<NameAdjustment>())?;
        settings.optional("json.schemas.cache.size");
        let has_extensions =
            reader.lenient(|| settings.or("extension.attributes.enable", "true").boolean())?;
        Ok(Some(Self { has_extensions }))
    }
}

fn is_default_source(source: &str) -> bool {
    ["value", "id:generate", "type:generate", "traceparent:header", "dataschemaname:generate"]
        .contains(&normalize(source).as_str())
}
