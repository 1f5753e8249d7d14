//! Types, from the catalog to the core's model for values that come as text.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde::Deserialize;
use wal2cdc_core::capture::{CatalogType, NestingBudget, TypeClass};
use wal2cdc_core::model::{Attribute, Column, Generated, Labels, TextOutput, Type, TypeKind};
use wal2cdc_core::plan::TEXT_STORAGE;

use super::Catalog;
use super::table::FIRST_USER_OID;
use crate::error::Result;
use crate::source::tables::{oid_array, text_array};

/// With more types than this, those that have been dropped are forgotten too.
const MAX_TYPES: usize = 20_000;

#[derive(Deserialize)]
struct TypeRow {
    oid: u32,
    name: String,
    typtype: char,
    not_null: bool,
    delimiter: char,
    /// A domain's base type or an array's element type, else 0.
    inner: u32,
    /// What a domain gives its base type.
    modifier: i32,
    relation: u32,
    labels: Vec<String>,
    fields: Vec<Field>,
    #[serde(skip)]
    shared_labels: OnceCell<Rc<Labels>>,
}

#[derive(Deserialize)]
struct Field {
    name: String,
    /// 0 if it has been dropped.
    type_oid: u32,
    modifier: i32,
    writer: u32,
}

/// What the types that were described are made of.
#[derive(Default)]
pub struct Parts {
    /// The relations that hold composites' fields.
    pub composites: Vec<u32>,
    pub enums: Vec<u32>,
    /// The transactions that have dropped fields.
    pub droppers: Vec<u32>,
    /// The names of the types that no longer exist.
    pub gone: Vec<String>,
    budget: NestingBudget,
}

/// The types that have been met. One that is dropped stays as it was last seen.
pub struct Types {
    rows: HashMap<u32, TypeRow>,
    /// What pgoutput has said of users' types: the name, and whether it is a built-in one under a domain.
    announced: HashMap<u32, (String, bool)>,
    money_scale: i32,
    /// Only a schema shows an enum's labels.
    with_labels: bool,
}

impl Types {
    pub fn new(money_scale: i32, with_labels: bool) -> Self {
        Self { rows: HashMap::new(), announced: HashMap::new(), money_scale, with_labels }
    }

    pub fn announce(&mut self, oid: u32, name: &str, is_built_in: bool) {
        self.announced.insert(oid, (name.to_owned(), is_built_in));
    }

    /// Reads these types and all inside them. With `afresh`, users' types are read even if they are known.
    pub fn load(
        &mut self,
        catalog: &mut Catalog,
        oids: impl Iterator<Item = u32>,
        afresh: bool,
    ) -> Result<()> {
        if self.rows.len() > MAX_TYPES {
            self.rows.clear();
        }
        let (mut seen, mut next) = (BTreeSet::from([0]), Vec::from_iter(oids));
        while !next.is_empty() {
            next.retain(|oid| seen.insert(*oid));
            let is_due = |oid: &u32| !self.rows.contains_key(oid) || (afresh && *oid >= FIRST_USER_OID);
            let due: Vec<_> = next.iter().copied().filter(is_due).collect();
            if !due.is_empty() {
                self.fetch(catalog, &due)?;
            }
            let rows = next.iter().filter_map(|oid| self.rows.get(oid));
            next = rows.flat_map(|row| row.fields.iter().map(|it| it.type_oid).chain([row.inner])).collect();
        }
        Ok(())
    }

    fn fetch(&mut self, catalog: &mut Catalog, oids: &[u32]) -> Result<()> {
        for row in catalog.rows::<TypeRow>(&self.query(&format!("t.oid = ANY({})", oid_array(oids))))? {
            let known = self.rows.remove(&row.oid).filter(|known| known.labels == row.labels);
            let shared_labels = known.map(|known| known.shared_labels).unwrap_or_default();
            self.rows.insert(row.oid, TypeRow { shared_labels, ..row });
        }
        // Of a dropped domain over a built-in type, pgoutput has told enough.
        for &oid in oids {
            let Some((name, true)) = self.announced.get(&oid).filter(|_| !self.rows.contains_key(&oid))
            else {
                continue;
            };
            let name = text_array(std::slice::from_ref(name));
            let query = self.query(&format!("typname = ANY({name}) AND t.oid < {FIRST_USER_OID}"));
            if let Some(base) = catalog.rows::<TypeRow>(&query)?.pop() {
                self.rows.insert(oid, TypeRow { oid, typtype: 'd', inner: base.oid, ..base });
            }
        }
        Ok(())
    }

