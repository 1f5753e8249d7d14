//! Random options, drawn from the option table. `samples.json` has the values that the table does not list.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Map, Value};
use wal2cdc_core::options::{Given, OPTIONS, OptionType, Settings, Spec};

pub static SAMPLES: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("samples.json")).unwrap());

/// These change the most, and are drawn for every other case.
const FREQUENT: [&str; 4] = ["defaults", "format", "schemas.enable", "oversize.handling"];

/// Null for an empty list.
pub fn pick(random: &mut Rng, list: &'static Value) -> &'static Value {
    random.choice(list.as_array().expect("a list in samples.json")).unwrap_or(&Value::Null)
}

fn value(random: &mut Rng, spec: &Spec) -> Value {
    match spec.kind {
        OptionType::Boolean => random.bool().into(),
        OptionType::Keyword(words) => words[random.usize(..words.len())].into(),
        _ => {
            let samples = SAMPLES["values"].get(spec.name);
            pick(random, samples.unwrap_or_else(|| panic!("samples.json has no values for {}", spec.name)))
                .clone()
        }
    }
}

fn add_section(random: &mut Rng, options: &mut Map<String, Value>, prefix: &str, choices: &'static Value) {
    for (setting, values) in pick(random, choices).as_object().unwrap() {
        options.insert(format!("{prefix}.{setting}"), pick(random, values).clone());
    }
}

fn draw(random: &mut Rng) -> Map<String, Value> {
    let (mut options, share) = (Map::new(), 0.25 * random.f32());
    for spec in OPTIONS {
        if random.f32() < if FREQUENT.contains(&spec.name) { 0.7 } else { share } {
            let mut name = spec.name.to_owned();
            for (part, words) in SAMPLES["parts"].as_object().unwrap() {
                name = name.replace(part, pick(random, words).as_str().unwrap());
            }
            options.insert(name, value(random, spec));
        }
    }
    if random.u8(..3) == 0 {
        let aliases = &["x", "y", "z"][..random.usize(1..=3)];
        options.insert("transforms".into(), aliases.into());
        options.insert("predicates".into(), "p".into());
        add_section(random, &mut options, "predicates.p", &SAMPLES["predicates"]);
        for alias in aliases {
            add_section(random, &mut options, &format!("transforms.{alias}"), &SAMPLES["transforms"]);
            if random.u8(..4) == 0 {
                options.insert(format!("transforms.{alias}.predicate"), "p".into());
                options.insert(format!("transforms.{alias}.negate"), random.bool().into());
            }
        }
    }
    options.retain(|_, value| !value.is_null());
    options
}

/// Options that go together, as JSON and as settings.
pub fn valid(random: &mut Rng) -> (String, Settings) {
    let resolved = |_| {
        let json = Value::from(draw(random)).to_string();
        match Given::from_json(&json).and_then(|given| Settings::resolve(&given, "slot")) {
            Ok(settings) => Some((json, settings)),
            Err(error) => {
                let clashes =
                    ["contradict", "cannot be used with"].iter().any(|text| error.message.contains(text));
                assert!(clashes, "{error}: {json}");
                None
            }
        }
    };
    (0..1000).find_map(resolved).expect("no options were accepted")
}
