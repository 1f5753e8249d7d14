//! What a copy needs of the wal2cdc plugin's schema event.

use serde::Deserialize;

use super::event::unreadable;
use crate::error::Result;
use crate::source::definitions::TableDefinition;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub relation_id: u32,
    table_changes: Vec<TableChange>,
    reasons: Vec<String>,
    backfill: bool,
    captured: bool,
}

#[derive(Deserialize)]
struct TableChange {
    /// `None` for a table that is dropped.
    table: Option<Table>,
}

#[derive(Deserialize)]
struct Table {
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct Column {
    number: i16,
    name: String,
}

impl Notice {
    pub fn read(value: &str) -> Result<Self> {
        serde_json::from_str(value).map_err(|_| unreadable())
    }

    /// Whether rows have changed without events, other than by a new column's default or a new key.
    pub fn changes_rows(&self) -> bool {
        const FOLLOWED: [&str; 6] = ["name", "columns", "default", "key", "enum", "partition"];
        self.backfill && !self.reasons.iter().all(|reason| FOLLOWED.contains(&reason.as_str()))
    }

    /// Whether each name in the copy still stands for the same values. `known` is `None` for a table that it lacks.
    pub fn only_adds(&self, known: Option<&TableDefinition>) -> bool {
        let Some(known) = known else { return !(self.backfill && self.captured) };
        let keeps_columns = |table: &Table| {
            let is_kept = |sent: &&Column| known.column(sent.number).is_some_and(|it| it.name == sent.name);
            table.columns.iter().filter(is_kept).count() == known.columns.len()
        };
        self.captured
            && self.reasons.iter().all(|reason| reason != "name")
            && self.table_changes.iter().all(|change| change.table.as_ref().is_some_and(keeps_columns))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::source::definitions::ColumnDefinition;

    fn notice(reason: &str, columns: &[(i16, &str)]) -> Notice {
        let columns: Vec<_> =
            columns.iter().map(|(number, name)| json!({"number": number, "name": name})).collect();
        let event = json!({
            "relationId": 7, "tableChanges": [{"table": {"columns": columns}}],
            "reasons": [reason], "backfill": false, "captured": true
        });
        Notice::read(&event.to_string()).unwrap()
    }

    #[test]
    fn a_name_that_goes_or_moves_is_no_addition() {
        let column =
            |number, name: &str| ColumnDefinition { number, name: name.into(), ..Default::default() };
        let known = TableDefinition { columns: vec![column(1, "a"), column(2, "b")], ..Default::default() };
        let same = [(1, "a"), (2, "b")];
        for (notice, only_adds) in [
            (notice("enum", &same), true),
            (notice("columns", &[(1, "a"), (2, "b"), (3, "c")]), true),
            (notice("columns", &[(1, "b"), (2, "a")]), false),
            (notice("columns", &[(1, "a"), (3, "b")]), false),
            (notice("name", &same), false),
            (Notice { captured: false, ..notice("publication", &same) }, false),
        ] {
            assert_eq!(notice.only_adds(Some(&known)), only_adds, "{:?}", notice.reasons);
        }
    }

    #[test]
    fn a_new_table_is_an_addition_unless_it_brings_rows() {
        assert!(notice("columns", &[]).only_adds(None));
        assert!(!Notice { backfill: true, ..notice("captured", &[]) }.only_adds(None));
    }
}
