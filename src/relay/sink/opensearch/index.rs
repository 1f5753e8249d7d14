//! Names each table's index, and keeps two tables out of one.

use std::collections::{BTreeMap, HashMap};

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::record::TableName;
use crate::settings::Document;
use crate::sink::RoutedTable;
use crate::sink::dispatch::{blockage, refusal};

const INDEX: &str = "sink.opensearch.index";
/// What an index's name cannot have. With some of these it would name several indexes.
const FORBIDDEN: [char; 12] = ['\\', '/', '*', '?', '"', '<', '>', '|', ' ', ',', '#', ':'];
const NAME_BYTES: usize = 255;

#[derive(Clone, Default)]
pub struct Indexes {
    template: Vec<Part>,
    owners: HashMap<String, TableName<'static>>,
    /// The table that has ended the session.
    sought: Option<TableName<'static>>,
    /// The earlier such ones, each with the position at which no table had its name. A later record is of a new table.
    gone: BTreeMap<TableName<'static>, Lsn>,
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
        (!template.contains(FORBIDDEN)).then(|| Self { template: parts, ..Self::default() })
    }

    /// Gives each captured table its index, and says what keeps some from having one.
    pub fn assign(&mut self, tables: &[RoutedTable], listed_at: Lsn) -> Vec<Error> {
        self.owners.clear();
        self.gone.extend(self.sought.take().map(|table| (table, listed_at)));
        let mut assign = |RoutedTable { name, topic, .. }: &RoutedTable| {
            let index = self.name(name, topic)?;
            match self.owners.entry(index.clone()).or_insert_with(|| name.clone()) {
                owner if owner == name => Ok(()),
                owner => {
                    Err(blockage(format!("the tables {owner} and {name} would share the index \"{index}\""))
                        .hint(format!(
                            "Put {{schema}} and {{table}} into {INDEX}, or capture only one of them."
                        )))
                }
            }
        };
        tables.iter().filter_map(|table| assign(table).err()).collect()
    }

    /// Gives a table's index. In another table's their keys would meet, and a truncate would empty both.
    ///
    /// So a stranger there ends the session. If the next one finds both tables it stops, and else one was the other's
    /// former name or has been dropped.
    pub fn of(&mut self, table: &TableName, topic: &str, commit_lsn: Lsn, empties: bool) -> Result<String> {
        let index = self.name(table, topic)?;
        let Some(owner) = self.owners.get(&index) else {
            self.owners.insert(index.clone(), owned(table));
            return Ok(index);
        };
        match (owner == table, self.gone.get(table).is_some_and(|listed_at| commit_lsn <= *listed_at)) {
            (true, _) => Ok(index),
            (false, true) if !empties => Ok(index),
            (false, true) => Err(refusal(format!("the index \"{index}\" is now that of the table {owner}"))
                .hint("If that is the same table under a new name, rebuild its index.")),
            (false, false) => {
                let message =
                    format!("the table {table} has the index of {owner}; looking whether both exist");
                self.sought = Some(owned(table));
                Err(Error::transient(message))
            }
        }
    }

    fn name(&self, table: &TableName, topic: &str) -> Result<String> {
        let parts = self.template.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Topic => topic,
            Part::Schema => &*table.schema,
            Part::Table => &*table.table,
        });
        let index = parts.collect::<String>().to_lowercase().replace(FORBIDDEN, "_");
        if index.starts_with(['_', '-', '+', '.']) || !(1..=NAME_BYTES).contains(&index.len()) {
            return Err(refusal(format!("the table {table} cannot have the index \"{index}\"")).hint(format!(
                "A name has up to {NAME_BYTES} bytes, and does not start with _ - + or a dot. Set {INDEX}."
            )));
        }
        Ok(index)
    }
}

fn owned(TableName { schema, table }: &TableName) -> TableName<'static> {
    TableName { schema: schema.to_string().into(), table: table.to_string().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str) -> TableName<'static> {
        TableName { schema: "Shop".into(), table: name.to_owned().into() }
    }

    fn index(indexes: &mut Indexes, name: &str) -> Result<String> {
        indexes.of(&table(name), "p.Shop.t", Lsn(5), false)
    }

    fn listed(names: &[&str]) -> Vec<RoutedTable> {
        names
            .iter()
            .map(|name| RoutedTable { name: table(name), topic: String::new(), key_fault: None })
            .collect()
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
    fn two_tables_that_exist_never_share_one_and_a_former_name_cannot_empty_it() {
        let mut indexes = Indexes::parse("all").unwrap();
        assert!(indexes.assign(&listed(&["new", "new"]), Lsn(9)).is_empty());
        assert!(index(&mut indexes, "old").unwrap_err().transient);
        assert!(
            indexes.clone().assign(&listed(&["new", "old"]), Lsn(9))[0]
                .message
                .contains("Shop.new and Shop.old")
        );
        assert!(indexes.assign(&listed(&["new"]), Lsn(9)).is_empty());
        assert_eq!(["old", "new"].map(|name| index(&mut indexes, name).unwrap()), ["all", "all"]);
        assert!(indexes.of(&table("old"), "", Lsn(5), true).unwrap_err().refused.is_some());
        assert!(indexes.of(&table("old"), "", Lsn(10), false).unwrap_err().transient);
    }
}
