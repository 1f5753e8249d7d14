//! Which names a column answers to in masks and exclusions, and which rule it gets.

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::host::Host;
use crate::model::ColumnHistory;
use crate::options::{Filter, MaskRule, Settings};

/// pgroll keeps a copy of a column under this prefix while it changes the column.
const COPY_PREFIX: &str = "_pgroll_new_";

/// The qualified names of one column.
pub(crate) struct ColumnNames {
    /// Under the table's own names, and then under its ancestors'.
    pub present: Vec<String>,
    /// Those that it has had, and those of a column that it replaces or is a copy of.
    former: Vec<String>,
    /// Whether a feed has seen it, or another column of its name, with a type that any mask can hide.
    was_text: bool,
}

impl ColumnNames {
    pub fn new(
        name: &str,
        histories: &FxHashMap<String, ColumnHistory>,
        lineage: &[String],
        settings: &Settings,
    ) -> Self {
        let qualified =
            |column: &str| lineage.iter().map(|table| format!("{table}.{column}")).collect::<Vec<_>>();
        let original = name.strip_prefix(COPY_PREFIX);
        let (present, mut former) = (qualified(name), original.map(qualified).unwrap_or_default());
        let histories =
            || [Some(name), original].into_iter().flatten().filter_map(|name| histories.get(name));
        former.extend(settings.former_names.behind(&[&present[..], &former].concat()));
        former.extend(
            histories().flat_map(|history| &history.names).filter(|name| !present.contains(name)).cloned(),
        );
        let was_text = histories().any(|history| history.was_text)
            || [&present, &former].iter().any(|names| settings.former_names.was_text(names));
        Self { present, former, was_text }
    }

    /// Whether it is left out, and not sent in full, if its mask cannot apply to its type.
    pub fn is_strict(&self, settings: &Settings, host: &dyn Host) -> Result<bool> {
        let listed = &settings.strict_columns;
        Ok(self.was_text
            || listed.matches_any(&self.present, host)?
            || listed.matches_any(&self.former, host)?)
    }

    /// Whether the column lists let it through. An include list goes by the first `own` of its present names.
    pub fn is_listed(&self, own: usize, settings: &Settings, host: &dyn Host) -> Result<bool> {
        Ok(match &settings.columns {
            Filter::Include(patterns) => patterns.matches_any(&self.present[..own], host)?,
            Filter::Exclude(_) => {
                !settings.excludes(&self.present, host)? && !settings.excludes(&self.former, host)?
            }
        })
    }

    /// Chooses, of the rules for its present and its former names, the one that shows least.
    pub fn rule<'a>(&self, settings: &'a Settings, host: &dyn Host) -> Result<Option<&'a MaskRule>> {
        let mut rules = Vec::new();
        for names in self.former.chunks(1).chain([&self.present[..]]) {
            rules.extend(settings.masks.rule(names, host)?);
        }
        Ok(rules.into_iter().min_by_key(|rule| match rule {
            MaskRule::Stars(_) => (0, 0),
            MaskRule::Hash(_) => (1, 0),
            MaskRule::Truncate(len) => (2, *len),
        }))
    }
}
