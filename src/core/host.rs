//! What the encoder needs from the server. The bytes that a host returns live as long as it is borrowed.

use crate::Error;
use crate::model::TextOutput;

/// How the database's text relates to UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    /// SQL_ASCII: any bytes, read as UTF-8 where they are that.
    Unchecked,
    Other,
}

pub trait Host {
    fn encoding(&self) -> Encoding;

    /// The length that [`Host::unpack`] would return, without doing the work.
    fn unpacked_len(&self, packed: &[u8]) -> usize;

    /// The contents of a compressed or indirect varlena, given with its header as the tuple holds it. It must
    /// be a part of the tuple itself, since a pointer is followed only from there.
    fn unpack<'a>(&'a self, packed: &'a [u8]) -> &'a [u8];

    /// Gives `work` a host whose bytes are freed as soon as it returns.
    fn briefly(&self, work: &mut dyn FnMut(&dyn Host));

    /// A value's text form under fixed settings, in the database's encoding.
    fn text_of<'a>(&'a self, output: &TextOutput, value: &'a [u8]) -> &'a [u8];

    /// Converts text that is not UTF-8. True if a character had no equivalent and became U+FFFD.
    fn to_utf8(&self, text: &[u8]) -> (&[u8], bool);

    /// Lets the user cancel work that is slow.
    fn allow_cancel(&self) {}

    /// Microseconds since 1970.
    fn now(&self) -> i64;

    fn warn(&self, warning: &Error);
}

/// The part of a [`Host`] that pattern matching needs, since patterns are also matched outside a server.
pub trait Cancel: Copy {
    /// Does not return if the user has cancelled the work.
    fn check(self);
}

impl<H: Host + ?Sized> Cancel for &H {
    fn check(self) {
        self.allow_cancel();
    }
}

/// For a process that any signal ends.
#[derive(Clone, Copy)]
pub struct NoCancel;

impl Cancel for NoCancel {
    fn check(self) {}
}
