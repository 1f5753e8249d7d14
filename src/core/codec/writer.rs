//! Where codecs write: the output, its size limit, and the server's help.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use crate::datum::{Form, Span, jsonb};
use crate::error::{Fault, Written};
use crate::host::{Encoding, Host};
use crate::json;
use crate::options::BinaryMode;

/// Below this size a value is written first and the limit checked afterwards.
const SMALL_VALUE: usize = 4096;

/// Buffers that outlive a row, so that rows allocate nothing.
#[derive(Default)]
pub struct Scratch {
    pub(super) bytes: Vec<u8>,
    pub(super) containers: Vec<jsonb::Container>,
}

/// What was lost while writing a value that still could be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    None,
    /// Bytes that are no character became U+FFFD, or a value with parts became its text.
    Characters,
    /// A NaN or infinity became null.
    Number,
}

/// Appends JSON to a buffer, up to a limit.
pub struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    pub(super) scratch: &'a mut Scratch,
    pub(super) host: &'a dyn Host,
    encoding: Encoding,
    /// The length that `out` must not pass.
    pub(super) limit: usize,
    pub(super) loss: Loss,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, scratch: &'a mut Scratch, host: &'a dyn Host, room: usize) -> Self {
        let limit = out.len().saturating_add(room);
        Self { out, scratch, host, encoding: host.encoding(), limit, loss: Loss::None }
    }

    /// Takes text as UTF-8 from here on, whatever the database's encoding is.
    pub fn assume_utf8(&mut self) {
        self.encoding = Encoding::Utf8;
    }

    #[inline(always)]
    pub fn is_utf8(&self) -> bool {
        self.encoding == Encoding::Utf8
    }

    /// How many more bytes fit the limit.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.out.len())
    }

    /// Whether nothing is lost and the limit is kept.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        self.loss == Loss::None && self.out.len() <= self.limit
    }

    /// Returns what was lost since the last call.
    pub fn take_loss(&mut self) -> Loss {
        std::mem::replace(&mut self.loss, Loss::None)
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub fn check_limit(&self) -> Written {
        if self.out.len() > self.limit { Err(Fault::TooBig) } else { Ok(()) }
    }

    /// Makes room, or refuses before the memory is spent. A failed `Vec` growth would abort the server.
    pub fn reserve(&mut self, len: usize) -> Written {
        if self.out.len().saturating_add(len) > self.limit {
            return Err(Fault::TooBig);
        }
        self.out.try_reserve(len + SMALL_VALUE).map_err(|_| Fault::OutOfMemory)
    }

    /// The bytes of a value inside an array or composite; `None` for a null.
    #[inline(always)]
    pub fn contents<'v>(&self, span: Span, data: &'v [u8]) -> Result<Option<&'v [u8]>, Fault>
    where
        'a: 'v,
    {
        match span.form {
            Form::Plain => Ok(Some(span.of(data))),
            Form::Packed => Ok(Some(self.host.unpack(span.of(data)))),
            Form::Null | Form::Missing => Ok(None),
            Form::Toasted | Form::Oversize | Form::OversizeUnchanged => Err(Fault::Malformed),
        }
    }

    /// The database's `text` as UTF-8.
    #[inline(always)]
    pub fn utf8<'t>(&mut self, text: &'t [u8]) -> &'t [u8]
    where
        'a: 't,
    {
        if self.encoding == Encoding::Utf8 { text } else { self.converted(text) }
    }

    #[inline(never)]
    fn converted<'t>(&mut self, text: &'t [u8]) -> &'t [u8]
    where
        'a: 't,
    {
        if text.is_ascii() || (self.encoding != Encoding::Other && str::from_utf8(text).is_ok()) {
            return text;
        }
        let (utf8, lossy) = self.host.to_utf8(text);
        if lossy {
            self.loss = Loss::Characters;
        }
        utf8
    }

    /// The contents of a string, escaped once or, inside a document sent as a string, `TWICE`.
    #[inline(always)]
    pub fn escaped<const TWICE: bool>(&mut self, utf8: &[u8]) -> Written {
        if utf8.len() > SMALL_VALUE {
            self.reserve_escaped(utf8, TWICE)?;
        }
        if TWICE {
            json::escape_twice(self.out, utf8)
        } else {
            json::escape(self.out, utf8)
        }
        Ok(())
    }

    /// Counts exactly only where the worst case would not fit or would be a large allocation.
    #[inline(never)]
    fn reserve_escaped(&mut self, utf8: &[u8], twice: bool) -> Written {
        let worst = 7 * utf8.len();
        if worst < 1 << 24 && self.reserve(worst).is_ok() {
            return Ok(());
        }
        self.reserve(json::escaped_len(utf8, twice))
    }

    #[inline(always)]
    pub fn utf8_string(&mut self, utf8: &[u8]) -> Written {
        self.out.push(b'"');
        self.escaped::<false>(utf8)?;
        self.out.push(b'"');
        Ok(())
    }

    /// A string from text in the database's encoding.
    #[inline(always)]
    pub fn string(&mut self, text: &[u8]) -> Written {
        let utf8 = self.utf8(text);
        self.utf8_string(utf8)
    }

    /// A string from an output function, which need not give valid text: on 14, `"char"` prints any byte.
    pub fn printed(&mut self, text: &[u8]) -> Written {
        let utf8 = self.converted(text);
        self.utf8_string(utf8)
    }

    pub fn binary(&mut self, bytes: &[u8], mode: BinaryMode) -> Written {
        self.reserve(binary_len(bytes, mode))?;
        binary(self.out, bytes, mode);
        Ok(())
    }
}

pub fn binary_len(bytes: &[u8], mode: BinaryMode) -> usize {
    if mode == BinaryMode::Hex { 2 * bytes.len() } else { bytes.len().div_ceil(3) * 4 }
}

/// Bytes as a JSON string.
pub fn binary(out: &mut Vec<u8>, bytes: &[u8], mode: BinaryMode) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + binary_len(bytes, mode), b'=');
    let target = &mut out[start..];
    let fitted = match mode {
        BinaryMode::Hex => hex::encode_to_slice(bytes, target).is_ok(),
        BinaryMode::Base64UrlSafe => URL_SAFE.encode_slice(bytes, target).is_ok(),
        BinaryMode::Bytes | BinaryMode::Base64 => STANDARD.encode_slice(bytes, target).is_ok(),
    };
    debug_assert!(fitted);
    out.push(b'"');
}
