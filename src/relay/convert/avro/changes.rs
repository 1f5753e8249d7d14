//! Says which columns differ between two Avro schemas, for a person whose registry has refused the second.

use std::collections::HashMap;

use serde_json::Value;

const MOST_NAMED: usize = 8;

/// Describes the differences in one line. Empty if no field differs.
pub fn between(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| serde_json::from_str(text).unwrap_or(Value::Null));
    let (old, new) = (columns(&old), columns(&new));
    let mut gone: HashMap<_, _> = old.iter().map(|column| (name(column), column)).collect();
    let mut changes = Vec::new();
    for column in new {
        let change = match gone.remove(name(column)) {
            None if column.get("default").is_none() => "is new and has no default".into(),
            None => "is new".into(),
            Some(was) if type_name(was) != type_name(column) => {
                format!("has changed from {} to {}", type_name(was), type_name(column))
            }
            Some(was) if was != column => "has another default, precision or logical type".into(),
            Some(_) => continue,
        };
        changes.push(format!("the column \"{}\" {change}", name(column)));
    }
    let dropped = old.iter().map(name).filter(|name| gone.contains_key(name));
    changes.extend(dropped.map(|name| format!("the column \"{name}\" is gone")));
    // Those that can break a reader come first.
    changes.sort_by_key(|change| change.ends_with("is new"));
    let more = changes.len().saturating_sub(MOST_NAMED);
    changes.truncate(MOST_NAMED);
    changes.extend((more > 0).then(|| format!("and {more} more")));
    changes.join(", ")
}

/// Gives the fields of an envelope's row, or of any other record.
fn columns(schema: &Value) -> &[Value] {
    let fields =
        branches(schema).iter().find_map(|it| it["fields"].as_array()).map_or(&[][..], Vec::as_slice);
    let row = fields.first().filter(|first| name(first) == "before").map(|before| columns(&before["type"]));
    row.filter(|row| !row.is_empty()).unwrap_or(fields)
}

fn branches(schema: &Value) -> &[Value] {
    schema.as_array().map_or(std::slice::from_ref(schema), Vec::as_slice)
}

fn name(field: &Value) -> &str {
    field["name"].as_str().unwrap_or_default()
}

fn type_name(field: &Value) -> String {
    let (nulls, others): (Vec<_>, Vec<_>) =
        branches(&field["type"]).iter().partition(|branch| *branch == "null");
    let word = others.first().and_then(|it| it.as_str().or(it["type"].as_str())).unwrap_or("null");
    format!("{} {word}", if nulls.is_empty() { "required" } else { "optional" })
}
