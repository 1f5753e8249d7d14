//! Publishes records to Google Cloud Pub/Sub, each to the topic of its own name.

mod config;
mod message;

use std::collections::HashMap;
use std::net::TcpStream;
use std::time::Duration;

use futures_util::future::join_all;
use google_cloud_auth::credentials::{self, Credentials};
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::{NeverRetry, RetryPolicyExt};
use google_cloud_pubsub::client::BasePublisher;
use google_cloud_pubsub::error::PublishError;
use google_cloud_pubsub::model::Message;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use self::config::{PREFIX, PROJECT, PubSubConfig};
use super::cloud::{explain, runtime};
use super::dispatch::{Limits, Service, refusal, sink_config, sink_type, some_refusal};
use super::message::misnamed;
use super::registry::{Common, SinkConfig, SinkType};
use super::{Rehearsal, SinkContext, TopicProblem};
use crate::error::{Error, Result, WAITING};
use crate::record::Record;
use crate::settings::Document;

/// Each ordering key takes a call of its own, and all of a request's are made at once.
const REQUEST_MESSAGES: u32 = 500;
const REQUEST_BYTES: u32 = 2 << 20;
const TIMEOUT: Duration = Duration::from_secs(15);

pub const TYPE: SinkType = sink_type("pubsub", PROJECT, &[PREFIX], configure);

fn configure(document: &mut Document, common: Common) -> Result<Box<dyn SinkConfig>> {
    Ok(sink_config::<PubSub>(PubSubConfig::take(document, &common)?, common))
}

struct PubSub {
    config: PubSubConfig,
    runtime: Runtime,
    client: Option<BasePublisher>,
}

struct Outgoing {
    topic: String,
    message: Message,
}

impl PubSub {
    /// Gives Google's application default credentials, or none for an emulator.
    async fn credentials(config: &PubSubConfig) -> Result<Credentials> {
        if config.is_emulator {
            return Ok(credentials::anonymous::Builder::new().build());
        }
        credentials::Builder::default().build().map_err(|cause| {
            Error::fatal(format!("cannot read Google's credentials: {}", explain(&cause)))
                .hint("Check the file that GOOGLE_APPLICATION_CREDENTIALS names.")
        })
    }

    async fn connect(config: &PubSubConfig) -> Result<BasePublisher> {
        let scheme = if config.is_emulator { "http" } else { "https" };
        let builder = BasePublisher::builder()
            .with_endpoint(format!("{scheme}://{}", config.address))
            .with_credentials(Self::credentials(config).await?)
            .with_retry_policy(NeverRetry.with_time_limit(TIMEOUT));
        builder
            .build()
            .await
            .map_err(|cause| Error::fatal(format!("cannot use Pub/Sub: {}", explain(&cause))))
    }

    /// Publishes through publishers of its own. One that lived on would keep a task for every key that it has met.
    async fn publish(&self, client: &BasePublisher, messages: &[&Outgoing]) -> Vec<Result<()>> {
        let mut publishers = HashMap::new();
        let publish = |Outgoing { topic, message }: &&Outgoing| {
            let publisher = publishers.entry(topic.clone()).or_insert_with(|| {
                let publisher = client.publisher(format!("projects/{}/topics/{topic}", self.config.project));
                publisher
                    .set_message_count_threshold(REQUEST_MESSAGES)
                    .set_byte_threshold(REQUEST_BYTES)
                    .build()
            });
            publisher.publish(message.clone())
        };
        let pending: Vec<_> = messages.iter().map(publish).collect();
        // That flushes them.
        drop(publishers);
        let outcome = |(result, outgoing): (std::result::Result<String, _>, &&Outgoing)| {
            result.map(drop).map_err(|error| self.failure(&outgoing.topic, &error))
        };
        join_all(pending).await.into_iter().zip(messages).map(outcome).collect()
    }

    fn unreachable(&self, cause: &dyn std::error::Error) -> Error {
        Error::transient(format!("cannot reach Pub/Sub at {}: {}", self.config.address, explain(cause)))
            .hint(WAITING)
    }

    fn failure(&self, topic: &str, error: &PublishError) -> Error {
        let status = if let PublishError::Rpc(error) = error { error.status() } else { None };
        let Some(status) = status else { return self.unreachable(error) };
        let said =
            format!("Pub/Sub answers {} for the topic \"{topic}\": {}", status.code.name(), status.message);
        match status.code {
            Code::InvalidArgument => some_refusal(said),
            // gRPC's own limit, which an emulator leaves at 4 MiB.
            Code::ResourceExhausted if status.message.contains("larger than max") => some_refusal(said),
            Code::NotFound => refusal(said).hint(format!(
                "Create the topic in the project {}: the relay makes none.",
                self.config.project
            )),
            Code::PermissionDenied
            | Code::Unauthenticated
            | Code::FailedPrecondition
            | Code::Unimplemented => Error::fatal(said)
                .hint("Nothing is lost. Check the credentials, and their role roles/pubsub.publisher."),
            _ => Error::transient(said).hint(WAITING),
        }
    }
}

impl Service for PubSub {
    type Config = PubSubConfig;
    type Item = Outgoing;

    const HAS_TOPICS: bool = true;

    fn new(config: &PubSubConfig) -> Result<Self> {
        Ok(Self { config: config.clone(), runtime: runtime()?, client: None })
    }

    fn limits(&self) -> Limits {
        Limits { items: REQUEST_MESSAGES as usize, bytes: REQUEST_BYTES as usize, one_of_each_key: false }
    }

    fn encode(&mut self, record: &Record, _: &SinkContext) -> Result<Option<(Outgoing, usize)>> {
        let (message, bytes) = message::of(record, &self.config)?;
        Ok(Some((Outgoing { topic: record.topic.to_string(), message }, bytes)))
    }

    fn deliver(&mut self, messages: &[&Outgoing]) -> Result<Vec<Result<()>>> {
        let client =
            self.client.take().map_or_else(|| self.runtime.block_on(Self::connect(&self.config)), Ok)?;
        let outcomes =
            self.runtime.block_on(async { timeout(TIMEOUT * 2, self.publish(&client, messages)).await });
        // Without an answer the connection may be dead, and the next attempt makes another.
        let outcomes = outcomes.map_err(|elapsed| self.unreachable(&elapsed))?;
        self.client = Some(client).filter(|_| outcomes.iter().any(Result::is_ok));
        Ok(outcomes)
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        Ok(misnamed(rehearsal, message::check_name))
    }

    /// Gets a token and connects. A publisher's role allows no call that would change nothing.
    fn check(&mut self) -> Result<()> {
        self.runtime.block_on(async {
            let headers = Self::credentials(&self.config).await?;
            let headers = timeout(TIMEOUT, headers.headers(Default::default())).await;
            let refused =
                |cause| Error::fatal(format!("cannot sign in to Google Cloud: {}", explain(&cause)));
            headers.map_err(|elapsed| self.unreachable(&elapsed))?.map_err(refused)
        })?;
        TcpStream::connect(&self.config.address).map(drop).map_err(|cause| self.unreachable(&cause))
    }
}
