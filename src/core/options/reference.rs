//! Keeps the tables of docs/options.md in step with the code. Each follows a comment that says what it lists.

use super::connector::{LEFT_OVER, REFUSED, SET_ASIDE};
use super::{OPTIONS, OptionType, Preset, Spec};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/options.md");

fn code(words: &[&str]) -> String {
    words
        .iter()
        .filter(|word| !word.is_empty())
        .map(|word| format!("`{word}`"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn row(spec: &Spec) -> String {
    let values = match spec.kind {
        OptionType::Keyword(words) => code(words),
        kind => kind.describe(),
    };
    let usual = spec.default(Preset::Readable, false);
    let mut defaults = vec![code(&[usual])];
    let others = [
        ("debezium", Preset::Debezium, false),
        ("flink", Preset::Flink, false),
        ("with schemas", Preset::Readable, true),
    ];
    for (label, preset, schemas) in others {
        let default = spec.default(preset, schemas);
        defaults.extend((default != usual).then(|| format!("{label}: `{default}`")));
    }
    defaults.retain(|default| !default.is_empty());
    let meaning = spec.meaning.replace('<', "&lt;").replace('_', "\\_");
    format!("| `{}` | {values} | {} | {meaning} |\n", spec.name, defaults.join("; "))
}

fn first_option(marker: &str) -> Option<usize> {
    let name = marker.strip_prefix("<!-- options from ")?.strip_suffix(" -->")?;
    OPTIONS.iter().position(|spec| spec.name == name)
}

fn generated(marker: &str, starts: &[usize]) -> Option<String> {
    if let Some(start) = first_option(marker) {
        let end = starts.iter().copied().find(|next| *next > start).unwrap_or(OPTIONS.len());
        let rows: String = OPTIONS[start..end].iter().map(row).collect();
        return Some(format!("| Option | Values | Default | Meaning |\n|---|---|---|---|\n{rows}"));
    }
    match marker {
        "<!-- set aside -->" => Some(code(SET_ASIDE).replace(".`", ".*`") + "\n"),
        "<!-- left over -->" => Some(code(LEFT_OVER).replace(".`", ".*`") + "\n"),
        "<!-- refused -->" => {
            let rows = REFUSED
                .iter()
                .map(|it| format!("| `{}` | {} | {} |\n", it.name, code(it.harmless), it.instead));
            Some(format!("| Option | Accepted values | Note |\n|---|---|---|\n{}", rows.collect::<String>()))
        }
        _ => None,
    }
}

#[test]
fn the_reference_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let starts: Vec<_> = page.lines().filter_map(first_option).collect();
    assert_eq!(starts.first(), Some(&0));
    let (mut current, mut is_generated) = (String::new(), false);
    for line in page.lines() {
        is_generated &= !line.is_empty();
        if !is_generated {
            let table = generated(line, &starts);
            is_generated = table.is_some();
            current.extend([line, "\n", &table.unwrap_or_default()]);
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "docs/options.md is out of date: run UPDATE_DOCS=1 make unit");
}
