//! What a transaction did to the enums and composites in a column's type.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::Catalog;
use super::definition::{ColumnDefinition, TypeDefinition};
use super::notice::Reason;

/// The labels of an enum, or of the one that an array or domain is made of.
#[derive(Clone)]
pub(super) struct LabelChanges {
    pub all: Rc<[String]>,
    /// Each with its former name.
    pub renamed: Rc<[(String, String)]>,
}

/// Compares types up to one command, each only once for all the tables that have it.
pub(super) struct Types<'a> {
    catalog: &'a dyn Catalog,
    now: u32,
    /// These go by the type and the command since which it is compared.
    reasons: FxHashMap<(u32, u32), BTreeSet<Reason>>,
    labels: FxHashMap<(u32, u32), Option<LabelChanges>>,
}

fn renamed(old: &[(u32, String)], new: &[(u32, String)]) -> Vec<(String, String)> {
    let old: FxHashMap<_, _> = old.iter().map(|(oid, label)| (oid, label)).collect();
    let former = |(oid, label): &(u32, String)| {
        old.get(oid).filter(|former| **former != label).map(|former| (label.clone(), (*former).clone()))
    };
    new.iter().filter_map(former).collect()
}

fn field(column: &ColumnDefinition) -> (i16, &str, u32, i32) {
    (column.number, &column.name, column.type_oid, column.modifier)
}

impl<'a> Types<'a> {
    pub fn new(catalog: &'a dyn Catalog, now: u32) -> Self {
        Self { catalog, now, reasons: FxHashMap::default(), labels: FxHashMap::default() }
    }

    /// Goes through all of the type's parts.
    pub fn reasons(&mut self, oid: u32, since: u32) -> &BTreeSet<Reason> {
        let Self { catalog, now, .. } = *self;
        self.reasons.entry((oid, since)).or_insert_with(|| {
            let (mut reasons, mut seen, mut next) = (BTreeSet::new(), FxHashSet::default(), vec![oid]);
            while let Some(oid) = next.pop() {
                let Some(new) = seen.insert(oid).then(|| catalog.type_definition(oid, now)).flatten() else {
                    continue;
                };
                match (catalog.type_definition(oid, since), new) {
                    (_, TypeDefinition::Of(inner)) => next.push(inner),
                    (Some(TypeDefinition::Enum(old)), TypeDefinition::Enum(new)) => {
                        reasons.extend((old != new).then_some(Reason::Enum));
                        reasons.extend((!renamed(&old, &new).is_empty()).then_some(Reason::Type));
                    }
                    (Some(TypeDefinition::Composite(old)), TypeDefinition::Composite(new)) => {
                        reasons
                            .extend(old.iter().map(field).ne(new.iter().map(field)).then_some(Reason::Type));
                        next.extend(new.iter().map(|column| column.type_oid));
                    }
                    _ => {}
                }
            }
            reasons
        })
    }

    pub fn labels(&mut self, oid: u32, since: u32) -> Option<LabelChanges> {
        let Self { catalog, now, .. } = *self;
        let read = || {
            let mut oid = oid;
            let new = loop {
                match catalog.type_definition(oid, now)? {
                    TypeDefinition::Of(inner) => oid = inner,
                    TypeDefinition::Enum(labels) => break labels,
                    TypeDefinition::Composite(_) => return None,
                }
            };
            let renamed = match catalog.type_definition(oid, since) {
                Some(TypeDefinition::Enum(old)) => renamed(&old, &new),
                _ => Vec::new(),
            };
            Some(LabelChanges {
                all: new.into_iter().map(|(_, label)| label).collect(),
                renamed: renamed.into(),
            })
        };
        self.labels.entry((oid, since)).or_insert_with(read).clone()
    }
}
