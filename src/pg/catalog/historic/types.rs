//! Users' types as they were before a command, and columns' types as they are.

use pgrx::pg_sys::{self, FormData_pg_enum, FormData_pg_type};
use wal2cdc_core::model::Type;
use wal2cdc_core::schema_change::{ColumnDefinition, ColumnTypes, TypeDefinition};

use super::CatalogView;
use crate::pg::catalog::enums;
use crate::pg::catalog::nesting::MULTIRANGES;
use crate::pg::catalog::rows::{Index, Key, PgRange};
use crate::pg::catalog::types::{TypeReader, type_row};
use crate::pg::encoding::string_at;
use crate::pg::server::Server;

const TYPES: Index<FormData_pg_type> = Index::new(pg_sys::TypeOidIndexId);
const LABELS: Index<FormData_pg_enum> = Index::new(pg_sys::EnumOidIndexId);
const LABELS_BY_TYPE: Index<FormData_pg_enum> = Index::new(pg_sys::EnumTypIdLabelIndexId);
/// `RangeTypidIndexId`.
const RANGES: Index<PgRange> = Index::new(3542);

impl CatalogView<'_> {
    /// The parts of a user's type. `None` for a type that is built in or has none.
    pub fn type_definition(self, oid: u32) -> Option<TypeDefinition> {
        let key = [Key::Oid(Some(oid).filter(|&oid| oid >= pg_sys::FirstNormalObjectId)?)];
        let row = self.0.find(TYPES, &key)?;
        let inner = match row.typtype as u8 {
            pg_sys::TYPTYPE_ENUM => {
                let labels = self.0.collect(LABELS_BY_TYPE, &key, |label, _| Some(*label));
                return Some(TypeDefinition::Enum(enums::sorted(labels)));
            }
            pg_sys::TYPTYPE_COMPOSITE => {
                return Some(TypeDefinition::Composite(self.columns(row.typrelid.into())));
            }
            pg_sys::TYPTYPE_DOMAIN => row.typbasetype.into(),
            pg_sys::TYPTYPE_RANGE => self.0.find(RANGES, &key)?.subtype,
            pg_sys::TYPTYPE_MULTIRANGE => self.0.find(MULTIRANGES, &key)?.subtype,
            _ => row.typelem.into(),
        };
        (inner != 0).then_some(TypeDefinition::Of(inner))
    }

    /// The enum that has the label of this oid. Without a key, those of all labels.
    pub(super) fn enums(self, label: &[Key]) -> Vec<u32> {
        self.0.collect(LABELS, label, |label, _| Some(label.enumtypid.into()))
    }
}

/// Columns' types as the catalog has them at the change that is being decoded.
pub struct PresentTypes<'a>(pub &'a Server);

impl ColumnTypes for PresentTypes<'_> {
    fn name(&self, column: &ColumnDefinition) -> String {
        const FLAGS: u16 = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_ALLOW_INVALID) as u16;
        self.0.fix_text_settings();
        // SAFETY: it returns a C string, also for a type that does not exist.
        unsafe { string_at(pg_sys::format_type_extended(column.type_oid.into(), column.modifier, FLAGS)) }
    }

    fn read(&self, column: &ColumnDefinition) -> Option<Type> {
        // A composite value may be older than its type, which only a row's plan checks.
        present_type(column).filter(|data_type| data_type.output.nesting.is_none())
    }
}

/// A column's type, unless that has been dropped. It does not open the column's table, which a streamed block may have
/// left in the middle of a command.
pub fn present_type(column: &ColumnDefinition) -> Option<Type> {
    let oid = column.type_oid.into();
    (type_row(oid).typtype != 0).then(|| TypeReader::default().read(oid, column.modifier, 0))
}
