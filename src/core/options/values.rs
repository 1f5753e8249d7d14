//! The modes that decide the form of values, and the columns of images.

use rustc_hash::FxHashMap;

use super::keywords::*;
use super::lists::Patterns;
use super::reader::{OptionReader, contradiction};
use crate::error::Result;
use crate::host::Cancel;

#[derive(Clone, Copy)]
pub struct ValueModes {
    pub decimal: DecimalMode,
    pub decimal_format: DecimalFormat,
    pub money_scale: Option<u8>,
    pub time: TimeMode,
    pub interval: IntervalMode,
    pub binary: BinaryMode,
    pub hstore: HstoreMode,
    pub json: JsonMode,
    pub bigint: BigintMode,
    pub other_types: OtherTypes,
    pub varbit: VarbitMode,
    /// Whether values must fit a Kafka Connect schema.
    pub described: bool,
}

/// An image mode, and the tables that get another.
pub struct ImageModes<Mode> {
    pub general: Mode,
    /// With the option's name.
    pub exceptions: Vec<(String, Patterns, Mode)>,
}

impl ValueModes {
    pub(super) fn read(r: &OptionReader) -> Result<Self> {
        Ok(Self {
            decimal: r.keyword("decimal.handling.mode")?,
            decimal_format: r.lenient(|| r.converter_value("decimal.format")?.keyword())?,
            money_scale: r
                .lenient(|| r.given("money.fraction.digits").map(|digits| digits.integer(18)).transpose())?
                .map(|digits| digits as u8),
            time: r.keyword("time.precision.mode")?,
            interval: r.keyword("interval.handling.mode")?,
            binary: r.keyword("binary.handling.mode")?,
            hstore: r.keyword("hstore.handling.mode")?,
            json: r.keyword("json.handling.mode")?,
            bigint: r.keyword("bigint.handling.mode")?,
            other_types: r.keyword("other.types.mode")?,
            varbit: r.keyword("varbit.handling.mode")?,
            described: r.schemas,
        })
    }
}

impl<Mode: Keyword> ImageModes<Mode> {
    pub(super) fn read(reader: &OptionReader, option: &str) -> Result<Self> {
        let mut images = Self { general: reader.keyword(option)?, exceptions: Vec::new() };
        // For each pattern so far, the exception that lists it.
        let mut listed = FxHashMap::default();
        for (word, mode) in Mode::WORDS.iter().zip(Mode::VALUES) {
            let Some(value) = reader.given(&format!("{option}.{word}.tables")) else { continue };
            let tables = reader.patterns(&value)?;
            for table in tables.list() {
                let first = *listed.entry(table.text.to_ascii_lowercase()).or_insert(images.exceptions.len());
                if let Some((other, ..)) = images.exceptions.get(first) {
                    return Err(contradiction(
                        other,
                        &value.name,
                        &format!("List {} in only one of them.", table.text),
                    ));
                }
            }
            images.exceptions.push((value.name, tables, *mode));
        }
        Ok(images)
    }

    /// The mode of the table with these names. Of several lists that name it, the first by mode wins.
    pub fn of(&self, names: &[String], cancel: impl Cancel) -> Result<Mode> {
        for (_, tables, mode) in &self.exceptions {
            if tables.matches_any(names, cancel)? {
                return Ok(*mode);
            }
        }
        Ok(self.general)
    }
}
