//! Reads the settings that name converters.

use super::{Converter, Converters};
use crate::error::{Error, Result};
use crate::settings::{Document, Setting};

const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const CLOUD_EVENTS: &str = "io.debezium.converters.CloudEventsConverter";

impl Converters {
    pub(crate) fn take(document: &mut Document) -> Result<Self> {
        let converters = Self {
            key: Converter::take(document, "key.converter", Converter::Json)?,
            value: Converter::take(document, "value.converter", Converter::Json)?,
            header: Converter::take(document, "header.converter", Converter::SimpleHeader)?,
        };
        // The plugin has no schemas for headers, and JsonConverter would write them by default.
        let header_schemas = document.boolean("header.converter.schemas.enable")?.unwrap_or(true);
        if converters.header == Converter::Json && header_schemas {
            return Err(Error::fatal("\"header.converter\" cannot write schemas")
                .hint("Set header.converter.schemas.enable=false."));
        }
        Ok(converters)
    }
}

impl Converter {
    fn take(document: &mut Document, name: &'static str, default: Self) -> Result<Self> {
        let is_cloud_events =
            |setting: &Setting| setting.text().is_ok_and(|class| class.trim() == CLOUD_EVENTS);
        // The plugin lays that one's JSON out, so the setting stays for it.
        if name == "value.converter" && document.peek(name).is_some_and(is_cloud_events) {
            return Ok(Self::Json);
        }
        let Some(class) = document.text(name)? else {
            return refuse_registry_without_converter(document, name).map(|()| default);
        };
        match class.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
            _ if class.eq_ignore_ascii_case(AVRO) && default == Self::Json => Ok(Self::Avro),
            "jsonconverter" => Ok(Self::Json),
            "stringconverter" => Ok(Self::String),
            "bytearrayconverter" => Ok(Self::Bytes),
            "binarydataconverter" | "bytebufferconverter" if name == "value.converter" => {
                take_delegate(document).map(|()| Self::BinaryData)
            }
            "simpleheaderconverter" if default == Self::SimpleHeader => Ok(default),
            _ => Err(Error::fatal(format!("\"{name}\" cannot be \"{class}\""))
                .hint(format!(
                "The relay writes what JsonConverter, StringConverter or ByteArrayConverter would. For keys and \
                 values it has {AVRO} too, and for values Debezium's CloudEventsConverter and BinaryDataConverter."
            ))),
        }
    }
}

/// Refuses to write JSON where the worker's converter, which the file does not name, has used a registry.
fn refuse_registry_without_converter(document: &Document, converter: &str) -> Result<()> {
    document.peek(&format!("{converter}.schema.registry.url")).map_or(Ok(()), |url| {
        Err(Error::fatal(format!("\"{}\" is given without a converter that uses it", url.key))
            .hint(format!("Add the worker's setting, such as {converter}={AVRO}.")))
    })
}

/// Takes the converter that `BinaryDataConverter` hands the values to that are not bytes, such as heartbeats.
fn take_delegate(document: &mut Document) -> Result<()> {
    const DELEGATE: &str = "value.converter.delegate.converter.type";
    document.keyword(DELEGATE, &[("org.apache.kafka.connect.json.JsonConverter", ())])?;
    document.keyword("value.converter.delegate.converter.type.schemas.enable", &[("false", ())]).map(drop)
}
