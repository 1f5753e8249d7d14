//! Keeps a document for each row in OpenSearch or Elasticsearch, through the bulk API.
//!
//! `index` names a table's index, `action` turns an event into what is done there, and `bulk` reads the answers.
//!
//! A replay ends right because no action depends on another document. That is why a row whose key has changed gets its
//! unchanged TOAST values from the table, and not from its old document, which may be another row's by then.

mod action;
mod bulk;
mod index;

use serde::Deserialize;
use wal2cdc_core::options::{FieldEdit, FieldTransform, Part, Settings, Transform};

use self::action::{BulkAction, key_refusal};
use self::index::Indexes;
use super::dispatch::{Limits, Service, sink_config, sink_type, some_refusal};
use super::endpoint::{Endpoint, EndpointConfig, HttpAnswer, SettingNames, names};
use super::registry::{Common, SinkConfig, SinkType};
use super::{Rehearsal, SinkContext, TopicProblem};
use crate::error::{Error, Result, WAITING};
use crate::http::escape;
use crate::record::Record;
use crate::settings::Document;

const NAMES: SettingNames = names!("sink.opensearch.");
/// Longer than the minute that the server itself waits for a shard, so that a request is over before it is repeated.
const TIMEOUT_MS: u64 = 90_000;
/// The documents that one request of a truncate deletes.
const DELETED_AT_ONCE: u32 = 20_000;

/// The options that the sink sets itself, and the starts of those that it puts aside for them.
const OWN_OPTIONS: [(&str, &str); 8] = [
    ("record.source", "true"),
    ("envelope", "compact"),
    ("source.position", "true"),
    ("after.image", "full"),
    ("key.change", "split"),
    ("unavailable.value.mode", "omit"),
    ("key.converter.schemas.enable", "false"),
    ("value.converter.schemas.enable", "false"),
];

pub const TYPE: SinkType = sink_type("opensearch", NAMES.url, &[NAMES.prefix], configure);

fn configure(document: &mut Document, common: Common) -> Result<Box<dyn SinkConfig>> {
    let config = SearchConfig {
        endpoint: EndpointConfig::take(document, &NAMES, TIMEOUT_MS)?,
        indexes: Indexes::take(document)?,
        batch_size: document.number("sink.opensearch.batch.size", 1..=10_000)?.unwrap_or(1000) as usize,
    };
    if config.endpoint.address.path.contains('?') {
        return Err(Error::fatal(format!("\"{}\" cannot have a query", NAMES.url)));
    }
    document.refuse_prefixed(NAMES.prefix)?;
    set_options(document);
    Ok(sink_config::<Search>(config, common))
}

fn set_options(document: &mut Document) {
    for (name, value) in OWN_OPTIONS {
        document.ignore_prefixed(name);
        document.add(name, value);
    }
    // Debezium's default leaves out truncates, and so would leave documents behind.
    document.add("skipped.operations", "none");
}

struct SearchConfig {
    endpoint: EndpointConfig,
    indexes: Indexes,
    batch_size: usize,
}

struct Search {
    endpoint: Endpoint,
    /// The path that a proxy puts before the API's.
    base: String,
    indexes: Indexes,
    batch_size: usize,
}

impl Search {
    fn post(&self, path: &str, media_type: &str, body: &[u8]) -> Result<HttpAnswer> {
        self.endpoint.call("POST", &format!("{}/{path}", self.base), &[("content-type", media_type)], body)
    }

    fn failure(&self, answer: &HttpAnswer) -> Error {
        Error::fatal(self.endpoint.quote(answer))
            .hint(format!("Nothing is lost. Check {}, and the user's rights to the index.", NAMES.url))
    }

