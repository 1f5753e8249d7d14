//! Columns and their types, from the catalogs to the core's model.

use pgrx::pg_sys::{self, FormData_pg_attribute, FormData_pg_type, Oid};
use wal2cdc_core::capture::{CatalogType, NestingBudget, TypeClass};
use wal2cdc_core::model::{Attribute, Column, Generated, TextOutput, Type, TypeKind};

use super::enums;
use super::invalidation::Dependency;
use super::nesting::NestingReader;
use super::relation::Relation;
use super::rows::cached;
use crate::pg::server::text_output;
use crate::pg::settings::with_settings;
use crate::pg::tuple::storage;
use crate::pg::{backend, encoding};

/// Reads types, and keeps a list of what it read them from.
#[derive(Default)]
pub struct TypeReader {
    pub dependencies: Vec<Dependency>,
    budget: NestingBudget,
    nestings: NestingReader,
}

/// A type's row. It is blank for a type that does not exist.
pub fn type_row(oid: Oid) -> FormData_pg_type {
    cached(oid.into()).unwrap_or_default()
}

/// The type under all domains, and the modifier that they give it. A type that does not exist is an error.
pub(super) fn base_type(oid: Oid, mut modifier: i32) -> (Oid, i32) {
    backend::require_transaction();
    // SAFETY: it only reads the catalogs.
    (unsafe { pg_sys::getBaseTypeAndTypmod(oid, &raw mut modifier) }, modifier)
}

/// An array's element type. `None` also for a type that only looks like an array.
pub(super) fn element_type(array: &FormData_pg_type) -> Option<Oid> {
    let is_array = array.typsubscript.to_u32() == pg_sys::F_ARRAY_SUBSCRIPT_HANDLER;
    Some(array.typelem).filter(|&element| is_array && element != Oid::INVALID)
}

/// The decimal places of the database's currency, whatever the session has set.
fn money_scale() -> i32 {
    let (to_numeric, scale, none) = (pg_sys::F_NUMERIC_MONEY.into(), pg_sys::F_SCALE.into(), Oid::INVALID);
    // SAFETY: the function takes money.
    let unit = || unsafe { pg_sys::OidFunctionCall1Coll(to_numeric, none, 1i64.into()) };
    let unit = with_settings([(c"lc_monetary", None)], unit);
    // SAFETY: the function takes a numeric.
    unsafe { pg_sys::OidFunctionCall1Coll(scale, none, unit) }.value() as i32
}

impl TypeReader {
    /// The layout of tuples with these attributes, and their live columns.
    pub fn columns(
        &mut self,
        attributes: Vec<(FormData_pg_attribute, Attribute)>,
        depth: usize,
    ) -> (Vec<Attribute>, Vec<Column>) {
        let (forms, layout): (Vec<_>, _) = attributes.into_iter().unzip();
        let live = forms.iter().enumerate().filter(|(_, form)| !form.attisdropped);
        (layout, live.map(|(position, form)| self.column(form, position, depth)).collect())
    }

    fn column(&mut self, attribute: &FormData_pg_attribute, position: usize, depth: usize) -> Column {
        pgrx::check_for_interrupts!();
        Column {
            name: encoding::name(&attribute.attname),
            position,
            data_type: self.read(attribute.atttypid, attribute.atttypmod, depth),
            not_null: attribute.attnotnull || type_row(attribute.atttypid).typnotnull,
            generated: match attribute.attgenerated as u8 {
                0 => Generated::No,
                pg_sys::ATTRIBUTE_GENERATED_STORED => Generated::Stored,
                _ => Generated::Virtual,
            },
            default: None,
        }
    }

    /// Reads a type that lies `depth` arrays and composites inside a column's.
    pub(super) fn read(&mut self, declared: Oid, modifier: i32, depth: usize) -> Type {
        let may_nest = self.budget.take(depth);
        let (oid, modifier) = base_type(declared, modifier);
        for oid in
            [declared, oid].map(u32::from).into_iter().filter(|&oid| oid >= pg_sys::FirstNormalObjectId)
        {
            self.dependencies.push(Dependency::row(pg_sys::SysCacheIdentifier::TYPEOID, oid));
        }
        let row = type_row(oid);
        let facts = CatalogType {
            oid: oid.into(),
            name: &encoding::name(&row.typname),
            typtype: row.typtype as u8,
            is_array: row.typlen == -1 && element_type(&row).is_some(),
        };
        let kind = match facts.classify(may_nest) {
            TypeClass::Enum => self.enum_labels(oid),
            TypeClass::Composite => self.composite(row.typrelid, depth),
            TypeClass::Array => self.array(row.typelem, modifier, depth),
            TypeClass::Scalar(kind) => kind,
        };
        let output = TextOutput {
            obeys_settings: facts.obeys_settings(&kind),
            delimiter: facts.delimiter(row.typdelim as u8),
            nesting: self.nestings.read(oid, &mut self.dependencies),
            ..text_output(&row)
        };
        Type {
            modifier: if matches!(kind, TypeKind::Money) { money_scale() } else { modifier },
            kind,
            name: encoding::name(&type_row(declared).typname),
            is_domain: declared != oid,
            output,
        }
    }

    fn array(&mut self, element: Oid, modifier: i32, depth: usize) -> TypeKind {
        let row = type_row(element);
        let element = Box::new(self.read(element, modifier, depth + 1));
        TypeKind::Array { element, storage: storage(row.typlen, row.typalign) }
    }

    fn composite(&mut self, relation: Oid, depth: usize) -> TypeKind {
        self.dependencies.push(Dependency::Relation(relation.into()));
        let columns =
            Relation::with_open(relation.into(), |relation| self.columns(relation.layout(), depth + 1));
        columns.map_or(TypeKind::Unknown, |(layout, fields)| TypeKind::Composite { layout, fields })
    }

    fn enum_labels(&mut self, oid: Oid) -> TypeKind {
        self.dependencies.push(Dependency::Enum(oid.into()));
        TypeKind::Enum(enums::labels(oid))
    }
}
