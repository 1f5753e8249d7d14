//! Typed access to a query's row.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::DataRowBody;
use serde::de::DeserializeOwned;

use super::connection::unexpected_message;
use crate::error::{Error, Result};
use crate::lsn::Lsn;

/// One row, in the text format.
pub struct Row(pub(super) DataRowBody);

impl Row {
    /// Reads a column, counting from 0. NULL is an error unless `T` is an `Option`.
    pub fn get<'a, T: FromColumn<'a>>(&'a self, index: usize) -> Result<T> {
        let range = self.0.ranges().nth(index).ok().flatten().ok_or_else(unexpected_message)?;
        let bytes = range.map(|range| &self.0.buffer()[range]);
        T::from_column(bytes).ok_or_else(|| {
            let found = bytes.map_or("NULL".into(), |bytes| format!("{:?}", String::from_utf8_lossy(bytes)));
            Error::fatal(format!("PostgreSQL sent {found} where {} belongs", T::DESCRIPTION))
        })
    }

    /// Reads a column that holds JSON.
    pub fn json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        serde_json::from_slice(self.get(index)?).map_err(|cause| {
            Error::fatal(format!("PostgreSQL sent JSON that the relay cannot read: {cause}"))
        })
    }

    /// Gives each column's text in turn, `None` for NULL.
    pub fn columns(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.0.ranges().iterator().map_while(|range| Some(range.ok()?.map(|range| &self.0.buffer()[range])))
    }
}

/// A type that a column can be read as.
pub trait FromColumn<'a>: Sized {
    /// Names the type in an error.
    const DESCRIPTION: &'static str;

    /// Reads a column's text, which is `None` for NULL. Gives `None` if it is no value of this type.
    fn from_column(text: Option<&'a [u8]>) -> Option<Self>;
}

impl<'a, T: FromColumn<'a>> FromColumn<'a> for Option<T> {
    const DESCRIPTION: &'static str = T::DESCRIPTION;

    fn from_column(text: Option<&'a [u8]>) -> Option<Self> {
        if text.is_none() { Some(None) } else { T::from_column(text).map(Some) }
    }
}

macro_rules! from_column {
    ($type:ty, $description:literal, $read:expr) => {
        impl<'a> FromColumn<'a> for $type {
            const DESCRIPTION: &'static str = $description;

            fn from_column(text: Option<&'a [u8]>) -> Option<Self> {
                text.and_then($read)
            }
        }
    };
}

from_column!(&'a [u8], "text", Some);
from_column!(String, "text", |text| Some(String::from_utf8_lossy(text).into_owned()));
from_column!(bool, "a boolean", |text| matches!(text, b"t" | b"f").then_some(text == b"t"));
from_column!(u32, "a number", parse);
from_column!(u64, "a number", parse);
from_column!(Lsn, "a WAL position", parse);

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use postgres_protocol::message::backend::Message;

    use super::*;

    #[test]
    fn null_is_not_the_empty_string() {
        let mut bytes = BytesMut::from(&b"D\0\0\0\x13\0\x03\xff\xff\xff\xff\0\0\0\0\0\0\0\x01t"[..]);
        let Ok(Some(Message::DataRow(body))) = Message::parse(&mut bytes) else { panic!("no row") };
        let row = Row(body);
        assert_eq!(row.get::<Option<String>>(0).unwrap(), None);
        assert_eq!(row.get::<String>(0).unwrap_err().message, "PostgreSQL sent NULL where text belongs");
        assert_eq!(row.get::<Option<String>>(1).unwrap(), Some(String::new()));
        assert!(row.get::<bool>(2).unwrap());
        assert!(row.get::<Option<u32>>(2).is_err() && row.get::<Option<String>>(3).is_err());
    }
}
