//! Which kind of type a row of `pg_type` describes.

use super::decision::FIRST_USER_OID;
use crate::model::TypeKind;

/// Past either limit a type goes as its text. Composites of composites can double at each level.
const MAX_DEPTH: usize = 32;
const MAX_INNER_TYPES: usize = 10_000;

/// The oids of built-in types are the same in every major.
const INT2VECTOR: u32 = 22;
const OIDVECTOR: u32 = 30;
const TSRANGE: u32 = 3908;
const TSTZRANGE: u32 = 3910;
const DATERANGE: u32 = 3912;

/// What the catalog says of a type that is no domain.
pub struct CatalogType<'a> {
    pub oid: u32,
    pub name: &'a str,
    /// `pg_type.typtype`.
    pub typtype: u8,
    /// Whether it is a varlena array of some element type.
    pub is_array: bool,
}

/// A kind of type, or what has to be read next to describe one.
#[derive(Debug)]
pub enum TypeClass {
    Scalar(TypeKind),
    Enum,
    Array,
    Composite,
}

/// Limits how much of the types inside one column's type is described.
#[derive(Default)]
pub struct NestingBudget {
    inner_types: usize,
}

impl NestingBudget {
    /// Counts a type at this depth, where 0 starts a new column. Tells whether its own parts may be described.
    pub fn take(&mut self, depth: usize) -> bool {
        self.inner_types = if depth == 0 { 0 } else { self.inner_types + 1 };
        depth < MAX_DEPTH && self.inner_types < MAX_INNER_TYPES
    }
}

impl CatalogType<'_> {
    /// Classifies the type. Unless it `may_nest`, an array or a composite is of an unknown kind.
    pub fn classify(&self, may_nest: bool) -> TypeClass {
        match self.typtype {
            b'e' => TypeClass::Enum,
            b'c' if may_nest => TypeClass::Composite,
            b'b' if self.is_array && may_nest => TypeClass::Array,
            // Only a superuser can make a base type, so its name can be believed.
            b'b' if self.oid >= FIRST_USER_OID => TypeClass::Scalar(extension_kind(self.name)),
            _ => TypeClass::Scalar(built_in_kind(self.oid)),
        }
    }

    /// Whether DateStyle, `search_path` and the like can change the text of its values.
    pub fn obeys_settings(&self, kind: &TypeKind) -> bool {
        match kind {
            TypeKind::Textual => matches!(self.oid, DATERANGE | TSRANGE | TSTZRANGE),
            TypeKind::Point | TypeKind::Geometric => true,
            TypeKind::Array { .. } | TypeKind::Composite { .. } | TypeKind::Unknown => true,
            _ => false,
        }
    }

    /// What stands between elements in its text, given `pg_type.typdelim`.
    pub fn delimiter(&self, typdelim: u8) -> u8 {
        if matches!(self.oid, INT2VECTOR | OIDVECTOR) { b' ' } else { typdelim }
    }
}

pub fn built_in_kind(oid: u32) -> TypeKind {
    match oid {
        16 => TypeKind::Bool,
        21 => TypeKind::Int2,
        23 => TypeKind::Int4,
        20 => TypeKind::Int8,
        26 => TypeKind::Oid,
        700 => TypeKind::Float4,
        701 => TypeKind::Float8,
        1700 => TypeKind::Numeric,
        790 => TypeKind::Money,
        19 => TypeKind::Name,
        17 => TypeKind::Bytea,
        2950 => TypeKind::Uuid,
        114 => TypeKind::Json,
        3802 => TypeKind::Jsonb,
        142 => TypeKind::Xml,
        1082 => TypeKind::Date,
        1083 => TypeKind::Time,
        1266 => TypeKind::TimeTz,
        1114 => TypeKind::Timestamp,
        1184 => TypeKind::TimestampTz,
        1186 => TypeKind::Interval,
        1560 => TypeKind::Bit,
        1562 => TypeKind::VarBit,
        600 => TypeKind::Point,
        // lseg, path, box, polygon, line and circle
        601..=604 | 628 | 718 => TypeKind::Geometric,
        3614 => TypeKind::TsVector,
        // text, varchar and char(n)
        25 | 1043 | 1042 => TypeKind::Text,
        // "char", inet, cidr, macaddr and macaddr8
        18 | 869 | 650 | 829 | 774 => TypeKind::Textual,
        // int4range, int8range and numrange
        3904 | 3926 | 3906 | DATERANGE | TSRANGE | TSTZRANGE => TypeKind::Textual,
        _ => TypeKind::Unknown,
    }
}

fn extension_kind(name: &str) -> TypeKind {
    match name {
        "citext" => TypeKind::Text,
        "hstore" => TypeKind::Hstore,
        "ltree" => TypeKind::Ltree,
        "geometry" => TypeKind::Geometry,
        "geography" => TypeKind::Geography,
        "vector" => TypeKind::Vector,
        "halfvec" => TypeKind::HalfVector,
        "sparsevec" => TypeKind::SparseVector,
        "isbn" => TypeKind::Textual,
        _ => TypeKind::Unknown,
    }
}