    /// Deletes some of an index's documents, and says whether it is empty.
    fn truncate(&self, index: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Refresh {
            #[serde(rename = "_shards")]
            shards: Shards,
        }
        #[derive(Deserialize)]
        struct Shards {
            failed: u32,
        }
        #[derive(Deserialize)]
        struct Deletion {
            total: u64,
            timed_out: bool,
        }
        // A query sees only what has been refreshed.
        let refreshed = self.post(&format!("{}/_refresh", escape(index)), "application/json", b"")?;
        if refreshed.status == 404 {
            return Ok(true);
        }
        let path = format!("{}/_delete_by_query?conflicts=proceed&max_docs={DELETED_AT_ONCE}", escape(index));
        let deleted = self.post(&path, "application/json", br#"{"query":{"match_all":{}}}"#)?;
        if let Some(refusal) = [&refreshed, &deleted].into_iter().find(|answer| answer.status != 200) {
            return Err(self.failure(refusal));
        }
        match (serde_json::from_slice(&refreshed.body), serde_json::from_slice(&deleted.body)) {
            (Ok(Refresh { shards: Shards { failed: 0 } }), Ok(Deletion { total, timed_out: false })) => {
                Ok(total == 0)
            }
            _ => Err(Error::transient(format!("a part of the index \"{index}\" has not been emptied"))
                .hint(WAITING)),
        }
    }
}

impl Service for Search {
    type Config = SearchConfig;
    type Item = BulkAction;

    const HAS_TOPICS: bool = true;
    const KEEPS_ROWS: bool = true;

    fn new(config: &SearchConfig) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(&config.endpoint)?,
            base: config.endpoint.address.path.trim_end_matches('/').into(),
            indexes: config.indexes.clone(),
            batch_size: config.batch_size,
        })
    }

    fn limits(&self) -> Limits {
        Limits { items: self.batch_size, bytes: 1 << 20, one_of_each_key: false }
    }

    fn encode(&mut self, record: &Record, _: &SinkContext) -> Result<Option<(BulkAction, usize)>> {
        let sized = |action: BulkAction| {
            let bytes = action.lines.len();
            (action, bytes)
        };
        Ok(BulkAction::of(record, &mut self.indexes)?.map(sized))
    }

    fn deliver(&mut self, actions: &[&BulkAction]) -> Result<Vec<Result<()>>> {
        if let [action] = actions
            && action.is_truncate()
        {
            while !self.truncate(&action.index)? {}
            return Ok(vec![Ok(())]);
        }
        let body: String = actions.iter().map(|action| action.lines.as_str()).collect();
        let answer = self.post(bulk::PATH, "application/x-ndjson", body.as_bytes())?;
        match answer.status {
            200 => bulk::outcomes(actions, &answer.body).ok_or_else(|| {
                let hint =
                    format!("Nothing is lost. Check that {} is OpenSearch or Elasticsearch.", NAMES.url);
                Error::transient(format!("{} gives no whole bulk answer", self.endpoint.origin())).hint(hint)
            }),
            413 => Err(some_refusal(self.endpoint.quote(&answer))
                .hint("The server's limit is http.max_content_length.")),
            _ => Err(self.failure(&answer)),
        }
    }

    fn check(&mut self) -> Result<()> {
        let answer = self.endpoint.call("GET", &format!("{}/", self.base), &[], b"")?;
        let about: serde_json::Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        // A user who may only write gets a refusal in the server's own words.
        let is_search = about["version"].is_object() || about["error"]["type"] == "security_exception";
        if is_search { Ok(()) } else { Err(self.failure(&answer)) }
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        let of_keys =
            rehearsal.tables.iter().filter_map(|table| Some(key_refusal(&table.name, table.key_fault?)));
        let errors = self.indexes.assign(rehearsal.tables, rehearsal.listed_at).into_iter().chain(of_keys);
        Ok(errors.map(|error| TopicProblem { error, prevents_start: true }).collect())
    }

    fn check_options(options: &Settings) -> Result<()> {
        if options.shard.is_some() && !options.skipped.truncate {
            return Err(Error::fatal("\"shard\" needs skipped.operations=t for a search index")
                .hint("One shard's truncate would delete the documents that another has written since."));
        }
        let spoils = |transform: &Transform| match transform {
            Transform::Fields(FieldTransform { part: Part::Value, edit: FieldEdit::Hoist(_), .. })
            | Transform::Fields(FieldTransform { part: Part::Key, edit: FieldEdit::Mask { .. }, .. }) => true,
            other => other.may_drop_source(),
        };
        if options.cloud_events.is_none() && !options.transforms.iter().any(|step| spoils(&step.transform)) {
            return Ok(());
        }
        Err(Error::fatal("\"sink.type\" cannot be opensearch with a transform or converter that replaces the envelope or masks the key")
            .hint("A document is the bare row already. Remove what flattens it, routes an outbox or makes CloudEvents."))
    }
}
