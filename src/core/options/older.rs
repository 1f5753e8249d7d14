//! Settings of earlier Debezium releases, which keep the meaning that they had there.

use super::given::{Given, GivenOption, shown};
use super::keywords::TruncateHandling;
use super::reader::{OptionReader, OptionValue};
use crate::error::Result;
use crate::model::Operations;

pub(super) const SERVER_NAME: &str = "database.server.name";
const SANITIZE: &str = "sanitize.field.names";

/// Each former name, and the present one.
pub(super) const RENAMED: [(&str, &str); 9] = [
    ("schema.whitelist", "schema.include.list"),
    ("schema.blacklist", "schema.exclude.list"),
    ("table.whitelist", "table.include.list"),
    ("table.blacklist", "table.exclude.list"),
    ("column.whitelist", "column.include.list"),
    ("column.blacklist", "column.exclude.list"),
    ("toasted.value.placeholder", "unavailable.value.placeholder"),
    ("heartbeat.topics.prefix", "topic.heartbeat.prefix"),
    (SANITIZE, "field.name.adjustment.mode"),
];

/// Words the notice for an older setting that is obeyed.
pub(super) fn obeyed(former: &str, present: &str) -> String {
    format!(
        "option \"{former}\" is from an earlier release, and keeps its meaning; \"{present}\" replaces it"
    )
}

/// Words the notice for an older setting that is given together with its successor.
pub(super) fn overruled(former: &str, present: &str) -> String {
    format!("option \"{former}\" has no effect, since \"{present}\" replaces it and is given too")
}

impl Given {
    /// Gives renamed options their present names, so that a feed stores, overrides and mends them under those.
    pub(super) fn rename_older(&mut self) {
        for (former, present) in RENAMED {
            if self.unset.contains(former) {
                self.unset.insert(present.to_owned());
            }
            let Some(entry) = self.entries.remove(former).filter(|entry| !entry.value.trim().is_empty())
            else {
                continue;
            };
            if self.get(present).is_some_and(|value| !value.trim().is_empty()) {
                self.notices.push(overruled(former, present));
                continue;
            }
            let as_flag = OptionValue { name: shown(former), text: &entry.value }.boolean();
            let value = match as_flag {
                Ok(sanitizes) if former == SANITIZE => if sanitizes { "avro" } else { "none" }.to_owned(),
                _ => entry.value,
            };
            self.notices.push(obeyed(former, present));
            self.entries.insert(present.to_owned(), GivenOption { spelling: present.to_owned(), value });
        }
    }
}

impl<'a> OptionReader<'a> {
    /// Reads an older setting, with a notice. `None` if it is blank, or if `present` is given, which wins.
    pub(super) fn older(&self, former: &str, present: &str) -> Option<OptionValue<'a>> {
        let value = self.given(former).filter(|value| !value.trimmed().is_empty())?;
        let is_overruled = self.given(present).is_some();
        self.notice(if is_overruled { overruled } else { obeyed }(&value.name, &shown(present)));
        (!is_overruled).then_some(value)
    }

    /// Reads `topic.prefix`, which was `database.server.name` before Debezium 2.0.
    pub(super) fn topic_prefix(&self) -> Option<OptionValue<'a>> {
        // Many documents have both, and need no notice.
        self.given(SERVER_NAME);
        self.given("topic.prefix").or_else(|| self.older(SERVER_NAME, "topic.prefix"))
    }

    /// Reads `skipped.operations`. Before Debezium 2.0, `truncate.handling.mode` decided on truncates.
    pub(super) fn skipped_operations(&self) -> Result<Operations> {
        let mut skipped = Operations::read(&self.value("skipped.operations"))?;
        if let Some(mode) = self.given("truncate.handling.mode") {
            let is_listed = skipped.truncate && self.given("skipped.operations").is_some();
            skipped.truncate = mode.keyword::<TruncateHandling>()? == TruncateHandling::Skip || is_listed;
            self.notice(obeyed(&mode.name, "skipped.operations"));
        }
        Ok(skipped)
    }
}
