//! Kafka Connect schemas, in the form that its `JsonConverter` writes and reads.

use crate::json;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    Map(Box<Schema>, Box<Schema>),
    Struct(Vec<(String, Schema)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema {
    pub kind: Kind,
    pub optional: bool,
    pub name: Option<String>,
    pub version: Option<u32>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    /// As JSON.
    pub default: Option<String>,
}

impl Kind {
    pub fn required(self) -> Schema {
        Schema {
            kind: self,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
        }
    }

    pub fn optional(self) -> Schema {
        self.required().optional(true)
    }

    /// A logical type: a name at version 1.
    pub fn logical(self, name: &str) -> Schema {
        self.required().named(name, Some(1))
    }

    pub fn of_fields<const N: usize>(fields: [(&str, Schema); N]) -> Self {
        Self::Struct(fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect())
    }

    fn word(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Map(..) => "map",
            Self::Struct(_) => "struct",
        }
    }
}

impl Schema {
    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    pub fn named(self, name: &str, version: Option<u32>) -> Self {
        Self { name: Some(name.to_owned()), version, ..self }
    }

    pub fn doc(self, doc: &'static str) -> Self {
        Self { doc: Some(doc), ..self }
    }

    pub fn parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    /// The memory that it owns.
    pub fn heap_bytes(&self) -> usize {
        let whole = |schema: &Self| size_of::<Self>() + schema.heap_bytes();
        let inner = match &self.kind {
            Kind::Array(items) => whole(items),
            Kind::Map(keys, values) => whole(keys) + whole(values),
            Kind::Struct(fields) => {
                fields.iter().map(|(name, field)| size_of::<String>() + name.len() + whole(field)).sum()
            }
            _ => 0,
        };
        let texts = self.name.iter().chain(&self.default).chain(self.parameters.iter().map(|(_, text)| text));
        inner + texts.map(String::len).sum::<usize>()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_field(None, out);
    }

    fn write_field(&self, field: Option<&str>, out: &mut Vec<u8>) {
        out.extend_from_slice(b"{\"type\":");
        json::string(out, self.kind.word());
        match &self.kind {
            Kind::Array(items) => {
                out.extend_from_slice(b",\"items\":");
                items.write(out);
            }
            Kind::Map(keys, values) => {
                out.extend_from_slice(b",\"keys\":");
                keys.write(out);
                out.extend_from_slice(b",\"values\":");
                values.write(out);
            }
            Kind::Struct(fields) => {
                out.extend_from_slice(b",\"fields\":[");
                for (name, schema) in fields {
                    schema.write_field(Some(name), out);
                    out.push(b',');
                }
                json::close(out, b']');
            }
            _ => {}
        }
        out.extend_from_slice(b",\"optional\":");
        json::boolean(out, self.optional);
        if let Some(name) = &self.name {
            out.extend_from_slice(b",\"name\":");
            json::string(out, name);
        }
        if let Some(version) = self.version {
            out.extend_from_slice(b",\"version\":");
            json::integer(out, version);
        }
        if let Some(doc) = self.doc {
            out.extend_from_slice(b",\"doc\":");
            json::string(out, doc);
        }
        if !self.parameters.is_empty() {
            out.extend_from_slice(b",\"parameters\":{");
            for (name, value) in &self.parameters {
                json::key(out, name);
                json::string(out, value);
                out.push(b',');
            }
            json::close(out, b'}');
        }
        if let Some(default) = &self.default {
            out.extend_from_slice(b",\"default\":");
            out.extend_from_slice(default.as_bytes());
        }
        if let Some(field) = field {
            out.extend_from_slice(b",\"field\":");
            json::string(out, field);
        }
        out.push(b'}');
    }
}
