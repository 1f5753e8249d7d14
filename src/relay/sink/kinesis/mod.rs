//! Puts records into Amazon Kinesis data streams, each into the stream that its topic names.
//!
//! `PutRecords` keeps no order within a request, and may take any part of one. So a request has one record of a key.

mod answers;

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use futures_util::future::join_all;
use tokio::runtime::Runtime;

use self::answers::{failure, is_missing, outcome};
use super::cloud::{check_region, runtime};
use super::dispatch::{Limits, Service, refusal, sink_config, sink_type};
use super::identity::fitting_key;
use super::message::{MessageLayout, misnamed};
use super::registry::{Common, SinkConfig, SinkType};
use super::{Rehearsal, SinkContext, TopicProblem};
use crate::error::{Error, Result};
use crate::http::Address;
use crate::record::Record;
use crate::settings::Document;

const PREFIX: &str = "sink.kinesis.";
const REGION: &str = "sink.kinesis.region";
const ENDPOINT: &str = "sink.kinesis.endpoint";
const RECORD_BYTES: &str = "sink.kinesis.max.record.bytes";

const REQUEST_RECORDS: u64 = 500;
const REQUEST_BYTES: usize = 5 << 20;
const KEY_CHARACTERS: usize = 256;
const NAME_BYTES: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(15);

pub const TYPE: SinkType = sink_type("kinesis", REGION, &[PREFIX], configure);

fn configure(document: &mut Document, common: Common) -> Result<Box<dyn SinkConfig>> {
    let config = KinesisConfig {
        region: document.text(REGION)?,
        endpoint: document.text(ENDPOINT)?,
        profile: document.text("sink.kinesis.credentials.profile")?,
        layout: MessageLayout::take(document, "sink.kinesis.null.key", common.converters)?,
        batch_size: document
            .number("sink.kinesis.batch.size", 1..=REQUEST_RECORDS)?
            .unwrap_or(REQUEST_RECORDS),
        record_bytes: document.number(RECORD_BYTES, 1024..=10 << 20)?.unwrap_or(1 << 20),
    };
    if config.endpoint.as_ref().is_some_and(|url| Address::parse(url).is_none()) {
        return Err(Error::fatal(format!("\"{ENDPOINT}\" is not an address"))
            .hint("Give one such as http://localhost:4566."));
    }
    check_region(REGION, config.region.as_deref(), "eu-west-1")?;
    // The relay never gives up.
    document.ignore_prefixed("sink.kinesis.default.retries");
    document.refuse_prefixed(PREFIX)?;
    Ok(sink_config::<Kinesis>(config, common))
}

#[derive(Clone)]
struct KinesisConfig {
    region: Option<String>,
    endpoint: Option<String>,
    profile: Option<String>,
    layout: MessageLayout,
    batch_size: u64,
    record_bytes: u64,
}

struct Kinesis {
    config: KinesisConfig,
    runtime: Runtime,
    /// Made at the first use, since finding the region may take a request.
    client: Option<Client>,
}

struct Entry {
    stream: String,
    entry: PutRecordsRequestEntry,
}

impl Kinesis {
    fn client(&mut self) -> Result<Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .timeout_config(TimeoutConfig::builder().operation_timeout(TIMEOUT).build());
        if let Some(region) = &self.config.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.config.profile {
            let region = self.config.region.clone().map(Region::new);
            let provider = aws_config::provider_config::ProviderConfig::without_region().with_region(region);
            let credentials =
                ProfileFileCredentialsProvider::builder().configure(&provider).profile_name(profile);
            loader = loader.profile_name(profile).credentials_provider(credentials.build());
        }
        let shared = self.runtime.block_on(loader.load());
        if shared.region().is_none() {
            return Err(Error::fatal("no AWS region is set").hint(format!("Set {REGION}, or AWS_REGION.")));
        }
        // The endpoint is for Kinesis alone, and not for signing in.
        let mut own = aws_sdk_kinesis::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        if let Some(endpoint) = &self.config.endpoint {
            own = own.endpoint_url(endpoint);
        }
        Ok(self.client.insert(Client::from_conf(own.build())).clone())
    }

    /// Looks a stream up. One that the user may not look at passes.
    fn describe(&mut self, stream: &str) -> Result<()> {
        let request = self.client()?.describe_stream_summary().stream_name(stream).send();
        match self.runtime.block_on(request) {
            Err(error) if error.code() != Some("AccessDeniedException") => Err(failure(stream, &error)),
            _ => Ok(()),
        }
    }
}

