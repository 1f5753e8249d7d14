//! Whether a message is JSON, and its key and value fit their Kafka Connect schemas.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use serde_json::value::RawValue;
use wal2cdc_core::options::{Format, Settings};

pub fn check(line: &str, settings: &Settings) -> Result<(), String> {
    if !settings.has_schemas() || settings.fixed_schemas {
        // Unlike a `Value`, this takes numbers of any size.
        return serde_json::from_str::<&RawValue>(line).map(drop).map_err(|error| error.to_string());
    }
    let message: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
    let parts = match settings.format {
        Format::Event => vec![(&message, settings.value_schemas)],
        Format::Record => {
            vec![(&message["key"], settings.key_schemas), (&message["value"], settings.value_schemas)]
        }
    };
    let mut described = parts.into_iter().filter(|(part, has_schema)| *has_schema && !part.is_null());
    described.try_for_each(|(part, _)| fits(&part["payload"], &part["schema"], "payload"))
}

fn fits(value: &Value, schema: &Value, path: &str) -> Result<(), String> {
    if let Some(default) = schema.get("default").filter(|default| *default != value) {
        fits(default, schema, &format!("the default of {path}"))?;
    }
    let is_integer = |bits: u32| value.as_i64().is_some_and(|n| matches!(n >> (bits - 1), 0 | -1));
    let fit = match (schema["type"].as_str().unwrap_or_default(), value) {
        (_, Value::Null) => schema["optional"] == true || schema.get("default").is_some(),
        ("boolean", Value::Bool(_))
        | ("string", Value::String(_))
        | ("float" | "double", Value::Number(_)) => true,
        ("float" | "double", Value::String(word)) => {
            ["NaN", "Infinity", "-Infinity"].contains(&word.as_str())
        }
        ("int16", _) => is_integer(16),
        ("int32", _) => is_integer(32),
        ("int64", _) => is_integer(64),
        ("bytes", Value::String(text)) => STANDARD.decode(text).is_ok(),
        ("bytes", Value::Number(_)) => schema["name"] == "org.apache.kafka.connect.data.Decimal",
        ("array", Value::Array(items)) => {
            return items.iter().try_for_each(|item| fits(item, &schema["items"], path));
        }
        ("map", Value::Object(map)) => {
            return map.values().try_for_each(|item| fits(item, &schema["values"], path));
        }
        ("struct", Value::Object(members)) => {
            let fields = schema["fields"].as_array().ok_or("a struct has no fields")?;
            let names: Vec<_> = fields.iter().filter_map(|field| field["field"].as_str()).collect();
            for (at, (field, name)) in fields.iter().zip(&names).enumerate() {
                if names[..at].contains(name) {
                    return Err(format!("{path} has two fields named {name}"));
                }
                fits(&value[name], field, &format!("{path}.{name}"))?;
            }
            // A context is any object, so no schema describes it.
            members.keys().all(|name| names.contains(&name.as_str()) || name == "context")
        }
        _ => false,
    };
    if fit {
        Ok(())
    } else {
        Err(format!("{path} is {:.300}, under {:.600}", value.to_string(), schema.to_string()))
    }
}
