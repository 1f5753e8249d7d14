//! Reads the settings that name converters.

use super::{Converter, Converters};
use crate::error::{Error, Result};
use crate::settings::Document;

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
        let Some(class) = document.text(name)? else { return Ok(default) };
        match class.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
            "jsonconverter" => Ok(Self::Json),
            "stringconverter" => Ok(Self::String),
            "bytearrayconverter" => Ok(Self::Bytes),
            "simpleheaderconverter" if default == Self::SimpleHeader => Ok(default),
            _ => Err(Error::fatal(format!("\"{name}\" cannot be \"{class}\""))
                .hint("The relay writes what JsonConverter, StringConverter or ByteArrayConverter would.")),
        }
    }
}
