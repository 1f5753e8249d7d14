//! Tables whose records share a topic by accident. Their keys can then be equal, so that one table's record or
//! tombstone replaces the other's row.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result};
use crate::model::TableName;
use crate::options::{Format, Predicate, Settings, Transform};
use crate::plan::{Plan, PlanSource};

/// A session that has met more tables than this starts over.
const MAX_TABLES: usize = 50_000;

/// The topics of the tables that a reader has met.
#[derive(Default)]
pub struct Topics {
    owners: FxHashMap<String, (u32, TableName)>,
    reported: FxHashSet<(String, String)>,
}

pub struct Collision {
    pub topic: String,
    pub tables: [TableName; 2],
    /// A value of `topic.naming.strategy` that tells the two apart.
    pub strategy: Option<&'static str>,
}

impl Topics {
    /// Notes a relation's table, and tells once if another has its topic.
    pub fn add(&mut self, relation: u32, plan: &Plan, settings: &Settings) -> Result<Option<Collision>> {
        if settings.format != Format::Record
            || plan.source != PlanSource::Table
            || settings.logged_tables.is_some()
            || settings.record_relation
        {
            return Ok(None);
        }
        self.add_name(relation, &plan.name, settings)
    }

    fn add_name(
        &mut self,
        relation: u32,
        name: &TableName,
        settings: &Settings,
    ) -> Result<Option<Collision>> {
        if self.owners.len() + self.reported.len() > MAX_TABLES {
            *self = Self::default();
        }
        let naming = &settings.naming;
        let topic = naming.table_topic(name);
        let (owner, other) = self.owners.entry(topic.clone()).or_insert_with(|| (relation, name.clone()));
        // A renamed table keeps its rows.
        if *owner == relation {
            other.clone_from(name);
        }
        if other == name || !self.reported.insert((name.schema.clone(), name.table.clone())) {
            return Ok(None);
        }
        let Some(routed) = route(topic.clone(), settings)? else { return Ok(None) };
        // Routing is deliberate if it would join the two under their whole names as well.
        let [one, two] = [&*other, name].map(|name| route(naming.unadjusted_topic(name), settings));
        if routed != topic && one? == two? {
            return Ok(None);
        }
        let strategy = naming.strategy_that_separates(other, name);
        Ok(Some(Collision { topic: routed, tables: [other.clone(), name.clone()], strategy }))
    }
}

/// The topic of a table's records. `None` if they are dropped, if each row gives its own, or if a transform fails.
pub fn routed_topic(name: &TableName, settings: &Settings) -> Option<String> {
    route(settings.naming.table_topic(name), settings).ok()?
}

/// The topic of a row's record after the transforms. `None` if it is dropped, or if the row gives the topic.
fn route(mut topic: String, settings: &Settings) -> Result<Option<String>> {
    for step in &settings.transforms {
        let applies = match &step.predicate {
            Some((Predicate::TopicMatches(pattern), applies_if)) => pattern.matches(&topic)? == *applies_if,
            Some((_, applies_if)) => !applies_if,
            None => true,
        };
        match &step.transform {
            _ if !applies => {}
            Transform::Route(router) => {
                topic = router.topic.apply(&topic)?.filter(|routed| !routed.is_empty()).unwrap_or(topic);
            }
            Transform::Fields(_) => {}
            Transform::Flatten(flatten) if flatten.route_by.is_none() => {}
            Transform::Flatten(_) | Transform::Outbox(_) | Transform::Drop => return Ok(None),
        }
    }
    Ok(Some(topic))
}

impl Collision {
    pub fn warning(&self) -> Error {
        let [one, other] = self.tables.each_ref().map(TableName::quoted);
        Error::option(
            format!(
                "tables {one} and {other} share the topic \"{}\", so a record or tombstone of one can replace a row \
                 of the other",
                self.topic
            ),
            match self.strategy {
                Some(strategy) => {
                    format!("Pass topic.naming.strategy={strategy}, which also renames other topics.")
                }
                None => "Rename one of the tables, or read it through a slot of its own.".into(),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::options::Given;

    /// The strategy that each collision among the tables calls for.
    fn collisions(options: Value, tables: &[(u32, &str, &str)]) -> Vec<Option<&'static str>> {
        let settings = Settings::resolve(&Given::from_json(&options.to_string()).unwrap(), "s").unwrap();
        let mut topics = Topics::default();
        let add = |&(oid, schema, table): &(u32, &str, &str)| {
            topics
                .add_name(oid, &TableName { schema: schema.into(), table: table.into() }, &settings)
                .unwrap()
        };
        tables.iter().filter_map(add).map(|found| found.strategy?.rsplit('.').next()).collect()
    }

    const TWO: [(u32, &str, &str); 3] = [(1, "a", "订单"), (2, "a", "客户"), (2, "a", "客户")];

    #[test]
    fn a_collision_is_told_once_with_what_ends_it() {
        assert_eq!(collisions(json!({}), &TWO), [Some("SchemaUnicodeTopicNamingStrategy")]);
        assert_eq!(collisions(json!({}), &[(1, "a.b", "c"), (2, "a", "b.c")]), [None]);
        let no_schema = json!({"topic.naming.strategy": "DefaultTopicNamingStrategy"});
        assert_eq!(
            collisions(no_schema, &[(1, "a", "t"), (2, "b", "t")]),
            [Some("SchemaTopicNamingStrategy")]
        );
    }

    #[test]
    fn renames_and_partitions_are_one_table() {
        assert_eq!(collisions(json!({}), &[(1, "a", "订单"), (2, "a", "订单"), (1, "a", "客户")]), []);
    }

    #[test]
    fn only_routing_that_joins_tables_is_deliberate() {
        let routed = |to| json!({"format": "record", "route.topic.regex": r"s\.a\.(.*)", "route.topic.replacement": to});
        assert_eq!(collisions(routed("all"), &TWO), []);
        assert_eq!(collisions(routed("new.$1"), &TWO).len(), 1);
    }
}
