//! The settings of one transform or predicate.

use super::pattern::Rewrite;
use super::reader::{OptionReader, OptionValue};
use crate::error::{Code, Error, Result};

const MAX_LISTED: usize = 100;

/// The options under one prefix.
pub(super) struct Section<'r, 'a> {
    pub reader: &'r OptionReader<'a>,
    pub prefix: String,
}

impl<'a> Section<'_, 'a> {
    pub fn or(&self, setting: &str, default: &'a str) -> OptionValue<'a> {
        self.reader.or(&format!("{}.{setting}", self.prefix), default)
    }

    pub fn optional(&self, setting: &str) -> Option<OptionValue<'a>> {
        Some(self.or(setting, "")).filter(|value| !value.trimmed().is_empty())
    }

    pub fn required(&self, setting: &str) -> Result<OptionValue<'a>> {
        self.optional(setting).ok_or_else(|| {
            Error::option(
                format!("option \"{}.{setting}\" is missing", self.prefix),
                format!("\"{}\" needs it.", self.prefix),
            )
        })
    }

    /// Reads a setting of an earlier release, unless the one that replaces it is given.
    pub fn older(&self, former: &str, present: &str) -> Option<OptionValue<'a>> {
        self.reader.older(&format!("{}.{former}", self.prefix), &format!("{}.{present}", self.prefix))
    }

    /// Reads a setting under its present name or its former one.
    pub fn renamed(&self, former: &str, present: &str, default: &'a str) -> OptionValue<'a> {
        let value = self.or(present, default);
        self.older(former, present).unwrap_or(value)
    }

    pub fn text(&self, setting: &str, default: &'a str) -> String {
        self.or(setting, default).trimmed().to_owned()
    }

    pub fn rewrite(&self, regex: &OptionValue, replacement: &OptionValue) -> Result<Rewrite> {
        Rewrite::new(self.reader.pattern(&regex.name, regex.trimmed(), false)?, replacement.trimmed())
            .ok_or_else(|| {
                replacement
                    .invalid(format!("Each $ must name a group of \"{}\", as $1 or ${{name}}.", regex.name))
            })
    }

    /// The class's own name, without its package.
    pub fn class(&self) -> Result<(String, OptionValue<'a>)> {
        let class = self.required("type")?;
        // One version of each class is built in.
        self.optional("plugin.version");
        Ok((class.class_name(), class))
    }

    pub fn column(&self, setting: &str) -> Option<String> {
        self.optional(setting).map(|name| name.trimmed().to_owned())
    }

    pub fn refuse(&self, setting: &str, hint: &str) -> Result<()> {
        self.optional(setting).map_or(Ok(()), |given| {
            Err(Error::new(Code::NotSupported, format!("option \"{}\" is not supported", given.name), hint))
        })
    }

    /// Reads the section. If it is refused, that is noted, and its other settings do not count as unknown.
    pub fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Option<T> {
        let refuse = |error| {
            self.reader.refuse(error);
            self.reader.pass_over(format!("{}.", self.prefix));
        };
        read(self).map_err(refuse).ok()
    }
}

pub(super) fn bounded_list<'a>(value: &OptionValue<'a>) -> Result<impl Iterator<Item = &'a str> + use<'a>> {
    if value.list().count() > MAX_LISTED {
        return Err(value.invalid(format!("List at most {MAX_LISTED}.")));
    }
    Ok(value.list())
}
