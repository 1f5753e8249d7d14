//! The messages of pgoutput's protocol, version 1 in text mode.

use std::borrow::Cow;

use wal2cdc_core::MICROS_FROM_1970_TO_2000;
use wal2cdc_core::model::{Operation, TableName};

pub enum Message<'a> {
    /// `time` is the commit's, in microseconds since 1970.
    Begin {
        commit_lsn: u64,
        time: i64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    Origin {
        lsn: u64,
        name: Cow<'a, str>,
    },
    Relation(Relation),
    /// For a domain, `name` is its base type's.
    Type {
        oid: u32,
        is_built_in: bool,
        name: Cow<'a, str>,
    },
    Row(RowChange<'a>),
    Truncate(Vec<u32>),
    /// `lsn` is the end of its record.
    Logical {
        transactional: bool,
        lsn: u64,
        prefix: Cow<'a, str>,
        content: &'a [u8],
    },
    /// PostgreSQL 18 sends it unasked, for a savepoint of a large transaction that was rolled back and never sent.
    StreamAbort,
}

/// A table as it was at the change that follows, with the columns that its tuples have.
#[derive(Clone, Debug, Default)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    /// `pg_class.relreplident`.
    pub identity: u8,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, Default)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// Whether the replica identity has it.
    pub is_logged: bool,
}

#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub relation: u32,
    pub operation: Operation,
    pub old: Option<Tuple<'a>>,
    pub new: Option<Tuple<'a>>,
}

/// A row's values, which have been found to be whole.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub len: usize,
    data: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TupleValue<'a> {
    Null,
    /// A TOAST value that an update left alone.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    /// Reads a message. `None` if it is cut, too long or of an unknown kind.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let mut input = Input(data);
        let message = match input.u8()? {
            b'B' => Self::Begin {
                commit_lsn: input.u64()?,
                time: input.u64()?.cast_signed().saturating_add(MICROS_FROM_1970_TO_2000),
                xid: input.u32()?,
            },
            b'C' => {
                let (_flags, _commit_lsn, end_lsn, _time) =
                    (input.u8()?, input.u64()?, input.u64()?, input.u64()?);
                Self::Commit { end_lsn }
            }
            b'O' => Self::Origin { lsn: input.u64()?, name: input.string()? },
            b'R' => Self::Relation(input.relation()?),
            b'Y' => Self::Type {
                oid: input.u32()?,
                is_built_in: input.string()?.is_empty(),
                name: input.string()?,
            },
            b'I' => Self::Row(input.row(Operation::Create)?),
            b'U' => Self::Row(input.row(Operation::Update)?),
            b'D' => Self::Row(input.row(Operation::Delete)?),
            b'T' => {
                let (count, _options) = (input.u32()?, input.u8()?);
                Self::Truncate((0..count).map(|_| input.u32()).collect::<Option<_>>()?)
            }
            b'M' => Self::Logical {
                transactional: input.u8()? & 1 == 1,
                lsn: input.u64()?,
                prefix: input.string()?,
                content: input.counted()?,
            },
            b'A' => input.array::<8>().map(|_xids| Self::StreamAbort)?,
            _ => return None,
        };
        input.0.is_empty().then_some(message)
    }
}

impl Relation {
    pub fn logs_whole_row(&self) -> bool {
        self.identity == b'f'
    }

    /// The names of the replica identity's columns.
    pub fn logged(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.is_logged).map(|column| column.name.clone()).collect()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}

impl<'a> Tuple<'a> {
    pub fn values(self) -> impl Iterator<Item = TupleValue<'a>> {
        let mut input = Input(self.data);
        std::iter::from_fn(move || input.value())
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline]
    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()? as usize;
        self.0.split_off(..len)
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let text = self.0.split_off(..self.0.iter().position(|&byte| byte == 0)?)?;
        self.u8().map(|_| String::from_utf8_lossy(text))
    }

    fn relation(&mut self) -> Option<Relation> {
        let (oid, schema, table, identity) = (self.u32()?, self.string()?, self.string()?, self.u8()?);
        let schema = if schema.is_empty() { "pg_catalog".into() } else { schema.into() };
        let column = |input: &mut Self| {
            Some(RelationColumn {
                is_logged: input.u8()? & 1 == 1,
                name: input.string()?.into(),
                type_oid: input.u32()?,
                modifier: input.u32()?.cast_signed(),
            })
        };
        let columns = (0..self.u16()?).map(|_| column(self)).collect::<Option<_>>()?;
        Some(Relation { oid, name: TableName { schema, table: table.into() }, identity, columns })
    }

    fn row(&mut self, operation: Operation) -> Option<RowChange<'a>> {
        let mut change = RowChange { relation: self.u32()?, operation, old: None, new: None };
        if operation == Operation::Delete || (operation == Operation::Update && self.0.first() != Some(&b'N'))
        {
            change.old = Some(self.tuple(b"KO")?);
        }
        if operation != Operation::Delete {
            change.new = Some(self.tuple(b"N")?);
        }
        Some(change)
    }

    fn tuple(&mut self, tags: &[u8]) -> Option<Tuple<'a>> {
        self.u8().filter(|tag| tags.contains(tag))?;
        let (len, start) = (usize::from(self.u16()?), self.0);
        (0..len).try_for_each(|_| self.value().map(drop))?;
        Some(Tuple { len, data: &start[..start.len() - self.0.len()] })
    }

    #[inline]
    fn value(&mut self) -> Option<TupleValue<'a>> {
        match self.u8()? {
            b'n' => Some(TupleValue::Null),
            b'u' => Some(TupleValue::Unchanged),
            b't' => self.counted().map(TupleValue::Text),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\x40\0K\0\x02t\0\0\0\x017nN\0\x02t\0\0\0\x018u";
    const OTHERS: [&[u8]; 9] = [
        b"B\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\0\0\0\x03\0",
        b"C\0\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\0",
        b"O\0\0\0\0\0\0\0\x09east\0",
        b"R\0\0\x40\0public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"Y\0\0\x40\x01public\0mood\0",
        b"I\0\0\x40\0N\0\x01n",
        b"D\0\0\x40\0O\0\x01t\0\0\0\0",
        b"T\0\0\0\x01\0\0\0\x40\0",
        b"M\x01\0\0\0\0\0\0\0\x09p\0\0\0\0\x02hi",
    ];

    #[test]
    fn an_update_has_its_old_and_new_values() {
        let Some(Message::Row(change)) = Message::parse(UPDATE) else { panic!("no row") };
        let values = |tuple: Option<Tuple<'static>>| tuple.unwrap().values().collect::<Vec<_>>();
        assert_eq!(values(change.old), [TupleValue::Text(b"7"), TupleValue::Null]);
        assert_eq!(values(change.new), [TupleValue::Text(b"8"), TupleValue::Unchanged]);
    }

    #[test]
    fn a_message_that_is_cut_or_too_long_is_refused() {
        for message in OTHERS.into_iter().chain([UPDATE]) {
            assert!(Message::parse(message).is_some(), "{message:?}");
            assert!((0..message.len()).all(|len| Message::parse(&message[..len]).is_none()));
            assert!(Message::parse(&[message, b"n"].concat()).is_none());
        }
        assert!(Message::parse(b"T\xff\xff\xff\xff\0").is_none());
    }
}
