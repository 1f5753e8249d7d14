//! Steps out of the extension's own script.
//!
//! Majors: all.
//!
//! Reason: a GRANT inside a script counts as an initial privilege, which no dump has.
//!
//! Test: `test_grants_survive_an_update` in `tests/install/test_upgrade.py`.

use pgrx::pg_sys;

/// Runs `work` as if no script were running.
pub fn outside_script<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it only sets a global. After an error the script's end resets it.
    let set_inside = |value| unsafe { (&raw mut pg_sys::creating_extension).replace(value) };
    let was_inside = set_inside(false);
    let result = work();
    set_inside(was_inside);
    result
}
