//! Arrays as nested lists and composites as objects.

use super::{Codec, TSVECTOR_SCHEMA, Writer};
use crate::datum::array::Array;
use crate::datum::tuple::Tuple;
use crate::datum::{Form, Span};
use crate::error::Written;
use crate::json;
use crate::model::{Attribute, Column, Storage, TextOutput};
use crate::options::{DEFAULT_PLACEHOLDER, ValueModes};
use crate::schema::{Kind, Schema};

const LARGE_ITEM_BYTES: usize = 256;

fn write_item(w: &mut Writer, codec: &Codec, span: Span, data: &[u8]) -> Written {
    write_value(w, codec, w.contents(span, data)?)
}

fn write_value(w: &mut Writer, codec: &Codec, value: Option<&[u8]>) -> Written {
    match value {
        Some(value) => {
            // A huge numeric takes a good part of a second as a Connect decimal.
            if value.len() > LARGE_ITEM_BYTES {
                w.host.allow_cancel();
            }
            codec.write(w, value)?;
        }
        None => json::null(w.out),
    }
    w.out.push(b',');
    w.check_limit()
}

pub struct ArrayCodec {
    pub element: Codec,
    pub storage: Storage,
    /// What stands between the elements in its text.
    pub delimiter: u8,
}

impl ArrayCodec {
    /// Writes an array as nested lists. Lower bounds are not kept.
    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        self.write_dimension(w, &mut Array::read(value)?, 0)
    }

    fn write_dimension(&self, w: &mut Writer, array: &mut Array, dimension: usize) -> Written {
        w.out.push(b'[');
        for _ in 0..array.lengths().get(dimension).copied().unwrap_or(0) {
            if dimension + 1 < array.lengths().len() {
                self.write_dimension(w, array, dimension + 1)?;
                w.out.push(b',');
                w.check_limit()?;
            } else {
                write_item(w, &self.element, array.next(self.storage)?, array.data)?;
            }
        }
        json::close(w.out, b']');
        Ok(())
    }

    /// Whether the schema requires each element. Debezium declares the elements of some arrays as required.
    pub fn declares_no_nulls(&self) -> bool {
        matches!(
            self.element,
            Codec::Enum(_)
                | Codec::OutputBytes(..)
                | Codec::GeometricBytes(..)
                | Codec::Output(_, Some(TSVECTOR_SCHEMA))
        )
    }

    /// Returns the schema for one dimension.
    pub fn schema(&self) -> Schema {
        Kind::Array(Box::new(self.element.schema().optional(!self.declares_no_nulls()))).required()
    }
}

struct Field {
    name: String,
    codec: Codec,
    /// Its value in a composite that is older than the attribute.
    missing: Option<Vec<u8>>,
    /// For a field that may be older than its type, and that nobody has checked.
    unchecked: Option<TextOutput>,
}

pub struct CompositeCodec {
    /// Every stored attribute; a dropped one has no field.
    attributes: Vec<(Storage, Option<Field>)>,
}

impl CompositeCodec {
    /// The encoder checks a column's value as a whole. A row that is written outside any event has no `nesting`, and
    /// its fields are checked here.
    pub fn new(layout: &[Attribute], columns: &[Column], output: &TextOutput, modes: &ValueModes) -> Self {
        let mut attributes: Vec<_> = layout.iter().map(|attribute| (attribute.storage, None)).collect();
        for column in columns {
            let codec = Codec::choose_inner(&column.data_type, modes);
            let inner = &column.data_type.output;
            attributes[column.position].1 = Some(Field {
                name: column.name.clone(),
                codec,
                missing: layout[column.position].missing.clone(),
                unchecked: (output.nesting.is_none() && inner.is_versioned()).then(|| inner.clone()),
            });
        }
        Self { attributes }
    }

    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        let mut tuple = Tuple::composite(value)?;
        w.out.push(b'{');
        for (storage, field) in &self.attributes {
            let span = tuple.next(*storage)?;
            if let Some(field) = field {
                json::key(w.out, &field.name);
                let missing = field.missing.as_deref().filter(|_| span.form == Form::Missing);
                match (w.contents(span, tuple.data)?.or(missing), &field.unchecked) {
                    (Some(value), Some(output)) if output.is_outdated(value, w.host) => {
                        write_value(w, &Codec::Text, Some(DEFAULT_PLACEHOLDER.as_bytes()))?
                    }
                    (value, _) => write_value(w, &field.codec, value)?,
                }
            }
        }
        json::close(w.out, b'}');
        Ok(())
    }

    /// The codecs of the live fields.
    pub(super) fn codecs(&self) -> impl Iterator<Item = &Codec> {
        self.attributes.iter().filter_map(|(_, field)| Some(&field.as_ref()?.codec))
    }

    pub fn schema(&self) -> Schema {
        let fields = self.attributes.iter().filter_map(|(_, field)| field.as_ref());
        Kind::Struct(fields.map(|field| (field.name.clone(), field.codec.schema().optional(true))).collect())
            .required()
    }
}
