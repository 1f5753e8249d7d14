//! `json` and `jsonb`, nested in the event or as a string.

use super::Writer;
use crate::datum::jsonb::{Container, ContainerKind, Item};
use crate::datum::numeric::Numeric;
use crate::error::{Fault, Written};
use crate::json;

pub fn write_json(w: &mut Writer, text: &[u8]) -> Written {
    let utf8 = w.utf8(text);
    w.reserve(utf8.len())?;
    json::compact(w.out, utf8);
    Ok(())
}

/// Writes a jsonb. With `QUOTED`, it is a string of exactly the text that PostgreSQL prints; otherwise the document,
/// compact. Nesting is bounded only by the value's size, so the walk keeps its own stack.
pub fn write_jsonb<const QUOTED: bool>(w: &mut Writer, document: &[u8]) -> Written {
    if QUOTED {
        w.out.push(b'"');
    }
    w.scratch.containers.clear();
    let mut container = Container::open(document, 0)?;
    open(w, container.kind);
    loop {
        if container.remaining == 0 {
            match container.kind {
                ContainerKind::Object => w.out.push(b'}'),
                ContainerKind::Array => w.out.push(b']'),
                ContainerKind::Scalar => {}
            }
            match w.scratch.containers.pop() {
                Some(parent) => container = parent,
                None => break,
            }
        } else {
            w.check_limit()?;
            if container.kind == ContainerKind::Object {
                let after: &[u8] = if QUOTED { b"\\\": " } else { b"\":" };
                write_part::<QUOTED>(w, document, container.next_key(document)?, after)?;
            }
            match container.next_item(document)? {
                Item::String(text) => write_part::<QUOTED>(w, document, text, quote::<QUOTED>())?,
                Item::Number(value) => match Numeric::read(value)? {
                    Numeric::Finite(number) => number.write(w.out),
                    _ => return Err(Fault::Malformed),
                },
                Item::Bool(value) => json::boolean(w.out, value),
                Item::Null => json::null(w.out),
                Item::Container(child) => {
                    w.scratch.containers.push(container);
                    container = child;
                    open(w, container.kind);
                    continue;
                }
            }
        }
        if container.remaining > 0 {
            if QUOTED { w.put(b", ") } else { w.out.push(b',') }
        }
    }
    if QUOTED {
        w.out.push(b'"');
    }
    Ok(())
}

#[inline(always)]
fn open(w: &mut Writer, kind: ContainerKind) {
    match kind {
        ContainerKind::Object => w.out.push(b'{'),
        ContainerKind::Array => w.out.push(b'['),
        ContainerKind::Scalar => {}
    }
}

#[inline(always)]
fn quote<const QUOTED: bool>() -> &'static [u8] {
    if QUOTED { b"\\\"" } else { b"\"" }
}

/// Writes a string that lies inside `document`, and ends it with `after`, which starts with the quote.
#[inline(always)]
fn write_part<const QUOTED: bool>(w: &mut Writer, document: &[u8], text: &[u8], after: &[u8]) -> Written {
    let onwards = document.get(text.as_ptr().addr() - document.as_ptr().addr()..).unwrap_or(text);
    if !(w.is_utf8() && json::enclose_short(w.out, quote::<QUOTED>(), (onwards, text.len()), after)) {
        write_string::<QUOTED>(w, text)?;
        w.put(&after[quote::<QUOTED>().len()..]);
    }
    Ok(())
}

/// A string of a document, which is `QUOTED` if the document is itself inside a string.
#[inline(always)]
pub fn write_string<const QUOTED: bool>(w: &mut Writer, text: &[u8]) -> Written {
    w.put(quote::<QUOTED>());
    let utf8 = w.utf8(text);
    w.escaped::<QUOTED>(utf8)?;
    w.put(quote::<QUOTED>());
    Ok(())
}
