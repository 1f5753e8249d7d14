//! Sums up what decides which of a table's rows are sent, and what their records look like.
//!
//! A load may go on from where it was interrupted only while the table's fingerprint stays the same.

use crate::checksum::sum;
use crate::options::Given;
use crate::plan::Plan;

/// The starts of the options that leave a row's record as it is, or whose effect on a table is all in its plan.
const NEUTRAL: [&str; 17] = [
    "table.include.list",
    "table.exclude.list",
    "schema.include.list",
    "schema.exclude.list",
    "column.include.list",
    "column.exclude.list",
    "column.mask.",
    "column.truncate.",
    "column.strict.list",
    "column.rules.",
    "publication.",
    "snapshot.",
    "batch.bytes",
    "record.",
    "heartbeat.",
    "skipped.operations",
    "tombstones.on.delete",
];

/// The checksums of a read's options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OptionSums {
    pub all: u32,
    /// Of those that shape every table's records.
    shaping: u32,
}

impl OptionSums {
    pub fn of(options: &Given) -> Self {
        let is_shaping = |(name, _): &(&str, &str)| !NEUTRAL.iter().any(|start| name.starts_with(start));
        Self {
            all: sum(options.pairs().flat_map(<[&str; 2]>::from)),
            shaping: sum(options.pairs().filter(is_shaping).flat_map(<[&str; 2]>::from)),
        }
    }

    /// Gives a table's fingerprint. `facts` are what the caller knows of the table and the plan does not.
    pub fn fingerprint(self, plan: &Plan, facts: &[String]) -> u32 {
        let column = |&index: &usize| {
            let column = &plan.columns[index];
            let (schema, mask) = (column.codec.schema(), column.mask.as_ref().map(|mask| mask.describe()));
            format!("{} {:?} {:?} {:?} {mask:?}", column.position, column.field, schema.kind, schema.name)
        };
        let head =
            format!("{} {} {} {}", self.shaping, plan.name.quoted(), plan.leaf().quoted(), plan.key.len());
        let columns = plan.key.iter().chain(&plan.sent).map(column);
        let filters = plan.published.iter().flat_map(|published| published.filters_of_existing());
        sum([head].into_iter().chain(columns).chain(filters.map(str::to_owned)).chain(facts.iter().cloned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TypeKind;
    use crate::testing::{TestHost, settings, table};

    fn fingerprint(columns: &[(&str, TypeKind)], options: &str) -> u32 {
        let plan = Plan::compile(&table(columns), &settings(options), &TestHost::default()).unwrap();
        OptionSums::of(&Given::from_json(options).unwrap()).fingerprint(&plan, &[])
    }

    #[test]
    fn it_changes_with_the_records_of_its_own_table() {
        let under = |options| fingerprint(&[("id", TypeKind::Int4), ("email", TypeKind::Text)], options);
        for neutral in [
            r#"{"table.include.list": "public.orders"}"#,
            r#"{"column.exclude.list": "public.other.email"}"#,
            r#"{"column.mask.with.3.chars": "public.other.email"}"#,
        ] {
            assert_eq!(under(neutral), under("{}"), "{neutral}");
        }
        let all = [
            under("{}"),
            under(r#"{"topic.prefix": "other"}"#),
            under(r#"{"column.exclude.list": "public.orders.email"}"#),
            under(r#"{"column.mask.with.3.chars": "public.orders.email"}"#),
            under(r#"{"column.truncate.to.3.chars": "public.orders.email"}"#),
            under(r#"{"column.mask.hash.SHA-256.with.salt.a": "public.orders.email"}"#),
            under(r#"{"column.mask.hash.SHA-256.with.salt.b": "public.orders.email"}"#),
            fingerprint(&[("id", TypeKind::Int4)], r#"{"topic.prefix": "other"}"#),
            fingerprint(&[("id", TypeKind::Int4), ("mail", TypeKind::Text)], "{}"),
            fingerprint(&[("id", TypeKind::Int4), ("email", TypeKind::Int4)], "{}"),
        ];
        assert_eq!(std::collections::BTreeSet::from(all).len(), all.len());
    }
}
