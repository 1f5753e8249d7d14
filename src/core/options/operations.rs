//! Reads `skipped.operations`.

use super::given::normalize;
use super::reader::OptionValue;
use crate::error::Result;
use crate::model::Operations;

impl Operations {
    pub(super) fn read(value: &OptionValue) -> Result<Self> {
        let mut listed = Self::default();
        for item in value.list() {
            match normalize(item).as_str() {
                "c" => listed.create = true,
                "u" => listed.update = true,
                "d" => listed.delete = true,
                "t" => listed.truncate = true,
                "none" if value.list().count() == 1 => {}
                _ => return Err(value.invalid("List some of c, u, d and t, or give none alone.")),
            }
        }
        Ok(listed)
    }
}
