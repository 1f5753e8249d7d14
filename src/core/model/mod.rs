//! A table as the catalog described it when a change was made. All names are UTF-8.

mod labels;
mod operation;
mod publication;

use std::fmt;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use labels::Labels;
pub use operation::{Operation, Operations};
pub use publication::{Published, RowFilter, Rule};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    /// The name as an SQL statement needs it.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// The keywords that cannot name a schema without quotes.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary both case cast check \
    collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except \
    false fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull join \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer \
    overlaps placing primary references returning right select session_user similar some symmetric system_user table \
    tablesample then to trailing true union unique user using variadic verbose when where window with";

fn quote_identifier(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !RESERVED.split(' ').any(|word| word == name);
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// The relation that holds the rows: a partition's own, not its root's.
    pub oid: u32,
    /// The name that events carry: a partition's root, if changes are published through it.
    pub name: TableName,
    /// The partition or child that holds the rows, if that is not `name`.
    pub partition: Option<TableName>,
    /// The tables that it is a partition or a child of. What hides a column of theirs hides it here too.
    pub ancestors: Vec<TableName>,
    /// What a feed has noted of its hidden columns, by their present names.
    pub histories: FxHashMap<String, ColumnHistory>,
    /// The tuple's attributes in storage order, dropped ones included.
    pub layout: Vec<Attribute>,
    /// The live columns in the order of `name`'s table.
    pub columns: Vec<Column>,
    /// Keys are attribute positions, in index order.
    pub primary_key: Vec<usize>,
    /// Whether the primary key is deferrable.
    pub has_deferrable_key: bool,
    /// The unique index that Debezium takes in its place.
    pub unique_key: Vec<usize>,
    pub identity: Identity,
    /// `None` where publications have no say.
    pub published: Option<Published>,
    pub ids: CatalogIds,
}

/// The numbers by which the catalog knows a table and its columns, whatever their names become.
#[derive(Clone, Debug, Default)]
pub struct CatalogIds {
    /// The table whose name the events carry.
    pub owner: u32,
    pub leaf: u32,
    /// For each attribute: its `attnum` in the owner or else 0, its declared type, and that type's modifier.
    pub columns: Vec<(i16, u32, i32)>,
}

impl Table {
    /// Makes a child by inheritance look like its root: it has only the root's columns, and the root's key if any.
    pub fn narrow_to(&mut self, root: &Self) {
        let inherited: FxHashMap<_, _> =
            root.columns.iter().map(|column| (&column.name, column.position)).collect();
        self.columns.retain(|column| inherited.contains_key(&column.name));
        let by_root: FxHashMap<_, _> =
            self.columns.iter().map(|column| (inherited[&column.name], column.position)).collect();
        let is_kept =
            |key: &[usize]| key.iter().all(|at| self.columns.iter().any(|column| column.position == *at));
        if !root.primary_key.is_empty() || !is_kept(&self.primary_key) {
            self.primary_key = root.primary_key.iter().filter_map(|at| by_root.get(at).copied()).collect();
        }
        if !is_kept(&self.unique_key) {
            self.unique_key.clear();
        }
        // A part of the identity does not tell which row has changed, unless it has the key.
        if let Identity::Columns(logged) = &self.identity
            && !is_kept(logged)
            && (self.primary_key.is_empty() || !self.primary_key.iter().all(|at| logged.contains(at)))
        {
            self.identity = Identity::Nothing;
        }
    }
}

/// The names and the kind of type that a column has had, by which a mask still applies to it.
#[derive(Clone, Debug, Default)]
pub struct ColumnHistory {
    /// As `schema.table.column`.
    pub names: Vec<String>,
    /// Whether it has had a type that any mask can hide.
    pub was_text: bool,
}

/// Which old values the WAL holds for an update or delete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Identity {
    #[default]
    Nothing,
    Columns(Vec<usize>),
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    /// `None` for a varlena.
    pub length: Option<u16>,
    /// 1, 2, 4 or 8.
    pub align: u8,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub storage: Storage,
    /// The value in tuples that were written before `ADD COLUMN … DEFAULT`.
    pub missing: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// Index into [`Table::layout`].
    pub position: usize,
    pub data_type: Type,
    pub not_null: bool,
    pub generated: Generated,
    pub default: Option<ColumnDefault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generated {
    No,
    Stored,
    /// Computed on reading, so the WAL has no value.
    Virtual,
}

#[derive(Clone, Debug)]
pub struct ColumnDefault {
    /// As `pg_get_expr` prints it.
    pub expression: String,
    /// The value without a varlena header, if the expression is a constant of the column's type.
    pub constant: Option<Vec<u8>>,
}

/// A type's output function, and what the server needs to call it.
#[derive(Clone, Debug, Default)]
pub struct TextOutput {
    pub function: u32,
    pub by_value: bool,
    pub varlena: bool,
    /// Whether DateStyle, `search_path` and the like can change the text.
    pub obeys_settings: bool,
    /// For an array, what stands between its elements.
    pub delimiter: u8,
    /// For a type that is or has a composite. Its text is put together from its parts, and `function` is not called.
    pub nesting: Option<Rc<Nesting>>,
}

impl TextOutput {
    /// Stands for the function where a source gives text. Such a value is its own text, which the host hands back.
    pub const GIVEN: u32 = u32::MAX;
    /// The same for a value whose type has changed or gone since, so that nothing tells what its parts are.
    pub const UNDESCRIBED: u32 = u32::MAX - 1;
}

/// The way down to the composites in a type.
#[derive(Debug)]
pub struct Nesting {
    pub container: NestedType,
    /// Whether the server stamps composite values with the version of their type.
    pub is_versioned: bool,
}

#[derive(Debug)]
pub enum NestedType {
    /// Every stored attribute, dropped ones included.
    Composite(Vec<CompositeField>),
    Array(ElementType),
    Range(ElementType),
    Multirange(ElementType),
}

/// An array's element or a range's bound.
#[derive(Debug)]
pub struct ElementType {
    pub storage: Storage,
    pub output: TextOutput,
}

/// An attribute of a composite.
#[derive(Debug)]
pub struct CompositeField {
    pub attribute: Attribute,
    /// `None` if it is dropped.
    pub output: Option<TextOutput>,
    pub version: u64,
}

/// A type with its domains resolved.
#[derive(Clone, Debug)]
pub struct Type {
    pub kind: TypeKind,
    /// The declared type's name in `pg_type`.
    pub name: String,
    /// The type modifier, or -1. For `money`, the scale of the server's currency.
    pub modifier: i32,
    pub is_domain: bool,
    pub output: TextOutput,
}

impl Type {
    pub fn plain(kind: TypeKind) -> Self {
        Self { kind, name: String::new(), modifier: -1, is_domain: false, output: TextOutput::default() }
    }
}

#[derive(Clone, Debug)]
pub enum TypeKind {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Money,
    /// text, varchar, char(n) and citext.
    Text,
    Name,
    Bytea,
    Uuid,
    Json,
    Jsonb,
    Xml,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Bit,
    VarBit,
    Point,
    /// The other built-in shapes, such as `circle`.
    Geometric,
    Hstore,
    Ltree,
    TsVector,
    Geometry,
    Geography,
    Vector,
    HalfVector,
    SparseVector,
    /// Types that Debezium sends as their text: networks, built-in ranges, `"char"`.
    Textual,
    Enum(Rc<Labels>),
    Array {
        element: Box<Type>,
        storage: Storage,
    },
    Composite {
        layout: Vec<Attribute>,
        fields: Vec<Column>,
    },
    Unknown,
}
