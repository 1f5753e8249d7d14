//! Where a type has composite values inside it, and the versions of their attributes.

use std::rc::Rc;

use pgrx::pg_sys::{self, FormData_pg_attribute, Oid};
use rustc_hash::FxHashMap;
use wal2cdc_core::model::{CompositeField, ElementType, NestedType, Nesting, TextOutput};

use super::invalidation::Dependency;
use super::relation::Relation;
use super::rows::{Index, Key, PgRange, View, cached};
use super::types::{base_type, element_type, type_row};
use crate::pg::server::text_output;
use crate::pg::settings;
use crate::pg::tuple::storage;

/// Each level doubles the quotes in a value's text, so nobody can print a value that reaches this deep.
const MAX_DEPTH: usize = 64;

pub(super) const ATTRIBUTES: Index<FormData_pg_attribute> = Index::new(pg_sys::AttributeRelidNumIndexId);
/// `RangeMultirangeTypidIndexId`.
pub(super) const MULTIRANGES: Index<PgRange> = Index::new(2228);

/// Reads each type once for each depth at which it occurs, however often that is.
#[derive(Default)]
pub struct NestingReader {
    known: FxHashMap<(Oid, usize), Option<Rc<Nesting>>>,
}

impl NestingReader {
    /// The way to the user's composites in a type that is no domain. `None` if it has none.
    pub fn read(&mut self, oid: Oid, dependencies: &mut Vec<Dependency>) -> Option<Rc<Nesting>> {
        self.read_at(oid, 0, dependencies)
    }

    fn read_at(&mut self, oid: Oid, depth: usize, dependencies: &mut Vec<Dependency>) -> Option<Rc<Nesting>> {
        if oid.to_u32() < pg_sys::FirstNormalObjectId || depth > MAX_DEPTH {
            return None;
        }
        if let Some(known) = self.known.get(&(oid, depth)) {
            return known.clone();
        }
        let nesting = self
            .container(oid, depth + 1, dependencies)
            .map(|container| Rc::new(Nesting { container, is_versioned: server_stamps_values() }));
        self.known.insert((oid, depth), nesting.clone());
        nesting
    }

    fn container(
        &mut self,
        oid: Oid,
        depth: usize,
        dependencies: &mut Vec<Dependency>,
    ) -> Option<NestedType> {
        let row = type_row(oid);
        let subtype = |range: PgRange| Oid::from(range.subtype);
        let (container, inner): (fn(ElementType) -> NestedType, _) = match row.typtype as u8 {
            pg_sys::TYPTYPE_COMPOSITE => return self.composite(row.typrelid.into(), depth, dependencies),
            pg_sys::TYPTYPE_RANGE => (NestedType::Range, subtype(cached(oid.into())?)),
            pg_sys::TYPTYPE_MULTIRANGE => {
                (NestedType::Multirange, subtype(View::Latest.find(MULTIRANGES, &[Key::Oid(oid.into())])?))
            }
            _ => (NestedType::Array, element_type(&row)?),
        };
        let (row, output) = (type_row(inner), self.output(inner, depth, dependencies));
        let element = ElementType { storage: storage(row.typlen, row.typalign), output };
        element.output.nesting.is_some().then(|| container(element))
    }

    fn composite(
        &mut self,
        oid: u32,
        depth: usize,
        dependencies: &mut Vec<Dependency>,
    ) -> Option<NestedType> {
        dependencies.push(Dependency::Relation(oid));
        let (attributes, versions) =
            Relation::with_open(oid, |relation| (relation.layout(), attribute_versions(oid)))?;
        let fields = attributes.into_iter().map(|(form, attribute)| CompositeField {
            attribute,
            output: (!form.attisdropped).then(|| self.output(form.atttypid, depth, dependencies)),
            version: versions.get(&form.attnum).copied().unwrap_or(0),
        });
        Some(NestedType::Composite(fields.collect()))
    }

    fn output(&mut self, declared: Oid, depth: usize, dependencies: &mut Vec<Dependency>) -> TextOutput {
        let (oid, _) = base_type(declared, -1);
        TextOutput { nesting: self.read_at(oid, depth, dependencies), ..text_output(&type_row(oid)) }
    }
}

/// Whether this minor release stamps composite values with their type's version. The setting came with the stamps.
/// Linking to the server's own check would keep the library from loading on earlier releases.
fn server_stamps_values() -> bool {
    settings::current("composite_type_mismatch").is_some()
}

/// The `pg_attver` among each attribute's options, by its number. One that is older than versions has none.
fn attribute_versions(relation: u32) -> FxHashMap<i16, u64> {
    let versions = View::Latest.collect(ATTRIBUTES, &[Key::Oid(relation)], |attribute, row| {
        let options: Vec<Option<String>> = row.named("attoptions")?;
        let version = options.iter().flatten().find_map(|option| option.strip_prefix("pg_attver="))?;
        Some((attribute.attnum, version.parse().ok()?))
    });
    versions.into_iter().collect()
}
