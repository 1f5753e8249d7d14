//! Lets the sink try the captured tables' topics, before a slot is made that it could not serve.

use std::collections::BTreeSet;

use tracing::warn;
use wal2cdc_core::options::{Settings, Transform};
use wal2cdc_core::topics::routed_topic;
use wal2cdc_core::transform::Delivery;

use crate::config::Config;
use crate::error::Result;
use crate::postgres::{Connection, Mode};
use crate::sink::{Destination, TopicProblem};
use crate::source::Source;

/// Fails for what the open sink cannot do, and warns of topics whose records it would refuse.
pub(super) fn run(config: &Config, source: &dyn Source, destination: &mut Destination) -> Result<()> {
    // The first load reports what keeps the tables from being listed, and the stream does without the list.
    let topics = if destination.has_topics() { topics(config, source).unwrap_or_default() } else { vec![] };
    for TopicProblem { error, prevents_start } in destination.rehearse(&topics, true)? {
        if prevents_start && !destination.keeps_dead_letters() {
            return Err(error);
        }
        warn!(hint = error.hint, "{}", error.message);
    }
    Ok(())
}

/// Lists the topics that a run writes to, but for those that a row chooses.
pub fn topics(config: &Config, source: &dyn Source) -> Result<Vec<String>> {
    let Some(reader) = source.table_reader() else { return Ok(vec![]) };
    let settings = config.source.plugin.settings(&config.source.slot)?;
    let mut connection = Connection::open(&config.source.database, Mode::Sql)?;
    let tables = reader.tables(&mut connection);
    connection.close();
    let sent = tables?.into_iter().filter(|table| table.delivery == Delivery::Rows);
    let mut topics: BTreeSet<_> =
        sent.filter_map(|table| routed_topic(&table.event_name, &settings)).collect();
    topics.extend(topics_without_table(&settings));
    Ok(topics.into_iter().collect())
}

/// Lists the topics of transaction metadata, heartbeats and schema changes, unless a transform may move or drop those.
fn topics_without_table(settings: &Settings) -> Vec<String> {
    if settings.transforms.iter().any(|step| matches!(step.transform, Transform::Route(_) | Transform::Drop))
    {
        return vec![];
    }
    let naming = &settings.naming;
    let topics = [
        settings.transaction_metadata.then(|| naming.transaction_topic.clone()),
        (settings.heartbeat_ms > 0).then(|| naming.heartbeat_topic.clone()),
        settings.schema_changes.then(|| naming.schema_change_topic()),
    ];
    topics.into_iter().flatten().collect()
}
