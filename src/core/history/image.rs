//! A value outside any event, written as a log's images write it; and the way back, for keys.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::Image;
use crate::codec::{Codec, Scratch, Writer};
use crate::error::Result;
use crate::host::Host;
use crate::json;
use crate::literal::literals;
use crate::model::{Column, Type, TypeKind};
use crate::options::{Given, Settings};

/// Writes a value as JSON in ASCII, which every database encoding takes. `value` has no varlena header.
pub fn image(data_type: &Type, value: &[u8], host: &dyn Host) -> Result<String> {
    let settings = Settings::resolve(&Given::default(), "log")?;
    let (mut text, mut scratch) = (Vec::new(), Scratch::default());
    let mut writer = Writer::new(&mut text, &mut scratch, host, settings.max_event_bytes);
    Codec::choose(data_type, &settings.modes)
        .write(&mut writer, value)
        .map_err(|fault| fault.at("the row"))?;
    Ok(json::rendered(|out| json::escape_non_ascii(out, &text)))
}

/// Rewrites a JSON array of keys with each value as the text that its type's input function takes. A value may be
/// written as in an image, or as in SQL.
pub fn key_literals(key_type: &Type, keys: &str) -> String {
    let TypeKind::Composite { fields, .. } = &key_type.kind else { return "[]".into() };
    let literal = |key: &str, column: &Column| {
        // The literal of an amount would be for another `lc_monetary` than the session's.
        let as_in_image = !matches!(column.data_type.kind, TypeKind::Money);
        let read = literals(std::slice::from_ref(column), key).ok().filter(|_| as_in_image);
        read.and_then(|mut read| read.pop()?.1).or_else(|| {
            let value = Image::parse(key)?.0.remove(&column.name).filter(|value| value.get() != "null")?;
            Some(serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned()))
        })
    };
    let convert = |key: &RawValue| -> BTreeMap<_, _> {
        fields.iter().map(|column| (&column.name, literal(key.get(), column))).collect()
    };
    let keys: Vec<&RawValue> = serde_json::from_str(keys).unwrap_or_default();
    serde_json::to_string(&keys.into_iter().map(convert).collect::<Vec<_>>()).unwrap_or_default()
}