    fn query(&self, condition: &str) -> String {
        format!(
            "SELECT t.oid::int8, typname AS name, typtype, typnotnull AS not_null, typdelim AS delimiter, \
             CASE WHEN typtype = 'd' THEN typbasetype \
              WHEN typlen = -1 AND typsubscript = 'array_subscript_handler'::regproc THEN typelem \
              ELSE 0 END::int8 AS inner, typtypmod AS modifier, typrelid::int8 AS relation, \
             ARRAY(SELECT enumlabel FROM pg_enum WHERE {} AND enumtypid = t.oid ORDER BY enumsortorder) AS labels, \
             (SELECT coalesce(json_agg(field), '[]') FROM (SELECT attname AS name, atttypid::int8 AS type_oid, \
              atttypmod AS modifier, xmin::text::int8 AS writer FROM pg_attribute \
              WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum) field) AS fields \
             FROM pg_type t WHERE {condition}",
            self.with_labels
        )
    }

    /// Whether a domain forbids nulls.
    pub fn is_not_null(&self, oid: u32) -> bool {
        self.rows.get(&oid).is_some_and(|row| row.not_null)
    }

    /// Describes a column's type, which has been loaded. It adds to `parts` what that is made of.
    pub fn describe(&self, oid: u32, modifier: i32, parts: &mut Parts) -> Type {
        self.describe_at(0, oid, modifier, parts)
    }

    fn describe_at(&self, depth: usize, oid: u32, mut modifier: i32, parts: &mut Parts) -> Type {
        let may_nest = parts.budget.take(depth);
        let declared = self.rows.get(&oid);
        let mut base = declared;
        while let Some(domain) = base.filter(|row| row.typtype == 'd') {
            (base, modifier) = (self.rows.get(&domain.inner), domain.modifier);
        }
        let (Some(declared), Some(row)) = (declared, base) else {
            let name = self.announced.get(&oid).map_or(oid.to_string(), |(name, _)| name.clone());
            parts.gone.push(name.clone());
            return Self::undescribed(name);
        };
        let facts = CatalogType {
            oid: row.oid,
            name: &row.name,
            typtype: row.typtype as u8,
            is_array: row.inner != 0,
        };
        let kind = match facts.classify(may_nest) {
            // Its text is what the codec of jsonb would print.
            TypeClass::Scalar(TypeKind::Jsonb) => TypeKind::Json,
            TypeClass::Scalar(kind) => kind,
            TypeClass::Enum => {
                parts.enums.extend(self.with_labels.then_some(row.oid));
                TypeKind::Enum(Rc::clone(
                    row.shared_labels.get_or_init(|| Rc::new(Labels::of_text(&row.labels))),
                ))
            }
            TypeClass::Array => {
                let element = Box::new(self.describe_at(depth + 1, row.inner, modifier, parts));
                TypeKind::Array { element, storage: TEXT_STORAGE }
            }
            TypeClass::Composite => self.composite(depth, row, parts),
        };
        let delimiter = facts.delimiter(row.delimiter as u8);
        Type {
            modifier: if matches!(kind, TypeKind::Money) { self.money_scale } else { modifier },
            kind,
            name: declared.name.clone(),
            is_domain: declared.oid != row.oid,
            output: TextOutput { function: TextOutput::GIVEN, delimiter, ..TextOutput::default() },
        }
    }

    fn composite(&self, depth: usize, row: &TypeRow, parts: &mut Parts) -> TypeKind {
        parts.composites.push(row.relation);
        parts
            .droppers
            .extend(row.fields.iter().filter(|field| field.type_oid == 0).map(|field| field.writer));
        let column = |(position, field): (usize, &Field)| Column {
            name: field.name.clone(),
            position,
            data_type: self.describe_at(depth + 1, field.type_oid, field.modifier, parts),
            not_null: false,
            generated: Generated::No,
            default: None,
        };
        let fields: Vec<_> =
            row.fields.iter().filter(|it| it.type_oid != 0).enumerate().map(column).collect();
        TypeKind::Composite {
            layout: vec![Attribute { storage: TEXT_STORAGE, missing: None }; fields.len()],
            fields,
        }
    }

    /// Gives the type of values that are sent as the text that came.
    pub fn undescribed(name: String) -> Type {
        let output = TextOutput { function: TextOutput::UNDESCRIBED, ..TextOutput::default() };
        Type { name, output, ..Type::plain(TypeKind::Text) }
    }
}
