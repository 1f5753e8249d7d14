//! A table's columns: their order, their types and their defaults.

use wal2cdc_core::model::{Column, ColumnDefault, Generated, Table, Type, TypeKind};

use super::super::catalog::{Ancestor, Parts, Types};
use super::super::memory::ParentName;
use super::Sources;

impl Sources<'_> {
    /// A column's number in the table whose name the events carry, if it is known.
    pub fn number(&self, position: usize, root: Option<&ParentName>) -> Option<i16> {
        let attribute = self.columns[position].attribute()?;
        match root {
            None => Some(attribute.number),
            Some(root) => {
                let root = self.ancestor(root)?;
                root.numbers.get(root.columns.iter().position(|name| *name == attribute.name)?).copied()
            }
        }
    }

    /// Lists the columns' positions in the order of that table. One that it lacks stays behind its neighbour.
    pub fn order(&self, root: Option<&ParentName>) -> Vec<usize> {
        let mut last = 0;
        let numbered = |position| {
            last = self.number(position, root).unwrap_or(last);
            (last, position)
        };
        let mut order: Vec<_> = (0..self.columns.len()).map(numbered).collect();
        if root.is_some() {
            order.sort_unstable();
            return order.into_iter().map(|(_, position)| position).collect();
        }
        // pgoutput's own order holds, and the columns that it leaves out are put in between.
        for absent in self.relation.columns.len()..order.len() {
            let place = order[..absent].iter().position(|it| it.0 > order[absent].0).unwrap_or(absent);
            order[place..=absent].rotate_right(1);
        }
        order.into_iter().map(|(_, position)| position).collect()
    }

    pub(super) fn column(&self, position: usize, types: &Types, parts: &mut Parts) -> Column {
        let (source, settings) = (&self.columns[position], &self.context.settings);
        let (column, attribute) = (&source.column, source.live());
        let data_type = types.describe(column.type_oid, column.modifier, parts);
        let default = attribute.filter(|it| it.type_oid == column.type_oid && settings.needs_defaults());
        let default =
            default.and_then(|it| it.default.as_ref()).map(|(expression, type_name)| ColumnDefault {
                constant: constant(expression, type_name)
                    .and_then(|text| data_type.read_text(text.as_bytes(), &settings.modes)),
                expression: expression.clone(),
            });
        Column {
            name: column.name.clone(),
            position,
            not_null: attribute.is_some_and(|it| it.not_null) || types.is_not_null(column.type_oid),
            generated: match source.is_generated() {
                _ if source.is_absent => Generated::Virtual,
                true => Generated::Stored,
                false => Generated::No,
            },
            default,
            data_type,
        }
    }

    /// Makes a child by inheritance look like its root, whose columns are known by today's names.
    pub(super) fn narrow(&self, table: &mut Table, root: &Ancestor) {
        let today = |column: &Column| self.columns[column.position].live().map(|attribute| &attribute.name);
        let is_inherited = |column: &&Column| today(column).is_none_or(|name| root.columns.contains(name));
        let position = |name| Some(table.columns.iter().find(|column| today(column) == Some(name))?.position);
        let root = Table {
            columns: table.columns.iter().filter(is_inherited).cloned().collect(),
            primary_key: root.primary_key.iter().map(position).collect::<Option<_>>().unwrap_or_default(),
            ..Table::default()
        };
        table.narrow_to(&root);
    }
}

/// The text of a default that is one quoted literal of the column's type. Nothing is evaluated.
fn constant(expression: &str, type_name: &str) -> Option<String> {
    let (quoted, cast) = expression.strip_prefix('\'')?.rsplit_once("'::")?;
    let bare = |name: &str| name.replace(|c: char| c.is_ascii_digit() || "\"(),".contains(c), "");
    let has_type = bare(cast) == bare(type_name) || (bare(cast) == "bit" && type_name == "bit varying");
    (has_type && !quoted.replace("''", "").contains('\'')).then(|| quoted.replace("''", "'"))
}

pub(super) fn has_composite(data_type: &Type) -> bool {
    match &data_type.kind {
        TypeKind::Array { element, .. } => has_composite(element),
        kind => matches!(kind, TypeKind::Composite { .. }),
    }
}

/// Gives the table whose columns with composites in them are sent as their text.
pub fn without_composites(mut table: Table) -> Table {
    for column in table.columns.iter_mut().filter(|column| has_composite(&column.data_type)) {
        (column.data_type, column.default) = (Types::undescribed(column.data_type.name.clone()), None);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::constant;

    #[test]
    fn only_a_literal_of_the_columns_type_is_a_constant() {
        assert_eq!(constant("'it''s'::text", "text").as_deref(), Some("it's"));
        assert_eq!(constant("'101'::\"bit\"", "bit varying").as_deref(), Some("101"));
        assert_eq!(constant("'2020-01-01'::date", "timestamp without time zone"), None);
        assert_eq!(constant("'a'::text || 'b'::text", "text"), None);
        assert_eq!(constant("lower('A'::text)", "text"), None);
    }
}
