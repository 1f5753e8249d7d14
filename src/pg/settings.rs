//! Reading the session's settings, and changing them for a while.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

use super::backend;
use super::encoding::string_at;

/// A setting's name and value. `None` is the value that `RESET` gives.
pub type Setting<'a> = (&'static CStr, Option<&'a CStr>);

/// What output functions obey, fixed so that every session gets the same text.
pub(super) fn text_settings() -> [Setting<'static>; 8] {
    [
        (c"DateStyle", c"ISO, MDY"),
        (c"IntervalStyle", c"postgres"),
        (c"TimeZone", c"UTC"),
        (c"extra_float_digits", c"1"),
        (c"bytea_output", c"hex"),
        (c"lc_monetary", c"C"),
        (c"search_path", c"pg_catalog"),
        (c"quote_all_identifiers", c"off"),
    ]
    .map(|(name, value)| (name, Some(value)))
}

/// Changes settings until the innermost level is closed. A transaction is a level, as is a function with a `SET` clause.
pub(super) fn set_in_present_level<'a>(settings: impl IntoIterator<Item = Setting<'a>>) {
    backend::require_transaction();
    let (context, source, action) =
        (GucContext::PGC_SUSET, GucSource::PGC_S_SESSION, GucAction::GUC_ACTION_SAVE);
    for (name, value) in settings {
        let (name, value) = (name.as_ptr(), value.map_or(std::ptr::null(), CStr::as_ptr));
        // SAFETY: the name is a C string, and the value is one or null.
        unsafe { pg_sys::set_config_option(name, value, context, source, action, true, 0, false) };
    }
}

/// Settings that hold until the level is closed, or its transaction aborts.
pub(super) struct NestLevel(i32);

impl NestLevel {
    pub fn open<'a>(settings: impl IntoIterator<Item = Setting<'a>>) -> Self {
        backend::require_transaction();
        // SAFETY: there is a transaction, whose end closes the level if nothing else does.
        let level = Self(unsafe { pg_sys::NewGUCNestLevel() });
        set_in_present_level(settings);
        level
    }

    /// Puts back the settings that the level was opened with.
    pub fn close(self) {
        // SAFETY: it only restores saved settings.
        unsafe { pg_sys::AtEOXact_GUC(true, self.0) }
    }

    /// Also undoes each `SET` that has run since.
    pub fn roll_back(self) {
        // SAFETY: it only restores saved settings.
        unsafe { pg_sys::AtEOXact_GUC(false, self.0) }
    }
}

/// Runs `work` under these settings.
pub fn with_settings<'a, T>(settings: impl IntoIterator<Item = Setting<'a>>, work: impl FnOnce() -> T) -> T {
    let level = NestLevel::open(settings);
    let result = work();
    level.close();
    result
}

/// A setting's value, without a unit. `None` if this server has no such setting.
pub fn current(name: &str) -> Option<String> {
    let name = CString::new(name).ok()?;
    // SAFETY: it takes a C string.
    let value = unsafe { pg_sys::GetConfigOption(name.as_ptr(), true, false) };
    // SAFETY: it has given a C string or null.
    (!value.is_null()).then(|| unsafe { string_at(value) })
}

/// Fixes a worker's setting, whatever the configuration and the database's owner say. It skips one that this server
/// lacks.
pub fn fix(name: &str, value: &str) {
    if let (Some(_), Ok(name), Ok(value)) = (current(name), CString::new(name), CString::new(value)) {
        let (context, source) = (GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE);
        // SAFETY: both are C strings.
        unsafe { pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source) }
    }
}
