//! Rows as arrays, one for each named column, which a statement reads as the table `s`.

use wal2cdc_core::BinaryFormat;

use super::super::schema::{CopyColumn, list};
use super::values::Value;
use super::writer::{Command, IfFewer};
use crate::postgres::BinaryArray;

pub struct Arrays {
    names: Vec<String>,
    /// The elements' types, as SQL writes them.
    types: Vec<String>,
    arrays: Vec<BinaryArray>,
}

impl Arrays {
    pub fn new(names: impl IntoIterator<Item = String>) -> Self {
        let names: Vec<_> = names.into_iter().collect();
        let (types, arrays) = (vec!["text".into(); names.len()], vec![BinaryArray::default(); names.len()]);
        Self { names, types, arrays }
    }

    pub fn push<'a>(&mut self, values: impl Iterator<Item = Value<'a>>) {
        self.arrays.iter_mut().zip(values).for_each(|(array, value)| array.push(value.text()));
    }

    /// Gives the first arrays the types of these columns, where that spares the server parsing. No row may follow.
    pub fn convert<'a>(&mut self, columns: impl Iterator<Item = &'a CopyColumn>) {
        for ((array, type_name), column) in self.arrays.iter_mut().zip(&mut self.types).zip(columns) {
            let format =
                column.binary_format().filter(|it| !matches!(it, BinaryFormat::Text | BinaryFormat::Jsonb));
            if let Some(converted) = format.and_then(|format| array.converted(column.base_oid, format)) {
                (*array, *type_name) = (converted, column.base_type.clone());
            }
        }
    }

    pub fn change(self, sql: String, rows: u64, if_fewer: IfFewer) -> Command {
        Command::Change { sql, arrays: self.arrays, rows, if_fewer }
    }

    /// Unnests them in a select list. In `FROM` the server would first store each one's rows.
    pub fn source(&self) -> String {
        let columns =
            list((1..).zip(&self.types).map(|(number, name)| format!("unnest(${number}::{name}[])")));
        format!("(SELECT {columns}, generate_series(1, cardinality($1))) s ({}, n)", self.names.join(", "))
    }
}
