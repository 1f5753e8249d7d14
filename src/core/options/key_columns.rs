//! `message.key.columns`.

use super::lists::Patterns;
use super::reader::{OptionReader, OptionValue};
use crate::error::Result;
use crate::host::Cancel;

pub struct KeyColumns {
    pub(super) tables: Patterns,
    /// For each pattern of `tables`, those of the key's columns in order.
    pub(super) columns: Vec<Patterns>,
}

impl KeyColumns {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn read(reader: &OptionReader) -> Result<Self> {
        let value = reader.value("message.key.columns");
        let (mut tables, mut keys) = (Vec::new(), Vec::new());
        for entry in value.text.split(';').filter(|entry| !entry.trim().is_empty()) {
            let (table, columns) = entry
                .rsplit_once(':')
                .filter(|(table, columns)| !table.trim().is_empty() && !columns.trim().is_empty())
                .ok_or_else(|| {
                    value.invalid("Write it like public.orders:tenant,number;public.people:email.")
                })?;
            keys.push(reader.patterns(&OptionValue { text: columns, ..value.clone() })?);
            tables.push(reader.pattern(&value.name, table.trim(), true)?);
        }
        Ok(Self { tables: tables.into_iter().collect(), columns: keys })
    }

    /// The column patterns of each entry that names the table by any of its `names`, in the option's order.
    pub fn of(&self, names: &[String], cancel: impl Cancel) -> Result<Vec<&Patterns>> {
        let mut entries = Vec::new();
        for name in names {
            entries.extend(self.tables.positions(name, cancel)?);
        }
        entries.sort_unstable();
        entries.dedup();
        Ok(entries.into_iter().map(|entry| &self.columns[entry]).collect())
    }
}
