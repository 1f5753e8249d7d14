//! Gives each warning once.

use crate::cache::Cache;
use crate::error::Error;
use crate::host::Host;

/// Beyond this much text the warnings may repeat, and memory stays flat.
const REMEMBERED_BYTES: usize = 2 << 20;

/// The warnings that have been given.
pub struct Warnings(Cache<String, ()>);

impl Default for Warnings {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_BYTES))
    }
}

impl Warnings {
    pub fn warn_once(&mut self, warning: &Error, host: &dyn Host) {
        if self.0.get(&warning.message).is_none() {
            self.0.insert(warning.message.clone(), (), warning.message.len());
            host.warn(warning);
        }
    }
}
