//! Turns a Kafka Connect schema into Avro's, with the very text that Confluent's converter registers.
//!
//! Some registries compare texts, so the order of the members and Java's spelling of a number both matter.

use std::collections::HashMap;
use std::fmt::{LowerExp, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;

use super::super::json::{as_jackson, unquoted};
use crate::error::{Error, Result};

/// The namespace of the records that have no name of their own.
const NAMESPACE: &str = "io.confluent.connect.avro";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const DEFAULT_PRECISION: &str = "64";
const LOGICAL_TYPES: [(&str, &str); 4] = [
    (DECIMAL, "decimal"),
    ("org.apache.kafka.connect.data.Date", "date"),
    ("org.apache.kafka.connect.data.Time", "time-millis"),
    ("org.apache.kafka.connect.data.Timestamp", "timestamp-millis"),
];

/// What is needed to write values.
pub struct AvroSchema {
    pub root: AvroType,
    /// The root's full name, if it is a record.
    pub record_name: Option<String>,
}

/// A type, alone or in a union with null.
pub struct AvroType {
    pub kind: Kind,
    /// Which of the union's two branches is null.
    pub null_branch: Option<u8>,
}

pub enum Kind {
    Boolean,
    /// With the number of bits that Kafka Connect reads.
    Integer(u32),
    Float,
    Double,
    String,
    Bytes,
    Array(Box<AvroType>),
    Map(Box<AvroType>),
    /// A map whose keys are no strings: an array of records with a key and a value.
    Entries(Box<[AvroType; 2]>),
    Record(Arc<[Field]>),
}

pub struct Field {
    pub name: String,
    /// Its name in JSON, with the quotes and the colon.
    pub label: String,
    pub slot: AvroType,
}

#[derive(Deserialize)]
struct Connect {
    #[serde(rename = "type")]
    kind: String,
    items: Option<Box<Connect>>,
    keys: Option<Box<Connect>>,
    values: Option<Box<Connect>>,
    #[serde(default)]
    fields: Vec<Connect>,
    optional: bool,
    name: Option<String>,
    version: Option<u32>,
    doc: Option<String>,
    parameters: Option<Members<String>>,
    default: Option<Box<RawValue>>,
    #[serde(default)]
    field: String,
}

impl Connect {
    /// Removes the defaults that are NaN or infinite, which JSON has no number for.
    fn drop_unwritable_defaults(&mut self) {
        let is_float = matches!(&*self.kind, "float" | "double");
        self.default.take_if(|json| is_float && json.get().starts_with('"'));
        self.fields.iter_mut().for_each(Self::drop_unwritable_defaults);
    }
}

impl AvroSchema {
    /// Gives the schema with its text. `keeps_metadata` adds the properties from which Kafka Connect restores its own.
    pub fn of(connect_schema: &str, keeps_metadata: bool) -> Result<(Self, String)> {
        let mut connect: Connect = serde_json::from_str(connect_schema)
            .map_err(|cause| Error::fatal(format!("its schema cannot be read: {cause}")))?;
        connect.drop_unwritable_defaults();
        let mut writer = Writer { keeps_metadata, ..Writer::default() };
        let root = writer.slot(&connect, "")?;
        let record_name = matches!(root, AvroType { kind: Kind::Record(_), .. })
            .then(|| connect.name.unwrap_or_else(|| format!("{NAMESPACE}.ConnectDefault")));
        Ok((Self { root, record_name }, writer.text))
    }
}

#[derive(Default)]
struct Writer {
    text: String,
    keeps_metadata: bool,
    /// The records so far, by their full names. A name is defined once, and then referred to.
    records: HashMap<String, Arc<[Field]>>,
    unnamed: u32,
}

impl Writer {
    /// Writes a type that stands inside a record of the namespace `space`.
    fn slot(&mut self, schema: &Connect, space: &str) -> Result<AvroType> {
        // A union's default must be of its first branch.
        let null_branch = schema.optional.then_some(u8::from(schema.default.is_some()));
        let (before, after) = match null_branch {
            None => ("", ""),
            Some(0) => ("[\"null\",", "]"),
            Some(_) => ("[", ",\"null\"]"),
        };
        self.text += before;
        let kind = self.kind(schema, space)?;
        self.text += after;
        Ok(AvroType { kind, null_branch })
    }

    fn kind(&mut self, schema: &Connect, space: &str) -> Result<Kind> {
        let properties = self.properties(schema);
        let kind =
            match (schema.kind.as_str(), &schema.items, schema.keys.as_ref().zip(schema.values.as_ref())) {
                ("struct", ..) => return self.record(schema, space, &properties),
                ("array", Some(items), _) => {
                    self.text += r#"{"type":"array","items":"#;
                    Kind::Array(Box::new(self.slot(items, space)?))
                }
                ("map", _, Some((keys, values))) if keys.kind == "string" && !keys.optional => {
                    self.text += r#"{"type":"map","values":"#;
                    Kind::Map(Box::new(self.slot(values, space)?))
                }
                ("map", _, Some((keys, values))) => self.entries(schema, [keys, values], space)?,
                (word, ..) => {
                    let (kind, word) = primitive(word)?;
                    if properties.is_empty() {
                        self.text += &quoted(word);
                        return Ok(kind);
                    }
                    let _ = write!(self.text, r#"{{"type":"{word}""#);
                    kind
                }
            };
        self.text += &properties;
        self.text += "}";
        Ok(kind)
    }

    fn record(&mut self, schema: &Connect, outer: &str, properties: &str) -> Result<Kind> {
        let full_name = schema.name.clone().unwrap_or_else(|| {
            self.unnamed += 1;
            let number = Some(self.unnamed).filter(|&number| number > 1).map(|number| number.to_string());
            format!("{NAMESPACE}.ConnectDefault{}", number.unwrap_or_default())
        });
        if let Some(fields) = self.records.get(&full_name) {
            self.text += &reference(&full_name, outer);
            return Ok(Kind::Record(Arc::clone(fields)));
        }
        let space = self.open_record(&full_name, outer)?;
        let fields = schema.fields.iter().map(|field| self.field(&field.field, field, space));
        let fields: Arc<[Field]> = fields.collect::<Result<_>>()?;
        let _ = write!(self.text, "]{properties}}}");
        self.records.insert(full_name, Arc::clone(&fields));
        Ok(Kind::Record(fields))
    }

    fn entries(&mut self, map: &Connect, [keys, values]: [&Connect; 2], outer: &str) -> Result<Kind> {
        let full_name = map.name.clone().unwrap_or_else(|| format!("{NAMESPACE}.MapEntry"));
        self.text += r#"{"type":"array","items":"#;
        let start = self.text.len();
        let space = self.open_record(&full_name, outer)?;
        let slots = [self.field("key", keys, space)?.slot, self.field("value", values, space)?.slot];
        self.text += if map.name.is_some() { r#"],"connect.internal.type":"MapEntry"}"# } else { "]}" };
        if self.records.insert(full_name.clone(), Arc::default()).is_some() {
            self.text.replace_range(start.., &reference(&full_name, outer));
        }
        Ok(Kind::Entries(Box::new(slots)))
    }

    /// Writes a record up to its first field, and gives its namespace.
    fn open_record<'a>(&mut self, full_name: &'a str, outer: &str) -> Result<&'a str> {
        let (space, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
        check_name(name, "schema")?;
        let _ = write!(self.text, r#"{{"type":"record","name":{}"#, quoted(name));
        if space != outer {
            let _ = write!(self.text, r#","namespace":{}"#, quoted(space));
        }
        self.text += r#","fields":["#;
        Ok(space)
    }

    fn field(&mut self, name: &str, schema: &Connect, space: &str) -> Result<Field> {
        check_name(name, "field")?;
        let comma = if self.text.ends_with('[') { "" } else { "," };
        let _ = write!(self.text, r#"{comma}{{"name":{},"type":"#, quoted(name));
        let slot = self.slot(schema, space)?;
        let default = schema.default.as_ref().map(|value| default_text(schema, value.get(), true));
        if let Some(default) = default.or_else(|| schema.optional.then(|| "null".into())) {
            let _ = write!(self.text, r#","default":{default}"#);
        }
        self.text += "}";
        Ok(Field { name: name.into(), label: format!("{}:", quoted(name)), slot })
    }

    /// Gives the members that follow a type's own, each after a comma.
    fn properties(&self, schema: &Connect) -> String {
        let parameters = schema.parameters.as_ref().map_or(&[][..], |Members(all)| all);
        let parameter = |name: &str| parameters.iter().find(|it| it.0 == name).map(|it| it.1.clone());
        let (name, mut all) = (schema.name.as_deref(), Vec::new());
        if name == Some(DECIMAL) {
            all.push(("scale", parameter("scale")));
            all.push((
                "precision",
                parameter("connect.decimal.precision").or(Some(DEFAULT_PRECISION.into())),
            ));
        }
        if self.keeps_metadata {
            let pairs: Vec<_> =
                parameters.iter().map(|it| format!("{}:{}", quoted(&it.0), quoted(&it.1))).collect();
            all.extend([
                ("connect.doc", schema.doc.as_deref().map(quoted)),
                ("connect.version", schema.version.map(|version| version.to_string())),
                ("connect.parameters", (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(",")))),
                ("connect.default", schema.default.as_ref().map(|it| default_text(schema, it.get(), false))),
                ("connect.name", name.map(quoted)),
                ("connect.type", matches!(&*schema.kind, "int8" | "int16").then(|| quoted(&schema.kind))),
            ]);
        }
        // Avro's decimal has no negative scale, and some readers refuse a schema that claims one.
        let is_valid = parameter("scale").is_none_or(|scale| !scale.starts_with('-'));
        let logical = LOGICAL_TYPES.iter().find(|it| Some(it.0) == name && is_valid);
        all.push(("logicalType", logical.map(|it| quoted(it.1))));
        all.into_iter().filter_map(|(name, json)| Some(format!(r#","{name}":{}"#, json?))).collect()
    }
}

fn primitive(connect_word: &str) -> Result<(Kind, &'static str)> {
    Ok(match connect_word {
        "boolean" => (Kind::Boolean, "boolean"),
        "int8" => (Kind::Integer(8), "int"),
        "int16" => (Kind::Integer(16), "int"),
        "int32" => (Kind::Integer(32), "int"),
        "int64" => (Kind::Integer(64), "long"),
        "float" => (Kind::Float, "float"),
        "double" => (Kind::Double, "double"),
        "string" => (Kind::String, "string"),
        "bytes" => (Kind::Bytes, "bytes"),
        other => return Err(Error::fatal(format!("its schema has the unknown type \"{other}\""))),
    })
}

/// Applies the rule of Avro's Java library, which takes any letters, and any namespace.
fn check_name(name: &str, what: &str) -> Result<()> {
    let is_part = |c: char| c.is_alphanumeric() || c == '_';
    if name.starts_with(|c: char| !c.is_numeric()) && name.chars().all(is_part) {
        return Ok(());
    }
    Err(Error::fatal(format!("{name:?} is no valid name for a {what}"))
        .hint(format!("{what}.name.adjustment.mode=avro mends the names that come from a table, but not an outbox payload's.")))
}

fn reference(full_name: &str, outer: &str) -> String {
    quoted(
        full_name.rsplit_once('.').filter(|(space, _)| *space == outer).map_or(full_name, |(_, name)| name),
    )
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    text.chars().for_each(|c| if c > '\u{FFFF}' { out.push(c) } else { as_jackson(c, &mut out) });
    out + "\""
}

/// Spells a default for Avro. A field's own has passed through a `double`.
fn default_text(schema: &Connect, json: &str, is_of_field: bool) -> String {
    let spelled = match (schema.kind.as_str(), unquoted(json)) {
        ("bytes", Some(text)) => BASE64_STANDARD
            .decode(&*text)
            .ok()
            .map(|it| quoted(&it.into_iter().map(char::from).collect::<String>())),
        (_, Some(text)) => Some(quoted(&text)),
        ("float", None) if is_of_field => json.parse::<f32>().ok().map(|it| java_number(f64::from(it))),
        ("float", None) => json.parse::<f32>().ok().map(java_number),
        ("double", None) => json.parse::<f64>().ok().map(java_number),
        _ => None,
    };
    spelled.unwrap_or_else(|| json.into())
}

/// Spells a finite number as Java's `toString` does.
fn java_number<F: Copy + Into<f64> + LowerExp + std::fmt::Debug>(number: F) -> String {
    let size = number.into().abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        return format!("{number:?}");
    }
    let text = format!("{number:e}");
    text.replace('e', if text.contains('.') { "E" } else { ".0E" })
}
