//! Which of the copy's columns each field of an image goes to, and how a change finds its row.

use std::borrow::Cow;
use std::sync::Arc;

use wal2cdc_core::json;
use wal2cdc_core::literal::with_era;
use wal2cdc_core::plan::Relation;

use super::super::schema::{CopyColumn, CopyTable, list};
use super::event::unreadable;
use super::values::Value;
use crate::error::{Error, Result};
use crate::source::definitions::TableDefinition;

/// How the old row of an update or delete is found. Keys are indexes into [`Layout::columns`].
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Matching {
    Key {
        key: Vec<usize>,
        /// False if a mask, or the partitions' own keys, can give two rows the same key.
        is_unique: bool,
    },
    /// By all its values. An index on these columns narrows the search.
    Row { indexed: Vec<usize> },
    /// The WAL does not say.
    #[default]
    Nothing,
}

/// The values of a table's rows, in the order of its definition.
#[derive(Default)]
pub struct Layout {
    pub table: Arc<CopyTable>,
    pub columns: Vec<CopyColumn>,
    pub matching: Matching,
}

impl Layout {
    pub fn new(table: Arc<CopyTable>, definition: &TableDefinition, matching: Matching) -> Result<Self> {
        let find = |name: &String| {
            let missing =
                || Error::fatal(format!("the copy's table {} has no column \"{name}\"", table.name));
            table.column(name).cloned().ok_or_else(missing)
        };
        let columns = definition.columns.iter().map(|column| find(&column.name)).collect::<Result<_>>()?;
        Ok(Self { table, columns, matching })
    }

    /// Lists the columns that the copy does not compute itself, with their indexes.
    pub fn written(&self) -> impl Iterator<Item = (usize, &CopyColumn)> + Clone {
        self.columns.iter().enumerate().filter(|(_, column)| !column.is_generated)
    }

    /// Lists the columns that only the copy has. A row that is replaced keeps their values.
    pub fn own(&self) -> impl Iterator<Item = &CopyColumn> + Clone {
        let is_own = |column: &&CopyColumn| self.columns.iter().all(|other| other.name != column.name);
        self.table.columns.iter().filter(|column| !column.is_generated).filter(is_own)
    }

    pub fn written_names(&self) -> String {
        list(self.written().map(|(_, column)| column.sql_name()))
    }

    /// Gives a table with the written columns, as `COPY` and `INSERT` name it.
    pub fn target(&self, table: &str) -> String {
        if self.written().next().is_none() {
            table.into()
        } else {
            format!("{table} ({})", self.written_names())
        }
    }

    /// Picks the written ones from a row's values.
    pub fn pick<T>(&self, row: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        row.zip(&self.columns).filter(|(_, column)| !column.is_generated).map(|(value, _)| value)
    }
}

struct Field {
    /// Its name, with the quotes and the colon.
    label: String,
    /// `None` if its value is of no use.
    index: Option<usize>,
    is_iso_date: bool,
}

/// Reads the images of one version of a table.
pub struct Mapping {
    pub layout: Arc<Layout>,
    pub is_part: bool,
    fields: Vec<Field>,
}

impl Mapping {
    pub fn new(table: Arc<CopyTable>, definition: &TableDefinition, relation: &Relation) -> Result<Self> {
        let index_of = |number| definition.columns.binary_search_by_key(&number, |column| column.number).ok();
        let indexes = |key: &[i16]| key.iter().map(|number| index_of(*number)).collect::<Option<Vec<_>>>();
        let numbers = |key: &[usize]| key.iter().map(|&at| relation.columns[at].number).collect::<Vec<_>>();
        let is_sent = |number: &i16| {
            relation.columns.iter().any(|column| column.number == *number && !column.is_virtual)
        };
        let logged = relation.identity.as_deref().map(numbers);
        let is_logged =
            |number: &i16| is_sent(number) && logged.as_ref().is_none_or(|logged| logged.contains(number));
        let has_key = |key: &[i16]| !key.is_empty() && key.iter().all(is_logged);
        // Under the whole row as identity, only the description says whether the primary key is still there.
        let is_primary = numbers(&relation.primary_key).iter().all(|it| definition.primary_key.contains(it))
            && relation.primary_key.len() == definition.primary_key.len();
        let (key, is_unique) = match &logged {
            _ if is_primary && has_key(&definition.primary_key) => (Some(&definition.primary_key), true),
            Some(logged) => (Some(logged), has_key(&definition.identity_key)),
            None => (None, false),
        };
        let matching = match key {
            Some(key) => indexes(key)
                .filter(|_| has_key(key))
                .map_or(Matching::Nothing, |key| Matching::Key { key, is_unique }),
            None => {
                let is_usable = |number: &i16| {
                    is_sent(number) && definition.column(*number).is_some_and(|it| it.not_null)
                };
                Matching::Row {
                    indexed: indexes(&definition.lookup)
                        .filter(|_| definition.lookup.iter().all(is_usable))
                        .unwrap_or_default(),
                }
            }
        };

        let (layout, mut fields) = (Layout::new(table, definition, matching)?, Vec::new());
        for column in &relation.columns {
            let index = index_of(column.number);
            if column.is_virtual && index.is_some_and(|index| !layout.columns[index].is_generated) {
                let (name, table) = (&column.name, &layout.table.name);
                return Err(Error::fatal(format!(
                    "the stream has no values for the generated column \"{name}\" of table {table}, and the copy cannot compute it"
                ))
                .hint("Make it a generated column in the copy too, or leave it out with column.exclude.list."));
            }
            let label = json::rendered(|out| json::key(out, &column.name));
            fields.push(Field {
                label,
                index: index.filter(|_| !column.is_virtual),
                is_iso_date: column.is_iso_date,
            });
        }
        Ok(Self { layout: Arc::new(layout), is_part: relation.is_part, fields })
    }

    /// Gives an image's values. A column that this version lacks is null.
    pub fn read<'a>(&self, image: Option<&'a str>) -> Result<Option<Vec<Value<'a>>>> {
        image.map(|image| self.split(image).ok_or_else(unreadable)).transpose()
    }

    fn split<'a>(&self, image: &'a str) -> Option<Vec<Value<'a>>> {
        let (mut row, mut rest) = (vec![Value::Null; self.layout.columns.len()], image.strip_prefix('{')?);
        for field in &self.fields {
            let mut value = Value::Unchanged;
            if let Some(from_value) = rest.strip_prefix(&field.label) {
                let length = if from_value.starts_with('"') {
                    json::string_len(from_value.as_bytes())
                } else {
                    from_value.find([',', '}'])?
                };
                let (json, after) = from_value.split_at_checked(length)?;
                (value, rest) =
                    (read_value(json, field.is_iso_date)?, after.strip_prefix(',').unwrap_or(after));
            }
            field.index.into_iter().for_each(|index| row[index] = std::mem::replace(&mut value, Value::Null));
        }
        (rest == "}").then_some(row)
    }
}

fn read_value(json: &str, is_iso_date: bool) -> Option<Value<'_>> {
    let text: Cow<str> = match json.strip_prefix('"') {
        None if json == "null" => return Some(Value::Null),
        None => json.into(),
        Some(_) if json.contains('\\') => serde_json::from_str::<String>(json).ok()?.into(),
        Some(rest) => rest.strip_suffix('"')?.into(),
    };
    let has_odd_year = is_iso_date && (text.starts_with(['+', '-']) || text.starts_with("0000"));
    Some(Value::Text(match has_odd_year.then(|| with_era(&text)).flatten().map_or(text, Cow::from) {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }))
}
