//! Lets the sink try the captured tables' topics, before a slot is made that it could not serve.

use std::collections::BTreeSet;

use tracing::warn;
use wal2cdc_core::options::{Settings, Transform};
use wal2cdc_core::topics::routed_topic;
use wal2cdc_core::transform::Delivery;

use crate::config::Config;
use crate::error::Result;
use crate::postgres::{Connection, Mode};
use crate::record::TableName;
use crate::sink::{Destination, RoutedTable, Routes};
use crate::source::Source;
use crate::source::tables::CapturedTable;

/// Fails for what the open sink cannot do, and warns of topics whose records it would refuse.
///
/// After the first start only a sink that follows the tables is asked, and only what blocks it counts.
pub(super) fn run(
    config: &Config,
    source: &dyn Source,
    destination: &mut Destination,
    is_first: bool,
) -> Result<()> {
    if !is_first && !destination.follows_tables() {
        return Ok(());
    }
    // The first load reports what keeps the tables from being listed, and the stream does without the list.
    let routes = destination.has_topics().then(|| routes(config, source).ok()).flatten().unwrap_or_default();
    for problem in destination.rehearse(&routes, true)? {
        if problem.is_blocking() || (is_first && problem.prevents_start && !destination.keeps_dead_letters())
        {
            return Err(problem.error);
        }
        warn!(hint = problem.error.hint, "{}", problem.error.message);
    }
    Ok(())
}

/// Lists the topics that a run writes to, but for those that a row chooses.
pub fn routes(config: &Config, source: &dyn Source) -> Result<Routes> {
    let Some(reader) = source.table_reader() else { return Ok(Routes::default()) };
    let settings = config.source.plugin.settings(&config.source.slot)?;
    let mut connection = Connection::open(&config.source.database, Mode::Sql)?;
    let tables = connection
        .begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
        .and_then(|()| reader.tables(&mut connection));
    connection.close();
    let sent = tables?.into_iter().filter(|table| table.delivery == Delivery::Rows);
    let mut tables = BTreeSet::new();
    for CapturedTable { event_name: name, key_fault, .. } in sent {
        let topic = routed_topic(&name, &settings);
        let name = TableName { schema: name.schema.into(), table: name.table.into() };
        tables.extend(topic.map(|topic| RoutedTable { name, topic, key_fault }));
    }
    let mut topics: BTreeSet<_> = tables.iter().map(|table| table.topic.clone()).collect();
    topics.extend(topics_without_table(&settings));
    let listed_at = source.server().end_of_wal;
    Ok(Routes { topics: topics.into_iter().collect(), tables: tables.into_iter().collect(), listed_at })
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
