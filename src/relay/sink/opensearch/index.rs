//! Names each table's index, and keeps two tables out of one.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::record::TableName;
use crate::settings::Document;
use crate::sink::dispatch::blockage;

const INDEX: &str = "sink.opensearch.index";
/// What an index's name cannot have. With some of these it would name several indexes.
const FORBIDDEN: [char; 12] = ['\\', '/', '*', '?', '"', '<', '>', '|', ' ', ',', '#', ':'];
const NAME_BYTES: usize = 255;

#[derive(Clone)]
pub struct Indexes {
    template: Vec<Part>,
    owners: HashMap<String, TableName<'static>>,
}

#[derive(Clone)]
enum Part {
    Text(String),
    Topic,
    Schema,
    Table,
}

impl Indexes {
    pub fn take(document: &mut Document) -> Result<Self> {
        Self::parse(&document.text(INDEX)?.unwrap_or("{topic}".into())).ok_or_else(|| {
            Error::fatal(format!("\"{INDEX}\" is not the name of an index")).hint(
                "It may hold {topic}, {schema} and {table}, but no space and none of \\ / * ? \" < > | , # :",
            )
        })
    }

    pub(super) fn parse(template: &str) -> Option<Self> {
        let template = template.to_lowercase().replace("${", "{");
        let (mut parts, mut rest) = (Vec::new(), template.as_str());
        while let Some((text, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}')?;
            let known = [("topic", Part::Topic), ("schema", Part::Schema), ("table", Part::Table)];
            parts.extend([Part::Text(text.into()), known.into_iter().find(|(known, _)| *known == name)?.1]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        (!template.contains(FORBIDDEN)).then(|| Self { template: parts, owners: HashMap::new() })
    }

    /// Gives a table's index. It fails if another table has had it: their keys would meet, and a truncate empty both.
    pub fn of(&mut self, table: &TableName, topic: &str) -> Result<String> {
        let parts = self.template.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Topic => topic,
            Part::Schema => &*table.schema,
            Part::Table => &*table.table,
        });
        let index = parts.collect::<String>().to_lowercase().replace(FORBIDDEN, "_");
        match self.owners.get(&index) {
            Some(owner) if owner == table => Ok(index),
            Some(owner) => Err(blockage(format!("the tables {owner} and {table} would share the index \"{index}\""))
                .hint(format!(
                    "Put {{schema}} and {{table}} into {INDEX}, or capture only one of them. If one is the other's new \
                     name, start the relay again."
                ))),
            None if index.starts_with(['_', '-', '+', '.']) || !(1..=NAME_BYTES).contains(&index.len()) => {
                Err(blockage(format!("the table {table} cannot have the index \"{index}\""))
                    .hint(format!("A name has up to {NAME_BYTES} bytes, and does not start with _ - + or a dot. Set {INDEX}.")))
            }
            None => {
                let TableName { schema, table } = table;
                let owner = TableName { schema: schema.to_string().into(), table: table.to_string().into() };
                self.owners.insert(index.clone(), owner);
                Ok(index)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(indexes: &mut Indexes, table: &str) -> Result<String> {
        indexes.of(&TableName { schema: "Shop".into(), table: table.into() }, "p.Shop.t")
    }

    #[test]
    fn a_name_is_lower_case_and_stands_for_one_index() {
        let mut indexes = Indexes::parse("App-${schema}_{TABLE}").unwrap();
        assert_eq!(index(&mut indexes, "A*,{table} É").unwrap(), "app-shop_a__{table}_é");
        assert_eq!(index(&mut Indexes::parse("{topic}").unwrap(), "t").unwrap(), "p.shop.t");
        assert!(index(&mut Indexes::parse("{table}").unwrap(), "_all").is_err());
        assert!(["a*", "{tabel}", "{table"].iter().all(|template| Indexes::parse(template).is_none()));
    }

    #[test]
    fn two_tables_never_share_one() {
        let mut indexes = Indexes::parse("{table}").unwrap();
        assert_eq!(["t", "t"].map(|table| index(&mut indexes, table).unwrap()), ["t", "t"]);
        assert!(index(&mut indexes, "T").unwrap_err().message.contains("Shop.t and Shop.T"));
    }
}
