//! The encoder's [`Host`]: unpacking values, output functions and conversion.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use pgrx::pg_sys::{self, Datum};
use rustc_hash::FxHashMap;
use wal2cdc_core::Error;
use wal2cdc_core::error::Code;
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::TextOutput;

use super::memory::{self, MemoryContext};
use super::settings::{NestLevel, text_settings};
use super::toast::Packed;
use super::{datum, encoding, error};

thread_local! {
    /// The output functions that the catalog has named, each with the least length of a value.
    static OUTPUT_FUNCTIONS: RefCell<FxHashMap<(u32, bool, bool), usize>> = RefCell::default();
}

/// A [`Host`] that owns the bytes it returns. They are freed with it, or by [`Server::free_memory`].
pub struct Server {
    encoding: Encoding,
    memory: MemoryContext,
    shared: Rc<Shared>,
}

/// What a server and its children have in common.
#[derive(Default)]
struct Shared {
    /// The nesting level that holds the text settings. They are slow to set, so only a value that needs them does.
    settings: Cell<Option<NestLevel>>,
    warned: RefCell<HashSet<String>>,
}

impl Server {
    /// Makes a host. It needs a transaction.
    pub fn new() -> Self {
        let encoding = encoding::of_database();
        if encoding == Encoding::Other {
            encoding::conversion();
        }
        Self { encoding, memory: MemoryContext::new(c"wal2cdc values"), shared: Rc::default() }
    }

    /// The same server with memory of its own, for one step of a long loop.
    pub fn child(&self) -> Self {
        Self { memory: MemoryContext::new(c"wal2cdc values"), shared: Rc::clone(&self.shared), ..*self }
    }

    /// Frees the bytes that it has returned.
    #[inline]
    pub fn free_memory(&mut self) {
        self.memory.reset();
    }

    pub(super) fn fix_text_settings(&self) {
        let level = self.shared.settings.take().unwrap_or_else(|| NestLevel::open(text_settings()));
        self.shared.settings.set(Some(level));
    }

    /// Gives a warning, unless it has been given already.
    pub fn warn_once(&self, warning: Error) {
        if self.shared.warned.borrow_mut().insert(warning.message.clone()) {
            self.warn(&warning);
        }
    }

    /// Gives the session its own settings back. Must run in the transaction that wrote the values.
    #[inline]
    pub fn restore_settings(&self) {
        if let Some(level) = self.shared.settings.take() {
            level.close();
        }
    }

    /// Notes that the settings are back already. Decoding replays each run of changes in a transaction that it aborts.
    pub fn forget_settings(&self) {
        self.shared.settings.set(None);
    }
}

/// Describes a type's output function, and allows [`Host::text_of`] to call it.
pub(super) fn text_output(form: &pg_sys::FormData_pg_type) -> TextOutput {
    let output = TextOutput {
        function: form.typoutput.into(),
        by_value: form.typbyval,
        varlena: form.typlen == -1,
        obeys_settings: true,
        delimiter: form.typdelim as u8,
        nesting: None,
    };
    if let Ok(len) = usize::try_from(if output.varlena { 0 } else { form.typlen }) {
        OUTPUT_FUNCTIONS.with_borrow_mut(|known| known.insert(signature(&output), len));
    }
    output
}

fn signature(output: &TextOutput) -> (u32, bool, bool) {
    (output.function, output.by_value, output.varlena)
}

/// A value as its output function takes it, in the current memory context.
fn argument(output: &TextOutput, value: &[u8]) -> Datum {
    let least = OUTPUT_FUNCTIONS.with_borrow(|known| known.get(&signature(output)).copied());
    if least.is_none_or(|least| value.len() < least) {
        error::raise(&Error::new(
            Code::Corrupt,
            "a value does not fit its type",
            "Check the table for damage.",
        ));
    }
    match output {
        TextOutput { by_value: true, .. } => {
            value.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte)).into()
        }
        TextOutput { varlena: true, .. } => datum::new_varlena(value),
        _ => memory::copy([value]).into(),
    }
}

impl Host for Server {
    fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn unpacked_len(&self, packed: &[u8]) -> usize {
        Packed::check(packed).unpacked_len()
    }

    fn unpack<'a>(&'a self, packed: &'a [u8]) -> &'a [u8] {
        // SAFETY: the memory is emptied only through `&mut self`.
        self.memory.enter(|| unsafe { Packed::check(packed).contents() })
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(&self.child())
    }

    fn text_of(&self, output: &TextOutput, value: &[u8]) -> &[u8] {
        if output.obeys_settings {
            self.fix_text_settings();
        }
        // SAFETY: the function is a type's own, and the value is framed as that type's are. What stands inside the
        // frame cannot be checked: the plan pairs each column with its own type. The memory lives as long as `self`.
        self.memory.enter(|| unsafe { datum::output(output.function, argument(output, value)) })
    }

    fn to_utf8(&self, text: &[u8]) -> (&[u8], bool) {
        let (utf8, lossy) = encoding::convert(text);
        let copy = self.memory.enter(|| memory::copy([&utf8]));
        // SAFETY: the copy has that length, and its memory is emptied only through `&mut self`.
        (unsafe { memory::slice(copy, utf8.len()) }, lossy)
    }

    fn allow_cancel(&self) {
        pgrx::check_for_interrupts!();
    }

    fn now(&self) -> i64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.as_secs() as i64 * 1_000_000 + i64::from(now.subsec_micros())
    }

    fn warn(&self, warning: &Error) {
        error::warn(warning);
    }
}
