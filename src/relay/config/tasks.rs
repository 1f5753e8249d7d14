//! Debezium's settings for what the relay does beside the stream: the heartbeat's query and signals.

use std::time::Duration;

use wal2cdc_core::host::NoCancel;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{Filter, Given, Settings, normalize};

use crate::error::Result;
use crate::settings::{Document, Setting};

/// `heartbeat.action.query`, and how often it runs.
#[derive(Clone)]
pub struct Heartbeat {
    pub query: String,
    pub interval: Duration,
}

impl Heartbeat {
    /// Takes the query, unless there are no heartbeats. The interval stays for the encoder, which checks it.
    pub(super) fn take(document: &mut Document) -> Result<Option<Self>> {
        let interval = document.peek("heartbeat.interval.ms").map(Setting::text).transpose()?;
        let interval = interval.and_then(|text| text.trim().parse::<f64>().ok()).filter(|ms| *ms >= 1.0);
        let Some(interval) = interval.map(|ms| Duration::from_millis(ms as u64)) else { return Ok(None) };
        Ok(document.text("heartbeat.action.query")?.map(|query| Self { query, interval }))
    }
}

/// Takes the signal table's name, unless its channel is off. A copy loads and repairs its tables by itself.
pub(super) fn take_signal_table(document: &mut Document, is_copy: bool) -> Result<Option<String>> {
    const CHANNELS: &str = "signal.enabled.channels";
    let channels = document.peek(CHANNELS).map(Setting::text).transpose()?.unwrap_or("source".into());
    let channels: Vec<_> = channels.split(',').map(normalize).collect();
    if is_copy || !channels.iter().any(|channel| channel == "source") {
        return Ok(None);
    }
    // With other channels it stays, and is listed as having no effect.
    if channels.len() == 1 {
        document.text(CHANNELS)?;
    }
    document.text("signal.data.collection")
}

/// A pattern for `schema.table` as in `table.include.list`, or a name with its parts in double quotes.
pub struct TablePattern {
    filter: Option<Filter>,
    unquoted: Option<String>,
}

impl TablePattern {
    /// `None` if the text is neither.
    pub fn new(text: &str) -> Option<Self> {
        let settings = Given::from_pairs([("table.include.list", Some(text))], false)
            .and_then(|given| Settings::resolve(&given, "pattern"));
        let filter =
            settings.ok().map(|settings| settings.tables).filter(|it| matches!(it, Filter::Include(_)));
        let unquoted = text.contains('"').then(|| text.trim().replace('"', ""));
        (filter.is_some() || unquoted.is_some()).then_some(Self { filter, unquoted })
    }

    pub fn matches(&self, table: &TableName) -> bool {
        let name = table.to_string();
        self.unquoted.as_ref() == Some(&name)
            || self.filter.as_ref().is_some_and(|filter| filter.allows(&name, NoCancel).unwrap_or(false))
    }
}
