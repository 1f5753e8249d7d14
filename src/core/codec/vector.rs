//! pgvector's types as Debezium sends them, read from their text.

use super::{Writer, java};
use crate::error::{Fault, Written};
use crate::json;
use crate::model::TextOutput;
use crate::schema::{Kind, Schema};

pub enum Vector {
    Double(TextOutput),
    Float(TextOutput),
    Sparse(TextOutput),
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Fault> {
    text.parse().map_err(|_| Fault::Malformed)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.trim_matches(['[', ']', '{', '}']).split_terminator(',')
}

impl Vector {
    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        let (Self::Double(output) | Self::Float(output) | Self::Sparse(output)) = self;
        let text = str::from_utf8(w.host.text_of(output, value)).map_err(|_| Fault::Malformed)?;
        if let Self::Sparse(_) = self {
            return write_sparse(w, text);
        }
        w.out.push(b'[');
        for item in items(text) {
            json::float(w.out, number::<f64>(item)?);
            w.out.push(b',');
        }
        json::close(w.out, b']');
        Ok(())
    }

    pub fn schema(&self) -> Schema {
        match self {
            Self::Double(_) => {
                Kind::Array(Box::new(Kind::Double.required())).logical("io.debezium.data.DoubleVector")
            }
            Self::Float(_) => {
                Kind::Array(Box::new(Kind::Float.required())).logical("io.debezium.data.FloatVector")
            }
            Self::Sparse(_) => sparse_fields(&Kind::Int16)
                .logical("io.debezium.data.SparseDoubleVector")
                .doc("Sparse double vector"),
        }
    }
}

pub fn sparse_fields(index: &Kind) -> Kind {
    let entries = Kind::Map(Box::new(index.clone().required()), Box::new(Kind::Double.required()));
    Kind::of_fields([("dimensions", index.clone().required()), ("vector", entries.required())])
}

/// Writes a sparse vector from text like `{1:0.5,3:2}/5`. Connect writes a map whose keys are not strings as a list of
/// pairs.
fn write_sparse(w: &mut Writer, text: &str) -> Written {
    let (entries, dimensions) = text.split_once('/').ok_or(Fault::Malformed)?;
    w.put(b"{\"dimensions\":");
    json::integer(w.out, number::<u32>(dimensions)?);
    w.put(b",\"vector\":[");
    let entry = |entry: &str| {
        let (index, value) = entry.split_once(':').ok_or(Fault::Malformed)?;
        Ok((number::<u32>(index)?, number::<f64>(value)?))
    };
    let mut entries = items(entries).map(entry).collect::<Result<Vec<_>, _>>()?;
    java::sort_as_hash_map(&mut entries, 1, |(index, _)| *index);
    for (index, value) in entries {
        w.out.push(b'[');
        json::integer(w.out, index);
        w.out.push(b',');
        json::float(w.out, value);
        w.put(b"],");
    }
    json::close(w.out, b']');
    w.out.push(b'}');
    Ok(())
}
