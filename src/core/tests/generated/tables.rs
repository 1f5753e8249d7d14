//! Odd tables, and their rows as the WAL holds them.

use fastrand::Rng;
use wal2cdc_core::model::*;

use crate::options::{SAMPLES, pick};

/// What [`crate::Server`] unpacks any compressed value to.
pub static LONG_TEXT: [u8; 6000] = [b'x'; 6000];
/// An output function that gives JSON's special characters.
const OUTPUT: TextOutput = TextOutput {
    function: 1,
    by_value: false,
    varlena: true,
    obeys_settings: false,
    delimiter: b',',
    nesting: None,
};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn storage(kind: &TypeKind) -> Storage {
    use TypeKind::*;
    let length = match kind {
        Bool => Some(1),
        Int2 => Some(2),
        Int4 | Date | Enum(_) => Some(4),
        Int8 | Float8 | Money | Time | Timestamp | TimestampTz => Some(8),
        Uuid | Interval | Point => Some(16),
        _ => None,
    };
    Storage { length, align: if length.is_some() { 1 } else { 4 } }
}

fn data_type(random: &mut Rng, may_nest: bool) -> Type {
    use TypeKind::*;
    let plain = [
        Bool,
        Int2,
        Int4,
        Int8,
        Float8,
        Numeric,
        Money,
        Text,
        Text,
        Bytea,
        Uuid,
        Json,
        Jsonb,
        Xml,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Interval,
        VarBit,
        Point,
        Hstore,
        TsVector,
        Textual,
        Unknown,
        Unknown,
    ];
    let kind = match random.u8(..10) {
        0 if may_nest => {
            let element = data_type(random, false);
            Array { storage: storage(&element.kind), element: Box::new(element) }
        }
        1 => Enum(Labels::new(&[(1, "sad".into()), (2, "\"é\"".into())]).into()),
        _ => plain[random.usize(..plain.len())].clone(),
    };
    let modifier = match kind {
        Numeric if random.bool() => (10 << 16 | 2) + 4,
        Money => 2,
        _ => -1,
    };
    Type {
        modifier,
        is_domain: random.u8(..10) == 0,
        name: "some_type".into(),
        output: OUTPUT,
        ..Type::plain(kind)
    }
}

/// A stored value without its varlena header.
fn value(random: &mut Rng, kind: &TypeKind) -> Vec<u8> {
    use TypeKind::*;
    let text = |random: &mut Rng| pick(random, &SAMPLES["texts"]).as_str().unwrap().as_bytes().to_vec();
    match kind {
        Bool => vec![random.u8(..2)],
        Int2 | Int4 | Int8 | Money | Uuid | Float8 => {
            let fill = [0, 1, 0x7f, 0xff][random.usize(..4)];
            vec![fill; storage(kind).length.unwrap().into()]
        }
        Date => [0, 9000, i32::MAX, i32::MIN][random.usize(..4)].to_le_bytes().into(),
        Timestamp | TimestampTz => [0, 1 << 49, i64::MAX, i64::MIN][random.usize(..4)].to_le_bytes().into(),
        Time => random.i64(0..86_400_000_000).to_le_bytes().into(),
        Interval => words(&[random.u32(..), 0, random.u32(..40), random.u32(..40)]),
        Point => [1.5f64.to_le_bytes(), 0f64.to_le_bytes()].concat(),
        // 12.50, NaN and infinity.
        Numeric => [&[0x00, 0x81, 12, 0, 0x88, 0x13][..], &[0, 0xc0], &[0, 0xd0]][random.usize(..3)].into(),
        Json => [&b"null"[..], b"\"\"", b"{\"a\": [1, null],\n\"b\": {}}"][random.usize(..3)].into(),
        // {} and [true].
        Jsonb if random.bool() => words(&[0x2000_0000]),
        Jsonb => words(&[0x4000_0001, 0x3000_0000]),
        VarBit => [words(&[9]), vec![0xa5, 0x80]].concat(),
        Hstore => words(&[0x8000_0000]),
        Enum(_) => words(&[random.u32(1..=2)]),
        Array { element, storage } => array(random, &element.kind, *storage),
        _ => text(random),
    }
}

fn append(data: &mut Vec<u8>, storage: Storage, value: &[u8]) {
    if storage.length.is_none() {
        data.resize(data.len().next_multiple_of(4), 0);
        data.extend(((value.len() as u32 + 4) << 2).to_le_bytes());
    }
    data.extend(value);
}

/// Of up to two dimensions of two items each.
fn array(random: &mut Rng, element: &TypeKind, storage: Storage) -> Vec<u8> {
    let dimensions = random.usize(..3);
    let (present, mut data) = (if random.bool() { 0xff } else { random.u8(..) }, Vec::new());
    for _ in (0..2 * dimensions).filter(|item| present >> item & 1 == 1) {
        append(&mut data, storage, &value(random, element));
    }
    let has_nulls = present != 0xff && dimensions > 0;
    let data_at = if has_nulls { 24 + 8 * dimensions as u32 } else { 0 };
    let header = [vec![dimensions as u32, data_at, 0], vec![2; dimensions], vec![1; dimensions]].concat();
    [words(&header), if has_nulls { words(&[present.into(), 0]) } else { Vec::new() }, data].concat()
}

