//! Logical messages. Any user can write one, with any bytes, so none is trusted and none blocks the slot
//! by being malformed.

use std::borrow::Cow;
use std::rc::Rc;

use super::subject::Subject;
use super::{Encoder, Io, Position};
use crate::codec::{Codec, binary, binary_len};
use crate::error::{Code, Error, Fault, Result};
use crate::host::{Encoding, Host};
use crate::json;
use crate::options::Oversize;
use crate::record::RecordKind;

/// Prefixes that start like this are the extension's own and never become events.
const OWN_PREFIXES: &str = "wal2cdc.";
pub const CONTEXT_PREFIX: &str = "wal2cdc.context.v1";
const HEARTBEAT_PREFIX: &str = "wal2cdc.heartbeat";
const MAX_CONTEXT_BYTES: usize = 8192;
/// Longer prefixes are cut, so that one cannot make an event too large to send.
const MAX_PREFIX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub prefix: &'a str,
    pub content: &'a [u8],
    pub transactional: bool,
}

/// Reads content as text, which is in the database's encoding.
pub(super) fn content_text<'a>(content: &'a [u8], host: &'a dyn Host) -> Cow<'a, str> {
    let converts = host.encoding() == Encoding::Other && !content.is_ascii();
    String::from_utf8_lossy(if converts { host.to_utf8(content).0 } else { content })
}

impl Encoder {
    /// Takes a logical message in. One outside a transaction goes between [`Encoder::begin`] and [`Encoder::commit`] like one.
    pub fn message(&mut self, message: Message, at: Position, io: &mut Io) -> Result<()> {
        let prefix = &message.prefix[..message.prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        let message = Message { prefix, ..message };
        let (settings, host) = (Rc::clone(self.settings()), io.host);
        // A writer can choose a prefix that exhausts a pattern's steps. Sending it loses nothing.
        let is_outbox = || settings.outbox_prefixes.matches(prefix, host).unwrap_or(false);
        let is_wanted = || settings.message_prefixes.allows(prefix, host).unwrap_or(true);
        match prefix {
            HEARTBEAT_PREFIX => self.stream.request_heartbeat(),
            CONTEXT_PREFIX if message.transactional => self.set_context(message.content, at, io),
            _ if prefix.starts_with(OWN_PREFIXES) => {}
            _ if is_outbox() => {
                if let Some(problem) = self.outbox_message(message, at, io)? {
                    self.warnings.warn_once(&problem, io.host);
                    self.message_event(message, at, io)?;
                }
            }
            _ if is_wanted() => self.unrouted_message(message, at, io)?,
            _ if message.transactional => self.stream.note_filtered(at, io)?,
            _ => {}
        }
        Ok(())
    }

    /// Leaves a message to the first shard, and says whether that is another.
    pub(super) fn passes_message_on(&mut self, at: Position, io: &mut Io) -> Result<bool> {
        let is_others = self.settings.shard.is_some_and(|shard| !shard.has(b""));
        if is_others {
            self.stream.pass_over(at, io)?;
        }
        Ok(is_others)
    }

    fn unrouted_message(&mut self, message: Message, at: Position, io: &mut Io) -> Result<()> {
        if self.passes_message_on(at, io)? { Ok(()) } else { self.message_event(message, at, io) }
    }

    fn set_context(&mut self, content: &[u8], at: Position, io: &mut Io) {
        let text = Some(content)
            .filter(|content| content.len() <= MAX_CONTEXT_BYTES)
            .map(|content| content_text(content, io.host));
        let mut context = Vec::new();
        match text {
            Some(text) if text.is_empty() || json::is_object(text.as_bytes()) => {
                json::compact(&mut context, text.as_bytes())
            }
            _ => {
                let problem = format!(
                    "a context that is no JSON object of at most {MAX_CONTEXT_BYTES} bytes was ignored"
                );
                self.warnings.warn_once(
                    &Error::new(Code::InvalidOption, problem, "Set it with wal2cdc.set_context()."),
                    io.host,
                );
            }
        }
        self.stream.set_context(at.lsn, context);
    }

    fn message_event(&mut self, message: Message, at: Position, io: &mut Io) -> Result<()> {
        let settings = Rc::clone(self.settings());
        let kind = if message.transactional { RecordKind::Message } else { RecordKind::LooseMessage };
        self.stream.before_event(kind, &"message".into(), at, io)?;
        let prefix = json::quoted(message.prefix);
        let mut emit = |content: &[u8], lacks_content| {
            let subject =
                Subject { arguments: &[prefix.as_bytes(), content], lacks_content, ..Subject::new(kind, at) };
            self.stream.emit(&subject, true, io).map(drop)
        };
        let mode = settings.modes.binary;
        let whole = if binary_len(message.content, mode) > settings.max_event_bytes {
            Err(Fault::TooBig.at(&format!("a logical message with the prefix {prefix}")))
        } else {
            let mut content = Vec::new();
            binary(&mut content, message.content, mode);
            emit(&content, false)
        };
        match whole {
            Err(error) if error.code == Code::LimitExceeded && settings.oversize == Oversize::Placeholder => {
                emit(
                    Codec::Bytes(mode)
                        .typed_placeholder(&settings.placeholder)
                        .unwrap_or_default()
                        .as_bytes(),
                    true,
                )
            }
            whole => whole,
        }
    }
}
