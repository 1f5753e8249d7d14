//! Reads a signal's type and its JSON.

use fancy_regex::Regex;
use serde::Deserialize;

use crate::config::TablePattern;

const MAX_PATTERNS: usize = 2000;

#[derive(Debug, PartialEq)]
pub enum SignalMessage {
    Execute {
        tables: Vec<String>,
        conditions: Vec<Condition>,
    },
    /// Without tables it is for all.
    Stop {
        tables: Vec<String>,
    },
    Pause,
    Resume,
    Log(String),
}

/// SQL that chooses among the rows of the tables that match a pattern.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Condition {
    #[serde(rename = "data-collection")]
    pub tables: String,
    pub filter: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Data {
    #[serde(rename = "type")]
    kind: Option<String>,
    data_collections: Option<Vec<String>>,
    additional_conditions: Option<Vec<Condition>>,
    /// The older form, which is for all tables.
    additional_condition: Option<String>,
    message: Option<String>,
}

impl SignalMessage {
    /// The error says what is wrong, and quotes nothing that could be a condition.
    pub fn parse(kind: &str, data: &str) -> Result<Self, String> {
        let data = || match data.trim() {
            "" => Ok(Data::default()),
            json => serde_json::from_str::<Data>(json).map_err(|cause| {
                format!(
                    "its data is not the JSON of a signal, at line {} column {}",
                    cause.line(),
                    cause.column()
                )
            }),
        };
        match kind.trim() {
            "execute-snapshot" => Self::execute(data()?),
            "stop-snapshot" => {
                Ok(Self::Stop { tables: patterns(data()?.data_collections.unwrap_or_default())? })
            }
            "pause-snapshot" => Ok(Self::Pause),
            "resume-snapshot" => Ok(Self::Resume),
            "log" => data()?.message.map(Self::Log).ok_or("its data has no \"message\"".into()),
            other => Err(format!("the relay has no signal of the type \"{other}\"")),
        }
    }

    fn execute(data: Data) -> Result<Self, String> {
        if data.kind.is_some_and(|kind| !["incremental", "blocking"].contains(&kind.to_lowercase().as_str()))
        {
            return Err("its snapshot's \"type\" is neither incremental nor blocking".into());
        }
        let tables = patterns(data.data_collections.unwrap_or_default())?;
        if tables.is_empty() {
            return Err("its data has no \"data-collections\"".into());
        }
        let for_all = data.additional_condition.map(|filter| Condition { tables: ".*".into(), filter });
        let given = data.additional_conditions.into_iter().flatten().chain(for_all);
        let conditions: Vec<_> = given
            .filter(|condition| !condition.filter.trim().is_empty())
            .map(|condition| Condition { filter: expression(&condition.filter), ..condition })
            .collect();
        patterns(conditions.iter().map(|condition| condition.tables.clone()).collect())?;
        Ok(Self::Execute { tables, conditions })
    }
}

fn patterns(texts: Vec<String>) -> Result<Vec<String>, String> {
    if texts.len() > MAX_PATTERNS {
        return Err(format!("it has more than {MAX_PATTERNS} patterns"));
    }
    match texts.iter().find(|text| TablePattern::new(text).is_none()) {
        Some(text) => Err(format!("\"{text:.200}\" is no pattern for tables")),
        None => Ok(texts),
    }
}

/// Gives a filter as a Boolean expression. That of a blocking snapshot is a whole `SELECT * FROM table WHERE …`.
fn expression(filter: &str) -> String {
    let filter = filter.trim().trim_end_matches(';');
    let select = Regex::new(r#"(?is)\Aselect\s+\*\s+from\s+(?:"[^"]*"|[^\s"])+(?:\s+where\s+(.*)|\s*)\z"#);
    match select.expect("a constant pattern").captures(filter) {
        Ok(Some(found)) => found.get(1).map_or("true", |condition| condition.as_str()).to_owned(),
        _ => filter.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_filter_becomes_an_expression() {
        for (filter, expected) in [
            ("color = 'blue'", "color = 'blue'"),
            ("SELECT * FROM public.\"My Table\"\nWHERE id > 3;", "id > 3"),
            ("select * from t", "true"),
            ("SELECT id FROM t WHERE id > 3", "SELECT id FROM t WHERE id > 3"),
        ] {
            assert_eq!(expression(filter), expected);
        }
    }

    #[test]
    fn a_condition_that_cannot_be_read_spoils_the_signal_and_is_not_quoted() {
        for conditions in [
            r#""ssn = 123""#,
            r#"[{"filter": "ssn = 123"}]"#,
            r#"[{"data-collection": "", "filter": "ssn"}]"#,
        ] {
            let data =
                format!(r#"{{"data-collections": ["public.t"], "additional-conditions": {conditions}}}"#);
            assert!(!SignalMessage::parse("execute-snapshot", &data).unwrap_err().contains("ssn"));
        }
    }
}
