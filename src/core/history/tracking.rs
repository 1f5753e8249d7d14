//! What a log knows of its table's identity. The plugin moves it on through DDL, and a refresh stores it.

use serde::{Deserialize, Serialize};

use super::Alteration;
use crate::model::TableName;
use crate::options::Tracking;
use crate::schema_change::{ChangeType, Notice, Reason, TableDefinition};

/// The event that tells a log of anything but a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogChange {
    /// The [`super::Break`]'s, if it makes one.
    pub op: Option<String>,
    pub alteration: Alteration,
    /// Only if it has changed.
    pub tracking: Option<Tracking>,
}

impl LogChange {
    /// Rows have changed, and the log cannot say which.
    pub fn untold() -> Self {
        let alteration = Alteration { lacks_old_keys: true, ..Alteration::default() };
        Self { op: Some("s".into()), alteration, tracking: None }
    }
}

impl Tracking {
    pub fn excludes(&self, number: i16, name: &str) -> bool {
        self.excluded_numbers.contains(&number) || self.excluded_names.contains(name)
    }

    /// The definition with only the logged columns.
    fn logged(&self, definition: &TableDefinition) -> TableDefinition {
        let mut definition = definition.clone();
        definition.columns.retain(|column| !self.excludes(column.number, &column.name));
        definition
    }

    /// Notes the names and numbers that the excluded columns have in one of the table's definitions.
    pub fn learn(&mut self, definition: &TableDefinition) {
        for column in &definition.columns {
            if self.excludes(column.number, &column.name) {
                self.excluded_numbers.insert(column.number);
                self.excluded_names.insert(column.name.clone());
            }
        }
    }

    pub fn has_exclusions(&self) -> bool {
        !self.excluded_names.is_empty() || !self.excluded_numbers.is_empty()
    }

    /// Follows a schema change of the table, which had the definition `before` and then each of `steps`.
    pub fn alter(
        &mut self,
        before: &TableDefinition,
        steps: &[TableDefinition],
        notice: &Notice,
    ) -> LogChange {
        let (earlier, after) = (self.clone(), &notice.table);
        for mut step in steps.iter().cloned() {
            // A name that a column already had may have been excluded only later in the transaction.
            step.columns.retain(|new| before.column(new.number).is_none_or(|old| old.name != new.name));
            self.learn(&step);
        }
        self.learn(after);
        if before.name != after.name {
            self.rename(&before.name, &after.name);
        }
        let mut alteration = Alteration::between(&earlier.logged(before), &self.logged(after));
        alteration.is_filled = notice.reasons.contains(&Reason::Default)
            || after
                .columns
                .iter()
                .any(|new| before.column(new.number).is_some() && alteration.added.contains(&new.name));
        for column in after.key.iter().filter_map(|&number| after.column(number)) {
            let labels =
                notice.details.get(&column.number).into_iter().flat_map(|it| it.renamed_labels.iter());
            for (new, old) in labels {
                alteration
                    .relabelled
                    .entry(column.name.clone())
                    .or_default()
                    .insert(old.clone(), new.clone());
                alteration.is_rekeyed = true;
            }
        }
        if notice.reasons.contains(&Reason::Rewrite) {
            alteration.note_rewrite(before, after);
        }
        let is_in_alteration = |reason: &Reason| {
            use Reason::{Columns, Default, Enum, Key, Name, Partition, Replace};
            matches!(reason, Name | Columns | Key | Default | Replace | Partition | Enum)
        };
        let changed_rows = notice.change == ChangeType::Drop
            || alteration.is_rekeyed
            || notice.needs_backfill() && !notice.reasons.iter().all(is_in_alteration);
        let op = if changed_rows { Some("s") } else { (!alteration.is_empty()).then_some("a") };
        LogChange {
            op: op.map(str::to_owned),
            alteration,
            tracking: (*self != earlier).then(|| self.clone()),
        }
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        let parts = |name: &TableName| [name.schema.clone(), name.table.clone()];
        if self.former_name == Some(parts(new)) {
            (self.former_name, self.is_retired) = (None, false);
        } else if !self.is_retired {
            (self.former_name, self.is_retired) = (Some(parts(old)), true);
        }
    }

    /// Goes on with the table that has replaced this one, and had the definitions `steps` before `new`.
    pub fn pass_on(
        &mut self,
        old: &TableDefinition,
        steps: &[TableDefinition],
        new: &TableDefinition,
    ) -> LogChange {
        let before = self.logged(old);
        let excluded_names = std::mem::take(&mut self.excluded_names);
        *self = Self { table: new.oid, excluded_names, ..Self::default() };
        steps.iter().chain([new]).for_each(|step| self.learn(step));
        let alteration = Alteration::between(&before, &self.logged(new));
        LogChange { alteration, tracking: Some(self.clone()), ..LogChange::untold() }
    }

    /// Notes a change of a row: the table is in use under its new name.
    pub fn note_use(&mut self) -> Option<LogChange> {
        std::mem::take(&mut self.is_retired).then(|| LogChange {
            op: None,
            tracking: Some(self.clone()),
            ..LogChange::untold()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::alteration::tests::definition;
    use super::*;

    #[test]
    fn an_exclusion_goes_with_its_column_and_with_each_of_its_names() {
        let mut tracking = Tracking { excluded_names: ["ssn".into()].into(), ..Tracking::default() };
        for names in [&["id", "ssn"][..], &["id", "tax"], &["id", "tax", "ssn"], &["id", "", "other", "tax"]]
        {
            tracking.learn(&definition(1, names, &[1]));
            assert_eq!(tracking.logged(&definition(1, names, &[1])).columns.len(), 1);
        }
        tracking.pass_on(&definition(1, &["id"], &[1]), &[], &definition(2, &["other", "id", "v"], &[2]));
        assert_eq!((tracking.table, tracking.excluded_numbers), (2, [1].into()));
    }
}
