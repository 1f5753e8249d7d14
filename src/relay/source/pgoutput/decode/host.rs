//! The relay as the encoder's host. Values come unpacked and as text, so there is little left to do.

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tracing::warn;
use wal2cdc_core::cache::Cache;
use wal2cdc_core::error::Code;
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::TextOutput;

use crate::error::Error;

/// Beyond this much text the warnings may repeat.
const WARNING_BYTES: usize = 1 << 20;

/// The warnings that have been given. Clones share them.
#[derive(Clone)]
pub struct Warnings(Arc<Mutex<Cache<String, ()>>>);

impl Default for Warnings {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Cache::new(WARNING_BYTES))))
    }
}

pub struct RelayHost {
    encoding: Encoding,
    warnings: Warnings,
    /// Text with its invalid bytes replaced. Each block has twice the places of the one before it.
    repaired: [OnceCell<Box<[OnceCell<String>]>>; usize::BITS as usize],
    repairs: Cell<usize>,
}

impl RelayHost {
    /// The server converts the text of any database but one in `SQL_ASCII`.
    pub fn new(database: Encoding, warnings: &Warnings) -> Self {
        Self {
            encoding: if database == Encoding::Unchecked { database } else { Encoding::Utf8 },
            warnings: warnings.clone(),
            repaired: std::array::from_fn(|_| OnceCell::new()),
            repairs: Cell::new(0),
        }
    }

    /// Frees the text that the last row has needed.
    #[inline]
    pub fn free_memory(&mut self) {
        if self.repairs.take() > 0 {
            self.repaired.fill_with(OnceCell::new);
        }
    }

    /// Warns of something that today's catalog cannot tell.
    pub fn doubt(&self, message: String, hint: &str) {
        self.warn(&wal2cdc_core::Error::new(Code::NotInRequiredState, message, hint));
    }
}

impl Host for RelayHost {
    fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn unpacked_len(&self, packed: &[u8]) -> usize {
        packed.len()
    }

    fn unpack<'a>(&'a self, packed: &'a [u8]) -> &'a [u8] {
        packed
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self);
    }

    fn text_of<'a>(&'a self, _: &TextOutput, value: &'a [u8]) -> &'a [u8] {
        value
    }

    fn to_utf8(&self, text: &[u8]) -> (&[u8], bool) {
        let number = self.repairs.get() + 1;
        self.repairs.set(number);
        let (level, first) = (number.ilog2(), 1 << number.ilog2());
        let block = self.repaired[level as usize].get_or_init(|| vec![OnceCell::new(); first].into());
        let utf8 = block[number - first].get_or_init(|| String::from_utf8_lossy(text).into()).as_bytes();
        (utf8, utf8 != text)
    }

    fn now(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
    }

    fn warn(&self, warning: &wal2cdc_core::Error) {
        let mut given = self.warnings.0.lock().unwrap_or_else(PoisonError::into_inner);
        if given.get(&warning.message).is_none() {
            given.insert(warning.message.clone(), (), warning.message.len());
            warn!(hint = warning.hint, "{}", warning.message);
        }
    }
}

/// Makes the encoder's error the relay's.
pub fn refused(error: wal2cdc_core::Error) -> Error {
    Error::fatal(&error.message).hint(&error.hint)
}