impl Service for Kinesis {
    type Config = KinesisConfig;
    type Item = Entry;

    const HAS_TOPICS: bool = true;

    fn new(config: &KinesisConfig) -> Result<Self> {
        Ok(Self { config: config.clone(), runtime: runtime()?, client: None })
    }

    fn limits(&self) -> Limits {
        Limits { items: self.config.batch_size as usize, bytes: REQUEST_BYTES, one_of_each_key: true }
    }

    fn encode(&mut self, record: &Record, _: &SinkContext) -> Result<Option<(Entry, usize)>> {
        check_name(&record.topic)?;
        let (key, data) =
            (self.config.layout.key(record), self.config.layout.value(record).unwrap_or_default());
        let key = fitting_key(&key, key.encode_utf16().count() <= KEY_CHARACTERS);
        let (bytes, limit) = (key.len() + data.len(), self.config.record_bytes);
        if bytes as u64 > limit {
            return Err(refusal(format!("it has {bytes} bytes, and Kinesis takes {limit}"))
                .hint(format!("If the stream takes larger records, raise {RECORD_BYTES}.")));
        }
        let entry = PutRecordsRequestEntry::builder().partition_key(key).data(data.into()).build();
        let entry = entry.map_err(|cause| refusal(cause.to_string()))?;
        Ok(Some((Entry { stream: record.topic.to_string(), entry }, bytes)))
    }

    fn deliver(&mut self, entries: &[&Entry]) -> Result<Vec<Result<()>>> {
        let (client, mut streams) = (self.client()?, BTreeMap::<_, Vec<_>>::new());
        for (place, entry) in entries.iter().enumerate() {
            streams.entry(&entry.stream).or_default().push(place);
        }
        let requests = streams.iter().map(|(stream, places)| {
            let records = places.iter().map(|place| entries[*place].entry.clone()).collect();
            client.put_records().stream_name(*stream).set_records(Some(records)).send()
        });
        let mut outcomes = vec![Ok(()); entries.len()];
        for ((stream, places), answer) in streams.iter().zip(self.runtime.block_on(join_all(requests))) {
            let answer = answer.map_err(|error| failure(stream, &error));
            for (index, place) in places.iter().enumerate() {
                outcomes[*place] = answer
                    .as_ref()
                    .map_err(Error::clone)
                    .and_then(|it| outcome(stream, it.records.get(index)));
            }
        }
        Ok(outcomes)
    }

    /// Asks for a stream that is not there, which tries the address and the credentials.
    fn check(&mut self) -> Result<()> {
        self.describe("wal2cdc-check").or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        let mut problems = misnamed(rehearsal, check_name);
        for topic in rehearsal.topics.iter().filter(|topic| check_name(topic).is_ok()) {
            match self.describe(topic) {
                Err(error) if is_missing(&error) => {
                    problems.push(TopicProblem { error, prevents_start: false })
                }
                outcome => outcome?,
            }
        }
        Ok(problems)
    }
}

fn check_name(stream: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if (1..=NAME_BYTES).contains(&stream.len()) && stream.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(refusal(format!("\"{stream}\" cannot be the name of a Kinesis stream"))
        .hint(format!("A name has 1 to {NAME_BYTES} letters, digits, dots, hyphens and underscores.")))
}