fn column(random: &mut Rng, name: &str, position: usize, data_type: Type) -> Column {
    let default = match random.u8(..6) {
        0 => Some(ColumnDefault { expression: "some_function()".into(), constant: None }),
        1 => Some(ColumnDefault { expression: "'7'".into(), constant: Some(value(random, &data_type.kind)) }),
        _ => None,
    };
    let generated = [Generated::Stored, Generated::Virtual].get(random.usize(..20)).copied();
    Column {
        name: name.into(),
        position,
        data_type,
        not_null: random.u8(..3) == 0,
        generated: generated.unwrap_or(Generated::No),
        default: default.filter(|_| generated.is_none()),
    }
}

pub fn table(random: &mut Rng) -> Table {
    let name = |table: &str| TableName { schema: "public".into(), table: table.into() };
    let mut table = Table { name: name(["t0", "t1"][random.usize(..2)]), ..Table::default() };
    match random.u8(..6) {
        0 => (table.partition, table.ancestors) = (Some(name("part")), vec![table.name.clone()]),
        1 => table.ancestors = vec![name("root")],
        _ => {}
    }
    let (share, is_outbox) = ([0.0, 0.15, 0.5, 0.9][random.usize(..4)], random.u8(..3) == 0);
    for (number, name) in SAMPLES["columns"].as_array().unwrap().iter().enumerate() {
        if random.u8(..10) == 0 {
            // A dropped column.
            table.layout.push(Attribute { storage: storage(&TypeKind::Text), missing: None });
        }
        let of_outbox = is_outbox && number < 4;
        if of_outbox || random.f32() < share / if number < 6 { 1.0 } else { 3.0 } {
            let data_type = if of_outbox && random.u8(..4) > 0 {
                Type::plain(TypeKind::Text)
            } else {
                data_type(random, true)
            };
            let missing = random.bool().then(|| value(random, &data_type.kind));
            table.layout.push(Attribute { storage: storage(&data_type.kind), missing });
            table.columns.push(column(random, name.as_str().unwrap(), table.layout.len() - 1, data_type));
        }
    }
    let mut index = |random: &mut Rng, not_null: bool| {
        let (mut positions, count) = (Vec::new(), random.usize(..3));
        for column in table.columns.iter_mut().filter(|column| column.generated != Generated::Virtual) {
            if positions.len() < count && random.bool() {
                column.not_null |= not_null;
                positions.insert(random.usize(..=positions.len()), column.position);
            }
        }
        positions
    };
    let (primary, unique, chosen) = (index(random, true), index(random, false), index(random, true));
    table.identity = match random.u8(..4) {
        0 => Identity::Full,
        1 if !primary.is_empty() => Identity::Columns(primary.clone()),
        2 if !chosen.is_empty() => Identity::Columns(chosen),
        _ => Identity::Nothing,
    };
    Table { primary_key: primary, unique_key: unique, ..table }
}

#[derive(Clone, PartialEq)]
pub enum Cell {
    Null,
    Plain(Vec<u8>),
    Compressed,
    /// Unchanged, and left in the TOAST table.
    Toasted,
}

/// A cell for each attribute. It may end early, as a row from before `ADD COLUMN` does.
pub fn row(random: &mut Rng, table: &Table) -> Vec<Cell> {
    let mut row = vec![Cell::Null; table.layout.len()];
    for column in table.columns.iter().filter(|column| column.generated != Generated::Virtual) {
        let kind = &column.data_type.kind;
        row[column.position] = match random.u8(..4) {
            0 if !column.not_null => Cell::Null,
            1 if matches!(kind, TypeKind::Text | TypeKind::Bytea | TypeKind::Unknown) => Cell::Compressed,
            _ => Cell::Plain(value(random, kind)),
        };
    }
    if table.layout.last().is_some_and(|last| last.missing.is_some()) && random.u8(..4) == 0 {
        row.pop();
    }
    row
}

/// The row after an update that keeps some of `old`.
pub fn updated(random: &mut Rng, table: &Table, old: &[Cell]) -> Vec<Cell> {
    let mut new = row(random, table);
    for ((new, old), attribute) in new.iter_mut().zip(old).zip(&table.layout) {
        match random.u8(..4) {
            0 if attribute.storage.length.is_none() && *old != Cell::Null => *new = Cell::Toasted,
            0..=2 => *new = old.clone(),
            _ => {}
        }
    }
    new
}

/// What the WAL holds of the `old` row. `new` is `None` for a delete.
pub fn logged(table: &Table, old: &[Cell], new: Option<&[Cell]>) -> Option<Vec<u8>> {
    match &table.identity {
        Identity::Nothing => None,
        Identity::Full => Some(tuple(table, old)),
        Identity::Columns(key) if new.is_some_and(|new| key.iter().all(|&at| old.get(at) == new.get(at))) => {
            None
        }
        Identity::Columns(key) => {
            let kept = |(at, cell): (usize, &Cell)| if key.contains(&at) { cell.clone() } else { Cell::Null };
            Some(tuple(table, &old.iter().enumerate().map(kept).collect::<Vec<_>>()))
        }
    }
}

pub fn tuple(table: &Table, row: &[Cell]) -> Vec<u8> {
    let (mut header, mut data) = (vec![0; 32], Vec::new());
    (header[18], header[20], header[22]) = (row.len() as u8, 1, 32);
    for (at, (cell, attribute)) in row.iter().zip(&table.layout).enumerate() {
        header[23 + at / 8] |= u8::from(*cell != Cell::Null) << (at % 8);
        match cell {
            Cell::Null => {}
            Cell::Plain(value) => append(&mut data, attribute.storage, value),
            Cell::Compressed => {
                data.resize(data.len().next_multiple_of(4), 0);
                data.extend(words(&[8 << 2 | 2, 0]));
            }
            Cell::Toasted => data.extend([1, 18].into_iter().chain([0; 16])),
        }
    }
    [header, data].concat()
}
