//! The parameters that Debezium adds to a column's schema.

use crate::error::Result;
use crate::host::Host;
use crate::model::{Column, Table, Type, TypeKind as T};
use crate::options::{MaskRule, Settings};

const UNBOUNDED: usize = i32::MAX as usize;

/// What the first option that names the column adds to its schema. `names` are its qualified names.
pub(super) fn parameters(
    column: &Column,
    table: &Table,
    names: &[String],
    rule: Option<&MaskRule>,
    settings: &Settings,
    host: &dyn Host,
) -> Result<Vec<(&'static str, String)>> {
    let (data_type, (length, scale)) = (&column.data_type, column.data_type.declared_size());
    let types = &settings.described_types;
    Ok(match rule {
        Some(MaskRule::Stars(_) | MaskRule::Hash(_)) => vec![("masked", "true".to_owned())],
        Some(MaskRule::Truncate(len)) if length > *len => vec![("truncateLength", len.to_string())],
        None if settings.described_columns.matches_any(names, host)?
            || (!types.is_empty()
                && types.matches(&format!("{}.{}", table.name, data_type.name), host)?) =>
        {
            vec![
                ("__debezium.source.column.type", data_type.name.to_uppercase()),
                ("__debezium.source.column.length", length.to_string()),
                ("__debezium.source.column.scale", scale.to_string()),
                ("__debezium.source.column.name", column.name.clone()),
            ]
        }
        _ => Vec::new(),
    })
}

impl Type {
    /// Returns its length and its scale, as the JDBC driver gives them.
    pub(super) fn declared_size(&self) -> (usize, usize) {
        let modifier = usize::try_from(self.modifier).ok();
        let digits = modifier.map_or(6, |modifier| (modifier & 0xffff).min(6));
        // The width of the text: the seconds' fraction and its point come on top.
        let clock = |width: usize| (width + digits + usize::from(digits > 0), digits);
        match (&self.kind, modifier) {
            (T::Array { element, .. }, _) => element.declared_size(),
            (T::Bool, _) => (1, 0),
            (T::Int2, _) => (5, 0),
            (T::Int4 | T::Oid, _) => (10, 0),
            (T::Int8, _) => (19, 0),
            (T::Float4, _) => (8, 8),
            (T::Float8, _) => (17, 17),
            (T::Numeric, Some(packed @ 4..)) => ((packed - 4) >> 16, (packed - 4) & 0xffff),
            (T::Numeric, _) => (131_089, 0),
            (T::Text, Some(length @ 4..)) => (length - 4, 0),
            (T::Bit | T::VarBit, Some(length)) => (length, 0),
            (T::Date, _) => (13, 0),
            (T::Time, _) => clock(8),
            (T::TimeTz, _) => clock(14),
            (T::Timestamp, _) => clock(22),
            (T::TimestampTz, _) => clock(28),
            (T::Interval, _) => (49, digits),
            _ => (UNBOUNDED, 0),
        }
    }
}
